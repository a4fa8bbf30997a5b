"""Decides what becomes of each of a camera's packets, before any work is spent on it.

A burst or a hiccup loses nothing. A lag that lasts sheds the least work that will end it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from cotenant.data.rate_limit import RateLimit
from cotenant.data.reader import ShedCause
from cotenant.sources.network.messages import Packet

_GRACE_SECONDS = 2.0  # how late the pipeline may make a camera before a frame is passed over
_GRACE_SPENT = 0.5  # for each second of video: gradually, since one long gap would end the tracks
_HURRIED_PACE = 0.8  # seconds for each second of a burst, so that the camera is caught up with
_CALM_SECONDS = 2.0  # with no loss for this long, the pipeline is keeping up again
_LATE_SECONDS = 3.0  # how late decoding may be before it skips to a key frame
_LATE_AGAIN_SECONDS, _STRICT_SECONDS = 0.25, 10.0  # the limit for a while after such a skip
_LONGEST_BURST_SECONDS = 30.0  # HLS starts with three segments, of up to ten seconds each


class Verdict(NamedTuple):
    is_decoded: bool
    shed_for: ShedCause | None  # why its frame gives no result


TAKE = Verdict(is_decoded=True, shed_for=None)


@dataclass
class Strain:
    """Cameras that share a decoder share this, or those that had not yet skipped would lag."""

    strict_until: float = -math.inf


class Shedder:
    def __init__(
        self,
        limit: RateLimit,
        frame_rate: float,
        *,
        is_patient: bool,
        is_recorded: bool,
        is_reordered: bool = False,
        strain: Strain | None = None,
    ) -> None:
        """`is_patient` lets packets wait. `is_recorded` says that clips are cut from them.

        If `is_reordered`, the decoder holds a key frame back until it is given later frames.
        """
        self._may_take_keys_alone = not (is_recorded or is_reordered)
        self._limit, self._frame_rate, self._is_recorded = limit, frame_rate, is_recorded
        self._full_grace = self._grace_seconds = _GRACE_SECONDS if is_patient else 0.0
        self._skipping_for: ShedCause | None = "decoder"  # nothing can come before a key frame
        self._due_at = self._waited_at = self._behind_until = -math.inf
        self._strain = strain or Strain()
        self._taken_at, self._long_waits = math.inf, 0
        self._key_seconds: float | None = None
        self._key_interval: float | None = None  # the longest that has been seen
        self._is_wanted = True

    def meet(self, packet: Packet, seconds: float, now: float, resumed_at: float = 0.0) -> None:
        """Call this once for each packet, and then `judge` until that gives a verdict.

        What came before `resumed_at`, while this process stood still, is a burst of that time.
        """
        step = packet.step_seconds
        if now < self._behind_until:
            self._grace_seconds = max(self._grace_seconds - _GRACE_SPENT * step, 0)
            step *= _HURRIED_PACE
        else:
            self._grace_seconds = self._full_grace
        # A burst is due at its own pace, so to be later is our doing, and not the network's.
        due_at, arrived_at = min(self._due_at, now) + step, max(packet.arrived_at, resumed_at)
        self._due_at = min(max(due_at, arrived_at), arrived_at + _LONGEST_BURST_SECONDS)

        if packet.is_keyframe:
            if self._key_seconds is not None:
                self._key_interval = max(self._key_interval or 0, seconds - self._key_seconds)
            self._key_seconds = seconds
        if self._key_frames_suffice() and not packet.is_keyframe:
            self._skipping_for, self._is_wanted = "max_fps", False
        else:
            self._is_wanted = self._limit.takes(seconds, self._frame_rate)

    def judge(
        self, packet: Packet, now: float, *, has_room: bool, is_newest: bool
    ) -> Verdict | None:
        """None says that the packet is to wait for room in the pipeline."""
        limit = _LATE_AGAIN_SECONDS if now < self._strain.strict_until else _LATE_SECONDS
        if now - max(self._due_at, self._waited_at) > limit:
            self._skipping_for, self._strain.strict_until = "decoder", now + _STRICT_SECONDS
            self._grace_seconds, self._behind_until = 0.0, now + _CALM_SECONDS
        elif packet.is_keyframe:
            self._skipping_for = None

        if not self._is_wanted:
            is_spared = self._skipping_for or (packet.is_disposable and not self._is_recorded)
            return Verdict(not is_spared, "max_fps")
        if self._skipping_for:
            return Verdict(False, self._skipping_for)
        if has_room:
            is_long = now - self._taken_at > 1.5 * (self._key_interval or math.inf)
            self._taken_at, self._long_waits = now, self._long_waits + 1 if is_long else 0
            return TAKE
        if is_newest or now < self._due_at + self._grace_seconds:
            self._waited_at = now
            return None
        return self._pass_over(packet, now)

    def _pass_over(self, packet: Packet, now: float) -> Verdict:
        self._behind_until = now + _CALM_SECONDS
        if self._is_recorded:
            return Verdict(True, "pipeline")
        if self._long_waits > 1:  # it is no passing stall, and key frames alone are too many
            self._skipping_for = "pipeline"
        return Verdict(not (self._skipping_for or packet.is_disposable), "pipeline")

    def _key_frames_suffice(self) -> bool:
        max_fps, interval = self._limit.max_fps, self._key_interval
        return bool(
            max_fps and interval and max_fps * interval < 1.01 and self._may_take_keys_alone
        )
