"""What a tool needs to load a copy of a `Model`, since timing one would leave it changed."""

import copy
import dataclasses
from typing import Any

from cotenant.backends.framework import FrameworkModel
from cotenant.backends.options import BACKENDS, LoadOptions
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.model import Model, residency_of
from cotenant.tools.inputs import Request

_CHOICES = "device", "backend", "precision", "threads"


def source_of(model: Model) -> Any:
    residency = residency_of(model)
    with residency.locked():
        source = residency.source
    if isinstance(source, OnnxModel):
        return source.without_defaults([spec.name for spec in model.inputs])
    if isinstance(source, FrameworkModel):
        source = copy.copy(source)
        source.inputs = model.inputs  # which a module learns from its example or its first call
    return source


def options_of(model: Model, asked: LoadOptions) -> LoadOptions:
    """Those that place a copy where `model` is, but for any choice that `asked` makes."""
    own, placement = residency_of(model).options, model.placement
    placed: dict[str, Any] = {"device": placement.device, "cuda_graph": False}
    if placement.backend in BACKENDS:  # which a split is not
        placed["backend"] = placement.backend
    # "int8" tells of the file, and would stop the rest of it from being converted as it was.
    if own.precision == "auto" and placement.precision in ("fp32", "fp16"):
        placed["precision"] = placement.precision
    for name in _CHOICES:
        if (chosen := getattr(asked, name)) != getattr(LoadOptions, name):
            placed[name] = chosen
    return dataclasses.replace(own, **placed)


def request_of(model: Model, asked: Request) -> Request:
    """The model's own shapes and example, if nothing was said of its inputs."""
    if asked.names or asked.values is not None:
        return asked
    residency = residency_of(model)
    example = residency.options.example_inputs
    if example is not None and isinstance(residency.source, FrameworkModel):
        example = residency.source.name_example(example)
    if example is None:
        return Request(residency.options.shapes)
    return Request(values=example)
