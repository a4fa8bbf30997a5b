"""Packets that are read early come as they would have."""

import itertools
import threading

import av
import pytest
from support.clips import scene, write_clip

from cotenant.decoding.packets import Packets
from cotenant.decoding.reading_ahead import delayed, in_turns


def failing_after(count):
    yield from range(count)
    raise av.InvalidDataError(1, "damaged")


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 100])
@pytest.mark.parametrize("ahead", [in_turns, lambda packets: delayed(packets, 16)])
def test_an_error_comes_after_the_packets_before_it(ahead, count):
    packets = ahead(failing_after(count))
    assert list(itertools.islice(packets, count)) == list(range(count))
    with pytest.raises(av.InvalidDataError):
        next(packets)
    assert list(ahead(iter(range(count)))) == list(range(count))


def test_a_stalled_file_does_not_stop_the_others():
    stalled, resumed = threading.Event(), threading.Event()

    def stalling():
        stalled.set()
        yield resumed.wait()

    thread = threading.Thread(target=list, args=[in_turns(stalling())])
    thread.start()
    try:
        stalled.wait()
        assert list(in_turns(iter(range(40)))) == list(range(40))
    finally:
        resumed.set()
        thread.join()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_taking_turns_changes_no_packet_and_no_sign_of_loss(tmp_path, suffix):
    path = write_clip(tmp_path / f"a{suffix}", [scene(n % 20) for n in range(80)])

    def read(takes_turns):
        with av.open(path) as container:
            asks = {"may_lack_segments": lambda: True, "read_bytes": lambda *_: b""}
            packets = Packets(container.streams.video[0], 25, takes_turns=takes_turns, **asks)
            return [
                (each.size, each.pts, list(packets.stamps), list(packets.breaks))
                for each in packets.read(looks_ahead=False)
            ]

    assert len(plain := read(False)) == 81
    assert read(True) == plain
