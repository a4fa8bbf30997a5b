import functools
import io

import av
import numba
import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.clips import decode, mean_difference, scene, write_clip
from support.servers import HttpCamera
from support.sinks import outputs_for
from support.squares import square_pipeline

from cotenant import Batch, Frame, Objects, Sink, Source
from cotenant.device.selection import choose_device
from cotenant.outputs import annotator, h264
from cotenant.sources.blank import Blank
from cotenant.vision import canvas, painting, polygons
from cotenant.vision.drawing import Outline
from cotenant.vision.picture import Layout, Picture


def plotted(boxes, *, outlines=(), is_predicted=False, **columns):
    picture = Picture(np.zeros(120 * 160 * 3, np.uint8), Layout.packed_rgb(160, 120))
    frame = Frame(Blank("a", "a"), 0, 0, picture, outlines=outlines, is_predicted=is_predicted)
    columns = {"score": 0.9, "label": "cat"} | columns
    (result,) = Batch([frame], Objects(frame=[0] * len(boxes), box=boxes, **columns))
    image = result.plot()
    assert not result.image.any()
    assert np.array_equal(result.plot(), image)  # now from the copy that it has read
    return image


def drawn_on_black(box, **columns):
    return plotted([box], **columns).any(axis=2)


def test_a_box_is_an_outline_with_its_caption_above():
    drawn = drawn_on_black([20, 50, 100, 90])
    expected = np.zeros_like(drawn)
    expected[50:90, 20:100], expected[51:89, 21:99] = True, False
    assert np.array_equal(drawn[50:], expected[50:])
    assert drawn[40:50, 20:50].mean() > 0.5


@given(st.integers(-300, 300), st.integers(-300, 300), st.integers(1, 300), st.integers(1, 300))
def test_a_box_past_an_edge_does_not_wrap_around(left, top, width, height):
    drawn = drawn_on_black([left, top, left + width, top + height])
    caption_height = 14
    assert not drawn[max(top + height, caption_height) :].any()
    assert not drawn[:, : max(left, 0)].any()


@pytest.mark.parametrize(
    ("count", "score", "has_bone"), [(17, 1, True), (17, 0, False), (18, 1, False)]
)
def test_only_the_17_keypoints_of_a_body_are_joined(count, score, has_bone):
    keypoints = np.zeros((1, count, 3))
    keypoints[0, 5], keypoints[0, 6] = (40, 70, 1), (80, 70, score)  # the shoulders
    drawn = drawn_on_black([20, 50, 100, 90], keypoints=keypoints)
    assert (drawn[70, 40], drawn[70, 60], drawn[70, 80]) == (True, has_bone, bool(score))


def test_a_mask_tints_its_pixels_and_no_others_in_the_box():
    image = plotted([[20, 50, 100, 90]], polygons=[[np.array([[20, 50], [100, 90], [20, 90]])]])
    assert image[80, 30].max() == 102
    assert not image[60, 90].any()


def test_a_turned_box_takes_the_place_of_the_upright_one():
    drawn = drawn_on_black([20, 50, 100, 90], corners=[[[60, 50], [100, 70], [60, 90], [20, 70]]])
    assert (drawn[80, 80], drawn[89, 99], drawn[70, 60]) == (True, False, False)


def test_a_child_has_the_colour_of_its_parent_and_shows_its_text():
    boxes, columns = (
        [[10, 20, 150, 110], [50, 80, 90, 100]],
        {"track_id": [7, -1], "parent": [-1, 0]},
    )
    first, second = (
        plotted(boxes, text=[None, {"label": text, "score": 1}], **columns)
        for text in ("京A", "沪A")
    )
    assert first[99, 70].tolist() == first[109, 70].tolist() != [0, 0, 0]
    assert (first[66:80, 50:70] != second[66:80, 50:70]).any()


def test_a_predicted_box_is_fainter():
    assert plotted([[20, 50, 100, 90]], is_predicted=True)[89, 60].max() == 128


def test_a_line_that_runs_far_out_of_view_has_its_arrow_and_caption_in_view():
    drawn = plotted([], outlines=(Outline([(-9000, 60), (500, 60)], (160, 120), "door"),)).any(
        axis=2
    )
    assert drawn[60].all()
    assert (drawn[66, 80], drawn[54, 80]) == (True, False)  # "in" is down the picture
    assert drawn[62:72, :20].mean() > 0.5


@pytest.mark.parametrize("cores", [1, 16])
def test_the_video_has_every_plot_in_order(device, tmp_path, monkeypatch, cores):
    monkeypatch.setattr(h264.os, "cpu_count", lambda: cores)
    clip = write_clip(tmp_path / "in.mp4", [scene(2 * n) for n in range(25)])
    with square_pipeline(tmp_path, device) as pipeline:
        plots = [result.plot() for result in pipeline.run(clip, out=tmp_path / "out.mp4")]
    frames = decode(tmp_path / "out.mp4")[1]
    assert len(frames) == len(plots)
    for index, seconds, shown in frames:
        differences = [mean_difference(shown, plot) for plot in plots]
        assert (np.argmin(differences), seconds) == (index, pytest.approx(index / 25))
        assert differences[index] < 3


def test_an_error_in_painting_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(annotator, "video_frame", lambda *_: 1 / 0)
    with square_pipeline(tmp_path) as pipeline, pytest.raises(ZeroDivisionError):
        pipeline.run([scene()], out=tmp_path / "out.mp4").wait()


@pytest.mark.gpu
def test_a_video_is_encoded_whether_or_not_nvenc_starts(monkeypatch):
    monkeypatch.setattr(h264, "_WITHOUT_NVENC", ())  # so that it is tried on any card
    gpu, content = choose_device("cuda").device, io.BytesIO()
    picture = Picture(scene().ravel(), Layout.packed_rgb(320, 240)).on(gpu)
    encoder = h264.Encoder(lambda: av.open(content, "w", "mp4"), (320, 240), 25, gpu)
    with encoder.container as container:
        for index in range(3):
            container.mux(encoder.encode(h264.video_frame(picture, []), index / 25))
        container.mux(encoder.video.encode())
    with av.open(io.BytesIO(content.getvalue())) as container:
        assert len(list(container.decode(video=0))) == 3


class Viewer(Sink):
    picture_interval_seconds = 0.0

    def write(self, batch):
        pass


def test_painting_is_compiled_before_a_camera_is_read(tmp_path, monkeypatch):
    used = set()

    def note(name, kernel, *arguments):
        used.add((name, *map(numba.typeof, arguments)))
        kernel(*arguments)

    for module, name in (canvas, "_convert"), (painting, "_paint"), (polygons, "_fill"):
        monkeypatch.setattr(module, name, functools.partial(note, name, getattr(module, name)))
    outputs_for(Viewer()).close()
    compiled, used = used, set()
    with HttpCamera() as camera, square_pipeline(tmp_path) as pipeline:
        source = Source(f"{camera.url}/live.ts", lines={"door": [(80, 0), (80, 200)]})
        pipeline.run(source, frames=range(2), out=tmp_path / "b.mp4").wait()
    assert len(used) == 3
    assert used == compiled
