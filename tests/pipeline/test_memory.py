"""Fitting a pipeline into the memory of its card."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.clips import scene, write_clip
from support.squares import square_pipeline

import cotenant
from cotenant.device.gpu import gpu
from cotenant.runtime import memory, planning
from cotenant.sources.opening import reader_for
from cotenant.sources.recording import Recording

GIB = 2**30


def test_files_wait_their_turn_unopened(device, tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "a.mp4", [scene(n, 96, 128) for n in range(12)])
    at_work, most = set(), 0
    being_read, counts, read, has_company = set(), [], Recording.read, threading.Event()

    class Watcher(cotenant.Sink):
        def write(self, batch):
            nonlocal most
            at_work.update(frame.source for frame in batch.frames)
            at_work.difference_update(batch.ended_sources)
            most = max(most, len(at_work))

    def counted_read(reader, *arguments):
        being_read.add(reader)
        counts.append(len(being_read))
        if len(being_read) > 1:
            has_company.set()
        has_company.wait(10)  # or so short a file could end before the next has begun
        yield from read(reader, *arguments)
        being_read.remove(reader)

    monkeypatch.setattr(Recording, "read", counted_read)
    monkeypatch.setattr(Recording, "sample", lambda _: None)  # which would read one too
    with square_pipeline(tmp_path, device) as pipeline:
        summary = pipeline.run(*[clip] * 40, out=Watcher()).wait()
    assert (summary.frames, at_work, being_read) == (40 * 12, set(), set())
    assert most <= memory.MOST_OPEN_FILES
    assert 1 < max(counts) <= memory.MOST_OPEN_FILES
    assert ("decoders" in summary.gpu_bytes_by_use) == (device == "cuda")


@pytest.mark.gpu
def test_cameras_that_cannot_fit_are_refused_with_the_number_that_would(tmp_path):
    with square_pipeline(tmp_path, "cuda", gpu_memory_bytes=2 * GIB) as pipeline:
        with pytest.raises(cotenant.DeviceError, match=r"The first \d+ would fit") as caught:
            pipeline.run(*["rtsp://127.0.0.1:9/door"] * 60)
        count = int(str(caught.value).split("The first ")[1].split()[0])
        pipeline.run(*["rtsp://127.0.0.1:9/door"] * count).close()


@pytest.mark.gpu
def test_what_another_program_takes_is_not_counted_as_ours():
    device = gpu()
    if device._own_memory is None:
        pytest.skip("the driver does not tell processes apart here")
    before = device.own_bytes()
    holding = "import cupy; held = cupy.cuda.Memory(2**31); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding], **pipes) as other, device:
        other.stdout.readline()
        ours = device.cupy.cuda.Memory(GIB)
        assert device.own_bytes() - before == pytest.approx(ours.size, rel=0.2)
        other.communicate(b"\n")


@given(st.integers(1, 8192), st.integers(1, 8192), st.integers(GIB, 100 * GIB))
def test_batches_shrink_with_the_card_and_never_vanish(width, height, budget):
    reader = reader_for("a.mp4")
    reader.frame_size = width, height
    frames = memory.fitting_batch(64, [reader], budget)
    assert frames == 1 or memory.frames_bytes(frames, [reader]) < budget / 3
    sizes = [memory.largest_batch((height, width), each) for each in (budget, 2 * budget)]
    assert 1 <= sizes[0] <= sizes[1] <= 256


@pytest.mark.parametrize(
    ("files", "cameras", "frames"),
    [(1, 0, 8), (32, 0, 64), (0, 1, 1), (0, 64, 32), (32, 1, 32), (0, 128, 64)],
)
def test_only_sources_that_can_fill_the_largest_batch_get_it(files, cameras, frames):
    sources = ["a.mp4"] * files + ["rtsp://127.0.0.1:9/door"] * cameras
    assert planning._frames_per_batch(list(map(reader_for, sources))) == frames


def test_a_budget_without_its_unit_is_refused():
    with pytest.raises(cotenant.UsageError, match="--gpu-memory 3G"):
        cotenant.Pipeline(gpu_memory_bytes=3)


class Passing(cotenant.Stage):
    seen = 0

    def process(self, batch):
        self.seen += len(batch)


class Holding(cotenant.Stage):
    """It passes nothing on until the run's end."""

    def __init__(self):
        self.held = []

    def process(self, batch):
        self.held.append(batch)
        return []

    def finish(self):
        return self.held


@pytest.fixture
def run_on_a_full_card(monkeypatch):
    monkeypatch.setattr("cotenant.pipeline.pipeline.room_for", lambda *_: 0)

    def run(stages, **options):
        with cotenant.Pipeline(None, None, stages=stages, tracker=None, batch_size=1) as pipeline:
            return pipeline.run([np.zeros((8, 8, 3), np.uint8)] * 40, **options).wait()

    return run


def test_a_long_chain_behind_a_slow_sink_keeps_to_its_frames(run_on_a_full_card):
    stages, leads = [Passing() for _ in range(8)], []

    class Slow(cotenant.Sink):
        def write(self, batch):
            for frame in batch.frames:
                time.sleep(0.005)
                leads.append(stages[0].seen - frame.index)

    assert run_on_a_full_card(stages, out=Slow()).frames == 40
    assert max(leads) <= memory.most_frames_in_flight(1, [(8, 8)], 0)


def test_a_stage_that_holds_frames_back_still_gets_the_rest(run_on_a_full_card):
    assert run_on_a_full_card([Passing(), Holding(), Passing()]).frames == 40
