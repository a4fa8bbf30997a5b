"""The loop over frames that every tracker shares: predict, match, update, report."""

from cotenant.tracking import appearance, calibration, detections, life, motion, returns, shake
from cotenant.tracking.compiled import entry_point, inner
from cotenant.tracking.matching import match
from cotenant.tracking.memory import arrays_at
from cotenant.tracking.records import DEAD, LOST, TRACKED, UNMATCHED, WIDTH, Array, Record
from cotenant.tracking.scores import level

_MIN_SECONDS = 1e-3  # time must pass, or lost tracks would pile up


@entry_point
def track_frames(
    recipes: Array,
    stages: Array,
    kinds: Array,
    whereabouts: Array,
    first_frame: int,
    offsets: Array,
    boxes: Array,
    scores: Array,
    class_ids: Array,
    embeddings: Array,
    elapsed_seconds: Array,
    camera_motions: Array,
    frame_sizes: Array,
    out_offsets: Array,
    out_boxes: Array,
    out_scores: Array,
    out_class_ids: Array,
    out_ids: Array,
    out_rows: Array,
    out_velocities: Array,
    out_ends: Array,
) -> int:
    """Return the frame at which it stopped: the end, or one whose tracker needs more room.

    `recipes` has the recipe twice, and the second is adapted to each scene in turn.
    Row 0 of `out_ends` counts the rows after it: the frame, id and class of each track given up.
    """
    usual, recipe = recipes[0], recipes[1]
    for step in range(first_frame, len(elapsed_seconds)):
        scenes, tracks, galleries = arrays_at(whereabouts[step])
        scene = scenes[0]
        start, stop = offsets[step], offsets[step + 1]
        frame = detections.read(start, stop, boxes, scores, class_ids, embeddings, recipe)
        if _free_slots(tracks) < len(frame.detections):
            return step
        if recipe.levels_scores:
            level(frame.detections, recipe, scene)
        if recipe.learns_motion:
            calibration.adapt(recipe, usual, scene)
        if recipe.learns_returns:
            returns.weigh(scene)
        if len(kinds):
            detections.merge_classes(frame, kinds)
        if recipe.max_birth_cover < 1:
            detections.measure_cover(frame)

        known = tracks[: scene.slots]
        if len(frame_sizes):
            _follow_size(scene, known, frame_sizes[step])
        _predict(recipe, scene, known, max(elapsed_seconds[step], _MIN_SECONDS), step, out_ends)
        if len(camera_motions):
            for track in known:
                motion.follow_camera(track, camera_motions[step])
        match(stages, recipe, scene, known, galleries, frame)
        if recipe.follows_shake and shake.follow(recipe, scene, known, frame.detections):
            match(stages, recipe, scene, known, galleries, frame)
        if recipe.look_weight:
            appearance.study(scene, known, galleries, frame.detections, embeddings)
        life.advance(recipe, scene, tracks, galleries, frame)

        out = out_offsets[step]
        for detection in frame.detections:
            if detection.track != UNMATCHED and tracks[detection.track].state == TRACKED:
                track = tracks[detection.track]
                for index in range(2):
                    centre = motion.reported(track, detection, index, recipe)
                    half = motion.reported(track, detection, WIDTH + index, recipe) / 2
                    out_boxes[out, index], out_boxes[out, index + 2] = centre - half, centre + half
                    out_velocities[out, index] = track.axes[index].rate + scene.pan_rate[index]
                out_scores[out], out_class_ids[out] = scores[detection.row], track.class_id
                out_ids[out], out_rows[out] = track.id, detection.row
                out += 1
        out_offsets[step + 1] = out
    return len(elapsed_seconds)


@inner
def _free_slots(tracks: Array) -> int:
    count = 0
    for track in tracks:
        count += track.state == DEAD
    return count


@inner
def _follow_size(scene: Record, tracks: Array, size: Array) -> None:
    """A frame of another size is taken to show the same view."""
    for index in range(2):
        old, new = scene.frame_size[index], size[index]
        if new and new != old:
            scene.frame_size[index] = new
            factor = new / old if old else 1.0
            scene.pan_rate[index] *= factor
            scene.shake_variance[index] *= factor * factor
            for track in tracks:
                motion.stretch(track, index, factor)
                motion.stretch(track, WIDTH + index, factor)


@inner
def _predict(
    recipe: Record, scene: Record, tracks: Array, seconds: float, step: int, out_ends: Array
) -> None:
    for track in tracks:
        had_id = track.state & (TRACKED | LOST)
        life.age(track, seconds, recipe, scene)
        if had_id and track.state == DEAD:
            out_ends[0, 0] += 1
            end = out_ends[out_ends[0, 0]]
            end[0], end[1], end[2] = step, track.id, track.class_id
        if track.state != DEAD:
            if track.misses and track.unseen_seconds > recipe.blur_seconds:
                motion.coast(track, seconds)
            else:
                motion.predict(track, seconds, recipe)
            for index in range(2):
                track.axes[index].value += scene.pan_rate[index] * seconds
    scene.seconds = seconds
