"""Python's garbage collector during a run."""

import gc
import sys

import numpy as np
import pytest

import cotenant
from cotenant.runtime.collector import rare_full_collections

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 14), reason="it may collect in steps")


@pytest.fixture(autouse=True)
def usual():
    found = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield
    gc.set_threshold(*found)


def test_the_last_of_several_runs_puts_the_setting_back():
    first, second = rare_full_collections(), rare_full_collections()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert gc.get_threshold() == (700, 10, 1000)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == (700, 10, 10)


def test_the_programs_own_setting_stays():
    with rare_full_collections():
        gc.set_threshold(500, 5, 5000)
    with rare_full_collections():
        assert gc.get_threshold() == (500, 5, 5000)
    assert gc.get_threshold() == (500, 5, 5000)


@pytest.mark.parametrize(("batch_size", "during"), [(8, 10), (32, 1000)])
def test_only_a_run_in_large_batches_changes_it(batch_size, during):
    with cotenant.Pipeline(None, None, tracker=None, batch_size=batch_size) as pipeline:
        seen = [gc.get_threshold() for _ in pipeline.run([np.zeros((8, 8, 3), np.uint8)])]
    assert (seen, gc.get_threshold()) == ([(700, 10, during)], (700, 10, 10))
