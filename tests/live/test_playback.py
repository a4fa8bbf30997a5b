"""What becomes of the packets that a helper passes on, at times that the tests choose."""

import collections
import io
import itertools
import time
from types import SimpleNamespace

import av
import pytest
from support.clips import scene, write_clip
from support.servers import encoded

from cotenant.data.reader import EVERY_FRAME
from cotenant.data.source import Source
from cotenant.device.stream import CPU
from cotenant.sources.network import demuxer, helpers
from cotenant.sources.network.address import Connection
from cotenant.sources.network.messages import Connect, End, Packet
from cotenant.sources.network.outages import NO_PICTURES
from cotenant.sources.opening import reader_for

RATE = 20


def filmed(count=60, **encoding):
    with av.open(file := io.BytesIO(), "w", "mpegts") as output:
        for packets in itertools.islice(encoded(output, (160, 120), RATE, **encoding), count):
            output.mux(packets)
    return file.getvalue()


def messages_for(content, *, wants_header=True, **options):
    """All that a helper sends of a stream."""

    def connect(_closed):
        return Connection(av.open(io.BytesIO(content), "r", options=options))

    demuxer._Receiver(0, Connect(SimpleNamespace(connect=connect), wants_header)).join()
    return [demuxer._outbox.get()[1] for _ in range(demuxer._outbox.qsize())]


def arriving(messages, arrival_of):
    """From now on, with `arrival_of` giving each packet's seconds by its number."""
    now, numbers = time.monotonic(), itertools.count()
    return [
        each._replace(arrived_at=now + arrival_of(next(numbers)))
        if isinstance(each, Packet)
        else each
        for each in messages
    ]


@pytest.fixture
def play(monkeypatch):
    """Plays messages as one connection of a camera, to a pipeline that always has room."""

    def played(messages, wanted=EVERY_FRAME, *, has_stood_still=False, **settings):
        line = helpers.Line(SimpleNamespace(hang_up=lambda _: None), 0)
        messages = [End(None) if isinstance(each, End) else each for each in messages]
        with monkeypatch.context() as patch:
            patch.setattr(helpers.Seat, "connect", lambda *_: line)
            if not has_stood_still:
                patch.setattr(helpers, "_STALL_SECONDS", float("inf"))
            helpers._Helper._sort(SimpleNamespace(_lines={0: line}), [(0, m) for m in messages])
            camera = reader_for(Source("rtsp://127.0.0.1/door", **settings))
            frames, shed = [], collections.Counter()
            outlet = SimpleNamespace(
                has_room=lambda: True, add=frames.append, note_shed=lambda why: shed.update([why])
            )
            camera.deliver(CPU.stream(), wanted, outlet)
        return SimpleNamespace(camera=camera, frames=frames, shed=shed)

    return played


def indices(seen):
    return [frame.index for frame in seen.frames]


def test_a_wait_for_the_next_segment_is_no_outage(play):
    seen = play(arriving(messages_for(filmed()), lambda number: number // 20 * 6))
    assert (indices(seen), seen.camera.reconnects) == (list(range(60)), 0)


def test_what_came_while_this_process_stood_still_is_a_burst(play):
    messages = arriving(messages_for(filmed()), lambda number: number / RATE - 8)
    assert indices(play(messages, has_stood_still=True)) == list(range(60))


def test_the_wait_for_a_first_key_frame_does_not_count_against_the_decoder(play, monkeypatch):
    monkeypatch.setattr("cotenant.sources.network.shedding._LATE_AGAIN_SECONDS", -1e9)
    early = Packet(b"x", 0, 1 / RATE, time.monotonic() - 8, False, False)
    seen = play([early, *arriving(messages_for(filmed()), lambda _: 0)])
    assert indices(seen) == list(range(60))


def test_max_fps_gives_reordered_key_frames_their_own_numbers(play):
    messages = messages_for(filmed(80, tune="film", bf="2", sc_threshold="0"), wants_header=False)
    seen = play(arriving(messages, lambda _: 0), max_fps=2)
    assert len(seen.frames) >= 6
    assert all(abs(each.index - each.time_seconds * RATE) < 3 for each in seen.frames)


def test_max_fps_chooses_among_the_wanted_frames(play):
    seen = play(arriving(messages_for(filmed()), lambda _: 0), range(1, 60, 2), max_fps=5)
    assert (indices(seen), seen.shed) == (list(range(1, 60, 4)), {"max_fps": 15})


def test_max_fps_goes_by_our_clock_if_the_stamps_stand_still(play):
    messages = [m._replace(stamp=0) if isinstance(m, Packet) else m for m in messages_for(filmed())]
    seen = play(arriving(messages, lambda number: number / RATE), max_fps=5)
    assert indices(seen) == list(range(0, 60, 4))


def test_a_packet_with_no_stamp_does_not_shift_the_time(play):
    messages = messages_for(filmed(tune="film", bf="3", b_strategy="0"))
    for at in range(11, 40, 10):
        messages[at] = messages[at]._replace(stamp=messages[at - 1].stamp, is_stamped=False)
    later = play(arriving(messages, lambda number: number / RATE)).frames[45]
    assert later.time_seconds == pytest.approx(45 / RATE)


def test_a_codec_whose_packets_do_not_tell_the_size_is_decoded(play, tmp_path):
    path = write_clip(tmp_path / "a.asf", [scene(n) for n in range(5)], "wmv2")
    assert len(play(arriving(messages_for(path.read_bytes()), lambda _: 0)).frames) == 5


def test_packets_are_kept_for_clips_after_joining_long_before_a_key_frame(play):
    content = filmed(g="40", sc_threshold="0")
    with av.open(io.BytesIO(content)) as container:
        start = [packet.pos for packet in container.demux()][2]
    messages = messages_for(content[start:], analyzeduration="300000")
    seen = play(arriving(messages, lambda _: 0))
    assert len(seen.frames) == 20
    assert all(frame.origin for frame in seen.frames)


def test_packets_that_are_kept_for_clips_keep_their_turn(play, tmp_path):
    content = bytearray(write_clip(tmp_path / "a.mp4", [scene()] * 3).read_bytes())
    at = content.index(b"tkhd") + 44  # its matrix
    content[at : at + 20] = bytes.fromhex("00000000 ffff0000 00000000 00010000 00000000")
    origin = play(arriving(messages_for(content), lambda _: 0)).frames[0].origin
    with av.open(clip := io.BytesIO(), "w", "mp4") as output:
        packet = av.Packet(origin.packet.content)
        packet.stream = output.add_stream_from_template(origin.group.template, opaque=True)
        packet.pts, packet.dts, packet.duration, packet.is_keyframe = 0, 0, 1, True
        output.mux(packet)
    with av.open(io.BytesIO(clip.getvalue())) as container:
        assert next(container.decode(video=0)).rotation == 90


def test_a_helper_gives_up_on_more_undecodable_packets_than_it_may_hold(monkeypatch):
    monkeypatch.setattr(demuxer, "MOST_HELD_BYTES", 1000)
    monkeypatch.setattr(demuxer._Receiver, "_describe", lambda *_: False)
    assert str(messages_for(filmed())[-1].error) == NO_PICTURES


def test_a_helper_hangs_up_on_a_camera_that_sends_only_sound():
    with av.open(file := io.BytesIO(), "w", "mpegts") as output:
        sound = output.add_stream("mp2", 32000)
        output.mux(next(encoded(output, (160, 120), RATE)))
        silence = av.AudioFrame("s16", "stereo", 32000)
        silence.sample_rate = 32000
        silence.planes[0].update(bytes(silence.planes[0].buffer_size))
        output.mux(sound.encode(silence))
    content = file.getvalue()
    cells = [content[at : at + 188] for at in range(0, len(content), 188)]
    only_sound = b"".join(cell for cell in cells if cell[1] & 31 == 1 and cell[2] == 0)
    chunks, read_count = itertools.chain([content], itertools.repeat(only_sound)), itertools.count()

    def connect(closed):
        def read(size):
            if (count := next(read_count)) == 50:
                closed.set()
            return next(chunks)[:size] if count < 100 else b""

        options = {"probesize": "32", "analyzeduration": "1"}
        return Connection(
            av.open(SimpleNamespace(read=read), "r", "mpegts", options, buffer_size=1 << 20)
        )

    demuxer._Receiver(0, Connect(SimpleNamespace(connect=connect), wants_header=False)).join()
    while demuxer._outbox.qsize():
        demuxer._outbox.get()
    assert 50 < next(read_count) < 100
