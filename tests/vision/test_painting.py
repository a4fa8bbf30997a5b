"""The kernels that paint marks, on each device."""

import av
import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.clips import mean_difference, scene, write_clip

from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.sources.opening import reader_for
from cotenant.vision.canvas import painted_rgb, painted_yuv, rgb_picture
from cotenant.vision.lettering import lettering
from cotenant.vision.marks import Mark, masked, stroke, words
from cotenant.vision.picture import Picture

WHITE, RED, GREEN = (255, 255, 255), (255, 0, 0), (0, 255, 0)
BLACK_PICTURE = np.zeros((60, 90, 3), np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)
EVERY_KIND = [
    Mark((11, 7, 150, 91), None),
    Mark((200.5, -20, 400, 33.2), RED, opacity=0.5),
    *(stroke((7 * n, 0), (300 - 5 * n, 250), GREEN, 1 + n % 4) for n in range(40)),
    masked([[(20, 100), (140, 130), (60, 260)]], None, margin=2),
    words("Zoë 京A", (-3, 150), WHITE, 30),
]

places = st.tuples(st.integers(-200, 300), st.integers(-200, 300))


def painted(paint, picture, marks, device="cpu"):
    picture = picture if isinstance(picture, Picture) else rgb_picture(picture)
    device = choose_device(device).device
    picture = picture.on(device)
    with device.borrowed_stream() as stream, stream:
        return stream.fetch(paint(stream, picture, marks))


def as_rgb(planes):
    frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
    return frame.to_ndarray(format="rgb24", src_colorspace="ITU709")


@given(places, places)
def test_a_fill_covers_the_pixels_in_its_box_and_no_others(device, first, second):
    y, x = np.indices(BLACK_PICTURE.shape[:2])
    inside = (first[0] <= x) & (x < second[0]) & (first[1] <= y) & (y < second[1])
    image = painted(painted_rgb, BLACK_PICTURE, [Mark((*first, *second), RED)], device)
    assert np.array_equal(image, inside[..., None] * RED)


@given(places, places, st.integers(1, 9))
def test_a_stroke_covers_what_is_near_its_line(device, start, end, width):
    pixels = np.indices(BLACK_PICTURE.shape[:2]).transpose(1, 2, 0)[..., ::-1] - start
    step = np.subtract(end, start)
    along = (pixels @ step / max(step @ step, 1)).clip(0, 1)
    distances = np.linalg.norm(pixels - along[..., None] * step, axis=2)
    image = painted(painted_rgb, BLACK_PICTURE, [stroke(start, end, WHITE, width)], device)
    assert abs(image[..., 0] - 255 * (width / 2 + 0.5 - distances).clip(0, 1)).max() < 1


def test_marks_with_no_place_in_the_picture_paint_nothing(device):
    nowhere = [
        Mark((np.nan, 0, 50, 50), RED),
        Mark((0, 0, 50, np.nan), None),
        Mark((np.inf, 0, np.inf, 50), RED),
        stroke((np.nan, np.nan), (np.nan, np.nan), RED, 3),
        words("", (5, 5), RED, 12),
    ]
    assert np.array_equal(painted(painted_rgb, NOISE, nowhere, device), NOISE)


def test_a_blur_leaves_no_detail_nor_brings_back_what_was_filled(device):
    blur = Mark((10, 10, 70, 50), None)
    image = painted(painted_rgb, NOISE, [blur], device)
    assert abs(image[10:50, 10:70] - 127.5).max() < 20
    image[10:50, 10:70] = NOISE[10:50, 10:70]
    assert np.array_equal(image, NOISE)
    assert not painted(painted_rgb, NOISE, [Mark((0, 0, 90, 60), (0, 0, 0)), blur], device).any()


@pytest.mark.parametrize("form", ["decoded", "turned", "widened", "odd"])
def test_the_video_shows_what_the_rgb_picture_does(device, tmp_path, form):
    reader = reader_for(write_clip(tmp_path / "a.mp4", [scene()]))
    reader.probe()
    with choose_device(device).device.borrowed_stream() as stream, stream:
        data, layout = next(iter(reader.read(stream))).picture
    picture = {
        "decoded": Picture(data, layout),
        "turned": Picture(data, layout.turned(1)),
        "widened": Picture(data, layout.widened(1.5)),
        "odd": rgb_picture(scene(0, 319, 239)),
    }[form]
    marks = [each for each in EVERY_KIND if each.colour != GREEN]  # 4:2:0 blurs thin colours
    expected = painted(painted_rgb, picture, marks, device)
    shown = as_rgb(painted(painted_yuv, picture, marks, device))
    height, width, _ = expected.shape
    assert shown.shape == (height + height % 2, width + width % 2, 3)
    assert mean_difference(shown[:height, :width], expected) < 2.5


@pytest.mark.gpu
@pytest.mark.parametrize("paint", [painted_rgb, painted_yuv])
def test_the_gpu_paints_as_the_cpu_does(paint):
    picture = Picture.of_rgb(scene(0, 319, 239), CPU.stream())
    on_gpu, on_cpu = (painted(paint, picture, EVERY_KIND, each) for each in ("cuda", "cpu"))
    assert abs(on_gpu.astype(int) - on_cpu).max() <= 2


def test_letters_of_many_scripts_each_have_their_own_shape():
    letters = "eéèłşčßőệЖΩ京沪粤皖車あ가\U0010ffff"  # the last is in no font
    assert len({lettering(letter, 24).tobytes() for letter in letters}) == len(letters)
    assert np.array_equal(lettering("e\u0301", 24), lettering("é", 24))


@given(st.text(st.characters(), max_size=8) | st.sampled_from(["a\nb", "\n", "\0", "\udcff", " "]))
def test_any_text_can_be_painted(text):
    image = painted(painted_rgb, BLACK_PICTURE, [words(text, (20, 20), WHITE, 12)])
    assert not image[:20].any()
