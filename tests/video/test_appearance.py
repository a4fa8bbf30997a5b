"""Pictures are as a player or a viewer shows them."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support.clips import decode, mean_difference, scene, write_clip
from support.recordings import numbered, read, same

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
