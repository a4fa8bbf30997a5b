"""What is gained by matching a track with a detection. No gain, no match."""

import math

from cotenant.tracking import appearance, motion, recipes, returns
from cotenant.tracking.compiled import inner
from cotenant.tracking.geometry import Box, as_box, iou
from cotenant.tracking.records import Array, Record, X, Y

CHI_SQUARED_95 = 9.4877  # with four degrees of freedom

_HEADING_WEIGHT = 0.2
_MIN_OVERLAP_FOR_LOOK, _MAX_LOOK_DISTANCE = 0.5, 0.25  # BoT-SORT's
_FAIR_SCORE = 0.7  # speaks neither for a match nor against it
_FAIR_LIKENESS = 0.42
_TELLING_SEPARATION = 1.0
_SHORT_STEP_SECONDS = 0.25


@inner
def expected_box(stage: Record, track: Record) -> Box:
    return as_box(track.seen[0]) if stage.cost == recipes.LAST_OVERLAP else motion.box_of(track)


@inner
def gain(
    stage: Record,
    recipe: Record,
    scene: Record,
    track: Record,
    gallery: Array,
    detection: Record,
    embeddings: Array,
) -> float:
    box = as_box(detection.box)
    overlap = iou(expected_box(stage, track), box)
    has_looks = appearance.can_compare(track, detection)

    if stage.cost == recipes.ODDS:
        separation = appearance.separation(scene) if has_looks else 0.0
        is_long_lost = track.misses > 0 and track.unseen_seconds > recipe.lost_seconds
        if is_long_lost and separation < _TELLING_SEPARATION:
            return 0.0
        odds = _log_odds(recipe, scene, track, detection, overlap)
        if separation > 0:
            similarity = appearance.similarity(track, gallery, detection, embeddings)
            likeness = appearance.likeness(scene, similarity)
            odds += recipe.look_weight * separation * (likeness - _FAIR_LIKENESS)
        return odds - stage.threshold

    if stage.cost == recipes.GATED_LOOK:
        room = 1.0
        for index in range(4):
            room -= motion.squared_error(track, box, index) / CHI_SQUARED_95
        if room < 0 or not has_looks:
            return room
        return appearance.similarity(track, gallery, detection, embeddings) - stage.threshold

    if stage.cost == recipes.HEADING and overlap > stage.threshold:
        overlap += _HEADING_WEIGHT * _heading_agreement(track, box)
    if stage.cost == recipes.OVERLAP_OR_LOOK and has_looks and overlap > _MIN_OVERLAP_FOR_LOOK:
        distance = 1 - appearance.similarity(track, gallery, detection, embeddings)
        if distance < _MAX_LOOK_DISTANCE:
            overlap = max(overlap, 1 - distance / 2)
    return overlap - stage.threshold


@inner
def _log_odds(
    recipe: Record, scene: Record, track: Record, detection: Record, overlap: float
) -> float:
    """That the detection is this track's, from all but appearance, up to a constant.

    Errors follow Student's t, because an occlusion moves one edge of a box far.
    """
    box, surprise = as_box(detection.box), 1.0
    for index in range(4):
        surprise *= 1 + motion.squared_error(track, box, index) / recipe.tail_degrees
    foot_surprise = 1 + motion.squared_foot_error(track, box) / recipe.foot_tolerance
    odds = -(recipe.tail_degrees + 1) / 2 * math.log(surprise)
    odds -= recipe.foot_weight * math.log(foot_surprise)
    odds += recipe.overlap_weight * overlap - recipe.cover_penalty * detection.cover
    odds += recipe.score_weight * (detection.score - _FAIR_SCORE)
    # Of two objects that overlap, the one behind scores less, frame after frame (Hybrid-SORT).
    change = recipe.score_change_penalty * abs(detection.score - track.score)
    if track.misses:
        odds += recipe.lost_score_weight * (detection.score - _FAIR_SCORE) - recipe.lost_penalty
        odds -= returns.penalty(scene, track)
        change /= 2
    elif scene.seconds > _SHORT_STEP_SECONDS:
        # After skipped frames every prediction is vague, but the objects are mostly still there.
        odds += recipe.gap_weight * math.log(scene.seconds / _SHORT_STEP_SECONDS)
    youth = 1 / (1 + track.hits * scene.seconds)
    return odds - change - recipe.youth_penalty * youth - recipe.vagueness_weight * track.vagueness


@inner
def _heading_agreement(track: Record, box: Box) -> float:
    """1 if the box lies straight ahead on the track's observed path, and 0 if straight behind."""
    oldest, newest = track.seen[-1], track.seen[0]
    path_x, path_y = newest[X] - oldest[X], newest[Y] - oldest[Y]
    step_x, step_y = box[X] - oldest[X], box[Y] - oldest[Y]
    if path_x == 0 and path_y == 0:
        return 0.5
    angle = math.atan2(path_x * step_y - path_y * step_x, path_x * step_x + path_y * step_y)
    return 1 - abs(angle) / math.pi
