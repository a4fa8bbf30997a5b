"""The options of `load`: as users give them, and once they are checked."""

import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from cotenant.device.selection import check_device_name
from cotenant.errors import ModelError, UsageError, check_choice, check_keywords
from cotenant.graph.int8 import Quantised
from cotenant.graph.onnx_model import OnnxModel
from cotenant.tensors import ShapeRange
from cotenant.writing import StrPath

Backend = Literal["auto", "tensorrt", "onnxruntime", "torch", "tensorflow"]
Precision = Literal["fp32", "fp16", "int8", "auto"]
Part = Literal["encoder", "decoder"]
# One shape, or the smallest, optimal and largest.
ShapeOption = Sequence[int] | Sequence[Sequence[int]]

BACKENDS: tuple[str, ...] = get_args(Backend)
PARTS: tuple[str, ...] = get_args(Part)
ONNX_BACKENDS = ("tensorrt", "onnxruntime")
PRECISIONS: tuple[str, ...] = get_args(Precision)
_MOST_THREADS = 1024


class BasicKeywords(TypedDict, total=False):
    device: str
    plugins: Sequence[StrPath]
    trust_code: bool
    calibration: Any


class ToolKeywords(BasicKeywords, total=False):
    """What `profile`, `build`, `inspect` and `compare` pass on to `load`."""

    input_names: Sequence[str]
    output_names: Sequence[str]
    part: Part | None
    threads: int | None


class PipelineKeywords(BasicKeywords, total=False):
    """What a pipeline passes on to `load`, for the models that do not say otherwise."""

    backend: Backend
    precision: Precision


class LoadKeywords(ToolKeywords, PipelineKeywords, total=False):
    shapes: Mapping[str, ShapeOption] | None
    example_inputs: Any
    cuda_graph: bool


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    device: str = "auto"
    backend: Backend = "auto"
    precision: Precision = "fp32"
    shapes: Mapping[str, ShapeRange] = field(default_factory=dict)
    example_inputs: Any = None
    calibration: Any = None
    plugins: tuple[Path, ...] = ()
    cuda_graph: bool = False
    trust_code: bool = False
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    part: Part | None = None
    threads: int | None = None
    # The rest are set by pipelines and tools, and are no keywords of `load`.
    # What came of the calibration, or a function that calibrates a model once it is ONNX.
    quantised: Quantised | Callable[[OnnxModel], Quantised] | None = None
    graph_count: int = 1  # how many shapes keep a CUDA graph at once, sharing one engine
    workspace_bytes: int | None = None
    may_build: bool = True  # if not, an engine that is not cached is an `EngineMissingError`

    def __post_init__(self) -> None:
        check_device_name(self.device)
        check_choice("backend", self.backend, BACKENDS)
        check_choice("precision", self.precision, PRECISIONS)
        if self.part is not None:
            check_choice("part", self.part, PARTS)
        if self.threads is not None and not (
            isinstance(self.threads, numbers.Integral) and 1 <= self.threads <= _MOST_THREADS
        ):
            raise UsageError(
                f"threads is {self.threads!r}. Give a whole number from 1 to {_MOST_THREADS:,}."
            )
        if self.backend == "tensorrt" and self.device == "cpu":
            raise UsageError("TensorRT runs only on a GPU. Choose another backend or device.")
        if not isinstance(self.trust_code, bool):  # the text "false" would count as consent
            raise UsageError(f"trust_code is {self.trust_code!r}. Give True or False.")

    def updated(self, keywords: Mapping[str, Any], allowed: type = LoadKeywords) -> "LoadOptions":
        """With a user's keywords, which must be among the `allowed`. Plugins add up."""
        given = dict(keywords)
        check_keywords(given, allowed.__annotations__)
        for name in given.keys() & {"input_names", "output_names"}:
            given[name] = _several(given[name])
        if "shapes" in given:
            given["shapes"] = {n: shape_range(n, v) for n, v in (given["shapes"] or {}).items()}
        plugins = (Path(path).expanduser().resolve() for path in _several(given.pop("plugins", ())))
        return dataclasses.replace(self, plugins=(*self.plugins, *plugins), **given)

    def for_export(self) -> "LoadOptions":
        """Without the options that choose what of a framework's model is exported."""
        return dataclasses.replace(self, input_names=(), output_names=(), part=None)

    def require_trust(self, danger: str) -> None:
        if not self.trust_code:
            raise ModelError(
                f"{danger}. If you trust where it came from, load it with trust_code=True."
            )


def shape_range(name: str, option: Any) -> ShapeRange:
    def is_shape(value: Any) -> bool:
        return isinstance(value, Sequence) and all(
            isinstance(size, numbers.Integral) and int(size) >= 0 for size in value
        )

    three = [option] * 3 if is_shape(option) else option
    if isinstance(three, Sequence) and len(three) == 3 and all(map(is_shape, three)):
        found = ShapeRange(*(tuple(map(int, shape)) for shape in three))
        is_ordered = len({len(shape) for shape in three}) == 1 and found.optimal in found
        if is_ordered and found.largest[:1] != (0,):
            return found
    raise UsageError(
        f"shapes[{name!r}] is {option!r}. Give a shape of positive sizes, like (8, 3, 224, 224), "
        "or three shapes: the smallest, the optimal and the largest. A cache's length may be 0."
    )


def _several(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str | os.PathLike) else tuple(given)
