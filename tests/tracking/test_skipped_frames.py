"""Frames that the detector passes over, and frames that never come."""

import csv
import json

import numpy as np
import pytest
from support.clips import scene
from support.squares import write_detector
from support.walks import RATE, box_at, path, write_detections

import cotenant
from cotenant.cli import main
from cotenant.errors import UsageError
from cotenant.sources.blank import Blank
from cotenant.tracking.tracker import TRACKERS

DOOR = {"door": [(300, 0), (300, 480)]}
HALL = {"hall": [(200, 0), (400, 0), (400, 480), (200, 480)]}


def run_of(*sources, every_frames=1, frames=slice(None), **options):
    detector = cotenant.Detector(every_frames=every_frames)
    with cotenant.Pipeline(detector, None, device="cpu", **options) as pipeline:
        return list(pipeline.run(*sources, frame_rate=RATE, frames=frames))


def walker(folder, *paths, name="a", **settings):
    file = write_detections(folder / f"{name}.txt", *paths)
    return cotenant.Source(detections=file, name=name, **settings)


def events_in(results, *types):
    return [event for result in results for event in result.events if event.type in types]


@pytest.mark.parametrize("tracker", TRACKERS)
@pytest.mark.parametrize("batch_size", [1, 7])
def test_each_source_has_its_own_tracks_between_detections(tmp_path, tracker, batch_size):
    ways = {
        "a": [path((100, 300), (300, 300), step=4)],
        "b": [path((300, 200), (200, 200), step=2), path((400, 300), (400, 450), step=3)],
    }
    sources = [walker(tmp_path, *paths, name=name) for name, paths in ways.items()]
    results = run_of(*sources, every_frames=3, tracker=tracker, batch_size=batch_size)
    assert len(results) == 2 * 51
    for result in results:
        assert result.is_predicted == (result.frame_index % 3 != 0)
        assert result.to_dict().get("predicted", False) == result.is_predicted
        assert result.track_ids.tolist() == [1, 2][: len(ways[result.source])]
        if result.frame_index > 25:  # by when the filter has learnt the speed
            truth = [box_at(*each[result.frame_index]) for each in ways[result.source]]
            np.testing.assert_allclose(result.boxes, truth, atol=1)


def test_dropped_frames_do_not_make_detections_rarer(tmp_path):
    source = walker(tmp_path, path((100, 300), (160, 300)))
    results = run_of(source, every_frames=3, frames=slice(1, None, 2))
    assert [each.frame_index for each in results if not each.is_predicted] == [1, 3, 7, 9]


def test_a_prediction_brings_its_objects_figures_attributes_and_children(tmp_path):
    class Parts(cotenant.Stage):
        place = "before_tracker"

        def process(self, batch):
            boxes = batch.objects["box"]
            batch.add_objects(
                box=boxes + np.array([5, 5, -5, -50]), parent=range(len(boxes)), label="top"
            )
            objects = batch.objects
            objects["landmarks"], objects["kind"] = objects["box"][:, None, :2], objects["label"]
            objects["embedding"] = np.ones((len(objects), 2))

    source = walker(tmp_path, path((100, 300), (300, 300)))
    for result in run_of(source, every_frames=4, stages=[Parts()], batch_size=6):
        assert result.parents == [None, 0]
        assert result.attributes["kind"] == result.labels
        assert result.embeddings.any() != result.is_predicted
        np.testing.assert_allclose(result.landmarks[:, 0], result.boxes[:, :2], atol=2)


def test_a_prediction_that_overshoots_crosses_nothing(tmp_path):
    stops_short = path((80, 300), (290, 300), step=7) + [[290, 300]] * 20
    zones = {"beyond": [(300, 0), (600, 0), (600, 480), (300, 480)]}
    results = run_of(walker(tmp_path, stops_short, lines=DOOR, zones=zones), every_frames=5)
    assert max(each.boxes[0, 0::2].mean() for each in results) > 311
    assert not events_in(results, "cross", "enter")


def test_lines_and_zones_count_on_detected_frames(tmp_path):
    source = walker(tmp_path, path((100, 300), (515, 300)), lines=DOOR, zones=HALL)
    results = run_of(source, every_frames=5)
    events = events_in(results, "enter", "cross", "exit")
    assert [each.type for each in events] == ["enter", "cross", "exit"]
    assert all(each.frame % 5 == 0 for each in events)
    assert events[-1].details["dwell_seconds"] == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("tracker", TRACKERS)
@pytest.mark.parametrize("seed", range(3))
def test_uneven_gaps_of_up_to_two_seconds_keep_ids_and_counts(tmp_path, monkeypatch, tracker, seed):
    gaps = np.random.default_rng(seed).choice([1, 1, 1, 2, 5, 10, 20], 100)
    coming, read = {*range(20), *(19 + np.cumsum(gaps))}, Blank.read
    monkeypatch.setattr(Blank, "read", lambda *each: (f for f in read(*each) if f.index in coming))
    paths = path((50, 200), (550, 200)), path((550, 400), (50, 400))
    results = run_of(walker(tmp_path, *paths, lines=DOOR, zones=HALL), tracker=tracker)
    assert all(each.track_ids.tolist() == [1, 2] for each in results)
    crossings = {each.id: each.details["direction"] for each in events_in(results, "cross")}
    assert crossings == {1: "out", 2: "in"}
    stays = [each.details["dwell_seconds"] for each in events_in(results, "exit")]
    assert stays == pytest.approx([4, 4], abs=0.3)


@pytest.mark.parametrize("camera_motion", [False, True])
def test_the_detector_sees_only_every_nth_frame(tmp_path, device, camera_motion):
    class Counter(cotenant.Stage):
        place, counts_by_frame = "before_tracker", []

        def process(self, batch):
            self.counts_by_frame += np.diff(batch.offsets).tolist()

    detector = cotenant.Detector(write_detector(tmp_path / "squares.onnx"), every_frames=3)
    options = {"device": device, "backend": "onnxruntime", "camera_motion": camera_motion}
    with cotenant.Pipeline(detector, None, stages=[counter := Counter()], **options) as pipeline:
        results = list(pipeline.run(scene(index) for index in range(8)))
        assert not pipeline([scene(0), scene(1)])[1].is_predicted
    assert counter.counts_by_frame[:8] == [1, 0, 0, 1, 0, 0, 1, 0]
    assert [each.track_ids.tolist() for each in results] == [[1]] * 8


@pytest.mark.parametrize("option", ["--detector-every-frames=2", "--pipeline=site.toml"])
def test_it_is_set_by_flag_or_file_and_marked_in_outputs(tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    write_detections(tmp_path / "a.txt", path((100, 300), (115, 300)))
    (tmp_path / "site.toml").write_text("[detector]\nevery_frames = 2")
    outputs = ["--out=a.jsonl", "--out=a.csv", "--events=events.jsonl"]
    assert main(["track", "--detections=a.txt", "--device=cpu", option, *outputs]) == 0
    lines = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [line.get("predicted") for line in lines] == [None, True, None, True]
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [row["details"] for row in rows] == ["", '{"predicted":true}'] * 2
    assert json.loads((tmp_path / "events.jsonl").read_text())["frame"] == 3


def test_it_needs_a_tracker_and_a_whole_number():
    with pytest.raises(UsageError, match="every_frames needs a tracker"):
        cotenant.Pipeline(cotenant.Detector(every_frames=2), tracker=None)
    with pytest.raises(UsageError, match="from 1 up"):
        cotenant.Detector(every_frames=0)
