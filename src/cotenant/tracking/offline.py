"""Repairs a whole source's tracks with hindsight: joins broken ones, fills gaps, and smooths."""

import bisect
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cotenant.tracking.greedy import greedy_matches
from cotenant.tracking.records import Array

_MAX_GAP_SECONDS = 2.0  # for joining and for filling
_FIT_SECONDS = 1.0  # of each end of a track, to take its velocity from
_SMOOTHING_SECONDS = 0.1
# How far a track's end may be from where the other's velocity leads, in box sizes.
_JOIN_ERROR, _JOIN_ERROR_PER_SECOND = 0.2, 0.2
_JOIN_LOG_SIZE_RATIO = 0.3


@dataclass(frozen=True, eq=False)
class RefinedTracks:
    """One row for each object in each frame, in order of frame and then of id."""

    frame_indices: NDArray[np.int64]
    track_ids: NDArray[np.int64]
    boxes: NDArray[np.float32]
    # The input row that gives this one its score and class: its own, or the last before its gap.
    source_rows: NDArray[np.int64]
    is_filled: NDArray[np.bool_]


@dataclass(frozen=True)
class _End:
    frame: int
    centre: Array
    velocity: Array  # in pixels a frame
    size: float


def refine(
    frame_indices: Array, track_ids: Array, boxes: Array, class_ids: Array, *, frame_rate: float
) -> RefinedTracks:
    """Take a tracker's rows, in any order. A joined track keeps its earliest id."""
    if not len(track_ids):
        none = np.empty(0, np.int64)
        return RefinedTracks(none, none, np.empty((0, 4), np.float32), none, none.astype(bool))
    order = np.lexsort((frame_indices, track_ids))
    pieces = np.split(order, np.flatnonzero(np.diff(track_ids[order])) + 1)
    pieces.sort(key=lambda rows: frame_indices[rows[0]])
    parts = []
    for rows in _join(pieces, frame_indices, boxes, class_ids, frame_rate):
        is_break = np.diff(frame_indices[rows]) > max(1, _MAX_GAP_SECONDS * frame_rate)
        for run in np.split(rows, np.flatnonzero(is_break) + 1):
            seen = frame_indices[run]
            frames = np.arange(seen[0], seen[-1] + 1, dtype=np.int64)
            path = [_smooth(np.interp(frames, seen, edge), frame_rate) for edge in boxes[run].T]
            ids = np.full(len(frames), track_ids[rows[0]], np.int64)
            sources = run[seen.searchsorted(frames, side="right") - 1]
            parts.append((frames, ids, np.stack(path, axis=1, dtype=np.float32), sources))
    frames, ids, paths, sources = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((ids, frames))
    frames, sources = frames[order], sources[order]
    return RefinedTracks(
        frames, ids[order], paths[order], sources, frame_indices[sources] != frames
    )


def _join(
    pieces: list[Array], frames: Array, boxes: Array, class_ids: Array, frame_rate: float
) -> list[Array]:
    """Chain pieces, which are in order of their first frame, the best-fitting pairs first."""
    span = max(2, round(_FIT_SECONDS * frame_rate))
    heads = [_end(frames[rows[:span]], boxes[rows[:span]]) for rows in pieces]
    tails = [_end(frames[rows[::-1][:span]], boxes[rows[::-1][:span]]) for rows in pieces]
    starts = [head.frame for head in heads]
    head_centres = np.array([head.centre for head in heads])
    pairs = []
    for first, tail in enumerate(tails):
        low = bisect.bisect_right(starts, tail.frame)
        high = bisect.bisect_right(starts, tail.frame + _MAX_GAP_SECONDS * frame_rate)
        # In a crowd, nearly all of these are out of reach.
        reach = np.hypot(*tail.velocity) * _MAX_GAP_SECONDS * frame_rate + 3 * tail.size
        is_near = np.hypot(*(head_centres[low:high] - tail.centre).T) < reach
        for second in (low + np.flatnonzero(is_near)).tolist():
            if class_ids[pieces[first][0]] == class_ids[pieces[second][0]]:
                misfit = _misfit(tail, heads[second], frame_rate)
                if misfit < 1:
                    pairs.append((misfit, first, second))

    following = greedy_matches((first, second) for _, first, second in sorted(pairs))
    continued = set(following.values())
    chains = [[first] for first in range(len(pieces)) if first not in continued]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])
    return [np.concatenate([pieces[piece] for piece in chain]) for chain in chains]


def _end(frames: Array, boxes: Array) -> _End:
    """A straight line through the boxes, at the first of them."""
    centres = (boxes[:, :2] + boxes[:, 2:]).astype(np.float64) / 2
    times = frames - frames.mean()
    velocity = times @ centres / max(times @ times, 1e-9)
    size = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1, dtype=np.float64).mean())
    centre = centres.mean(axis=0) + velocity * times[0]
    return _End(int(frames[0]), centre, velocity, max(float(size), 1e-6))


def _misfit(tail: _End, head: _End, frame_rate: float) -> float:
    """Under 1 if each end leads to the other."""
    gap, step = head.frame - tail.frame, head.centre - tail.centre
    error = (np.hypot(*(step - tail.velocity * gap)) + np.hypot(*(step - head.velocity * gap))) / 2
    allowed = (_JOIN_ERROR + _JOIN_ERROR_PER_SECOND * gap / frame_rate) * max(tail.size, head.size)
    return float(max(error / allowed, abs(np.log(head.size / tail.size)) / _JOIN_LOG_SIZE_RATIO))


def _smooth(values: Array, frame_rate: float) -> Array:
    """A Gaussian blur. The ends are mirrored through their point, so a straight path stays."""
    deviation = _SMOOTHING_SECONDS * frame_rate
    radius = min(int(3 * deviation), len(values) - 1)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
    padded = np.pad(values, radius, mode="reflect", reflect_type="odd")
    return np.convolve(padded, weights / weights.sum(), mode="valid")
