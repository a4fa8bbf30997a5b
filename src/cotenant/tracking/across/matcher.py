"""Gives the tracks of several cameras the identities that they share."""

import cmath
import itertools
import math
from collections.abc import Iterator, Sequence

from cotenant.tracking.across.looks import NEW_SECONDS, Looks
from cotenant.tracking.across.overlap import APART, Overlap, is_comparable
from cotenant.tracking.across.tracks import Identity, Look, Track, View
from cotenant.tracking.greedy import greedy_matches

MEMORY_SECONDS = 120.0  # after which a track that has not been seen is forgotten

_JOINING_CLOSENESS = 0.2
_LEAVING_CLOSENESS = -0.6
_LOYALTY = 0.3  # by so much another identity must be closer than a track's own
_FORGETTING_SECONDS = 1.0
_JUDGING_SECONDS = 0.14  # it compares with every track that is remembered, so not in each frame
_LEAST_STEP_SECONDS = 1e-4


class Matcher:
    """Takes frames in order of time, or nearly so, and answers at once."""

    def __init__(self) -> None:
        self._views: list[View] = []
        self._overlap, self._looks = Overlap(), Looks()
        self._numbers = itertools.count(1)
        self._forgotten_at = -math.inf

    def update(
        self,
        view: View,
        seconds: float,
        track_ids: Sequence[int],
        labels: Sequence[str],
        places: Sequence[complex],
        looks: tuple[Look, Look] | None = None,
    ) -> list[int]:
        """The global id of each track of one frame.

        A place is x + iy in metres, or NaN. `looks` are the embeddings and the scores.
        """
        if view not in self._views:
            self._views.append(view)
        if math.isfinite(view.seconds):
            seconds = max(seconds, view.seconds + _LEAST_STEP_SECONDS)
            view.step_seconds = seconds - view.seconds
        view.seconds, view.shown = seconds, []
        if abs(seconds - self._forgotten_at) > _FORGETTING_SECONDS:
            self._forget(seconds)
        for track_id, label, place in zip(track_ids, labels, places, strict=True):
            if (track := view.tracks.get(track_id)) is None:
                track = view.tracks[track_id] = Track.first(view, label)
            track.move(place if cmath.isfinite(place) else None, seconds)
            track.identity.label = label
            view.shown.append(track)

        self._overlap.update(view)
        _assign(view)
        if looks:
            self._looks.update(view, *looks)
            if seconds >= view.judged_seconds + _JUDGING_SECONDS:
                view.judged_seconds = seconds
                self._recognise(view)
        for identity in (track.identity for track in view.shown):
            identity.number = identity.number or next(self._numbers)
            identity.seen_seconds += min(view.step_seconds, 1)
        return [track.identity.number for track in view.shown]

    def _recognise(self, view: View) -> None:
        """A first glimpse may mislead, so a new object is judged afresh each time."""
        since = view.seconds - NEW_SECONDS
        for track in view.shown:
            own = track.former if track.is_on_trial else None
            if own and own.born_seconds > since and all(t.identity is not own for t in view.shown):
                for each in list(track.identity.tracks):
                    if each.first_seconds >= own.born_seconds or each is track:
                        each.join(own)
        new = (track for track in view.shown if track.identity.born_seconds > since)
        for track, identity in self._looks.recognised(new, self._views):
            identity.absorb(track.identity)
            track.is_on_trial = True

    def _forget(self, seconds: float) -> None:
        self._forgotten_at, oldest = seconds, seconds - MEMORY_SECONDS
        for view in list(self._views):
            for track_id in [n for n, track in view.tracks.items() if track.last_seconds < oldest]:
                view.tracks.pop(track_id).forget()
            if view.seconds < oldest:
                self._views.remove(view)
                self._overlap.forget(view)


def _assign(view: View) -> None:
    """Give each track of the frame a different identity, the surest first."""
    options = [(*option, track) for track in view.shown for option in _options(track)]
    options.sort(key=lambda option: (-option[0], option[2].joined_seconds))
    chosen = greedy_matches((track, identity) for _, identity, track in options)
    taken = set(chosen.values())
    for track in view.shown:
        own, new = track.identity, chosen.get(track)
        if new is None:
            former = track.former
            is_free = former and former not in taken and not any(t.is_shown for t in former.tracks)
            track.join(former if former and is_free else Identity(own.label, view.seconds))
            taken.add(track.identity)
        elif new is not own:
            is_alone = not any(t.is_shown for t in own.tracks if t is not track)
            is_only_claim = own not in taken and all(t.identity is not new for t in view.shown)
            if is_alone and is_only_claim and own.seen_seconds > new.seen_seconds:
                own.absorb(new)  # the better known id lasts
            else:
                track.join(new)


def _options(track: Track) -> Iterator[tuple[float, Identity]]:
    """The identities that the track could have, each with its merit."""
    own = track.identity
    near = (each.identity for each, value in track.closeness.items() if value > _JOINING_CLOSENESS)
    for identity in dict.fromkeys(each for each in near if each is not own):
        merit = sum(track.closeness.get(each, APART) for each in _witnesses(identity, track))
        if merit > _JOINING_CLOSENESS and identity.label == own.label:
            yield merit, identity
    fellows = _witnesses(own, track)
    merit = sum(track.closeness.get(each, APART) for each in fellows)
    # When two part, the one that came later leaves.
    is_owner = len(fellows) == 1 and track.joined_seconds < fellows[0].joined_seconds
    if is_owner or merit >= _LEAVING_CLOSENESS * len(fellows):
        yield merit + _LOYALTY * (track.frames > 1), own


def _witnesses(identity: Identity, track: Track) -> list[Track]:
    return [each for each in identity.tracks if is_comparable(track, each)]
