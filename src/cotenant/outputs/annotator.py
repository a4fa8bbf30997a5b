"""Paints results and has them encoded, beside the run."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import av
import numpy as np

from cotenant.data.result import FrameResult
from cotenant.device.stream import CPU, Device
from cotenant.outputs.chores import Chores
from cotenant.outputs.h264 import video_frame
from cotenant.vision.canvas import painted_rgb, rgb_picture
from cotenant.vision.marks import masked

_FRAMES_IN_FLIGHT = 8

_Painted = tuple[av.VideoFrame, Device]  # with the device that it came from


class Annotator:
    """It paints on one thread and calls `encode` on another. A later call raises their errors."""

    def __init__(self, encode: Callable[[FrameResult, av.VideoFrame, Device], None]) -> None:
        self._encode = encode
        self._painter = ThreadPoolExecutor(1, "cotenant-draw")
        self._encoding = Chores("encode", _FRAMES_IN_FLIGHT)
        self.wait = self._encoding.wait

    def add(self, result: FrameResult) -> None:
        """It waits while the encoder is behind."""
        half_a_second = max(round(result.frame.reader.frame_rate / 2), 1)
        self._encoding.most_waiting = min(_FRAMES_IN_FLIGHT, half_a_second)
        result.keep_picture()
        self._encoding.add(self._pass_on, result, self._painter.submit(_painted, result))

    def finish(self) -> None:
        """Do the work that is left. Any error in it is for `close` to raise."""
        self._painter.shutdown()
        self._encoding.finish()

    def close(self) -> None:
        self.finish()
        self._encoding.close()

    def _pass_on(self, result: FrameResult, painted: Future[_Painted]) -> None:
        self._encode(result, *painted.result())


def compile_painting() -> None:
    """After an install this takes seconds, for which a camera would not wait."""
    picture = rgb_picture(np.zeros((2, 2, 3), np.uint8))
    marks = [masked([[(0, 0), (2, 0), (0, 2)]], (0, 0, 0))]
    painted_rgb(CPU.stream(), picture, marks)
    video_frame(picture, marks)


def _painted(result: FrameResult) -> _Painted:
    picture = result.frame.read_picture()
    return video_frame(picture, [*result.frame.edits, *result.annotation()]), picture.device
