import sys
import threading

import numpy as np
import pytest
from support import run_python
from support.boxes import iou
from support.clips import decode, mean_difference
from support.squares import write_detector

import cotenant


def pipeline_threads():
    """A run's. An engine's build belongs to the pipeline, and goes on between runs."""
    names = [thread.name for thread in threading.enumerate()]
    return [name for name in names if name.startswith("cotenant") and name != "cotenant-build"]


def assert_same_tracks(actual, expected):
    assert [each.frame_index for each in actual] == [each.frame_index for each in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        sure = theirs.scores > 0.8
        assert (iou(theirs.boxes[sure], ours.boxes).max(1) > 0.95).all()
    assert len({i for each in actual for i in each.track_ids}) <= len(expected[0].boxes) + 2


def test_a_range_past_the_end_is_pointed_out(people, street, caplog):
    assert list(people.run(street, frames=slice(5000, None))) == []
    assert "ends before frame 5000" in caplog.text


@pytest.mark.skipif((3, 12) < sys.version_info < (3, 12, 3), reason="Python itself refuses")
def test_a_thread_can_run_one_after_the_main_thread_has_ended(device, street, tmp_path):
    program = """if True:
        import sys, threading, cotenant
        def work(detector, video, device):
            threading.main_thread().join()
            from concurrent.futures import ThreadPoolExecutor  # as SciPy does, for Numba
            pipeline = cotenant.Pipeline(detector, None, device=device, backend="onnxruntime")
            print(len(list(pipeline.run(video, frames=range(3)))))
        threading.Thread(target=work, args=sys.argv[1:]).start()
    """
    done = run_python("-c", program, write_detector(tmp_path / "squares.onnx"), street, device)
    assert (done.stdout, done.stderr, done.returncode) == ("3\n", "", 0)


def test_people_keep_their_ids(people, street):
    run = people.run(street, frames=range(5, 15))
    results = list(run)
    assert [(each.source, each.frame_index) for each in results] == [
        (str(street), n) for n in range(5, 15)
    ]
    assert results[0].time_seconds == pytest.approx(0.2)
    assert set(results[-1].labels) == {"person"}
    assert len(set(results[3].track_ids) & set(results[-1].track_ids)) >= 5
    summary = run.summary()
    assert (summary.frames, set(summary.placements)) == (10, {"detect", "embed"})
    assert not pipeline_threads()


def test_a_source_gets_the_same_answer_among_others(device, data, street):
    """In fp32, since two boxes of one person score 0.8445 and 0.8441, which fp16 may swap."""
    models = data / "models/yolox_nano.onnx", data / "models/osnet_x0_25_msmt17.onnx"
    others = data / "video/PETS09-S2L1.avi", data / "video/MOT17-09.mp4"
    with cotenant.Pipeline(*models, classes=["person"], device=device, precision="fp32") as people:
        alone = list(people.run(street, frames=range(9)))
        together = list(people.run(*others, street, street, frames=range(9)))
    assert len(together) == 36
    for name in (str(street), f"{street}#2"):
        assert_same_tracks([each for each in together if each.source == name], alone)


def test_every_picture_can_be_read_after_the_run(device, data, street):
    with cotenant.Pipeline(
        data / "models/yolox_nano.onnx", tracker=None, device=device
    ) as pipeline:
        results = list(pipeline.run(street, frames=range(36)))
    _, frames = decode(street, wanted=range(36))
    for index in (0, 2, 35):
        assert mean_difference(results[index].image, frames[index][2]) < 0.01


def test_leaving_the_loop_stops_every_thread(people, street):
    for _ in people.run(street):
        assert pipeline_threads()
        break
    assert not pipeline_threads()


def test_a_bad_source_is_reported_after_the_others_results(people, street, tmp_path):
    run, results = people.run(tmp_path / "missing.mp4", street, frames=range(3)), []
    with pytest.raises(cotenant.SourceError, match=r"missing\.mp4"):
        results.extend(run)
    assert len(results) == 3


def test_too_many_sources_are_refused(people):
    with pytest.raises(cotenant.UsageError, match="limit of 512"):
        people.run(*["a.mp4"] * 513)


@pytest.mark.parametrize(
    ("embedder", "options"),
    [
        ("osnet_x0_25_msmt17", {"device": "cpu"}),
        ("person-reidentification-retail-0288", {"backend": "onnxruntime"}),
    ],
)
def test_each_model_has_its_own_place(device, data, street, embedder, options):
    loaded = cotenant.load(data / f"models/{embedder}.onnx", **{"device": device, **options})
    detector, tracks = data / "models/yolox_nano.onnx", []
    for each in None, loaded:
        with cotenant.Pipeline(detector, each, classes="person", device=device) as pipeline:
            pipeline.prepare(street)  # or it may run in fp32 while its engine is built
            run = pipeline.run(street, frames=range(4))
            tracks.append(list(run))
            placements = run.summary().placements
    assert_same_tracks(*tracks)
    assert placements["embed"].device == loaded.placement.device
    assert loaded(np.zeros((1, *loaded.inputs[0].shape[1:]), np.float32))  # still the user's
