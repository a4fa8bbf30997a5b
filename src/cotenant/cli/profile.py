"""`cotenant profile`. Flags in camel case are trtexec's."""

import argparse
import dataclasses
import logging
import shutil
import tempfile
from pathlib import Path

from cotenant.backends.model_file import check_model_file
from cotenant.backends.options import LoadOptions
from cotenant.backends.tensorrt.engine_file import SUFFIXES
from cotenant.cli import model_arguments, trtexec
from cotenant.cli.model_arguments import comma_list
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.errors import UsageError
from cotenant.tools.build import Tuning, build_with
from cotenant.tools.inputs import Request
from cotenant.tools.profile import exports
from cotenant.tools.profile.profiler import Passes, combinations, profile_with
from cotenant.tools.profile.report import ProfileReport
from cotenant.tools.profile.settings import Settings
from cotenant.tools.profile.text import report_text
from cotenant.writing import write_whole

log = logging.getLogger(__name__)

_EXPORTS = {
    "exportTimes": exports.times,
    "exportProfile": exports.layers,
    "exportLayerInfo": exports.layer_info,
    "exportOutput": exports.outputs,
}
# The setting, and the flags that turn it on and off. One of each pair is TensorRT 11's.
_SWITCHES = (
    ("cuda_graph", "--useCudaGraph", "--noCudaGraph"),
    ("transfers", "--includeDataTransfers", "--noDataTransfers"),
    ("spin_wait", "--useSpinWait", "--noSpinWait"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="several are timed alone, then together")
    add("--onnx", action="append", default=[], metavar="FILE", help="the same as MODEL")
    add("--loadEngine", action="append", default=[], metavar="FILE", help="an engine, by any name")
    add("--backend", type=comma_list, default="auto", metavar="A,B", help="one or several")
    add("--precision", type=comma_list, default="fp32", metavar="A,B", help="one or several")
    model_arguments.add_loading_arguments(parser)
    model_arguments.add_input_arguments(parser)

    add = parser.add_argument_group("timing").add_argument
    add("--warmUp", type=float, default=Settings.warm_up_seconds * 1e3, metavar="MS")
    add("--duration", type=float, default=Settings.duration_seconds, metavar="SECONDS")
    add("--iterations", type=int, default=Settings.iterations, metavar="N")
    add("--infStreams", "--streams", type=int, default=1, metavar="N")
    for name, on, off in _SWITCHES:
        pair, default = parser.add_mutually_exclusive_group(), getattr(Settings, name)
        for flag, value in (on, True), (off, False):
            about = "the default" if value == default else None
            pair.add_argument(
                flag, dest=name, action="store_const", const=value, default=default, help=about
            )
    add("--separateProfileRun", "--threads", action="store_true", help="always so")
    add("--no-layers", action="store_true", help="leave out the pass that times the layers")
    add(
        "--breakdown",
        action=argparse.BooleanOptionalAction,
        help="time blocks such as attention apart (default: where a fused layer hides the time)",
    )
    add("--built-from", metavar="FILE", help="an engine's ONNX file, to see inside its layers")

    add = parser.add_argument_group("results").add_argument
    add("--html", metavar="FILE", help="write a page with plots and sortable tables")
    add("--dumpProfile", action="store_true", help="print all layers, not only the slowest")
    add("--dumpLayerInfo", action="store_true", help="print what --exportLayerInfo writes")
    for flag in _EXPORTS:
        add(f"--{flag}", metavar="FILE", help="JSON, as trtexec writes it")
    add("--saveEngine", metavar="FILE", help="build the engine, keep it and time it")
    model_arguments.add_build_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        return _run(arguments, Path(scratch))


def _run(arguments: argparse.Namespace, scratch: Path) -> int:
    engines = [_named_as_engine(path, scratch) for path in arguments.loadEngine]
    models = [*arguments.models, *arguments.onnx, *engines]
    if not models:
        raise UsageError("Name a model, as in: cotenant profile model.onnx")
    options = model_arguments.load_options(arguments)
    ways = combinations(options, arguments.backend, arguments.precision)
    settings = Settings(
        warm_up_seconds=arguments.warmUp / 1e3,
        duration_seconds=arguments.duration,
        iterations=arguments.iterations,
        streams=arguments.infStreams,
        **{name: getattr(arguments, name) for name, *_ in _SWITCHES},
    )
    tuning = model_arguments.tuning(arguments)
    request, *_ = requests = _requests(arguments, models)
    _check_targets(arguments, is_single=len(models) == len(ways) == len(requests) == 1)
    read = [*models, *arguments.loadEngine, arguments.built_from]
    claims = model_arguments.claims(arguments, read, request)
    for flag in (*_EXPORTS, "html", "saveEngine"):
        if path := getattr(arguments, flag):
            claims.claim(path)

    passes = Passes(
        layers=not arguments.no_layers,
        layer_info=arguments.dumpLayerInfo or bool(arguments.exportLayerInfo),
        breakdown=arguments.breakdown,
        built_from=arguments.built_from,
    )
    if _builds_first(arguments, models, ways, tuning, len(requests)):
        out = Path(arguments.saveEngine or scratch / f"{Path(models[0]).stem}.engine")
        built = build_with(models[0], out.expanduser(), ways[0], request, tuning)
        if arguments.skipInference:
            model_arguments.show(built, arguments)
            return 0
        log.info("%s", built)
        if Path(models[0]).suffix.lower() == ".onnx":
            passes = dataclasses.replace(passes, built_from=models[0])
            options = options.updated({"precision": built.precision})
        models, ways = [_named_as_engine(str(out), scratch)], [options]
    report = profile_with(models, ways, requests, settings, passes)
    _deliver(report, arguments)
    return 1 if report.failures else 0


def _requests(arguments: argparse.Namespace, models: list[str]) -> list[Request]:
    """A --shapes that names an input again starts another run. The rest serve every run."""
    given: dict[str, list[str]] = {}
    try:
        for text in arguments.shapes:
            for name, shape in trtexec.named_values("--shapes", [text], "1x3x224x224").items():
                given.setdefault(name, []).append(f"{name}:{shape}")
    except trtexec.MalformedError:  # it is met again there, and explained with the model's inputs
        return [model_arguments.request(arguments, models)]
    count = max(map(len, given.values()), default=1)
    for name, items in given.items():
        if len(items) not in (1, count):
            raise UsageError(
                f"--shapes gives {name!r} {len(items)} shapes, and another input {count}. "
                f"Give each input one shape, or {count}."
            )
    runs = ([items[run % len(items)] for items in given.values()] for run in range(count))
    return [
        model_arguments.request(argparse.Namespace(**vars(arguments) | {"shapes": shapes}), models)
        for shapes in runs
    ]


def _named_as_engine(name: str, scratch: Path) -> str:
    """`load` knows an engine by its suffix, and trtexec takes any."""
    path = Path(name).expanduser()
    if path.suffix.lower() in SUFFIXES:
        return name
    check_model_file(path)
    return str(shutil.copyfile(path, Path(tempfile.mkdtemp(dir=scratch), f"{path.name}.engine")))


def _check_targets(arguments: argparse.Namespace, *, is_single: bool) -> None:
    for flag in (*_EXPORTS, "saveEngine", "skipInference", "dumpLayerInfo"):
        if getattr(arguments, flag) and not is_single:
            raise UsageError(
                f"--{flag} is for one model, backend, precision and set of shapes. Try --json."
            )
    for flag in ("exportProfile", "dumpProfile"):
        if getattr(arguments, flag) and arguments.no_layers:
            raise UsageError(f"--{flag} needs the layers. Leave out --no-layers.")


def _builds_first(
    arguments: argparse.Namespace,
    models: list[str],
    ways: list[LoadOptions],
    tuning: Tuning,
    shape_sets: int,
) -> bool:
    if arguments.saveEngine or arguments.skipInference:
        if ways[0].backend not in ("auto", "tensorrt"):
            raise UsageError(f"The {ways[0].backend} backend builds no engine. Choose tensorrt.")
        return True
    if tuning == Tuning():
        return False
    is_built = Path(models[0]).suffix.lower() in SUFFIXES
    is_one = len(models) == len(ways) == shape_sets == 1 and ways[0].backend in ("auto", "tensorrt")
    if is_one and not is_built and choose_device(ways[0].device).device is not CPU:
        return True
    log.info("Note: the builder's flags apply only when one TensorRT engine is built, so not here.")
    return False


def _deliver(report: ProfileReport, arguments: argparse.Namespace) -> None:
    """Files first, since the reader of the text may leave early."""
    text = report_text(report.profiles, report.failures, all_layers=arguments.dumpProfile)
    first = report.profiles[0]
    if arguments.dumpLayerInfo:
        text += "\n\n" + exports.layer_info(first).decode().rstrip()
    try:
        if arguments.html:
            report.write_html(arguments.html)
        for flag, export in _EXPORTS.items():
            if path := getattr(arguments, flag):
                write_whole(path, export(first))
    finally:
        model_arguments.show(report, arguments, text)
