"""Takes a few frames from all parts of a source, without decoding the whole of a long one."""

import contextlib
import itertools
from collections.abc import Iterator

import av

from cotenant.data.frame import Frame
from cotenant.data.reader import Reader
from cotenant.decoding.decoder import SoftwareDecoder
from cotenant.device.stream import CPU
from cotenant.sources.recording import Recording

_LONGEST_STEP = 60  # in frames; past it, seeking is quicker than decoding those between


def spread_frames(reader: Reader, count: int) -> Iterator[Frame]:
    """Up to `count` frames in host memory, from a source that has been probed."""
    length = reader.frame_count or _length_by_duration(reader) or count
    step = max(length // count, 1)
    if isinstance(reader, Recording) and step > _LONGEST_STEP:
        step, given = _LONGEST_STEP, 0
        for frame in _key_frames(reader, range(length // count // 2, length, length // count)):
            given += 1
            yield frame
            if given == count:
                return
        count -= given  # it has too few key frames, so the rest come from its start
    wanted = range(step // 2, step * count, step)
    with contextlib.closing(reader.read(CPU.stream(), wanted)) as frames:
        yield from itertools.islice(frames, count)


def _length_by_duration(reader: Reader) -> int:
    if not isinstance(reader, Recording):
        return 0
    with reader.open_video() as video:
        return int((video.container.duration or 0) / av.time_base * reader.frame_rate)


def _key_frames(reader: Recording, indices: range) -> Iterator[Frame]:
    """The key frame before each of these frames, each one once."""
    with reader.open_video() as video, contextlib.suppress(av.FFmpegError):  # it cannot seek
        decoder, start, taken = (
            SoftwareDecoder.of(video, CPU.stream()),
            video.start_time or 0,
            set(),
        )
        for index in indices:
            ticks = round(index / reader.frame_rate / video.time_base)
            video.container.seek(start + ticks, stream=video)
            frame = next(video.container.decode(video), None)
            if frame is not None and frame.pts is not None and frame.pts not in taken:
                taken.add(frame.pts)
                seconds = float((frame.pts - start) * video.time_base)
                position = max(round(seconds * reader.frame_rate), 0)
                yield Frame(reader, position, seconds, decoder.picture(frame))
