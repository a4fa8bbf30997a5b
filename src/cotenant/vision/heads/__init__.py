"""Detector families, and how one is recognised."""

from typing import get_args

from cotenant.errors import ModelError, UsageError, check_choice
from cotenant.vision.heads import darknet
from cotenant.vision.heads.detr import Detr, RfDetr, RtDetrLogits, UltralyticsRtDetr
from cotenant.vision.heads.faces import Scrfd, UltraFace, YuNet
from cotenant.vision.heads.finished import (
    DeepStreamYolo,
    EfficientNms,
    EndToEnd,
    EndToEndOfAnyLength,
    RtDetr,
    YoloLayerPlugin,
    YoloV7EndToEnd,
    YoloXNms,
)
from cotenant.vision.heads.head import Head, Signature
from cotenant.vision.heads.tasks import Extras, Task, find_extras
from cotenant.vision.heads.with_extras import TurnedEndToEnd, WithExtras
from cotenant.vision.heads.yolo import YoloV5, YoloV6, YoloV8, YoloV8Rows, YoloX

# The layouts that each family is exported in. Of those that fit equally well, the first is taken.
FAMILIES: dict[str, tuple[type[Head], ...]] = {
    "yolov3": (darknet.YoloV3, YoloLayerPlugin),
    "yolov3-spp": (darknet.YoloV3, YoloLayerPlugin),
    "yolov3-tiny": (darknet.YoloV3Tiny, YoloLayerPlugin),
    "yolov4": (darknet.YoloV4, YoloLayerPlugin),
    "yolov4-tiny": (darknet.YoloV4Tiny, YoloLayerPlugin),
    "yolov5": (YoloV5, darknet.RawYoloV5, EfficientNms),
    "yolov6": (YoloV6, EfficientNms),
    "yolov7": (YoloV5, darknet.RawYoloV7, YoloV7EndToEnd, EfficientNms),
    "yolov7-tiny": (YoloV5, darknet.RawYoloV5, YoloV7EndToEnd, EfficientNms),
    **dict.fromkeys(
        ("yolov8", "yolov10", "yolo11", "yolo26"),
        (EndToEnd, DeepStreamYolo, YoloV8, YoloV8Rows, EfficientNms),
    ),
    "yolox": (YoloX, YoloXNms),
    "end-to-end": (EndToEnd, EndToEndOfAnyLength),
    "efficient-nms": (EfficientNms,),
    "deepstream-yolo": (DeepStreamYolo,),
    "tensorrt-demos": (YoloLayerPlugin,),
    "detr": (Detr,),
    "rt-detr": (RtDetr, RtDetrLogits, UltralyticsRtDetr),
    "d-fine": (RtDetr, RtDetrLogits),
    "rf-detr": (RfDetr,),
    "scrfd": (Scrfd,),
    "yunet": (YuNet,),
    "ultraface": (UltraFace,),
}
_TASKS = ("detect", *get_args(Task))
_TINY = "--detector-family yolov7-tiny"
_HEADS = tuple(dict.fromkeys(head for heads in FAMILIES.values() for head in heads))


def recognise(name: str, signature: Signature, family: str | None = None) -> Head:
    """The head of the detector `name`. Where several families fit, the user must choose."""
    family, task = stated_family(signature, family), signature.metadata.get("task", "detect")
    if task not in _TASKS:
        raise ModelError(f"{name} was exported for the task {task!r}. Use a detection model.")
    if extras := find_extras(
        signature, is_said_finished=EndToEnd in FAMILIES.get(family or "", ())
    ):
        head: Head = WithExtras(signature, extras, _before_extras(name, signature, family, extras))
    elif task != "detect":
        raise ModelError(
            f"{name} was exported for the task {task!r}, but its outputs ({signature}) do not "
            "show that in a layout of Ultralytics'. Export it again, or give a head of your own."
        )
    else:
        head = _plain(name, signature, family)
    if fault := head.fault(signature):
        raise ModelError(
            f"{name} has the shape of a {head.family} detector ({signature}), but {fault}. "
            "Use a detection model, or give a head of your own."
        )
    return head


def stated_family(signature: Signature, given: str | None) -> str | None:
    """The user's word, or else the model's own."""
    own = signature.metadata.get("family")
    return own if given is None and own in FAMILIES else given


def is_detector(signature: Signature) -> bool:
    """Whether a model that is given for another job shows itself to be a detector."""
    if signature.metadata.get("task") in _TASKS:
        return True
    has_boxes = any(shape[2:] == (4,) and shape[1] > 1 for shape in signature.outputs.values())
    return has_boxes or (
        YoloLayerPlugin.can_read(signature) and YoloLayerPlugin.is_likely(signature)
    )


def _plain(name: str, signature: Signature, family: str | None) -> Head:
    return _likeliest(name, signature) if family is None else _of_family(name, signature, family)


def _before_extras(name: str, signature: Signature, family: str | None, extras: Extras) -> Head:
    """The head for the columns that a plain detector has too."""
    plain = extras.without(signature)
    may_be_finished = family is None or EndToEnd in FAMILIES.get(family, ())
    if may_be_finished and not extras.is_transposed and EndToEnd.can_read(plain):
        return TurnedEndToEnd(plain) if extras.task == "obb" else EndToEnd(plain)
    return _plain(f"{name}, without its {extras},", plain, family)


def _of_family(name: str, signature: Signature, family: str) -> Head:
    check_choice("detector family", family, FAMILIES)
    if readers := [head for head in FAMILIES[family] if head.can_read(signature)]:
        return _best_of(readers, signature)
    article = "an" if family.startswith("e") else "a"
    raise UsageError(f"{name} is not {article} {family} detector: its outputs are {signature}.")


def _best_of(layouts: list[type[Head]], signature: Signature) -> Head:
    def doubts(head: Head) -> tuple[bool, ...]:
        is_named = head.class_count is not None and head.class_count == signature.name_count
        return bool(head.fault(signature)), not head.is_likely(signature), not is_named

    return min((layout(signature) for layout in layouts), key=doubts)


def _likeliest(name: str, signature: Signature) -> Head:
    readers = [head for head in _HEADS if head.can_read(signature)]
    likely = [head for head in readers if head.is_likely(signature)]
    if len({head.family for head in likely}) == 1:
        return _best_of(likely, signature)
    families = _families_that_fit(signature, likely or readers)
    flags = [f"--detector-family {family}" for family in families]
    if darknet.raw_heads(signature) or darknet.raw_heads(signature, rank=5):
        flags.append("--detector-darknet-cfg FILE" if darknet.raw_heads(signature) else _TINY)
        raise UsageError(
            f"{name} gives raw YOLO heads ({signature}), which do not hold their anchors. Give "
            f"{', or '.join(flags)}; in Python, Detector(family= or darknet_cfg=)."
        )
    if not families:
        raise ModelError(
            f"{name} is not a detector of a known family: its outputs are {signature}. "
            "Give a head of your own, with --detector-head FILE.py:NAME or Detector(head=...)."
        )
    raise UsageError(
        f"The outputs of {name} ({signature}) do not tell its family. It could be "
        f"{' or '.join(families)}. Give {', or '.join(flags)}; in Python, Detector(family=...)."
    )


def _families_that_fit(signature: Signature, readers: list[type[Head]]) -> list[str]:
    if (extras := find_extras(signature, is_said_finished=True)) and not extras.is_transposed:
        return [EndToEnd.family]
    table = signature.tried() if len(signature.only_output) == 3 else None
    if table is not None and not table.any():  # only a graph that suppresses leaves rows empty
        readers = [head for head in readers if head in FAMILIES[EndToEnd.family]]
    readers = [head for head in readers if head.is_possible(signature)]
    fitting = (head for head in readers if not head(signature).fault(signature))
    return list(dict.fromkeys(head.family for head in fitting))
