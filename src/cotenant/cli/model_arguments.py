"""The arguments that `profile`, `build`, `inspect` and `compare` share."""

import argparse
import contextlib
import logging
import sys
from typing import Any, get_type_hints

from cotenant.backends.options import PARTS, LoadOptions, ToolKeywords
from cotenant.cli import trtexec
from cotenant.errors import CotenantError, UsageError
from cotenant.models.files import files_named
from cotenant.tensors import ShapeRange
from cotenant.tools.array_files import is_path, json_bytes, read_arrays
from cotenant.tools.build import Tuning
from cotenant.tools.inputs import Request
from cotenant.tools.subject import Subject
from cotenant.writing import FileClaims

log = logging.getLogger(__name__)

_ALWAYS_SO = ("--noTF32", "--stronglyTyped", "--explicitBatch")


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON rather than text")
    add("--device", default="auto", type=_device, help="auto (the default), cpu, cuda or cuda:N")
    plugins = "--plugins", "--staticPlugins", "--dynamicPlugins"
    add(*plugins, action="append", default=[], metavar="LIBRARY", help="of TensorRT plugins")
    add("--trust-code", action="store_true", help="allow a file that runs code as it is read")
    add("--cpu-threads", type=int, dest="threads", metavar="N", help="for ONNX Runtime on the CPU")
    add("--part", choices=PARTS, help="of a transformers model that generates text")
    about = "for int8: a video, a folder of images, or inputs as .npy or .npz; may be repeated"
    add("--calibration", "--calib", action="append", metavar="PATH", help=about)
    for side in "input", "output":
        about = f"the {side}s of a TensorFlow graph"
        add(f"--{side}-names", type=comma_list, default=(), metavar="A,B", help=about)


def add_input_arguments(parser: argparse.ArgumentParser, *, many_sets: bool = False) -> None:
    add = parser.add_argument_group("inputs").add_argument
    repeated: dict[str, Any] = {
        "action": "append",
        "default": [],
        "metavar": "NAME:1x3x224x224,...",
    }
    add(
        "--shapes",
        **repeated,
        help="NAME may be a pattern, as in past*; for a shape tensor, its values",
    )
    for flag in "--minShapes", "--optShapes", "--maxShapes":
        add(flag, **repeated, help="the range to build for" if flag == "--minShapes" else None)
    repeated["metavar"] = "NAME:FILE,..."
    add("--loadInputs", **repeated, help="real inputs, as .npy files or raw values")
    if many_sets:
        about = "real inputs, as a .npz or .npy file or a folder of them; may be repeated"
        add("--inputs", action="append", metavar="PATH", help=about)
    else:
        add("--inputs", metavar="FILE", help="real inputs, as one .npz or .npy file")


def add_build_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("building").add_argument
    for name in "fp16", "int8":
        about = f"--precision {name}"
        add(
            f"--{name}", action=trtexec.Precision, nargs=0, const=name, dest="precision", help=about
        )
    add("--memPoolSize", type=trtexec.workspace_bytes, metavar="workspace:MiB")
    add("--workspace", type=_mebibytes, dest="memPoolSize", help=argparse.SUPPRESS)
    add("--builderOptimizationLevel", type=int, metavar="0..5")
    add("--profilingVerbosity", choices=("layer_names_only", "detailed", "none"))
    add("--skipInference", "--buildOnly", action="store_true", help="only build")
    for flag in _ALWAYS_SO:
        add(flag, action="append_const", const=flag, dest="idle_flags", help=argparse.SUPPRESS)
    trtexec.refuse_the_rest(parser)


def load_options(arguments: argparse.Namespace, **chosen: Any) -> LoadOptions:
    given = {name: getattr(arguments, name) for name in get_type_hints(ToolKeywords)}
    return LoadOptions().updated(given | chosen)


def tuning(arguments: argparse.Namespace) -> Tuning:
    for flag in arguments.idle_flags or ():
        log.info("Note: %s changes nothing, since that is how Cotenant always builds.", flag)
    is_detailed = arguments.profilingVerbosity == "detailed"
    return Tuning(arguments.memPoolSize, arguments.builderOptimizationLevel, is_detailed)


def request(arguments: argparse.Namespace, models: list[str]) -> Request:
    try:
        shapes, *bounds = (
            trtexec.shapes(f"--{flag}", getattr(arguments, flag))
            for flag in ("shapes", "minShapes", "optShapes", "maxShapes")
        )
        ranges = trtexec.ranges(*bounds)
        values = trtexec.named_values("--loadInputs", arguments.loadInputs, "FILE")
    except trtexec.MalformedError as error:
        options, valid = load_options(arguments), []
        for model in models:
            with contextlib.suppress(CotenantError):  # the first fault is the one to report
                valid.append(str(Subject(model, options, Request()).needs(options)))
        raise UsageError(" ".join([str(error), *valid])) from None
    if values and arguments.inputs:
        raise UsageError("Give real inputs by --loadInputs or by --inputs, not both.")
    exact = {name: ShapeRange.exactly(shape) for name, shape in shapes.items()}
    given: Any = arguments.inputs or values or None
    given = read_arrays(given) if is_path(given) else given
    return Request({**exact, **ranges}, shapes, given)


def claims(arguments: argparse.Namespace, models: list[str], request: Request) -> FileClaims:
    """For the outputs of a command, which may replace nothing that it reads."""
    return FileClaims(
        files_named(
            [models, arguments.plugins, arguments.inputs, arguments.calibration, request.values]
        )
    )


def show(result: Any, arguments: argparse.Namespace, text: str | None = None) -> None:
    if arguments.json:
        sys.stdout.write(json_bytes(result.to_dict()).decode())
    else:
        print(text or result)


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word.strip() for word in text.split(",") if word.strip()))


def _device(text: str) -> str:
    return f"cuda:{text}" if text.isdecimal() else text  # trtexec takes the bare index


def _mebibytes(text: str) -> int:
    return trtexec.workspace_bytes(f"workspace:{text}")
