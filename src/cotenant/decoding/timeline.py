"""Gives a recording's frames their numbers and times, and keeps account of the damage."""

import itertools
from collections.abc import Iterable

from cotenant.decoding.packets import GAP_PERIODS, NEARBY_FRAMES, Packets

_LONGEST_HOLE_SECONDS = 3600  # a stamp that leaps further is itself damaged
_STREAMS = frozenset({"mpegts", "mpeg", "hls", "flv"})  # which may begin between key frames
_SPANS_NAMED = 5


class UnexplainedGap(Exception):
    """Frames are missing, and the decoder is one that does not tell why."""


class Timeline:
    """A frame that is lost keeps its number. A pause in a variable frame rate takes none."""

    def __init__(self, packets: Packets, lead_seconds: float = 0.0) -> None:
        self._packets, self._lead_seconds = packets, lead_seconds
        self._tick_seconds = packets.tick_seconds
        self.period = packets.period_ticks * packets.tick_seconds
        self.index, self.seconds = -1, -self.period  # of the latest frame
        self.origin: int | None = None  # the stamp of time 0
        self.is_in_order = True  # so far, each time has come from a stamp
        self.missing: list[range] = []
        self.flawed: list[range] = []
        self._stamp: int | None = None
        self._usual_step = GAP_PERIODS * packets.period_ticks
        self._hole: range | None = None  # the stamps of the latest missing frames
        self._is_damaged = False
        self._failures = 0  # packets that could not be decoded, since the latest frame

    def place(self, stamp: int | None, is_flawed: bool) -> bool:
        """Move on to the next frame that was decoded. False if it comes too late to be given."""
        if is_flawed:
            self._note_damage(stamp)
        if self._hole and stamp is not None and stamp in self._hole:
            return False  # the decoder had held it back, and its number has gone by
        last, self._stamp = self._stamp, stamp
        if last is None or stamp is None or stamp - last > self._usual_step:
            self._pass_gap(last, stamp)
        self.index += 1
        if is_flawed:
            _add(self.flawed, range(self.index, self.index + 1))
        if stamp is not None and self.origin is not None:
            stamped = (stamp - self.origin) * self._tick_seconds
            if stamped > self.seconds:
                self.seconds = stamped
                return True
        # Raw streams have no time stamps, and joined files restart theirs.
        self.seconds += self.period
        self.is_in_order, self._hole = False, None
        return True

    def note_failure(self, stamp: int | None, *, is_ruined: bool) -> None:
        """The packet with this stamp could not be decoded, which a whole one may not be either."""
        if is_ruined or self.index >= 0 or self._packets.format not in _STREAMS:
            self._failures += 1
            self._note_damage(stamp)

    def finish(self) -> None:
        if self._failures:
            self._skip(self._failures)

    def describe(self, wanted: range) -> list[str]:
        """What is wrong among the wanted frames."""
        first = wanted.start - NEARBY_FRAMES  # damage spoils the frames that follow it too
        return [
            f"{_named(spans)} {state}"
            for every, state in ((self.missing, "missing"), (self.flawed, "partly wrong"))
            if (spans := [span for span in every if span.stop > first and span.start < wanted.stop])
        ]

    def _note_damage(self, stamp: int | None) -> None:
        self._is_damaged, self._usual_step = True, 0  # from here on, each step is looked into
        if stamp is not None and self._packets.format != "mov":
            self._packets.breaks.append(stamp)

    def _pass_gap(self, last: int | None, stamp: int | None) -> None:
        failures, self._failures = self._failures, 0
        if self.index < 0 and stamp is not None:
            self._begin(stamp, failures)
        elif last is None or stamp is None:
            self._skip(failures if self.index >= 0 else 0)
            if last is not None:  # only this frame lacks a stamp, and a hole may follow it
                self._stamp = last + round((1 + failures) * self._packets.period_ticks)
        elif count := self._count_missing(last, stamp):
            self._skip(count)
            self._hole = range(last + 1, stamp)
        elif failures:  # its gap is yet to come, or else the frame was shown all the same
            self._failures = failures

    def _begin(self, stamp: int, failures: int) -> None:
        earlier = [each for each in self._packets.stamps if each is not None and 0 <= each < stamp]
        lost = earlier if failures else []
        lead_seconds = self._lead_seconds + self._packets.lost_at_start * self.period
        start = min(lost, default=stamp)
        self.origin = start - round(lead_seconds / self._tick_seconds)
        self._hole = range(start, stamp + 1) if lost else None
        # Only MP4 is sure to have shown us every packet that belongs before this frame.
        by_time = round((stamp - start) / self._packets.period_ticks)
        count = len(lost) if self._packets.format == "mov" else max(len(lost), by_time)
        self._skip(count + round(lead_seconds / self.period))

    def _count_missing(self, last: int, stamp: int) -> int:
        packets = self._packets
        # In a whole file too, a packet may give no frame: a second field, or one that is hidden.
        count = _count_between(packets.stamps, last, stamp) if self._is_damaged else 0
        room = round((stamp - last) / packets.period_ticks) - 1
        if packets.format == "flv":  # where a cut may leave a stamp of stray bytes
            count = min(count, max(room, 0))
        margin = NEARBY_FRAMES * packets.period_ticks
        is_broken = any(last - margin < each < stamp + margin for each in packets.breaks)
        if is_broken and (stamp - last) * self._tick_seconds < _LONGEST_HOLE_SECONDS:
            count = max(count, room)
        return count

    def _skip(self, count: int) -> None:
        if count:
            _add(self.missing, range(self.index + 1, self.index + 1 + count))
            self.index += count
            if not self.is_in_order:  # or else the next stamp gives the time
                self.seconds += count * self.period


class BlindTimeline(Timeline):
    """For a decoder that hides damage. It raises at the first sign, so that another takes over."""

    def __init__(self, packets: Packets, first_stamp: int | None) -> None:
        super().__init__(packets)
        self._first_stamp = first_stamp

    def _begin(self, stamp: int, failures: int) -> None:
        if self._first_stamp not in (None, stamp):
            raise UnexplainedGap("its first frames are not whole")
        self.origin = self._first_stamp

    def _count_missing(self, last: int, stamp: int) -> int:
        recent = itertools.islice(reversed(self._packets.stamps), 3 * NEARBY_FRAMES)
        if _count_between(recent, last, stamp) or super()._count_missing(last, stamp):
            raise UnexplainedGap("frames are missing from it")
        return 0


def _count_between(stamps: Iterable[int | None], low: int, high: int) -> int:
    return len({each for each in stamps if each is not None and low < each < high})


def _add(spans: list[range], span: range) -> None:
    if spans and spans[-1].stop == span.start:
        span = range(spans.pop().start, span.stop)
    spans.append(span)


def _named(spans: list[range]) -> str:
    names = [f"{s[0]} to {s[-1]}" if len(s) > 1 else str(s[0]) for s in spans[:_SPANS_NAMED]]
    if rest := sum(map(len, spans[_SPANS_NAMED:])):
        names.append(f"{rest} more")
    if len(names) > 1:
        return f"frames {', '.join(names[:-1])} and {names[-1]} are"
    return f"frames {names[0]} are" if len(spans[0]) > 1 else f"frame {names[0]} is"
