"""A network stream or a webcam as a source, which reconnects for as long as it is read."""

from __future__ import annotations

import concurrent.futures
import contextlib
import copy
import logging
import os
import random
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

import av

from cotenant.background import in_background
from cotenant.data.frame import Frame
from cotenant.data.reader import EVERY_FRAME, Outlet, Reader
from cotenant.data.source import Source
from cotenant.decoding.appearance import Appearance
from cotenant.decoding.nvdec import NvdecError
from cotenant.device.stream import Stream
from cotenant.errors import SourceError, check_choice, urls
from cotenant.sources.naming import file_name_for
from cotenant.sources.network.address import Address, frame_rate_of, outages
from cotenant.sources.network.download import Download, is_broken_recording, is_recording
from cotenant.sources.network.footage import Footage
from cotenant.sources.network.helpers import Line, Seat
from cotenant.sources.network.messages import Connect, VideoFormat
from cotenant.sources.network.outages import NotVideo, Outage, Refusal
from cotenant.sources.network.playback import Playback
from cotenant.sources.network.trust import read_certificates
from cotenant.sources.network.turns import play
from cotenant.sources.network.web import patiently
from cotenant.vision.picture import Picture

log = logging.getLogger(__name__)

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_RECORDING_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
_PROBE_SECONDS = 1.0  # the longest that a camera holds up the start of a run
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 2.0
_REFUSED_PAUSE_SECONDS = 30.0  # cameras lock an account that is tried too often


class Camera(Reader):
    """A web server's first answer may show it to be a recording, which is then read once."""

    is_live = is_paced = True
    location: str

    def __init__(self, name: str, short_name: str, address: Address) -> None:
        super().__init__(name, short_name)
        self.location, self._address = address.location, address
        self.problem = "not connected yet"
        self._interrupted = threading.Event()
        self._line: Line | None = None
        self._reported: str | None = None  # the problem that the log last told of
        self._tries_hardware = True
        self._look: concurrent.futures.Future[Download | None] | None = None
        self._download: Download | None = None
        self._may_be_recording = address.is_web
        self._has_given_frames = False

    @classmethod
    def of(cls, source: Source) -> Camera | None:
        if not isinstance(source.url, str | int | os.PathLike):
            return None
        text = os.fspath(source.url) if isinstance(source.url, os.PathLike) else str(source.url)
        if urls.is_url(text):
            parts, name = urls.parse(text), urls.without_secrets(text)
            check_choice("kind of URL", parts.scheme, _SCHEMES)
            return cls(
                name, file_name_for(name.partition("://")[2]), _address(parts.geturl(), source)
            )
        if isinstance(source.url, int) or (text.isdecimal() and not Path(text).exists()):
            text = f"/dev/video{int(text)}"
        is_webcam = text.startswith(("/dev/video", "/dev/v4l/"))
        return cls(text, Path(text).name, Address(text)) if is_webcam else None

    def files(self) -> list[Path]:
        return list(filter(None, [self._address.certificate]))

    def probe(self) -> None:
        if self._may_be_recording:
            is_likely = self._address.url.path.lower().endswith(_RECORDING_SUFFIXES)
            self._look_before_run(None if is_likely else _PROBE_SECONDS)

    def measure(self) -> None:
        """Learn the size and the rate now, if the camera is up."""
        self._look_before_run(None)

    def interrupt(self) -> None:
        self._interrupted.set()
        if line := self._line:
            line.interrupt()

    def deliver(self, stream: Stream, wanted: range, outlet: Outlet) -> None:
        with contextlib.closing(Seat()) as seat:
            self._follow(seat, Footage(self, wanted, outlet, self._note_recovery), stream)
        super().deliver(stream, wanted, outlet)

    def read(self, stream: Stream, wanted: range = EVERY_FRAME) -> Generator[Frame, None, None]:
        """The frames of a recording. Those of a camera come only by `deliver`."""
        if download := self._download:
            download.keeps_packets = self.keeps_packets
            with contextlib.closing(download.read(stream, wanted)) as frames:
                for frame in frames:
                    frame.reader, self.decoder = self, download.decoder
                    yield frame

    def read_again(self, frame_index: int, time_seconds: float) -> Picture:
        if self._download:
            return self._download.read_again(frame_index, time_seconds)
        return super().read_again(frame_index, time_seconds)

    def _look_before_run(self, patience_seconds: float | None) -> None:
        try:
            self._await_look(patience_seconds)
        except Refusal as refusal:
            raise self._error(refusal) from None
        except Outage:
            pass
        self.is_paced = self.is_live

    def _await_look(self, patience_seconds: float | None) -> None:
        """A look that takes longer goes on, for a later call to finish."""
        look = self._look = self._look or in_background(patiently, self._take_look, is_daemon=True)
        if concurrent.futures.wait([look], patience_seconds).done:
            self._look = None
            self._download, self._may_be_recording = look.result(), False
        if download := self._download:
            self.is_live, self.problem = False, None
            self.frame_size, self.frame_rate = download.frame_size, download.frame_rate
            self.frame_count = download.frame_count

    def _take_look(self) -> Download | None:
        address = self._address
        try:
            with outages(), (connection := address.connect()).container:
                self._note_format(connection.video())
                if not (address.is_web and is_recording(address, connection)):
                    return None
        except NotVideo:
            if not (address.is_web and is_broken_recording(address)):
                raise
        download = Download(self.name, self.short_name, address)
        download.assume_frame_rate(self.frame_rate)
        download.probe()
        return download

    def _note_format(self, video: Any) -> None:
        codec = video.codec_context
        self.check_size(codec.width, codec.height)
        if codec.width:  # only a real frame will tell whether it is turned
            blank = av.VideoFrame(codec.width, codec.height)
            self.frame_size = Appearance.of(blank).within(video).shown_size
        self.frame_rate = frame_rate_of(video) or self.frame_rate

    def _follow(self, seat: Seat, footage: Footage, stream: Stream) -> None:
        """Play one connection after another, unless it turns out to be a recording."""
        pause_seconds = _FIRST_PAUSE_SECONDS
        while not (self._interrupted.is_set() or self._download):
            try:
                if self._may_be_recording:
                    self._await_look(0.1)
                    continue
                request = Connect(self._address, self.keeps_packets)
                with contextlib.closing(seat.connect(request)) as self._line:
                    return self._play(self._line, footage, stream)
            except Outage as outage:
                is_refusal = isinstance(outage, Refusal)
                if is_refusal and not self._has_given_frames:
                    raise self._error(outage) from None
                if self._reported is None:  # it was up
                    pause_seconds = _FIRST_PAUSE_SECONDS
                self.problem = str(outage)
            finally:
                self._line = None
            if self.problem != self._reported:
                log.warning("%s is down: %s. Trying until it returns.", self.name, self.problem)
                self._reported = self.problem
            # At random, so that cameras that fell together do not all return together.
            spread_seconds = pause_seconds * random.uniform(0.5, 1)
            self._interrupted.wait(_REFUSED_PAUSE_SECONDS if is_refusal else spread_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
        return None

    def _play(self, line: Line, footage: Footage, stream: Stream) -> None:
        """Raises `Outage` unless the source is at its end."""
        footage.begin_connection()
        if video := self._await_format(line, footage):
            if video.is_finished_playlist and self._has_given_frames:
                return  # it would be read again from its first segment
            self.frame_size = video.look.shown_size
            self.frame_rate = video.frame_rate or self.frame_rate
            playback = Playback(
                footage,
                line,
                video,
                stream,
                tries_hardware=self._tries_hardware,
                is_patient=urls.is_url(self.location),  # a webcam's packets are whole pictures
            )
            try:
                with contextlib.closing(playback), outages():
                    play(playback, stream.device)
            except NvdecError as error:
                # After some frames it is a change of size, which a new decoder will take.
                self._tries_hardware = footage.count > 1
                sequel = "" if self._tries_hardware else ", so it will be decoded in software"
                raise Outage(str(error).rstrip(".") + sequel) from None
        if line.end and line.end.error and not (self._interrupted.is_set() or footage.is_over):
            # The line's own would form a cycle with its traceback, and keep the decoder alive.
            raise copy.copy(line.end.error)

    def _await_format(self, line: Line, footage: Footage) -> VideoFormat | None:
        while not self._interrupted.is_set():
            is_settled = line.format or line.end
            if line.packets and not is_settled:
                footage.expect_pictures(line.packets[-1].arrived_at)
            # These cannot be decoded. Left to wait, they would pass for a decoder that is late.
            while line.packets and not line.packets[0].is_keyframe:
                line.take()
            if is_settled:
                return line.format
            line.news.wait()
            line.news.clear()
        return None

    def _note_recovery(self, first: Frame) -> None:
        self.frame_size = first.size
        if self._reported:
            log.info("%s is up.", self.name)
        self.reconnects += self._has_given_frames
        self.problem, self._reported, self._has_given_frames = None, None, True

    def _error(self, outage: Outage) -> SourceError:
        return SourceError(f"Cannot read {self.name}: {outage}. {outage.fix}")


def _address(location: str, source: Source) -> Address:
    if source.certificate is None:
        return Address(location)
    certificate = Path(source.certificate).expanduser().absolute()
    read_certificates(certificate)  # so that a wrong file is refused before the run
    return Address(location, certificate)
