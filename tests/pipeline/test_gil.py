"""The length of a thread's turn, which is shorter while a pipeline runs on a GPU."""

import sys

import pytest
from support.clips import scene
from support.squares import square_pipeline

from cotenant.runtime.gil import TURN_SECONDS, short_turns

USUAL = pytest.approx(0.005, rel=0.01)


@pytest.fixture(autouse=True)
def no_other_run(monkeypatch):
    monkeypatch.setattr("cotenant.runtime.gil._lengths_found", [])
    sys.setswitchinterval(0.005)
    yield
    sys.setswitchinterval(0.005)


def test_only_a_run_on_a_gpu_shortens_it(device, tmp_path):
    with square_pipeline(tmp_path, device) as pipeline:
        during = [sys.getswitchinterval() for _ in pipeline.run([scene()])]
        assert sys.getswitchinterval() == USUAL
    assert during == [USUAL if device == "cpu" else pytest.approx(TURN_SECONDS, rel=0.01)]


def test_the_last_run_to_end_puts_it_back():
    first, second = short_turns(), short_turns()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert sys.getswitchinterval() == pytest.approx(TURN_SECONDS, rel=0.01)
    assert sys.getswitchinterval() == USUAL


def test_the_programs_own_choice_stands():
    with short_turns():
        sys.setswitchinterval(0.0001)
    with short_turns():
        assert sys.getswitchinterval() == pytest.approx(0.0001, rel=0.02)
    assert sys.getswitchinterval() == pytest.approx(0.0001, rel=0.02)
