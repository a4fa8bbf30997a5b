"""trtexec's way of writing values, and those of its flags that Cotenant lacks."""

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any

from cotenant.errors import UsageError
from cotenant.tensors import Shape, ShapeRange, format_shape

# A name may hold colons, as "images:0" does, and a path may begin with a drive.
_ITEM = re.compile(r"\s*(?P<name>.+?)\s*:\s*(?P<value>(?:(?<!\\)[A-Za-z]:[\\/])?[^:]*?)\s*")
_SHAPE = re.compile(r"[0-9]{1,9}(x[0-9]{1,9})*", re.I)
_SIZE = re.compile(r"workspace:(?P<count>[0-9]+(\.[0-9]+)?)(?P<unit>[BKMG]?)(iB)?", re.I)
_UNIT_BYTES = {"B": 1, "K": 2**10, "M": 2**20, "": 2**20, "G": 2**30}

_QUANTISE = "Use --int8, or quantise the ONNX model; the engine then follows its Q/DQ nodes."
_IN_THE_GRAPH = "Types come from the model: use --fp16, or change the ONNX file."
_BATCH = "Give the batch in --shapes."
_WITHOUT_A_SUBSTITUTE = """
    allocationStrategy allowGPUFallback allowWeightStreaming avgRuns avgTiming buildDLAStandalone
    consistency deploy directIO dumpOptimizationProfile dumpRawBindingsToFile dumpRefit
    excludeLeanRuntime exposeDMA getPlanVersionOnly hardwareCompatibilityLevel heuristic idleTime
    layerDeviceTypes leanDLLPath markDebug maxAuxStreams maxShapesCalib maxTactics minShapesCalib
    minTiming noBuilderCache noCompilationCache optShapesCalib persistentCacheRatio preview
    profile refit restricted runtimePlatform safe saveDebugTensors setPluginsToSerialize sleepTime
    sparsity stripWeights tacticSources tempdir timeDeserialize timeRefit timingCacheFile uff
    useDLACore useManagedMemory useProfile useRuntime versionCompatible weightStreamingBudget
"""
_LACKING = {
    **dict.fromkeys(("int4", "fp8"), _QUANTISE),
    **dict.fromkeys(("bf16", "inputIOFormats", "outputIOFormats"), _IN_THE_GRAPH),
    **dict.fromkeys(("layerPrecisions", "layerOutputTypes", "precisionConstraints"), _IN_THE_GRAPH),
    **dict.fromkeys(("batch", "maxBatch"), _BATCH),
    "best": "Use --precision auto, which takes fp16 if that is accurate.",
    "percentile": "p90, p95 and p99 are always reported, and --exportTimes has every query.",
    "dumpOutput": "Use --exportOutput.",
    **dict.fromkeys(_WITHOUT_A_SUBSTITUTE.split(), "Leave it out."),
}


class MalformedError(UsageError):
    """The model's inputs are worth adding to the message."""


class Precision(argparse.Action):
    """`--int8 --fp16`, in either order, asks for INT8 with the other layers in fp16."""

    def __call__(self, _: Any, arguments: Any, value: Any, flag: str | None = None) -> None:
        if arguments.precision != "int8":
            arguments.precision = self.const


class _Refuse(argparse.Action):
    def __call__(self, *_: Any, **__: Any) -> None:
        name = self.option_strings[0]
        raise UsageError(f"Cotenant lacks trtexec's {name}. {_LACKING[name.lstrip('-')]}")


def refuse_the_rest(parser: argparse.ArgumentParser) -> None:
    hidden = argparse.SUPPRESS
    for name in _LACKING:
        parser.add_argument(f"--{name}", action=_Refuse, nargs="?", default=hidden, help=hidden)


def named_values(flag: str, texts: Iterable[str], example: str) -> dict[str, str]:
    found = {}
    for item in (item for text in texts for item in text.split(",") if item.strip()):
        if not ((match := _ITEM.fullmatch(item)) and match["value"]):
            raise MalformedError(f"{flag} has {item!r}. Write NAME:{example}, with commas between.")
        name = match["name"].strip("'\"")
        if name in found:
            raise UsageError(f"{flag} names {name!r} twice. Keep one.")
        found[name] = match["value"]
    return found


def shapes(flag: str, texts: Iterable[str]) -> dict[str, Shape]:
    found = {}
    for name, text in named_values(flag, texts, "1x3x224x224").items():
        if not _SHAPE.fullmatch(text) or (flag != "--minShapes" and re.match("0+x", text, re.I)):
            raise MalformedError(
                f"{flag} gives {name!r} the shape {text!r}. Write sizes like 1x3x224x224, "
                "with a batch above 0."
            )
        found[name] = tuple(map(int, text.lower().split("x")))
    return found


def ranges(
    smallest: dict[str, Shape], optimal: dict[str, Shape], largest: dict[str, Shape]
) -> dict[str, ShapeRange]:
    found = {}
    for name in {**optimal, **smallest, **largest}:
        if name not in optimal or (name in smallest) != (name in largest):
            raise UsageError(
                f"Give {name!r} --minShapes, --optShapes and --maxShapes, or only --optShapes."
            )
        best = optimal[name]
        three: Sequence[Shape] = smallest.get(name, best), best, largest.get(name, best)
        found[name] = ShapeRange(*three)
        if len(set(map(len, three))) > 1 or best not in found[name]:
            raise MalformedError(
                f"The shapes of {name!r} are {', '.join(map(format_shape, three))}. They need one "
                "rank, and no size may fall from --minShapes to --optShapes to --maxShapes."
            )
    return found


def workspace_bytes(text: str) -> int:
    if not (match := _SIZE.fullmatch(text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not like workspace:1024 or workspace:2G; no other pool can be sized"
        )
    return int(float(match["count"]) * _UNIT_BYTES[match["unit"].upper()])
