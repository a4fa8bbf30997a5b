"""A tracker for one source, fed with NumPy boxes from any detector."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cotenant.errors import InputError, UsageError, check_choice
from cotenant.tracking import checks
from cotenant.tracking.frames import track_frames
from cotenant.tracking.memory import Memory
from cotenant.tracking.recipes import RECIPES, as_records
from cotenant.tracking.records import LOST, SCENE, TRACK, TRACKED, Array
from cotenant.tracking.settings import Settings, class_groups, first_of_group

TRACKERS: tuple[str, ...] = tuple(RECIPES)

_STILL_CAMERA = np.empty((0, 2, 3))
_STEADY_SIZE = np.empty((0, 2))


@dataclass(frozen=True, eq=False)
class Tracks:
    """The confirmed tracks that were matched in a frame, in the order of their detections."""

    boxes: NDArray[np.float32]  # x1, y1, x2, y2, filtered over time
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int32]
    track_ids: NDArray[np.int64]
    detection_indices: NDArray[np.int64]  # the row of the input that each came from
    velocities: NDArray[np.float32]  # of the centre, across and down, in pixels a second

    def __len__(self) -> int:
        return len(self.track_ids)


class Tracker:
    """Gives the objects of one video ids that last from frame to frame.

    Call `update` once for each frame, in order, even when nothing was detected. A tracker serves
    one thread at a time. A setting of None leaves the choice to the tracker.

    Args:
        lost_seconds: How long a track that is not detected is kept.
        start_score: The lowest score that starts a track.
        start_frames: How many frames in a row must show an object before it gets an id.
        similar_classes: Groups of class ids that may be taken for each other, such as [[2, 7]].
    """

    def __init__(
        self,
        name: str = "default",
        *,
        frame_rate: float = 30.0,
        first_id: int = 1,
        lost_seconds: float | None = None,
        start_score: float | None = None,
        start_frames: int | None = None,
        similar_classes: Sequence[Sequence[int]] | None = None,
    ) -> None:
        check_choice("tracker", name, TRACKERS)
        if not (isinstance(frame_rate, float | numbers.Real) and 0 < frame_rate < math.inf):
            raise UsageError(f"The frame rate must be a number above 0, not {frame_rate!r}.")
        if not (isinstance(first_id, int | np.integer) and 0 <= first_id < 2**62):
            raise UsageError(f"first_id must be a whole number from 0 to 2**62, not {first_id!r}.")
        settings = Settings(lost_seconds, start_score, start_frames)
        self._recipe = recipe = settings.applied_to(RECIPES[name])
        kinds = _kinds(similar_classes)
        self._settings = as_records(recipe, recipe), as_records(*recipe.stages), kinds
        self._frame_seconds = 1 / float(frame_rate)
        scenes = np.zeros(1, SCENE)
        scenes["next_id"] = first_id
        galleries = np.zeros((0, recipe.gallery_size, 0), np.float32)
        self._memory = Memory(scenes, np.zeros(0, TRACK), galleries)

    @property
    def next_id(self) -> int:
        """The id that the next confirmed track will get."""
        return int(self._memory.scenes["next_id"][0])

    @property
    def min_score(self) -> float:
        """Detections that score less are of no use to this tracker."""
        return self._recipe.min_score

    @property
    def uses_embeddings(self) -> bool:
        return self._recipe.gallery_size > 0

    def open_tracks(self) -> list[tuple[int, int]]:
        """The id and class of each track that has not been given up, whether in view or lost."""
        tracks = self._memory.tracks
        return sorted(
            tracks[np.isin(tracks["state"], (TRACKED, LOST))][["id", "class_id"]].tolist()
        )

    def update(
        self,
        boxes: ArrayLike,
        scores: ArrayLike,
        class_ids: ArrayLike | None = None,
        embeddings: ArrayLike | None = None,
        *,
        elapsed_seconds: float | None = None,
        camera_motion: ArrayLike | None = None,
        frame_size: ArrayLike | None = None,
    ) -> Tracks:
        """Take one frame's detections, and return the tracks that they continue.

        Args:
            boxes: [N, 4], as x1, y1, x2, y2. A box with no area is passed over.
            scores: [N], from 0 to 1.
            class_ids: [N] whole numbers. A track keeps to one class, or to similar ones.
            embeddings: [N, D], of any norm. A row of zeros means that the box has none.
            elapsed_seconds: The time since the last update, if not one frame.
            camera_motion: [2, 3], the affine map from the last frame's pixels to this one's.
            frame_size: Width and height. Give it with every frame, and ids survive a change.
        """
        boxes = checks.boxes(boxes)
        count = len(boxes)
        scores = checks.scores(scores, count)
        class_ids = checks.class_ids(class_ids, count)
        if embeddings is not None:
            embeddings = checks.embeddings(embeddings, count)
        if elapsed_seconds is None:
            elapsed_seconds = self._frame_seconds
        else:
            checks.elapsed_seconds(elapsed_seconds)
        if camera_motion is not None:
            camera_motion = checks.camera_motion(camera_motion)[None]
        sizes = None if frame_size is None else checks.frame_size(frame_size)[None]
        offsets, elapsed = np.array((0, count), np.int64), np.array((elapsed_seconds,), np.float64)
        return update_many(
            [self], offsets, boxes, scores, class_ids, embeddings, elapsed, camera_motion, sizes
        )[0]

    def _fit_galleries(self, length: int) -> None:
        memory = self._memory
        slots, looks, known_length = memory.galleries.shape
        if length == known_length:
            return
        if known_length:
            raise InputError(
                f"The embeddings have {length} values each, but earlier ones had {known_length}. "
                "Use one embedder for the whole video."
            )
        galleries = np.zeros((slots, looks, length), np.float32)
        self._memory = Memory(memory.scenes, memory.tracks, galleries)


def _kinds(similar_classes: Any) -> Array:
    """A row for each class in a group: the class, and the first of its group."""
    kinds = first_of_group(class_groups(similar_classes))
    for each in kinds:
        if not (isinstance(each, int | np.integer) and abs(int(each)) < 2**31):
            raise UsageError(
                f"A Tracker knows classes by number, so give similar_classes ids, not {each!r}."
            )
    return np.array(list(kinds.items()), np.int64).reshape(-1, 2)


def update_many(
    trackers: Sequence[Tracker],
    offsets: Array,
    boxes: Array,
    scores: Array,
    class_ids: Array,
    embeddings: Array | None,
    elapsed_seconds: Array,
    camera_motions: Array | None = None,
    frame_sizes: Array | None = None,
) -> tuple[Tracks, NDArray[np.int64], NDArray[np.int64]]:
    """`Tracker.update` for many frames, in one call without the GIL and with no checks.

    Frame f goes to `trackers[f]`, and all of those have one recipe. It has the rows from
    `offsets[f]` to `offsets[f + 1]`, and so it is with the tracks and their offsets. Last in the
    result comes a row for each track that was given up: its frame, id and class.

    Arrays are contiguous and writable: `offsets` int64, `class_ids` int32, `elapsed_seconds` [F],
    `camera_motions` [F, 2, 3] and `frame_sizes` [F, 2] float64, and the rest float32. Any other
    kind of array would be compiled for anew. A size of 0 is one that is not known.
    """
    count, frame_count = len(scores), len(trackers)
    if embeddings is None or not embeddings.size or not trackers[0].uses_embeddings:
        embeddings = np.empty((count, 0), np.float32)
    else:
        for tracker in set(trackers):
            tracker._fit_galleries(embeddings.shape[1])
    views = (
        _STILL_CAMERA if camera_motions is None else camera_motions,
        _STEADY_SIZE if frame_sizes is None else frame_sizes,
    )
    frames = offsets, boxes, scores, class_ids, embeddings, elapsed_seconds, *views
    out_offsets = np.zeros(frame_count + 1, np.int64)
    out: tuple[Array, ...] = (
        np.empty((count, 4), np.float32),
        np.empty(count, np.float32),
        np.empty(count, np.int32),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.empty((count, 2), np.float32),
    )
    ends = np.empty(
        (1 + count + sum(len(each._memory.tracks) for each in set(trackers)), 3), np.int64
    )
    done = ends[0, 0] = 0
    while True:
        memories = [each._memory for each in trackers]  # kept alive through the call
        whereabouts = np.array([each.whereabouts for each in memories])
        done = track_frames(
            *trackers[0]._settings, whereabouts, done, *frames, out_offsets, *out, ends
        )
        if done == frame_count:
            total = int(out_offsets[-1])
            return (
                Tracks(*[column[:total] for column in out]),
                out_offsets,
                ends[1 : 1 + ends[0, 0]],
            )
        trackers[done]._memory = memories[done].with_more_slots()
