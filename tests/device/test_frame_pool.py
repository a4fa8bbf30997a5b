"""The memory of decoded frames."""

import threading

import pytest

from cotenant.device import frame_pool
from cotenant.device.gpu import gpu

pytestmark = pytest.mark.gpu

FRAME_BYTES = 2048 * 1088 * 3 // 2


@pytest.fixture
def pool():
    with gpu():
        yield (pool := frame_pool.FramePool(gpu()))
        pool.free_idle()


def addresses(buffers):
    return sorted(each.data.ptr for each in buffers)


def test_frames_lie_end_to_end_and_their_memory_is_used_again(pool):
    first = addresses(pool.buffers(10, FRAME_BYTES))
    assert first == list(range(first[0], first[0] + 10 * FRAME_BYTES, FRAME_BYTES))
    assert addresses(pool.buffers(10, FRAME_BYTES)) == first
    pool.free_idle()
    assert pool.total_bytes() == 0


def test_frames_of_any_sizes_keep_their_own_bytes(pool):
    sizes = [100, FRAME_BYTES, 40 << 20, 1000, 12 << 20] * 3
    buffers = [each for size in sizes for each in pool.buffers(2, size)]
    for number, buffer in enumerate(buffers):
        buffer.fill(number)
    pool.free_idle()
    assert [(int(each.min()), int(each.max())) for each in buffers] == [(n, n) for n in range(30)]


def test_on_a_full_card_it_waits_for_frames_to_come_back(pool, monkeypatch):
    monkeypatch.setattr(frame_pool, "_RESERVE_BYTES", 1 << 50)
    monkeypatch.setattr(frame_pool, "_PATIENCE_SECONDS", 60)
    in_flight = pool.buffers(10, FRAME_BYTES)
    first = addresses(in_flight)
    threading.Timer(0.05, in_flight.clear).start()
    assert addresses(pool.buffers(10, FRAME_BYTES)) == first


def test_it_grows_if_no_frame_comes_back(pool, monkeypatch):
    monkeypatch.setattr(frame_pool, "_RESERVE_BYTES", 1 << 50)
    monkeypatch.setattr(frame_pool, "_PATIENCE_SECONDS", 0.05)
    held = pool.buffers(10, FRAME_BYTES) + pool.buffers(10, FRAME_BYTES)
    assert len(set(addresses(held))) == 20
