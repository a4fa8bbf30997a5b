"""Learns what a detector's scores are worth, so that one threshold suits every detector."""

import math

from cotenant.tracking.average import observe
from cotenant.tracking.compiled import inner
from cotenant.tracking.records import Array, Record

_USUAL_TOP_SCORE = 0.9
_MIN_TOP_SCORE = 0.5  # a frame with nothing better may hold nothing real
_TOP_SCORE_MEMORY_FRAMES = 200

_MAX_SCORE = 0.9999  # keeps log odds finite
_MODEST_LOG_ODDS = 2.8  # a detector whose best boxes claim more may be overconfident
_DISCOUNT = 0.52  # the part of that excess that is taken from every box
_MUCH_CLUTTER = 0.06  # the share of false boxes at which the whole discount applies
_CLUTTER_MEMORY, _CLUTTER_PRIOR = 2000, 20


@inner
def level(detections: Array, recipe: Record, scene: Record) -> None:
    """Scale scores by how the best usually score, and discount those of a boastful detector.

    Where real objects score 0.999 and boxes often come and go, 0.9 is a low score.
    """
    top = 0.0
    for detection in detections:
        top = max(top, detection.score)
    if top > _MIN_TOP_SCORE:
        observe(scene.top_score, top, _TOP_SCORE_MEMORY_FRAMES)
        top = min(top, _MAX_SCORE)
        observe(scene.top_log_odds, math.log(top / (1 - top)), _TOP_SCORE_MEMORY_FRAMES)
    if not scene.top_score.count:
        return
    excess = max(0.0, scene.top_log_odds.mean - _MODEST_LOG_ODDS)
    discount = math.exp(_DISCOUNT * excess * min(1.0, scene.clutter.mean / _MUCH_CLUTTER))
    scale = _USUAL_TOP_SCORE / scene.top_score.mean
    for detection in detections:
        score = detection.score
        detection.score = min(1.0, scale * score / (score + (1 - score) * discount))
        detection.scaled_score = min(1.0, scale * score)
        if not recipe.starts_by_given_score:
            # Not discounted: a box must be on trial to show whether it is clutter.
            detection.start_score = detection.scaled_score


@inner
def count_box(scene: Record, is_clutter: bool) -> None:
    """Clutter is a box that began a track, and was gone before that was confirmed."""
    scene.clutter.count = max(scene.clutter.count, _CLUTTER_PRIOR)
    observe(scene.clutter, 1.0 if is_clutter else 0.0, _CLUTTER_MEMORY)
