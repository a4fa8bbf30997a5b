"""A model that finds objects in pictures."""

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.data.objects import Objects
from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Device, Stream
from cotenant.errors import InputError, ModelError, UsageError, check_count, check_fraction
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.kept_figures import Kept, KeptFigures
from cotenant.picture_models.known_detector import HeadChoice, know_detector
from cotenant.runtime.stage import Plan, Setup
from cotenant.tensors import TensorSpec
from cotenant.tracking.checks import MAX_DETECTIONS
from cotenant.vision import nms
from cotenant.vision.heads.head import DEFAULT_SIZE, Head
from cotenant.vision.heads.rows import are_scores
from cotenant.vision.labels import literal, wanted_classes
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import TRANSFORM, Size, box_regions
from cotenant.vision.tiles import check_tiles
from cotenant.zoo import DEFAULT_DETECTOR

log = logging.getLogger(__name__)


# The rows of a picture that are brought from the GPU. More are brought only once it fills them.
_ROW_COUNTS = (300, 1500, MAX_DETECTIONS + 1)
_FEWEST_OWN_ROWS = 10  # a model with fewer is made to find just so many


@dataclass
class Detector(HeadChoice):
    """A pipeline's detector, for when a path is not enough."""

    model: Any = DEFAULT_DETECTOR
    _: KW_ONLY
    score_threshold: float | None = None
    iou_threshold: float | None = None
    max_objects: int | None = None  # the best so many of a frame; None keeps all
    every_frames: int = 1  # the tracker predicts the objects of the frames in between
    tile_size: int | None = None  # the longer side of a tile, in the source's pixels
    tile_overlap: float = 0.25  # the least share of a tile's side that the next one shows too

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("score threshold", self.score_threshold)
        check_count("every_frames", self.every_frames)
        check_tiles(self.tile_size, self.tile_overlap)
        check_fraction("IoU threshold", self.iou_threshold)
        if self.max_objects is not None and not 1 <= self.max_objects <= MAX_DETECTIONS:
            raise UsageError(f"max_objects must be from 1 to 10,000, not {self.max_objects}.")


class Rule(NamedTuple):
    """Which detections are kept."""

    classes: frozenset[int]
    score_threshold: float


class Areas(NamedTuple):
    """Parts of pictures, each of which is shown to the detector as a picture of its own."""

    pictures: NDArray[Any]  # the index of each area's picture
    boxes: NDArray[np.float32]  # x1, y1, x2, y2, inside that picture


class DetectorModel:
    def __init__(self, choice: Detector, setup: Setup) -> None:
        self._choice, options = choice, choice.load_options(setup.options)
        self.model = model = ImageModel(choice.model, options, choice.input_size)
        exported_size = literal(model.metadata, "imgsz")
        self._size: Size | None = model.fixed_size or (exported_size and tuple(exported_size))
        known = know_detector(choice, model, self._size or DEFAULT_SIZE)
        self.head = head = known.head
        self.labels, model.preprocessing = known.labels, known.preprocessing
        # Areas come in every shape, so they share one input size rather than load a model each.
        self._area_size = self._size_for(*DEFAULT_SIZE)
        self._rows, self._own_rows = _ROW_COUNTS[0], _own_rows(head, model.outputs)
        # Those of the table that it fills, beyond the basic ones.
        self.columns = ["landmarks"] * bool(head.landmark_count) + list(head.figures)
        if model.rehearsal:
            model.rehearsal.judge_by_boxes(has_figures=bool(self.columns))
        self._mask_samples = 0
        self._labels = np.array(self.labels, object)
        self._iou_threshold = _first(choice.iou_threshold, head.iou_threshold)

    def rule(
        self,
        classes: Sequence[str | int] | None,
        score_threshold: float | None,
        usual: float | None,
    ) -> Rule:
        """`usual` is the threshold for when neither the caller nor the detector's options say."""
        usual = max(_first(usual, self.head.score_threshold), self.head.score_floor)
        class_ids = np.flatnonzero(wanted_classes(classes, self.labels)).tolist()
        threshold = _first(score_threshold, self._choice.score_threshold, usual)
        return Rule(frozenset(class_ids), threshold)

    def prepare(self, plan: Plan) -> None:
        most = plan.frames_per_batch
        batches = (most, max(most // 4, 1)) if plan.batches_vary else (most,)
        for size in {self._size_for(*frame_size) for frame_size in plan.frame_sizes}:
            self.model.prepare(plan, size, batches)

    def prepare_for_areas(self, plan: Plan, batches: Sequence[int]) -> None:
        self.model.prepare(plan, self._area_size, batches)

    def detect(
        self, pictures: list[Picture], rule: Rule, limit: int | None, areas: Areas | None = None
    ) -> Objects:
        """The best `limit` objects of each picture, or else all.

        With `areas`, those of each area. An object's "frame" is then the index of its area, and
        its box is in the picture's pixels and cut to the area.
        """
        rows, most_rows = self._rows, limit or _ROW_COUNTS[-1]
        while True:
            objects, fullest = self._detect_best(pictures, areas, rule, min(rows, most_rows))
            if fullest > MAX_DETECTIONS:
                raise InputError(
                    f"{self.model.name} finds more than {MAX_DETECTIONS:,} objects in a frame, "
                    "which is the limit. Raise --detector-score-threshold, or keep the best with "
                    "--detector-max-objects."
                )
            enough = next(count for count in _ROW_COUNTS if count > fullest)
            if fullest < rows or fullest == most_rows:
                self._rows = enough  # so that a crowd's frames are not all run twice
                if fullest >= self._own_rows and fullest != limit:
                    self._warn_if_full(objects)
                return objects
            rows = enough

    def _size_for(self, width: int, height: int) -> Size:
        return self._size or self.head.size_for(width, height)

    def _check_scores(self, best: NDArray[np.float32]) -> None:
        """An end-to-end export may show the trial run nothing, and so pass for a raw one."""
        is_read_raw = self._choice.head is None and self.head.iou_threshold != nms.NO_SUPPRESSION
        if is_read_raw and not are_scores(best):
            raise ModelError(
                f"Read as the family {self.head.family}, {self.model.name} gives a score of "
                f"{best.max():.4g}, which is not from 0 to 1. Name another family, or give a head "
                "of your own."
            )

    def _warn_if_full(self, objects: Objects) -> None:
        confident = objects["frame"][objects["score"] >= self.head.score_threshold]
        if np.bincount(confident, minlength=1).max() >= self._own_rows:
            log.warning(
                "%s gives at most %d objects for a picture, and a frame fills them all, so the "
                "rest are lost. Export it with a higher limit, as with max_det, or without NMS.",
                self.model.name,
                self._own_rows,
            )
            self._own_rows = math.inf  # once is enough

    def _detect_best(
        self, pictures: list[Picture], areas: Areas | None, rule: Rule, limit: int
    ) -> tuple[Objects, int]:
        """With how many rows the fullest picture uses."""
        if areas is None:
            frame_sizes = [(each.layout.width, each.layout.height) for each in pictures]
            bounds = np.array([(0, 0, *frame_size) for frame_size in frame_sizes], np.float32)
            input_sizes = [self._size_for(*frame_size) for frame_size in frame_sizes]
        else:
            bounds, input_sizes = areas.boxes, [self._area_size] * len(areas.boxes)
        members, parts, figures = [], [], KeptFigures(self.columns, self._mask_samples)
        for size in dict.fromkeys(input_sizes):
            group = [index for index, each in enumerate(input_sizes) if each == size]
            indices = np.array(group) if areas is None else areas.pictures
            regions = box_regions(indices, bounds[group], size, self.model.preprocessing.resize)
            finish = functools.partial(self._keep_best, size, len(group), rule, limit, figures)
            members += group
            parts.append([regions, *self.model.map(pictures, regions, size, finish)])
        if len(parts) > 1:
            parts = [
                [np.concatenate(arrays)[np.argsort(members)] for arrays in zip(*parts, strict=True)]
            ]
        regions, kept, *arrays = parts[0]
        self._check_scores(kept[:, 0, nms.SCORE])
        self._mask_samples = mask_samples = figures.mask_samples(arrays)
        if not figures.has_room_for(mask_samples):
            return self._detect_best(pictures, areas, rule, limit)

        transforms = regions[:, TRANSFORM].copy()
        placed = nms.place_in_pictures(kept, transforms, bounds)
        frames, ranks, boxes, scores, class_ids, fullest = placed
        labels = self._labels[class_ids]
        objects = Objects(frame=frames, box=boxes, score=scores, label=labels, class_id=class_ids)
        if self.columns:
            figures.add_to(objects, arrays, Kept(kept, transforms, input_sizes, frames, ranks))
        return objects, fullest

    def _keep_best(
        self,
        size: Size,
        count: int,
        rule: Rule,
        limit: int,
        figures: KeptFigures,
        outputs: Tensors,
        stream: Stream,
    ) -> list[Array]:
        is_wanted = _class_mask(rule.classes, len(self._labels), stream.device)
        outputs = {name: array.astype(np.float32, copy=False) for name, array in outputs.items()}
        candidates = self.head.decode(self.head.batched(outputs, count, stream), size, stream)
        kept = nms.select(
            stream,
            candidates,
            is_wanted,
            score_threshold=rule.score_threshold,
            iou_threshold=self._iou_threshold,
            limit=limit,
        )
        return [kept, *figures.queue(stream, candidates, kept, size)]


@functools.lru_cache(maxsize=256)
def _class_mask(classes: frozenset[int], count: int, device: Device) -> Array:
    return device.constant(np.isin(np.arange(count), list(classes)))


def _own_rows(head: Head, outputs: Sequence[TensorSpec]) -> float:
    """The most objects that a model can give, if its graph has already chosen them."""
    counts = [spec.shape[1] for spec in outputs if len(spec.shape) == 3]
    rows = counts[0] if counts and head.iou_threshold == nms.NO_SUPPRESSION else None
    return rows if rows and rows >= _FEWEST_OWN_ROWS else math.inf


def _first(*values: float | None) -> float:
    return next(value for value in values if value is not None)
