"""A pipeline that starts before its TensorRT engines are built."""

import itertools
import re
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from support import run_cotenant, run_python
from support.clips import scene, write_clip
from support.servers import wait_until
from support.squares import write_detector

import cotenant
from cotenant.backends.tensorrt.library import has_full_tensorrt
from cotenant.cli import main
from cotenant.picture_models.builder import Builder


@pytest.fixture
def detector(tmp_path, monkeypatch):
    """Its engine is not cached."""
    monkeypatch.setenv("COTENANT_CACHE", str(tmp_path / "cache"))
    return write_detector(tmp_path / "squares.onnx")


def swinging():
    return map(scene, itertools.cycle([*range(20), *range(20, 0, -1)]))


@pytest.mark.gpu
def test_it_changes_over_in_mid_run_beside_a_thread_that_synchronizes(detector):
    import cupy

    errors, done = [], threading.Event()

    def synchronize():
        while not done.is_set():
            try:
                cupy.cuda.runtime.deviceSynchronize()
            except Exception as error:
                errors.append(error)

    thread, seen, backends = threading.Thread(target=synchronize), [], []
    with cotenant.Pipeline(detector, None, precision="fp32") as pipeline:
        run, give_up_at = pipeline.run(swinging()), time.monotonic() + 200
        if sys.version_info >= (3, 12):
            thread.start()
        for result in run:
            seen.append((result.frame_index, *result.track_ids))
            backends.append(run.summary().placements["detect"].backend)
            if backends[-50:] == ["tensorrt"] * 50 or time.monotonic() > give_up_at:
                run.stop()
        done.set()
        reason = run.summary().placements["detect"].reason
    assert backends == sorted(backends), reason  # the engine may be ready by the first result
    assert backends[-1] == "tensorrt", reason
    assert seen == [(index, 1) for index in range(len(seen))]
    assert re.search("ran its first pictures, [1-9]", reason)
    assert ("CUDA graph" in reason, errors) == (False, [])
    with cotenant.Pipeline(detector, None, precision="fp32") as pipeline:
        again = pipeline.run(itertools.islice(swinging(), 1))  # in batches of the same sizes
        assert again.wait().placements["detect"].backend == "tensorrt"


@pytest.mark.gpu
def test_a_run_that_ends_first_leaves_no_builder(detector):
    program = """if True:
        import sys, time, numpy, psutil, cotenant
        pipeline = cotenant.Pipeline(sys.argv[1], None)
        print(pipeline.run([numpy.zeros((64, 64, 3), "uint8")]).wait().placements["detect"].backend)
        while not (children := psutil.Process().children()):
            time.sleep(0.01)
        print(children[0].pid)
    """
    done = run_python("-c", program, detector)
    assert (done.returncode, done.stderr) == (0, "")
    backend, pid = done.stdout.split()
    assert (backend, psutil.pid_exists(int(pid))) == ("onnxruntime", False)


@pytest.mark.gpu
def test_one_prepared_engine_serves_every_batch_size(detector, tmp_path):
    if not has_full_tensorrt():
        pytest.skip("TensorRT-RTX has an engine for each")
    done = run_cotenant("prepare", "--detector", detector, "--embedder", "none")
    assert "detect: tensorrt on cuda:0" in done.stdout, done.stderr
    built = set((tmp_path / "cache/engines").iterdir())
    pictures = [scene(n) for n in range(40)]
    with cotenant.Pipeline(detector, None, tracker=None, device="cpu") as pipeline:
        expected = [each.boxes for each in pipeline.run(pictures)]
    with cotenant.Pipeline(detector, None, tracker=None) as pipeline:
        for count in (1, 9, 3, 1):
            run = pipeline.run(*[pictures] * count)
            for result in run:
                np.testing.assert_allclose(result.boxes, expected[result.frame_index], atol=2)
            assert "CUDA graph" not in run.summary().placements["detect"].reason
    assert set((tmp_path / "cache/engines").iterdir()) == built


@pytest.mark.gpu
def test_prepare_builds_what_a_builder_that_failed_did_not(detector, monkeypatch):
    monkeypatch.setattr(Builder, "_build", lambda *_: cotenant.ModelError("it was killed"))
    with cotenant.Pipeline(detector, None, precision="fp32") as pipeline:
        assert pipeline.run([scene()]).wait().placements["detect"].backend == "onnxruntime"
        assert pipeline.prepare([scene()])["detect"].backend == "tensorrt"


def test_no_more_builders_work_at_once_than_are_allowed(monkeypatch):
    at_work, may_end, ended = [], threading.Semaphore(0), []

    def build(_, order):
        at_work.append(order)
        may_end.acquire()

    monkeypatch.setattr(Builder, "_build", build)
    order = SimpleNamespace(onnx=SimpleNamespace(name="m.onnx"))
    builders = [Builder(order, ended.append, at_once=2) for _ in range(3)]
    wait_until(lambda: len(at_work) == 2)
    time.sleep(0.3)
    started_count = len(at_work)
    may_end.release(3)
    for builder in builders:
        builder.wait()
    assert (started_count, ended) == (2, [None] * 3)


def test_prepare_contacts_no_camera_and_writes_no_output(detector, tmp_path, capsys):
    clip, out = write_clip(tmp_path / "a.mp4", [scene()]), tmp_path / "a.jsonl"
    arguments = clip, "rtsp://127.0.0.1:9/door", "--detector", detector, "--embedder", "none"
    assert main(["prepare", *map(str, arguments), "--device", "cpu", "--out", str(out)]) == 0
    assert capsys.readouterr().out.startswith("detect: onnxruntime on cpu")
    assert not out.exists()
