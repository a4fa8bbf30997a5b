"""INT8 in a pipeline, which calibrates on pictures."""

import shutil

import av
import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.clips import scene

import cotenant
from cotenant.cli import main
from cotenant.pipeline import calibration
from cotenant.sources.opening import reader_for
from cotenant.sources.sampling import spread_frames
from cotenant.vision.box_loss import box_loss


def pipeline(detector, embedder=None, **options):
    options = {"device": "cpu", "backend": "onnxruntime", "precision": "int8"} | options
    return cotenant.Pipeline(detector, embedder, **options)


def boxes(run):
    return np.concatenate([result.boxes for result in run])


def test_each_model_calibrates_on_the_sources_once(
    detector, network, video, device, tmp_path, monkeypatch
):
    with pipeline(detector, network, device=device, precision="fp32") as plain:
        expected = boxes(plain.run(video))
    with pipeline(detector, network, device=device) as quantised:
        found = boxes(run := quantised.run(video))
        placements = run.summary().placements
    assert 0 < np.abs(found - expected).max() < 4
    assert [each.precision for each in placements.values()] == ["int8", "int8"]
    assert "24 frames" in placements["detect"].reason
    assert "INT8's boxes" in placements["detect"].reason
    assert "INT8's outputs" in placements["embed"].reason

    monkeypatch.setattr(calibration, "spread_frames", None)
    with pipeline(detector, network, device=device) as again:
        assert np.array_equal(boxes(again.run(shutil.copy(video, tmp_path))), found)


def test_only_the_stages_that_find_objects_see_the_calibration(detector, network, video):
    class Counter(cotenant.Stage):
        place, frames = "before_tracker", 0

        def process(self, batch):
            self.frames += len(batch)

    stages = [counter := Counter(), cotenant.Features(network, precision="int8")]
    frames = [scene(index) for index in range(0, 45, 5)]
    with pipeline(detector, stages=stages, precision="fp32", calibration=frames) as quantised:
        (run := quantised.run(video)).wait()
        assert [each.precision for each in run.summary().placements.values()] == ["fp32", "int8"]
    assert counter.frames == 24


def test_a_live_source_needs_a_calibration(detector, video):
    with pipeline(detector) as quantised, pytest.raises(cotenant.UsageError, match="no file"):
        quantised.prepare()
    with pipeline(detector, calibration=video) as quantised:
        assert quantised.prepare()["detect"].precision == "int8"
    with (
        pipeline(detector, calibration="rtsp://127.0.0.1:9/door") as quantised,
        pytest.raises(cotenant.UsageError, match="can be read only once"),
    ):
        quantised.prepare()


def test_images_calibrate_if_there_are_enough(detector):
    with pipeline(detector) as quantised:
        with pytest.raises(cotenant.InputError, match="at least 8"):
            quantised(scene())
        assert len(quantised([scene(index) for index in range(0, 45, 5)])) == 9


def test_footage_that_changes_only_at_its_end_is_other_footage(tmp_path):
    identities = set()
    for last in b"ab":
        (path := tmp_path / "a.y4m").write_bytes(bytes(3 << 20) + bytes([last]))
        identities.add(calibration.Footage([reader_for(path)]).identity())
    assert len(identities) == 2


def test_footage_without_objects_is_refused(detector, network, video):
    dark = [np.full((240, 320, 3), level, np.uint8) for level in range(9)]
    choosy = cotenant.Detector(detector, score_threshold=0.95)
    for models, message in [
        ((choosy,), "finds too little"),
        ((cotenant.Detector(detector, score_threshold=0.95, precision="fp32"), network), "got 0"),
    ]:
        with (
            pipeline(*models, calibration=dark) as quantised,
            pytest.raises(cotenant.InputError, match=message),
        ):
            quantised.run(video)


def test_a_file_names_the_calibration_and_no_output_may_replace_it(detector, video, tmp_path):
    shutil.copy(video, kept := tmp_path / "kept.mp4")
    (file := tmp_path / "site.toml").write_text('precision = "int8"\ncalibration = "kept.mp4"')
    words = ["detect", str(video), f"--detector={detector}", f"--pipeline={file}", "--device=cpu"]
    assert main([*words, f"--out={tmp_path / 'out.jsonl'}"]) == 0
    assert main([*words, f"--out={kept}"]) == 2
    assert kept.read_bytes() == video.read_bytes()


@pytest.mark.parametrize(("name", "key_every"), [("a.mp4", 20), ("a.mkv", 20), ("a.mp4", 1000)])
def test_frames_come_from_all_parts_of_a_long_video(name, key_every, tmp_path):
    with av.open(tmp_path / name, "w") as container:
        track = container.add_stream("libx264", 25, {"g": str(key_every), "sc_threshold": "0"})
        track.width = track.height = 16
        for index in range(400):
            pixels = np.full((16, 16, 3), index // 2, np.uint8)
            container.mux(track.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(track.encode())
    (reader := reader_for(tmp_path / name)).probe()
    indices = [frame.index for frame in spread_frames(reader, 4)]
    assert indices == ([40, 140, 240, 340] if key_every == 20 else [0, 30, 90, 150])


BOXES = st.lists(
    st.tuples(st.integers(0, 99), st.integers(1, 50), st.floats(0.31, 1), st.integers(0, 2)),
    max_size=6,
).map(
    lambda rows: np.float32(
        [(at, at, at + side, at + side, score, label, 0) for at, side, score, label in rows]
    ).reshape(-1, 7)
)


@given(BOXES, BOXES)
def test_the_loss_of_boxes_is_a_symmetric_share_that_ignores_order(first, second):
    lost, total = box_loss(first, second)
    assert -1e-5 <= lost <= total
    assert box_loss(second[::-1], first) == pytest.approx((lost, total), abs=1e-5)
    assert box_loss(first, first[::-1])[0] == pytest.approx(0, abs=1e-5)


def test_a_box_loses_by_its_shift_its_score_and_its_class():
    box = np.float32([[0, 0, 10, 10, 0.8, 0, 0]])
    for other, lost in [
        ([0, 0, 10, 5, 0.8, 0, 0], 0.8),
        ([0, 0, 10, 10, 0.6, 0, 0], 0.2),
        ([0, 0, 10, 10, 0.8, 1, 0], 1.6),
        ([0, 0, 0, 0, 0, 0, 0], 0.8),
    ]:
        assert box_loss(box, np.float32([other]))[0] == pytest.approx(lost)
