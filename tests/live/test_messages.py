"""What a helper writes, the pipeline's process reads."""

import io
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

from cotenant.sources.network import helpers
from cotenant.sources.network.messages import End, Gather, Packet, read_messages, write_messages

PACKETS = st.builds(
    Packet, st.binary(max_size=40), st.integers(), st.just(0.04), st.just(1.0), *[st.booleans()] * 3
)
MESSAGES = st.lists(st.tuples(st.integers(-1, 40), PACKETS | st.just(End(None)) | st.none()))


def written(*writes):
    pipe = io.BytesIO()
    for messages in writes:
        write_messages(pipe, messages)
    return pipe.getvalue()


def pipe_of(content):
    return io.BufferedReader(io.BytesIO(content))


@given(st.lists(MESSAGES, max_size=3))
def test_messages_arrive_as_they_were_written(writes):
    pipe = pipe_of(written(*writes))
    assert [read_messages(pipe) for _ in writes] == writes
    with pytest.raises(EOFError):
        read_messages(pipe)


def test_a_write_that_was_cut_off_gives_no_packet():
    content = written([(0, Packet(b"picture", 0, 0.0, 0.0, True, False))])
    for length in range(len(content)):
        with pytest.raises(EOFError):
            read_messages(pipe_of(content[:length]))


def test_a_long_line_keeps_few_of_the_writes_in_memory():
    line, packet = helpers.Line(None, 0), Packet(b"picture", 0, 0.0, 0.0, True, False)
    for _ in range(100):
        messages = read_messages(pipe_of(written([(0, packet), (1, packet)])))
        helpers._Helper._sort(SimpleNamespace(_lines={0: line}), messages)
    assert list(line.packets) == [packet] * 100
    assert sum(isinstance(each.content, memoryview) for each in line.packets) == 32


@pytest.mark.parametrize(("count", "seconds"), [(1, 0.004), (2, 0.004), (4, 0.008), (16, 0.016)])
def test_more_helpers_each_write_less_often(monkeypatch, count, seconds):
    told = []
    helper = SimpleNamespace(tell=lambda _number, request: told.append(request))
    monkeypatch.setattr(helpers, "_helpers", [helper] * count)
    helpers._share_writes()
    assert told == [Gather(seconds)] * count
