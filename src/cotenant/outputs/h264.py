"""Encodes pictures as H.264 that browsers play, with a key frame each second."""

import contextlib
import logging
import os
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import av

from cotenant.device.gpu import Gpu
from cotenant.device.stream import CPU, Device
from cotenant.vision.canvas import painted_yuv
from cotenant.vision.marks import Mark
from cotenant.vision.picture import Picture

log = logging.getLogger(__name__)

TIME_BASE = Fraction(1, 90_000)

_BT709, _LIMITED_RANGE = 1, 1

# Untuned, an encoder holds seconds of video back, which a kill would lose.
_X264 = {"preset": "veryfast", "crf": "23", "tune": "zerolatency"}
_NVENC = {"preset": "p4", "tune": "ll", "rc": "vbr", "cq": "23", "b": "0", "bf": "0", "delay": "0"}

_WITHOUT_NVENC = {(8, 0), (9, 0), (10, 0), (10, 3)}  # compute capabilities, from the A100 on
# FFmpeg makes a CUDA context for each video, which must not take what the pipeline needs.
_LEAST_FREE_BYTES = 2 << 30

FrameSize = tuple[int, int]  # width and height


def video_frame(picture: Picture, marks: Sequence[Mark]) -> av.VideoFrame:
    """It is painted on the picture's device, and downloaded in the form that is encoded."""
    with picture.device.borrowed_stream() as stream, stream:
        planes = stream.download(painted_yuv(stream, picture, marks))
        stream.synchronize()
    return av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")


def frames_at_once(frame_rate: float, videos: int) -> int:
    """How many frames to encode side by side, for one of so many videos that nobody waits for.

    That is much faster than sharing each frame out, but it holds them back, so at most half a
    second's worth.
    """
    return max(min((os.cpu_count() or 1) // max(videos, 1), round(frame_rate / 2)), 1)


class Encoder:
    """One video, by NVENC if `device` has an encoder to spare, and else by x264.

    Each frame's packet comes at once, unless `frames_at_once` is more than one.
    """

    def __init__(
        self,
        new_container: Callable[[], Any],
        size: FrameSize,
        frame_rate: float,
        device: Device = CPU,
        frames_at_once: int = 1,
    ) -> None:
        self._new_container, self.size = new_container, size
        self._rate = Fraction(frame_rate).limit_denominator(1001)
        if isinstance(device, Gpu) and _may_encode(device):
            try:
                with device.exclusive:
                    self._start("h264_nvenc", _NVENC | {"gpu": str(device.index)})
                return
            except (av.FFmpegError, ValueError) as error:  # the latter if PyAV lacks the codec
                log.info("NVENC cannot take this video, so the CPU encodes it: %s", error)
        if frames_at_once == 1:
            self._start("libx264", _X264 | {"thread_type": "slice"})
        else:
            # With a lookahead, x264 analyses frames on a thread of its own, and not on ours.
            lookahead = f"sync-lookahead={frames_at_once // 4}"
            threads = {"thread_type": "frame", "threads": str(frames_at_once)}
            self._start("libx264", _X264 | threads | {"x264-params": lookahead})

    def encode(self, frame: av.VideoFrame, seconds: float) -> list[Any]:
        """The packets that are ready. A frame of another size is stretched to the video's."""
        if (frame.width, frame.height) != self.size:
            frame = frame.reformat(*self.size)
        frame.time_base, frame.pts = TIME_BASE, round(seconds / TIME_BASE)
        return self.video.encode(frame)

    def _start(self, codec_name: str, options: dict[str, str]) -> None:
        with contextlib.ExitStack() as unless_started:
            self.container: Any = unless_started.enter_context(self._new_container())
            self.video: Any = self.container.add_stream(codec_name, self._rate, options)
            self.video.time_base, codec = TIME_BASE, self.video.codec_context
            codec.width, codec.height = self.size
            codec.pix_fmt = "yuv420p"
            codec.time_base, codec.gop_size = TIME_BASE, max(round(self._rate), 1)
            codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
            codec.color_range = _LIMITED_RANGE
            self.container.start_encoding()
            unless_started.pop_all()


def _may_encode(gpu: Gpu) -> bool:
    return gpu.compute_capability not in _WITHOUT_NVENC and gpu.free_bytes() >= _LEAST_FREE_BYTES
