"""A stage that begins several batches side by side."""

import threading

import numpy as np
import pytest

import cotenant

FRAMES = [np.zeros((8, 8, 3), np.uint8)] * 12


class Overtaken(cotenant.Stage):
    """Each even batch waits in `begin` until the one after it has been begun."""

    batches_at_once = 2

    def __init__(self, failing=None):
        self.begun = [threading.Event() for _ in FRAMES]
        self.processed, self.failing = [], failing

    def begin(self, batch):
        (frame,) = batch.frames
        if frame.index % 2 == 0:
            assert self.begun[frame.index + 1].wait(30)
        if frame.index == self.failing:
            raise ValueError("it failed")
        batch.objects["twice"] = 2 * frame.index
        self.begun[frame.index].set()

    def process(self, batch):
        self.processed += batch.objects["twice"].tolist()


def pipeline_with(stage):
    return cotenant.Pipeline(None, None, stages=[stage], batch_size=1, device="cpu")


def test_they_are_processed_and_passed_on_in_order():
    with pipeline_with(stage := Overtaken()) as pipeline:
        assert [each.frame_index for each in pipeline.run(FRAMES)] == list(range(12))
    assert stage.processed == list(range(0, 24, 2))


def test_none_is_passed_on_after_one_that_failed():
    with pipeline_with(stage := Overtaken(failing=4)) as pipeline:
        with pytest.raises(ValueError, match="it failed"):
            pipeline.run(FRAMES).wait()
        assert stage.processed == [0, 2, 4, 6]
