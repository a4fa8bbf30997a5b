"""Learns whether lost objects come back.

Where objects come and go but the detector seldom misses one, a box that appears near a lost track
is more likely a newcomer than that track's object. Either sign alone says little: a busy road has
few returns for its newcomers, and a clear view of a stage has few for its boxes.
"""

import math

from cotenant.tracking import motion
from cotenant.tracking.average import observe
from cotenant.tracking.compiled import inner
from cotenant.tracking.geometry import as_box, iou
from cotenant.tracking.records import LOST, Record

# Returns are rare below these shares, of all tracked boxes and of those that arrive.
_RARE_OF_BOXES, _RARE_OF_ARRIVALS = 0.005, 0.45
_BOXES_MEMORY, _ARRIVALS_MEMORY = 5000, 200
_BOXES_PRIOR, _ARRIVALS_PRIOR = 800, 5
_HEAD_START = 1.3  # a new scene begins at this multiple of those shares
_WEIGHT = 5.0
_MAX_PENALTY = 5.0  # an object that reappears where it was expected is still found
_BRIEF_SECONDS = 0.4  # in less time, a newcomer seldom takes the place of one who left


@inner
def weigh(scene: Record) -> None:
    """Set the scene's penalty for this frame."""
    of_boxes, of_arrivals = scene.returns_of_boxes, scene.returns_of_arrivals
    if not scene.frames:
        of_boxes.count, of_boxes.mean = _BOXES_PRIOR, _HEAD_START * _RARE_OF_BOXES
        of_arrivals.count, of_arrivals.mean = _ARRIVALS_PRIOR, _HEAD_START * _RARE_OF_ARRIVALS
    rate = max(of_boxes.mean / _RARE_OF_BOXES, of_arrivals.mean / _RARE_OF_ARRIVALS)
    scene.return_penalty = min(-_WEIGHT * math.log(min(rate, 1.0)), _MAX_PENALTY)


@inner
def penalty(scene: Record, track: Record) -> float:
    """What to take from the log odds of a lost track."""
    return scene.return_penalty * min(1.0, track.unseen_seconds / _BRIEF_SECONDS)


@inner
def count_newcomer(scene: Record) -> None:
    if scene.frames:
        observe(scene.returns_of_arrivals, 0.0, _ARRIVALS_MEMORY)


@inner
def count_box(scene: Record, track: Record, detection: Record) -> None:
    """Count a matched box, before its track takes it in."""
    overlap = 0.0
    if track.state == LOST:
        observe(scene.returns_of_arrivals, 1.0, _ARRIVALS_MEMORY)
        # Only a return that was foreseen shows that the detector missed something.
        overlap = iou(motion.box_of(track), as_box(detection.box))
    observe(scene.returns_of_boxes, overlap, _BOXES_MEMORY)
