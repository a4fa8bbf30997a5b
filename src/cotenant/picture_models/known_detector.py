"""Works out how a detector is to be fed and read, or refuses it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cotenant.errors import UsageError
from cotenant.graph import clues
from cotenant.picture_models.choice import ModelChoice
from cotenant.picture_models.conventions import FOR_DETECTORS, unknown_preprocessing
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.input_size import shapes_at
from cotenant.picture_models.trial import Trial
from cotenant.user_code import find_function
from cotenant.vision.heads import recognise, stated_family
from cotenant.vision.heads.darknet import DarknetFromCfg
from cotenant.vision.heads.head import Head, Signature
from cotenant.vision.heads.own import OwnHead
from cotenant.vision.labels import COCO_80, COCO_91, LabelsOption, choose_labels
from cotenant.vision.preprocessing import Preprocessing, Size
from cotenant.writing import StrPath

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class HeadChoice(ModelChoice):
    """What the user says of a detector's outputs."""

    family: str | None = None
    darknet_cfg: StrPath | None = None  # gives the anchors of raw YOLOv3 and YOLOv4 heads
    head: Callable[..., Any] | str | None = None  # the user's own, or where it is: "FILE.py:NAME"
    labels: LabelsOption | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(each is not None for each in (self.family, self.darknet_cfg, self.head)) > 1:
            raise UsageError("Give only one of a detector's family, Darknet .cfg and head.")


class KnownDetector(NamedTuple):
    head: Head
    preprocessing: Preprocessing
    labels: tuple[str, ...]


def know_detector(choice: HeadChoice, model: ImageModel, size: Size) -> KnownDetector:
    """From the user's word, the model's metadata, its graph, and trial runs at `size`."""
    trial = Trial(model.source, model.input, size)
    signature = trial.signature(shapes_at(model, size, "detector"), model.outputs, model.metadata)
    head = _head_for(choice, model.name, signature)
    preprocessing = choice.preprocessing(head.preprocessing, model.metadata)
    if not choice.knows_pixels(model.metadata):
        suits = trial.suits(preprocessing)
        if suits is False:
            cause = f"{model.name} was not trained on {preprocessing}, as its graph shows."
            raise unknown_preprocessing(cause, "detector", FOR_DETECTORS, trial)
        if not (suits or _is_named(choice, head, signature) or head.is_fed_rightly(signature)):
            cause = f"A trial run does not bear out that {model.name} takes {preprocessing}."
            raise unknown_preprocessing(cause, "detector", FOR_DETECTORS, trial)
    labels, origin = _choose_labels(choice, head, signature, trial)
    family = f"{head.family} ({head.assumption})" if head.assumption else head.family
    log.info("Detector %s: %s; %s; %s.", model.name, family, preprocessing, origin)
    return KnownDetector(head, preprocessing, labels)


def _head_for(choice: HeadChoice, model_name: str, signature: Signature) -> Head:
    if choice.head is not None:
        return OwnHead(signature, find_function(choice.head))
    if choice.darknet_cfg is not None:
        return DarknetFromCfg(signature, Path(choice.darknet_cfg).expanduser())
    return recognise(model_name, signature, choice.family)


def _is_named(choice: HeadChoice, head: Head, signature: Signature) -> bool:
    """EfficientNMS ends several families, so naming one of those says more than the layout."""
    family = stated_family(signature, choice.family)
    return head.family == "efficient-nms" and family not in (None, head.family)


def _choose_labels(
    choice: HeadChoice, head: Head, signature: Signature, trial: Trial
) -> tuple[tuple[str, ...], str]:
    metadata = {"names": list(head.labels), **signature.metadata}
    count = head.class_count
    if not (count or metadata["names"]) and trial.graph:
        count = clues.class_count(trial.graph)
    usual = [coco for coco in (COCO_80, COCO_91) if len(coco) == count]
    return choose_labels(choice.labels, metadata, head.class_count, usual=usual)
