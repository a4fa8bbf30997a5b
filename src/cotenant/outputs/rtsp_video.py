"""The annotated video, published to an RTSP server."""

import io
import math
import pickle
import subprocess
import sys
import time
from pathlib import Path

import av

from cotenant.children import Watchdog
from cotenant.data.batch import Batch
from cotenant.data.result import FrameResult
from cotenant.device.stream import Device
from cotenant.outputs.annotator import Annotator
from cotenant.outputs.buffered import BufferedSink, ServerDown
from cotenant.outputs.h264 import TIME_BASE, Encoder
from cotenant.outputs.target import Target, explained
from cotenant.outputs.url_options import UrlOptions

_PUBLISHER = Path(__file__).with_name("rtsp_publisher.py")
_FROZEN_SECONDS = 20.0  # longer than the publisher waits for a server that does not answer


class RtspVideo(BufferedSink):
    """Each message is one frame's packet."""

    serves_many_sources = serves_events = False
    picture_interval_seconds = 0.0
    metric_prefix = "rtsp"

    def __init__(self, target: Target) -> None:
        super().__init__(target, UrlOptions(target.text, "RTSP", {"buffer": "1000"}, "#"))
        self._annotator = Annotator(self._encode)
        self._encoder: Encoder | None = None
        self._publisher: subprocess.Popen[bytes] | None = None
        self._is_paced = False  # whether the source gives frames no faster than they play
        self._started_at: float | None = None  # when the source's time was 0, for a file

    def write(self, batch: Batch) -> None:
        with explained(self):
            for result in batch:
                self._annotator.add(result)
        self.make_room()

    def begin_closing(self) -> None:
        self._annotator.finish()
        super().begin_closing()

    def close(self) -> None:
        super().close()
        with explained(self):
            self._annotator.close()

    def send(self, messages: list[bytes]) -> None:
        if not self._is_paced:
            self._wait_until_due(float(pickle.loads(messages[0])[0] * TIME_BASE))
        try:
            publisher = self._publisher or self._start_publisher()
            assert publisher.stdin
            assert publisher.stdout
            self._watchdog.seconds_left = _FROZEN_SECONDS
            publisher.stdin.write(messages[0])
            publisher.stdin.flush()
            answer = publisher.stdout.readline().decode()
            self._watchdog.seconds_left = math.inf
        except OSError:
            answer = ""
        if not answer:
            self.disconnect()
        if answer != "\n":
            self._started_at = None
            raise ServerDown(answer.strip() or "the process that publishes it has ended")
        messages.clear()

    def disconnect(self) -> None:
        publisher, self._publisher = self._publisher, None
        if publisher:
            self._watchdog.seconds_left = _FROZEN_SECONDS
            publisher.communicate()
            self._watchdog.close()

    def _encode(self, result: FrameResult, frame: av.VideoFrame, device: Device) -> None:
        if self._encoder is None:
            reader = result.frame.reader
            self._is_paced, self._size = reader.is_live, (frame.width, frame.height)
            # In this format each key frame has its own headers, so a viewer may begin at any.
            self._encoder = Encoder(
                lambda: av.open(io.BytesIO(), "w", "h264"), self._size, reader.frame_rate, device
            )
        packets = self._encoder.encode(frame, result.time_seconds)
        self.put([pickle.dumps((each.pts, each.is_keyframe, bytes(each))) for each in packets])

    def _wait_until_due(self, seconds: float) -> None:
        if self._started_at is None:
            self._started_at = time.monotonic() - seconds
        time.sleep(max(self._started_at + seconds - time.monotonic(), 0))

    def _start_publisher(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, str(_PUBLISHER)]
        self._publisher = publisher = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._watchdog = Watchdog(publisher, math.inf)
        assert publisher.stdin
        pickle.dump((self.url.address.geturl(), self._size, TIME_BASE), publisher.stdin)
        return publisher
