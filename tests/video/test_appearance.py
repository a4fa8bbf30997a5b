"""Pictures are as a player or a viewer shows them."""

import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin
from support.clips import decode, mean_difference, scene, write_clip
from support.recordings import numbered, read, record, same

import cotenant
from cotenant.device.stream import CPU
from cotenant.vision.warp import to_rgb

PQ, HLG, BT2020 = 16, 18, 9
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
LUMA = np.array([0.2627, 0.678, 0.0593])


def hdr_signal(nits, transfer):
    """BT.2100, from the display's light to the signal."""
    if transfer == PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    light = nits / 1000 * (nits @ LUMA / 1000)[..., None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), upper)


def write_hdr(path, nits, transfer):
    signal = hdr_signal(nits, transfer)
    luma = signal @ LUMA
    chroma = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    planes = [64 + 876 * luma, *(512 + 896 * each[::2, ::2] for each in chroma)]
    frame = av.VideoFrame(320, 240, "yuv420p10le")
    for plane, samples in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, np.uint16).reshape(plane.height, -1)
        rows[:, : plane.width] = samples.round()
    with av.open(path, "w") as container:
        video = container.add_stream(
            "libx265", 25, {"x265-params": "log-level=none:qp=4:bframes=0"}
        )
        context = video.codec_context
        context.width, context.height, context.pix_fmt = 320, 240, "yuv420p10le"
        context.colorspace = context.color_primaries = BT2020
        context.color_trc, context.color_range = transfer, 1
        container.mux([*video.encode(frame), *video.encode()])
    return path


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_looks_like_its_sdr_original(device, tmp_path, transfer):
    original = scene()
    nits = 203 * (original / 255) ** 2.4 @ TO_BT2020.T
    nits[200:220, :40], nits[200:220, 40:80] = 400, 1000
    source, [(_, _, image)] = decode(write_hdr(tmp_path / "a.mp4", nits, transfer), device)
    assert source.decoder == ("NVDEC" if device == "cuda" else "software")
    assert mean_difference(image[100:196], original[100:196]) < 1
    white, bright, brightest = image[64, 40, 1], image[210, 20, 1], image[210, 60, 1]
    assert 225 < white < bright < brightest


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_an_hdr_image_looks_like_its_sdr_original(device, tmp_path, transfer):
    png, avif, chunks = tmp_path / "a.png", tmp_path / "a.avif", PngImagePlugin.PngInfo()
    signal = hdr_signal(203 * (scene() / 255) ** 2.4 @ TO_BT2020.T, transfer)
    chunks.add(b"cICP", bytes([BT2020, transfer, 0, 1]))
    image = Image.fromarray((255 * signal).round().astype(np.uint8))
    image.save(png, pnginfo=chunks)
    assert mean_difference(decode(png, device)[1][0][2][100:], scene()[100:]) < 3

    image.save(avif)
    tag = b"colrnclx" + struct.pack(">2H", BT2020, transfer)
    avif.write_bytes(re.sub(rb"(?s)colrnclx.{4}", lambda _: tag, avif.read_bytes()))
    with Image.open(avif) as lossy:
        lossy.save(png, pnginfo=chunks)
    assert np.array_equal(decode(avif, device)[1][0][2], decode(png, device)[1][0][2])


def with_metadata(source, path, setting):
    with av.open(source) as given, av.open(path, "w") as target:
        video = target.add_stream_from_template(given.streams.video[0])
        change = BitStreamFilterContext(setting, given.streams.video[0], video)
        for packet in filter(lambda each: each.size, given.demux()):
            for changed in change.filter(packet):
                changed.stream = video
                target.mux(changed)
    return path


@pytest.mark.parametrize(("encoder", "codec"), [("libx264", "h264"), ("libx265", "hevc")])
def test_a_crop_on_the_left_and_top_is_applied(device, tmp_path, encoder, codec):
    whole = write_clip(tmp_path / "a.mp4", [scene()], encoder)
    path = with_metadata(whole, tmp_path / "b.mp4", f"{codec}_metadata=crop_left=38:crop_top=10")
    source, [(_, _, image)] = decode(path, device)
    assert source.frame_size == (282, 230)
    assert mean_difference(image, scene()[10:, 38:]) < 3


TURN = "h264_metadata=display_orientation=insert:rotate=90"


@pytest.mark.parametrize("name", ["b.mp4", "b.ts"])
def test_a_turn_inside_the_stream_lasts(device, tmp_path, name):
    path = with_metadata(record(tmp_path / "a.mp4", range(25)), tmp_path / name, TURN)
    source, frames = decode(path, device, wanted=range(1, 25))
    assert source.decoder == "software"
    again = to_rgb(CPU.stream(), source.read_again(*frames[-1][:2]))
    for index, _, image in [*frames, (24, 0, again)]:
        assert mean_difference(image[:, :120], np.rot90(numbered(index))[:, :120]) < 5


def test_a_turn_ends_where_key_frames_stop_repeating_it(tmp_path):
    plain = record(tmp_path / "a.ts", range(10))
    turned = with_metadata(plain, tmp_path / "b.ts", TURN)
    turned.write_bytes(2 * turned.read_bytes() + plain.read_bytes())
    assert [len(image) for _, _, image in decode(turned)[1]] == [192] * 20 + [160] * 10


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), lambda image: image[:, ::-1]),
        ((1, 0, 0, -1), lambda image: image[::-1]),
        ((-1, 0, 0, -1), lambda image: image[::-1, ::-1]),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda image: image.swapaxes(0, 1)[::-1, ::-1]),
        ((0, -1, 1, 0), np.rot90),
    ],
)
def test_mirror_tags_are_applied(device, tmp_path, matrix, shown):
    path = write_clip(tmp_path / "a.mp4", [scene()])
    content, (a, b, c, d) = path.read_bytes(), (each << 16 for each in matrix)
    at = content.index(b"tkhd") + 44
    tag = struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 1 << 30)
    path.write_bytes(content[:at] + tag + content[at + 36 :])
    assert mean_difference(decode(path, device)[1][0][2], shown(scene())) < 3


@pytest.mark.parametrize(("name", "width"), [("a.mp4", 160), ("a.ts", 480), ("a.mkv", 240)])
def test_pixels_are_made_square(device, tmp_path, name, width):
    with av.open(tmp_path / name, "w") as container:
        video = container.add_stream("libx264", 25)
        video.codec_context.width, video.codec_context.height = width, 240
        video.codec_context.sample_aspect_ratio = Fraction(320, width)
        for _ in range(3):
            container.mux(video.encode(av.VideoFrame.from_ndarray(scene(), format="rgb24")))
        container.mux(video.encode())
    source, frames = decode(tmp_path / name, device)
    assert source.frame_size == (320, 240)
    assert mean_difference(frames[0][2], scene()) < 3


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.pgm", np.uint16, 65535),
        ("a.png", np.uint16, 4095),
        ("a.tif", np.uint16, 16383),
        ("a.tif", ">u2", 65535),
        ("a.tif", np.int32, 255),
        ("a.tif", np.float32, 1),
        ("a.tif", np.float32, 255),
        ("a.tif", np.float32, 65535),
        ("a.tif", np.float32, 1e7),
    ],
)
def test_deep_images_look_like_those_of_8_bits(tmp_path, name, dtype, white):
    grey = scene()[..., 0]
    Image.fromarray((grey / 255 * white).astype(dtype)).save(tmp_path / name)
    assert mean_difference(decode(tmp_path / name)[1][0][2][..., 1], grey) < 0.5


def write_tiff(path, samples, **tags):
    """In one strip. Pillow cannot write deep colours."""
    height, width, _ = samples.shape
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    tags |= {
        "ImageWidth": width,
        "ImageLength": height,
        "BitsPerSample": (8 * samples.itemsize,) * 3,
        "SampleFormat": (3 if samples.dtype.kind == "f" else 1,) * 3,
        "PhotometricInterpretation": 2,
        "SamplesPerPixel": 3,
        "RowsPerStrip": height,
        "StripOffsets": 0,
        "StripByteCounts": samples.nbytes,
    }
    directory.update({ExifTags.Base[name].value: value for name, value in tags.items()})
    with path.open("wb") as file:
        directory.save(file)
        file.write(samples.tobytes())
    return path


@pytest.mark.parametrize(("dtype", "white"), [("f4", 1), ("f4", 255), ("u2", 4095), ("u2", 65535)])
def test_a_deep_colour_tiff_looks_like_that_of_8_bits(tmp_path, dtype, white):
    path = write_tiff(tmp_path / "a.tif", (scene() / 255 * white).astype(dtype), Orientation=3)
    assert mean_difference(decode(path)[1][0][2], scene()[::-1, ::-1]) < 0.6


@pytest.mark.parametrize(("codec", "white"), [("png", 255), ("png", 16383), ("ppm", 1023)])
def test_colours_that_fill_part_of_16_bits_are_not_dark(tmp_path, codec, white):
    encoder, path = av.CodecContext.create(codec, "w"), tmp_path / f"a.{codec}"
    encoder.width, encoder.height, encoder.pix_fmt = 320, 240, "rgb48be"
    samples = (scene() / 255 * white).round().astype(np.uint16)
    packets = encoder.encode(av.VideoFrame.from_ndarray(samples, "rgb48be")) + encoder.encode()
    path.write_bytes(bytes(packets[0]))
    assert mean_difference(decode(path)[1][0][2], scene()) < 0.1


@pytest.mark.parametrize("name", ["a.png", "a.ppm", "a.tif"])
def test_a_dark_image_of_8_bits_stays_dark(tmp_path, name):
    Image.fromarray(scene() // 20).save(tmp_path / name)
    assert np.array_equal(decode(tmp_path / name)[1][0][2], scene() // 20)


@pytest.mark.parametrize(("dtype", "tags"), [("f2", {}), ("f8", {}), ("f4", {"TileWidth": 64})])
def test_a_tiff_that_would_be_misread_is_refused(tmp_path, dtype, tags):
    path = write_tiff(tmp_path / "a.tif", (scene() / 255).astype(dtype), **tags)
    with pytest.raises(cotenant.SourceError, match=f"its colours have {8 * int(dtype[1])} bits"):
        read(path)


def test_a_folder_gives_every_format_and_page(tmp_path):
    images = [Image.fromarray(numbered(number)) for number in range(10)]
    for number, name in enumerate(["0.jfif", "1.gif", "2.avif", "3.jp2"]):
        images[number].save(tmp_path / name)
    images[4].save(tmp_path / "4.TIF", save_all=True, append_images=images[5:7])
    images[7].save(tmp_path / "7.gif", save_all=True, append_images=images[8:9])
    images[9].save(tmp_path / "9", "PNG")
    for other in ("README", "labels.txt", "model.h5", "clip.mpg"):
        (tmp_path / other).write_text("no picture")
    assert read(tmp_path) == (same(range(10)), None)
    assert read(tmp_path / "4.TIF", wanted=range(1, 3)) == ({1: 5, 2: 6}, None)


def test_bad_images_are_named_and_the_rest_are_read(tmp_path):
    for number in range(5):
        Image.fromarray(numbered(number)).save(tmp_path / f"{number}.jpg")
    (tmp_path / "0.jpg").write_bytes(b"")
    (tmp_path / "3.jpg").write_bytes((tmp_path / "3.jpg").read_bytes()[:2000])
    (tmp_path / "5.heic").write_text("no picture")
    shown, error = read(tmp_path)
    assert shown == same([1, 2, 4])
    assert all(each in error for each in ("0.jpg: it is empty", "3.jpg", "5.heic"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tiff_that_is_cut_short_gives_its_first_pages(tmp_path):
    first, *rest = (Image.fromarray(numbered(number)) for number in range(4))
    path = tmp_path / "a.tif"
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    shown, error = read(path)
    assert shown == same(range(2))
    assert "page 3 of the image" in error
