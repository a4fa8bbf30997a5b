"""How a track is born, confirmed, lost and forgotten."""

import math

from cotenant.tracking import appearance, calibration, motion, returns, scores
from cotenant.tracking.compiled import inner
from cotenant.tracking.detections import Frame
from cotenant.tracking.geometry import as_box
from cotenant.tracking.records import (
    DEAD,
    HEIGHT,
    LOST,
    ORIGIN,
    REMEMBERED_BOXES,
    TENTATIVE,
    TRACKED,
    UNMATCHED,
    WIDTH,
    Array,
    Record,
    X,
    Y,
)

_GOOD_SCORE = 0.8  # a detection that scores this has the recipe's noise
_SURE_SCORE = 0.88  # once levelled, the best boxes score about 0.9
_USUAL_FRAME_RATE = 30.0
_SCORE_BLEND = 0.27
_TELLING_MOVE = 0.2  # in box sizes
_UNEVEN_FRAMES = 1.9  # an interval this many times the last is not yet a missed frame
_LONGEST_SKIP_SECONDS = 2.5  # as from one key frame to the next


@inner
def age(track: Record, seconds: float, recipe: Record, scene: Record) -> None:
    track.unseen_seconds += seconds
    if not track.misses and track.unseen_seconds <= _LONGEST_SKIP_SECONDS:
        return  # no frame has missed it, so it is not lost
    lifetime = recipe.lost_seconds + (recipe.look_seconds if track.looks else 0.0)
    # With the last interval added, a break in the video ends tracks, but a slow video does not.
    if track.unseen_seconds > lifetime + scene.seconds * (1 if track.misses else _UNEVEN_FRAMES):
        track.state = DEAD


@inner
def advance(recipe: Record, scene: Record, tracks: Array, galleries: Array, frame: Frame) -> None:
    """Bring every track up to date with the frame's matches, and begin new ones."""
    for track in tracks[: scene.slots]:
        if track.state != DEAD and track.detection == UNMATCHED:
            track.misses += 1
            if track.state == TENTATIVE:
                scores.count_box(scene, True)
            track.state = DEAD if track.state == TENTATIVE else LOST

    free = 0
    for detection in frame.detections:
        if detection.track == UNMATCHED:
            if detection.start_score < recipe.birth_score or _is_part_of_another(detection, recipe):
                continue
            while tracks[free].state != DEAD:
                free += 1
            _begin(tracks[free], detection, recipe)
            detection.track, scene.slots = free, max(scene.slots, free + 1)
        track, gallery = tracks[detection.track], galleries[detection.track]
        # The discount says whether a box is real, and not how well it fits an object that is.
        detection.doubt = math.exp(
            recipe.score_doubt * (_GOOD_SCORE - detection.scaled_score)
            + recipe.cover_doubt * detection.cover
        )
        scores.count_box(scene, False)
        returns.count_box(scene, track, detection)
        if recipe.learns_motion:
            calibration.study(scene, track, detection)
        _hit(track, detection, recipe)
        _vote(track, detection.class_id)
        if detection.inverse_norm:
            blend = recipe.look_blend / detection.doubt
            appearance.remember(track, gallery, detection, frame.embeddings, blend)
        if track.state == TENTATIVE:
            _weigh(track, detection, recipe, scene)

    while scene.slots and tracks[scene.slots - 1].state == DEAD:
        scene.slots -= 1
    scene.frames += 1


@inner
def _is_part_of_another(detection: Record, recipe: Record) -> bool:
    """A much smaller box that scores as the best do is an object of its own."""
    is_covered = detection.cover > recipe.max_birth_cover
    return is_covered and (detection.is_duplicate or detection.score < _SURE_SCORE)


@inner
def _vote(track: Record, class_id: int) -> None:
    """Boyer and Moore's majority vote."""
    if not track.class_lead:
        track.class_id = class_id
    track.class_lead += 1 if class_id == track.class_id else -1


@inner
def _begin(track: Record, detection: Record, recipe: Record) -> None:
    track.state, track.kind, track.evidence = TENTATIVE, detection.kind, 0.0
    track.hits = track.misses = track.looks = track.class_lead = 0
    track.score = detection.score
    for index in range(4):
        track.marks[ORIGIN, index] = detection.box[index]
    motion.start(track, as_box(detection.box), recipe)


@inner
def _hit(track: Record, detection: Record, recipe: Record) -> None:
    box = as_box(detection.box)
    if track.state == LOST:
        track.state = TRACKED
        if recipe.retraces_gaps:
            motion.retrace(track, box, recipe)
    if track.hits:
        motion.correct(track, box, detection.doubt, recipe)
    for index in range(4):
        track.axes_when_seen[index] = track.axes[index]
        for age in range(REMEMBERED_BOXES - 1, -1, -1):
            track.seen[age, index] = (
                track.seen[age - 1, index] if age and track.hits else box[index]
            )
    track.hits += 1
    track.score += _SCORE_BLEND * (detection.score - track.score)
    track.misses, track.unseen_seconds = 0, 0.0


@inner
def _weigh(track: Record, detection: Record, recipe: Record, scene: Record) -> None:
    """Confirm a tentative track that has shown enough."""
    # Frames that are close in time repeat each other's mistakes, so each counts for less.
    weight = math.sqrt(scene.seconds * _USUAL_FRAME_RATE)
    score = detection.start_score if recipe.starts_by_given_score else detection.score
    track.evidence = max(0.0, track.evidence + weight * (score - recipe.neutral_score))
    if track.score < recipe.still_score and not _has_moved(track):
        return  # a sign or a post that looks a little like an object
    is_proven = (
        track.hits >= recipe.hits_to_confirm and track.evidence >= recipe.evidence_to_confirm
    )
    if is_proven or (recipe.trusts_first_frame and not scene.frames):
        track.state, track.id = TRACKED, scene.next_id
        scene.next_id += 1
        returns.count_newcomer(scene)


@inner
def _has_moved(track: Record) -> bool:
    box, origin = motion.box_of(track), track.marks[ORIGIN]
    across, down = (box[X] - origin[X]) / box[WIDTH], (box[Y] - origin[Y]) / box[HEIGHT]
    return math.hypot(across, down) > _TELLING_MOVE
