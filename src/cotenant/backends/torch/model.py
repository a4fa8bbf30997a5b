"""A PyTorch module or exported program, with what can be told of its inputs."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch

from cotenant.backends.framework import FrameworkModel, explained, hushed
from cotenant.backends.runner import Runner
from cotenant.backends.torch.export import export
from cotenant.backends.torch.module import (
    NUMPY_TYPES,
    Calling,
    named_tensors,
    parameters_of,
    private_copy,
)
from cotenant.backends.torch.runner import CudaTorchRunner, TorchRunner
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.gpu import Gpu
from cotenant.device.stream import Stream
from cotenant.errors import InputError, ModelError, unknown
from cotenant.graph.agreement import HostTensors
from cotenant.graph.dimension_ranges import rename_dimensions
from cotenant.graph.onnx_model import OnnxModel
from cotenant.nested import PAST, cache_layers, is_array, is_cache, named_arrays
from cotenant.tensors import TensorSpec

_Parameter = inspect.Parameter


class TorchModel(FrameworkModel):
    """It never changes `module`: each runner and each export works on a copy."""

    backend = "torch"
    title = f"PyTorch {torch.__version__}"

    def __init__(self, name: str, module: Any, calling: Calling) -> None:
        names = calling.input_names
        super().__init__(name, tuple(TensorSpec(n, np.dtype(np.float32), ()) for n in names))
        self.module = module
        self.calling = calling
        self._is_halved = False  # whether `module` is a runner's fp16 copy of one in fp32

    @classmethod
    def of_module(cls, module: Any, name: str, example: Any) -> TorchModel:
        """The inputs are those in `example`, or else the parameters that `forward` requires."""
        calling = _calling(parameters_of(module), example)
        arguments = _arguments(calling, example)
        nested = {key: value for key, value in arguments.items() if _is_nested(value)}
        model = cls(name, module, dataclasses.replace(calling, nested=nested))
        growing = {s.name: s for cache in filter(is_cache, nested.values()) for s in _specs(cache)}
        model.inputs = tuple(growing.get(spec.name, spec) for spec in model.inputs)
        return model

    @classmethod
    def of_program(cls, program: Any, name: str) -> TorchModel:
        signature = program.graph_signature
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        given = {each: values.get(each) for each in signature.user_inputs}
        positional, keywords = program.call_spec.in_spec.unflatten(list(given))
        is_flat = all(isinstance(each, str) for each in [*positional, *keywords.values()])
        if not (is_flat and all(isinstance(value, torch.Tensor) for value in given.values())):
            raise ModelError(
                f"{name} takes more than plain tensors. Export a module whose arguments are all "
                "tensors."
            )
        model = cls(name, program.module(), Calling(tuple(positional), tuple(keywords)))
        names = [*positional, *keywords]
        model.inputs = tuple(map(_spec, names, given.values()))
        returned = [values.get(each) for each in signature.user_outputs]
        outputs = named_tensors(program.call_spec.out_spec.unflatten(returned))
        model.outputs = tuple(_spec(*output) for output in outputs)
        if program.example_inputs:
            in_order, by_name = program.example_inputs
            examples = [*in_order, *(by_name[each] for each in keywords)]
            model.usual_shapes = {n: tuple(x.shape) for n, x in zip(names, examples, strict=True)}
        return model

    def name_example(self, given: Any) -> Mapping[str, Any]:
        if self.calling.nested:
            given = self.calling.tensors_in(_arguments(self.calling, given))
        return super().name_example(given)

    def held_by(self, runner: Runner) -> TorchModel:
        assert isinstance(runner, TorchRunner)
        held = copy.copy(self)
        held.module, held._is_halved = runner.module, runner.is_halved
        return held

    def can_trip_the_gpu(self) -> bool:
        """An index past the end of a table, such as that of positions, is an assertion there."""
        return any("embed" in name.lower() for name, _ in self.module.named_parameters()) or any(
            getattr(part, "original_name", type(part).__name__) == "Embedding"
            for part in self.module.modules()
        )

    def why_not_on(self, gpu: Gpu) -> str | None:
        if not (torch.version.cuda and torch.backends.cuda.is_built()):
            return f"{self.title} is built without CUDA; install a CUDA build from pytorch.org"
        with hushed("torch"):
            if not torch.cuda.is_available():
                return (
                    f"{self.title} cannot start CUDA {torch.version.cuda} with this driver; "
                    "install a build for an older CUDA, or a newer driver"
                )
        return None

    def start(self, stream: Stream, *, fp16: bool = False) -> Runner:
        module = self._copy(stream.device.name, fp16=fp16)
        if isinstance(stream, CudaStream):
            return CudaTorchRunner(self.name, module, self.calling, stream, fp16=fp16)
        return TorchRunner(self.name, module, self.calling, stream, fp16=fp16)

    def to_onnx(self, sample: HostTensors, free_axes: Mapping[str, Collection[int]]) -> OnnxModel:
        module = self._copy("cpu")
        with (
            explained(f"PyTorch cannot export {self.name} to ONNX", "Choose the backend torch."),
            hushed("torch", "onnxscript", "onnx_ir", "transformers"),
        ):
            proto = export(module, self.calling, sample, free_axes)
        rename_dimensions(proto.graph, self.dimension_names)
        onnx.helper.set_model_props(proto, self.metadata)
        return OnnxModel(proto, self.name)

    def _copy(self, device: str, *, fp16: bool = False) -> Any:
        with (
            explained(f"PyTorch cannot copy {self.name} to {device}"),
            hushed("torch"),
            torch.inference_mode(False),
        ):
            module = private_copy(self.module, torch.device(device), fp16=fp16)
            return module.float() if self._is_halved and not fp16 else module


def _calling(parameters: Sequence[_Parameter], example: Any) -> Calling:
    kinds = {each.kind for each in parameters}
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    in_order = [each.name for each in named if each.kind != _Parameter.KEYWORD_ONLY]
    if isinstance(example, Mapping):
        names = list(example)
        known = [each.name for each in named]
        if not known and _Parameter.VAR_KEYWORD not in kinds:
            return Calling(tuple(names))
        for name in names:
            if name not in known and _Parameter.VAR_KEYWORD not in kinds:
                raise InputError(unknown("input", name, known))
    else:
        names = [each.name for each in named if each.default is each.empty]
        if isinstance(example, tuple | list) or not names:
            count = len(example) if isinstance(example, tuple | list) else 1
            unnamed = (f"input_{index}" for index in range(len(in_order), count))
            return Calling((*in_order[:count], *unnamed))
    leading = next((i for i, name in enumerate(in_order) if name not in names), len(in_order))
    positional = tuple(in_order[:leading])
    return Calling(positional, tuple(name for name in names if name not in positional))


def _arguments(calling: Calling, example: Any) -> Mapping[str, Any]:
    if isinstance(example, tuple | list):
        return dict(zip(calling.positional, example, strict=False))
    return example if isinstance(example, Mapping) else {}


def _is_nested(argument: Any) -> bool:
    """Whether it holds arrays, or is a constant. The tools give the path of an array's file."""
    if is_array(argument) or isinstance(argument, str | os.PathLike):
        return False
    is_constant = argument is None or isinstance(argument, int | float)
    return is_constant or is_cache(argument) or any(named_arrays(argument, ""))


def _specs(cache: Any) -> Iterator[TensorSpec]:
    """Of the tensors that grow, which are [batch, heads, length, size]."""
    for _, layer in cache_layers(cache, PAST):
        if type(layer).__name__ != "DynamicLayer":  # others count their tokens in Python
            raise InputError(
                f"A cache with a {type(layer).__name__} cannot be passed as tensors. Give a "
                "DynamicCache() that was made with no configuration, or load with part='decoder'."
            )
    for name, tensor in named_arrays(cache, PAST):
        if name.startswith(PAST):
            _, heads, _, size = tensor.shape
            yield dataclasses.replace(_spec(name, tensor), shape=(None, heads, None, size))


def _spec(name: str, value: Any) -> TensorSpec:
    shape = tuple(size if isinstance(size, int) else None for size in value.shape)
    return TensorSpec(name, NUMPY_TYPES.get(value.dtype, np.dtype(np.float32)), shape)
