"""A model that finds objects in pictures."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.data.objects import Objects
from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Device, Stream
from cotenant.errors import InputError, UsageError, check_count, check_fraction
from cotenant.graph import clues
from cotenant.picture_models.choice import ModelChoice
from cotenant.picture_models.conventions import FOR_DETECTORS, unknown_preprocessing
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.input_size import shapes_at
from cotenant.picture_models.kept_figures import Kept, KeptFigures
from cotenant.picture_models.trial import Trial
from cotenant.runtime.stage import Plan, Setup
from cotenant.tensors import TensorSpec
from cotenant.tracking.checks import MAX_DETECTIONS
from cotenant.user_code import find_function
from cotenant.vision import nms
from cotenant.vision.heads import recognise, stated_family
from cotenant.vision.heads.darknet import DarknetFromCfg
from cotenant.vision.heads.head import DEFAULT_SIZE, Head, Signature
from cotenant.vision.heads.own import OwnHead
from cotenant.vision.labels import (
    COCO_80,
    COCO_91,
    LabelsOption,
    choose_labels,
    literal,
    wanted_classes,
)
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import TRANSFORM, Size, box_regions
from cotenant.vision.tiles import check_tiles
from cotenant.writing import StrPath
from cotenant.zoo import DEFAULT_DETECTOR

log = logging.getLogger(__name__)


# The rows of a picture that are brought from the GPU. More are brought only once it fills them.
_ROW_COUNTS = (300, 1500, MAX_DETECTIONS + 1)
_FEWEST_OWN_ROWS = 10  # a model with fewer is made to find just so many


@dataclass
class Detector(ModelChoice):
    """A pipeline's detector, for when a path is not enough."""

    model: Any = DEFAULT_DETECTOR
    _: KW_ONLY
    family: str | None = None
    darknet_cfg: StrPath | None = None  # gives the anchors of raw YOLOv3 and YOLOv4 heads
    head: Callable[..., Any] | str | None = None  # the user's own, or where it is: "FILE.py:NAME"
    labels: LabelsOption | None = None
    score_threshold: float | None = None
    iou_threshold: float | None = None
    max_objects: int | None = None  # the best so many of a frame; None keeps all
    every_frames: int = 1  # the tracker predicts the objects of the frames in between
    tile_size: int | None = None  # the longer side of a tile, in the source's pixels
    tile_overlap: float = 0.25  # the least share of a tile's side that the next one shows too

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("score threshold", self.score_threshold)
        if sum(each is not None for each in (self.family, self.darknet_cfg, self.head)) > 1:
            raise UsageError("Give only one of a detector's family, Darknet .cfg and head.")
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
        size = self._size or DEFAULT_SIZE
        trial = Trial(model.source, model.input, size)
        signature = trial.signature(
            shapes_at(model, size, "detector"), model.outputs, model.metadata
        )
        self.head = head = _head_for(choice, model.name, signature)
        model.preprocessing = choice.preprocessing(head.preprocessing, model.metadata)
        if not choice.knows_pixels(model.metadata):
            self._check_preprocessing(trial, signature)
        # Areas come in every shape, so they share one input size rather than load a model each.
        self._area_size = self._size_for(*DEFAULT_SIZE)
        self.labels, origin = self._choose_labels(trial)
        self._rows, self._own_rows = _ROW_COUNTS[0], _own_rows(head, model.outputs)
        # Those of the table that it fills, beyond the basic ones.
        self.columns = ["landmarks"] * bool(head.landmark_count) + list(head.figures)
        if model.rehearsal:
            model.rehearsal.judge_by_boxes(has_figures=bool(self.columns))
        self._mask_samples = 0
        self._labels = np.array(self.labels, object)
        self._iou_threshold = _first(choice.iou_threshold, head.iou_threshold)
        family = f"{head.family} ({head.assumption})" if head.assumption else head.family
        log.info("Detector %s: %s; %s; %s.", model.name, family, model.preprocessing, origin)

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

    def _check_preprocessing(self, trial: Trial, signature: Signature) -> None:
        model, head = self.model, self.head
        # EfficientNMS ends several families, so naming one of those says more than the layout.
        family = stated_family(signature, self._choice.family)
        is_named = head.family == "efficient-nms" and family not in (None, head.family)
        suits = trial.suits(model.preprocessing)
        if suits is False:
            cause = f"{model.name} was not trained on {model.preprocessing}, as its graph shows."
        elif suits or is_named or head.is_fed_rightly(signature):
            return
        else:
            cause = f"A trial run does not bear out that {model.name} takes {model.preprocessing}."
        raise unknown_preprocessing(cause, "detector", FOR_DETECTORS, trial)

    def _choose_labels(self, trial: Trial) -> tuple[tuple[str, ...], str]:
        head, given = self.head, self._choice.labels
        metadata = {"names": list(head.labels), **self.model.metadata}
        count = head.class_count
        if not (count or metadata["names"]) and trial.graph:
            count = clues.class_count(trial.graph)
        usual = [coco for coco in (COCO_80, COCO_91) if len(coco) == count]
        return choose_labels(given, metadata, head.class_count, usual=usual)

    def _size_for(self, width: int, height: int) -> Size:
        return self._size or self.head.size_for(width, height)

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


def _head_for(choice: Detector, model_name: str, signature: Signature) -> Head:
    if choice.head is not None:
        return OwnHead(signature, find_function(choice.head))
    if choice.darknet_cfg is not None:
        return DarknetFromCfg(signature, Path(choice.darknet_cfg).expanduser())
    return recognise(model_name, signature, choice.family)


def _first(*values: float | None) -> float:
    return next(value for value in values if value is not None)
