"""The arguments that `track` and `detect` share, and the pipeline that they describe."""

import argparse
import dataclasses
import re
from pathlib import Path

from cotenant.backends.options import BACKENDS, PRECISIONS
from cotenant.cli.role_arguments import Once, add_role, flag, names, role_options
from cotenant.cli.shape_arguments import add_shape_arguments, with_shapes
from cotenant.errors import UsageError
from cotenant.picture_models.detector_model import Detector
from cotenant.pipeline.file import MODEL_ROLES, PipelineFile, Table
from cotenant.pipeline.job import RunKeywords
from cotenant.pipeline.pipeline import KEYWORDS
from cotenant.stages import STAGE_KINDS
from cotenant.zoo import DEFAULT_DETECTOR


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Options that are not given stay None, which leaves them to the file and then to Pipeline."""
    add = parser.add_argument
    add(
        "--pipeline",
        type=Path,
        action=Once,
        metavar="FILE.toml",
        help="settings, which flags override",
    )
    add("--classes", type=names, metavar="A,B", help="keep only these classes")
    add("--frames", type=_frames, metavar="START:STOP[:STEP]", help="from 0, as in a Python slice")
    add("--frame-rate", type=float, metavar="FPS", help="for sources that have none of their own")
    add(
        "--certificate",
        type=Path,
        action=Once,
        metavar="FILE.pem",
        help="cameras' own certificates, to trust for https:// and rtsps://",
    )
    add("--device", help="auto (the default), cpu, cuda or cuda:N")
    add("--backend", choices=BACKENDS)
    add("--precision", choices=PRECISIONS)
    add(
        "--calibration",
        action="append",
        metavar="SOURCE",
        help="for int8, a video or images (default: the sources); repeatable",
    )
    add("--batch-size", type=int, metavar="FRAMES", help="the most frames in a batch")
    add(
        "--gpu-memory",
        dest="gpu_memory_bytes",
        type=_byte_count,
        metavar="SIZE",
        help="the most to plan for, such as 3G (default: what is free)",
    )
    add(
        "--latency-budget",
        dest="latency_budget_seconds",
        type=float,
        metavar="SECONDS",
        help="the longest that a live frame waits for a batch to fill (default: 0.01)",
    )
    add("--trust-code", action="store_true", help="allow model and pipeline files that run code")
    add(
        "--plugin", dest="plugins", action="append", metavar="FILE", help="for TensorRT; repeatable"
    )
    add_shape_arguments(parser)
    add_role(
        parser, "detector", Detector, f"or none, for whole frames (default: {DEFAULT_DETECTOR})"
    )
    for role, kind in STAGE_KINDS.items():
        summary = str(kind.__doc__).partition("\n")[0].rstrip(".")
        add_role(parser, role, kind, summary[0].lower() + summary[1:])


def described(arguments: argparse.Namespace) -> PipelineFile:
    """The pipeline file, or an empty one, with the flags laid over it."""
    file = PipelineFile()
    if arguments.pipeline:
        file = PipelineFile.read(arguments.pipeline, KEYWORDS, trust_code=arguments.trust_code)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    file.source_tables = [{"url": each} for each in arguments.sources] or file.source_tables
    if arguments.certificate:
        file.source_tables = [
            {"certificate": arguments.certificate} | t for t in file.source_tables
        ]
    file.run_keywords |= {name: given[name] for name in RunKeywords.__annotations__ & given.keys()}
    settings = file.settings
    settings |= {name: given[name] for name in KEYWORDS.keys() & given.keys()}
    for role, kind in MODEL_ROLES.items():
        settings[role] = settings.get(role, {}) | role_options(arguments, role, kind)
    of_the_model = [name for name in settings["detector"] if name != "every_frames"]
    if settings.get("detections") and of_the_model:
        option = flag("detector", of_the_model[0])
        raise UsageError(f"--detections takes the detector's place, so leave out {option}.")
    settings["stages"] = _stages(arguments, settings.get("stages", []))
    file.source_tables = with_shapes(file, arguments)
    return file


def _stages(arguments: argparse.Namespace, in_file: list[Table]) -> list[Table]:
    """A stage's flags change the file's first stage of that kind, or else add one."""
    flags = {role: role_options(arguments, role, kind) for role, kind in STAGE_KINDS.items()}
    tables = [table | flags.pop(table["kind"], {}) for table in in_file]
    for role, given in flags.items():
        if dataclasses.fields(STAGE_KINDS[role])[0].name in given:
            tables.append({"kind": role, **given})
        elif given:
            raise UsageError(f"{flag(role, next(iter(given)))} needs --{role} too.")
    return tables


def _byte_count(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([MG])(?:i?B)?)?", text.strip(), re.I)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size like 3G or 2500M")
    return int(float(match[1]) * {"": 1, "M": 2**20, "G": 2**30}[(match[2] or "").upper()])


def _frames(text: str) -> slice:
    parts = text.split(":")
    if len(parts) not in (2, 3) or not all(part.isdecimal() for part in parts if part):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range like 0:100, 50: or ::2")
    return slice(*(int(part) if part else None for part in parts))
