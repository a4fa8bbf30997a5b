"""The annotated video: H.264 in MP4, as browsers play it."""

import contextlib
import functools
from types import SimpleNamespace
from typing import Any

import av

from cotenant.data.batch import Batch
from cotenant.data.result import FrameResult
from cotenant.device.stream import CPU, Device
from cotenant.output_file import OutputFile
from cotenant.outputs.annotator import Annotator
from cotenant.outputs.h264 import Encoder, FrameSize, frames_at_once
from cotenant.outputs.target import Target, TargetSink, explained

_EMPTY_SIZE, _EMPTY_RATE = (16, 16), 30  # a video without frames must still name these
# Fragments play even if the program is killed before it closes the file.
_FRAGMENTS = "frag_keyframe+empty_moov+default_base_moof"


class AnnotatedVideo(TargetSink):
    picture_interval_seconds = 0.0

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._writing: tuple[_Mp4, OutputFile] | None = None
        self._annotator = Annotator(self._encode)
        self._first_seconds = 0.0

    def write(self, batch: Batch) -> None:
        with explained(self):
            for result in batch:
                self._annotator.add(result)

    def end_file(self) -> None:
        with explained(self):
            self._annotator.wait()
            self._write_end()

    def close(self) -> None:
        with explained(self), contextlib.ExitStack() as closing:
            closing.callback(self._write_end)
            self._annotator.close()

    def _empty_content(self) -> bytes:
        return _Mp4(_EMPTY_SIZE, _EMPTY_RATE, _FRAGMENTS).end()

    def _encode(self, result: FrameResult, frame: av.VideoFrame, device: Device) -> None:
        if self._writing is None:
            size, reader = (frame.width, frame.height), result.frame.reader
            videos = len(self._run.readers()) if self._run else 1
            at_once = 1 if reader.is_paced else frames_at_once(reader.frame_rate, videos)
            mp4 = _Mp4(size, reader.frame_rate, f"{_FRAGMENTS}+delay_moov", device, at_once)
            self._writing = mp4, self._open_file()
            self._first_seconds = result.time_seconds
        mp4, file = self._writing
        file.write(mp4.add(frame, result.time_seconds - self._first_seconds))

    def _write_end(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            mp4, file = writing
            with contextlib.closing(file):
                file.write(mp4.end())


class _Mp4:
    """Turns frames into the next bytes of the file."""

    def __init__(
        self, size: FrameSize, frame_rate: float, flags: str, device: Device = CPU, at_once: int = 1
    ) -> None:
        self._muxed: list[bytes] = []
        options = {"movflags": flags, "frag_duration": "500000", "flush_packets": "1"}  # in µs
        unseekable: Any = SimpleNamespace(write=self._muxed.append)
        new_container = functools.partial(av.open, unseekable, "w", "mp4", options)
        self._encoder = Encoder(new_container, size, frame_rate, device, at_once)
        self._container = self._encoder.container

    def add(self, frame: av.VideoFrame, seconds: float) -> bytes:
        self._container.mux(self._encoder.encode(frame, seconds))
        return self._take()

    def end(self) -> bytes:
        with self._container:
            self._container.mux(self._encoder.video.encode())
        return self._take()

    def _take(self) -> bytes:
        content = b"".join(self._muxed)
        self._muxed.clear()
        return content
