import itertools
import json

import av
import numpy as np
import pytest
from hypothesis import given, strategies as st
from release.stand_ins import write_yolov4
from support.plates import Given, pipeline_of, plate, write_plate_detector, write_reader
from support.squares import write_detector

import cotenant
from cotenant.cli import main
from cotenant.tracking.children import Family, without_repeats


def car_at(index):
    return [[20, 4 * index, 220, 4 * index + 200]]


def drive(count, cells="AB-B01"):
    """A car that drives down the picture, with a plate from 50, 140 to 146, 164 of its box."""
    frames = np.zeros((count, 300, 260, 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[4 * index + 140 : 4 * index + 164, 70:166] = plate(cells)
    return iter(frames)


@pytest.fixture
def plates(tmp_path):
    model = write_plate_detector(tmp_path / "plates.onnx", [25, 70, 73, 82, 0.9])
    return cotenant.Detect(model, classes=["car"])


def test_children_are_in_the_frames_pixels_with_labels_and_parents(tmp_path, device):
    picture = np.zeros((200, 300, 3), np.uint8)
    picture[40:60, 40:60] = picture[150:170, 260:280] = 255
    cars = [[200, 100, 300, 200], [400, 0, 500, 50], [20, 20, 120, 120]]  # one is out of sight
    stage = cotenant.Detect(write_detector(tmp_path / "a.onnx"), classes=["car"], labels=["lamp"])
    others = Given("bus", lambda _: [[0, 0, 300, 200]])
    with pipeline_of(others, Given("car", lambda _: cars), stage, device=device) as pipeline:
        result = pipeline(picture)
    assert result.labels == ["bus", "car", "car", "car", "lamp", "lamp"]
    assert result.parents[4:] == [1, 3]
    np.testing.assert_allclose(result.boxes[4:], [[260, 150, 280, 170], [40, 40, 60, 60]], atol=1.5)


def test_second_detector_of_whole_frames_is_tracked_beside_the_first(
    tmp_path, run_stages, squares, device
):
    stage = cotenant.Detect(write_plate_detector(tmp_path / "plates.onnx", [40, 40, 60, 50, 0.9]))
    for result in run_stages([stage], squares(4), device=device):
        assert sorted(result.labels) == ["car", "person", "plate"]
        assert sorted(result.track_ids) == [1, 2, 3]
        assert result.parents == [None] * 3


def test_second_detector_of_whole_frames_skips_the_frames_that_the_first_does(
    tmp_path, two_boxes, squares
):
    stage = cotenant.Detect(write_plate_detector(tmp_path / "plates.onnx", [40, 40, 60, 50, 0.9]))
    first = cotenant.Detector(two_boxes, every_frames=3)
    with cotenant.Pipeline(first, None, stages=[stage], device="cpu") as pipeline:
        assert [sorted(result.track_ids) for result in pipeline.run(squares(7))] == [[1, 2, 3]] * 7
    with pytest.raises(cotenant.UsageError, match="no every_frames of its own"):
        cotenant.Detect(two_boxes, every_frames=3)


def test_children_have_the_keypoints_and_masks_of_their_detectors(data):
    with av.open(data / "video/TUD-Stadtmitte.mp4") as video:
        frame = next(itertools.islice(video.decode(video=0), 19, None)).to_ndarray(format="rgb24")
    stages = [
        cotenant.Detect(data / f"models/yolov8n-{task}.onnx", classes=["area"], max_objects=1)
        for task in ("pose", "seg")
    ]
    with pipeline_of(Given("area", lambda _: [[380, 60, 520, 340]]), *stages) as pipeline:
        area, posed, masked = pipeline(frame).to_dict()["objects"]
        assert pipeline(frame[:50, :50]).keypoints.shape == (1, 17, 3)  # the area is out of sight
    np.testing.assert_allclose(posed["keypoints"][0][:2], (455, 107), atol=5)  # the nose
    outline = np.concatenate(masked["polygons"])
    np.testing.assert_allclose([*outline.min(0), *outline.max(0)], masked["box"], atol=12)
    assert (posed["parent"], masked["parent"]) == (0, 0)
    assert area.keys().isdisjoint({"keypoints", "polygons"})


def test_second_detector_of_whole_frames_can_look_at_tiles(tmp_path):
    picture, model = np.zeros((100, 100, 3), np.uint8), tmp_path / "plates.onnx"
    write_plate_detector(model, [40, 40, 60, 50, 0.9])
    with pipeline_of(cotenant.Detect(model, tile_size=50, tile_overlap=0)) as pipeline:
        assert [20, 20, 30, 25] in pipeline(picture).boxes.round().tolist()
    with pytest.raises(cotenant.UsageError, match="tile_size or classes"):
        cotenant.Detect(model, tile_size=50, classes=["car"])


def test_only_the_classes_to_keep_are_added(two_boxes, run_stages, squares):
    stage = cotenant.Detect(two_boxes, classes=["car"], labels=["a", "b"], keep=["b"])
    (result,) = run_stages([stage], squares(1), tracker=None)
    assert result.labels == ["person", "car", "b"]


def test_plate_keeps_its_id_and_its_car_is_counted_once_with_the_reading(tmp_path, plates, device):
    text = cotenant.Text(write_reader(tmp_path / "reader.onnx"), classes=["plate"])
    source = cotenant.Source(drive(20), lines={"gate": [(0, 225), (260, 225)]})
    with pipeline_of(Given("car", car_at), plates, text, device=device) as pipeline:
        results = list(pipeline.run(source, events=[tmp_path / "events.jsonl"]))
    assert {tuple(result.track_ids) for result in results} == {(1, 10**9 + 1)}
    events = list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))
    summaries = [(e["type"], e["label"], e["attributes"]["text"]["label"]) for e in events]
    assert summaries == [("cross", "car", "ABB01"), ("track_end", "car", "ABB01")]
    assert results[-1].plot().shape == (300, 260, 3)


def test_children_of_children_have_ids_of_their_own_and_end_with_the_track(tmp_path, plates):
    class Ends(cotenant.Stage):
        def process(self, batch):
            pass

        def track_ended(self, batch, end):
            ended.append((end.id, end.label))

    seals = write_plate_detector(tmp_path / "seals.onnx", [40, 45, 50, 55, 0.9])
    ended, inner = [], cotenant.Detect(seals, classes=["plate"], labels=["seal"])
    with pipeline_of(Given("car", car_at), plates, inner, Ends(), refine_tracks=True) as pipeline:
        results = list(pipeline.run(drive(5)))
    assert [result.parents for result in results] == [[None, 0, 1]] * 5
    assert ended == [(1, "car"), (10**9 + 1, "plate"), (2 * 10**9 + 1, "seal")]


def test_object_in_two_crops_goes_to_the_parent_that_it_is_in_the_middle_of():
    cars = np.float32([[0, 0, 100, 100], [60, 0, 160, 100], [70, 0, 95, 100]])
    boxes = np.float32([[90, 70, 100, 80], [90, 70, 130, 80], [91, 70, 130, 81], [62, 5, 68, 9]])
    parents, zeros = np.array([0, 1, 1, 1]), np.zeros(4, np.int32)
    about = zeros, boxes, parents, cars[parents], False
    assert without_repeats(np.zeros(4, np.intp), *about).tolist() == [1, 3]
    assert without_repeats(parents, *about).tolist() == [0, 1, 3]  # each in a frame of its own


@given(st.randoms(use_true_random=False))
def test_siblings_keep_their_ids_in_any_order_and_through_gaps(random):
    homes = [("face", 0.2, 0.3), ("face", 0.8, 0.3), ("plate", 0.5, 0.8), ("lamp", 0.5, 0.8)]
    family, new_ids, ids_by_home = Family(), itertools.count(), {}
    for _ in range(12):
        shown = random.sample(homes, random.randint(1, 4))
        seen = [(label, (x + random.uniform(-0.1, 0.1), y)) for label, x, y in shown]
        for home, child_id in zip(shown, family.identify(seen, new_ids), strict=True):
            assert ids_by_home.setdefault(home, child_id) == child_id
    assert len(set(ids_by_home.values())) == len(ids_by_home)


def test_advice_names_the_stages_own_flags(tmp_path, squares, two_boxes, capsys):
    write_yolov4(raw := tmp_path / "raw.onnx")
    flags = f"--detector {two_boxes} --detect {raw} --detect-classes car"
    assert main(["detect", str(squares(1)), *flags.split()]) != 0
    assert "Give --detect-family" in capsys.readouterr().err


def test_pipeline_file_reads_the_plate_of_a_real_car(data, device, tmp_path):
    (file := tmp_path / "plates.toml").write_text(f"""
        detector = '{data}/models/yolox_nano.onnx'
        embedder = "none"
        classes = ["car"]
        events = "events.jsonl"
        [[stages]]
        kind = "detect"
        model = '{data}/models/plate_yolo26.onnx'
        classes = ["car"]
        labels = ["plate"]
        [[stages]]
        kind = "text"
        model = '{data}/models/ppocrv4_rec.onnx'
        classes = ["plate"]
    """)
    flags = f"--pipeline {file} --frames 0:140:20 --device {device} --backend onnxruntime"
    assert main(["track", str(data / "video/plate_LS15EBC.mp4"), *flags.split()]) == 0
    ends = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
    (end,) = (each for each in ends if each["id"] == 1)
    assert (end["type"], end["attributes"]["text"]["label"]) == ("track_end", "LS15EBC")
