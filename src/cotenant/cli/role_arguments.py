"""A flag for each field of a pipeline's models and stages, such as --detector-labels."""

import argparse
import dataclasses
from typing import Any, get_args

from cotenant.backends.options import BACKENDS, PRECISIONS
from cotenant.data.pixels import ArrayLibrary
from cotenant.errors import UsageError
from cotenant.picture_models.choice import ModelChoice
from cotenant.picture_models.detector_model import Detector
from cotenant.stages.redact import RedactMode
from cotenant.vision.alphabet import Blank
from cotenant.vision.heads import FAMILIES
from cotenant.vision.preprocessing import Color, Resize
from cotenant.vision.scores import Activation


class Once(argparse.Action):
    """For a flag whose second value would silently replace its first."""

    def __call__(self, _: Any, arguments: Any, value: Any, flag: str | None = None) -> None:
        if getattr(arguments, self.dest) is not None:
            raise UsageError(
                f"{flag} is given twice. Give it once; a pipeline file can list several stages."
            )
        setattr(arguments, self.dest, value)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers like 0.5,0.5,0.5") from None


def _size(text: str) -> tuple[int, int]:
    try:
        sides = [int(side) for side in text.lower().split("x", 1)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size like 480x640") from None
    return sides[0], sides[-1]


def _value(metavar: str, about: str | None = None, kind: Any = str) -> dict[str, Any]:
    return {"metavar": metavar, "help": about, "type": kind}


_FLAGS: dict[str, dict[str, Any]] = {
    "device": _value("DEVICE"),
    "backend": {"choices": BACKENDS},
    "precision": {"choices": PRECISIONS},
    "input_names": _value("A,B", "of a frozen TensorFlow graph", names),
    "output_names": _value("A,B", "of a TensorFlow model", names),
    "input_size": _value("HxW", "for a model that takes any", _size),
    "color": {"choices": get_args(Color)},
    "pixel_range": _value("1|255", "the value of white", float),
    "mean": _value("A,B,C", kind=_numbers),
    "std": _value("A,B,C", kind=_numbers),
    "resize": {"choices": get_args(Resize)},
    "family": _value("NAME", f"one of {', '.join(FAMILIES)}"),
    "darknet_cfg": _value("FILE", "for the anchors of raw YOLO heads"),
    "head": _value("FILE.py:NAME", "your function, from outputs to boxes"),
    "labels": _value("FILE", "class names, one a line; or coco"),
    "score_threshold": _value("0..1", kind=float),
    "iou_threshold": _value("0..1", "for suppression", float),
    "max_objects": _value("N", "keep only the best of a frame (default: all)", int),
    "tile_size": _value("PIXELS", "also look at overlapping tiles of this size", int),
    "tile_overlap": _value("0..0.75", "the share that tiles overlap (default: 0.25)", float),
    "name": _value("NAME", "of the attribute in the results"),
    "classes": _value("A,B", "run on the objects of these classes", names),
    "every_frames": _value("N", "run this seldom; tracks keep their last result", int),
    "once_per_track": {"action": "store_true", "default": None},
    "align_faces": {"action": argparse.BooleanOptionalAction, "help": "default: if 112x112"},
    "output": _value("NAME", "for a model with several"),
    "activation": {"choices": get_args(Activation)},
    "keep": _value("A,B", "keep only these of its own classes", names),
    "alphabet": _value("FILE", "its characters, one a line (default: the model's own)"),
    "characters": _value("A-Z0-9", "read only these"),
    "blank": {"choices": get_args(Blank), "help": "which class is CTC's blank"},
    "vote": {"action": argparse.BooleanOptionalAction, "help": "over each track (default: yes)"},
    "crop_scale": _value("X", "a crop is so many times its box (default: 1.25)", float),
    "clip_frames": _value("N", "for a model that takes any number (default: 32)", int),
    "frame_step": _value("N", "a clip takes every Nth frame, whatever the rate", int),
    "clip_seconds": _value("S", "that a clip spans (default: 1/15 for each frame)", float),
    "library": {"choices": get_args(ArrayLibrary), "help": "of the image (default: numpy)"},
    "batched": {"action": "store_true", "default": None, "help": "pass lists of frames"},
    "mode": {"choices": get_args(RedactMode), "help": "default: blur"},
    "fill_color": _value("R,G,B", "default: black", _numbers),
    "margin": _value("SHARE", "of the box's shorter side (default: 0.05)", float),
    "hold_seconds": _value("S", "after an object was last found (default: 0.5)", float),
}
_FIRST_FLAGS: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL"},
    "function": {"metavar": "FILE.py:NAME"},
    "classes": {"metavar": "A,B", "type": names},
}


def add_role(parser: argparse.ArgumentParser, role: str, kind: Any, about: str) -> None:
    """--ROLE sets the first field of `kind`, and --ROLE-FIELD the others."""
    first, *others = (field.name for field in dataclasses.fields(kind))
    # Help lists what all models have in common only once.
    is_brief = issubclass(kind, ModelChoice) and kind is not Detector
    hidden = {field.name for field in dataclasses.fields(ModelChoice)} if is_brief else set()
    note = f"--{role}-device to --{role}-resize are as for the detector" if is_brief else None
    add = parser.add_argument_group(role, note).add_argument
    add(f"--{role}", dest=f"{role}_{first}", action=Once, help=about, **_FIRST_FLAGS[first])
    for name in filter(_FLAGS.__contains__, others):
        quiet: dict[str, Any] = {"help": argparse.SUPPRESS} if name in hidden else {}
        add(flag(role, name), **_FLAGS[name] | quiet)


def flag(role: str, field: str) -> str:
    return f"--{role}" if field in ("model", "function") else f"--{role}-{field.replace('_', '-')}"


def role_options(arguments: argparse.Namespace, role: str, kind: Any) -> dict[str, Any]:
    fields = (field.name for field in dataclasses.fields(kind))
    values = {name: getattr(arguments, f"{role}_{name}", None) for name in fields}
    return {name: value for name, value in values.items() if value is not None}
