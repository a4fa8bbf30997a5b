"""Runs an ONNX model in TensorRT, building the engines that it needs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt.builder import EngineRecipe
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.backends.tensorrt.runner import EngineRunner, PlanRefusedError
from cotenant.device.cuda_stream import CaptureError, CudaStream
from cotenant.device.exchange import Tensors
from cotenant.tensors import Shape, ShapeRange, TensorSpec

_USUAL_BATCH = 8
_LARGEST_FIRST_BATCH = 32


def start_engine(recipe: EngineRecipe, stream: CudaStream) -> EngineRunner:
    """Run the cached engine for `recipe`, building it if need be."""
    tensorrt().load_plugins(recipe.plugins)
    entry = recipe.cache_entry(stream.device)
    try:
        return EngineRunner(entry.read_or_make(recipe.build), recipe.model.name, stream)
    except PlanRefusedError:  # something outside the key has changed, such as the driver
        plan = recipe.build()
        entry.write(plan)
        return EngineRunner(plan, recipe.model.name, stream)


def first_range(spec: TensorSpec, example: Shape | None = None) -> ShapeRange:
    """What to build for when the user gave no range. Only a free batch needs no example."""
    shape = example or (spec.shape[0] or _USUAL_BATCH, *(size or 1 for size in spec.shape[1:]))
    if spec.shape[0] is not None:
        return ShapeRange.exactly(shape)
    batch, rest = max(shape[0], 1), shape[1:]
    largest = _power_of_two(batch) if None in spec.shape[1:] else max(batch, _LARGEST_FIRST_BATCH)
    return ShapeRange((1, *rest), (batch, *rest), (largest, *rest))


class GrowingEngineRunner(Runner):
    """Takes any shape that the ONNX model does, by building a wider engine when one is needed."""

    backend = "tensorrt"
    stream: CudaStream

    def __init__(
        self, recipe: EngineRecipe, limits: Mapping[str, ShapeRange], stream: CudaStream
    ) -> None:
        """`recipe` has the ranges to start from. Those in `limits` are the user's, and stay."""
        super().__init__(stream)
        model = recipe.model
        self.inputs, self.outputs, self.metadata = model.inputs, model.outputs, model.metadata
        self.shape_ranges = limits
        self._recipe = recipe
        self._free = [s for s in model.inputs if None in s.shape and s.name not in limits]
        has_int64 = any(spec.dtype == np.int64 for spec in self.inputs + self.outputs)
        self._narrows_integers = has_int64 and not tensorrt().is_strongly_typed
        self.engine: EngineRunner | None = None
        if all(spec.name in recipe.shape_ranges for spec in self._free):
            self.engine = start_engine(recipe, stream)

    def run(self, inputs: Tensors) -> Tensors:
        engine = self._engine_for(inputs)
        if not self._narrows_integers:
            return engine.run(inputs)
        outputs = engine.run({s.name: inputs[s.name].astype(s.dtype) for s in engine.inputs})
        return {spec.name: outputs[spec.name].astype(spec.dtype) for spec in self.outputs}

    def repeat(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        return self.engine.repeat(values) if self.engine and not self._narrows_integers else None

    def capture(self, inputs: Tensors) -> tuple[Callable[[], None], Tensors]:
        if self._narrows_integers:
            raise CaptureError("TensorRT 8 needs its int64 tensors converted at each call")
        return self._engine_for(inputs).capture(inputs)

    def close(self) -> None:
        if self.engine:
            self.engine.close()
            self.engine = None

    def _engine_for(self, inputs: Tensors) -> EngineRunner:
        ranges = self._recipe.shape_ranges
        wider = {
            spec.name: _widened(spec, ranges.get(spec.name), inputs[spec.name].shape)
            for spec in self._free
            if spec.name not in ranges or inputs[spec.name].shape not in ranges[spec.name]
        }
        if wider or self.engine is None:
            recipe = dataclasses.replace(self._recipe, shape_ranges={**ranges, **wider})
            engine = start_engine(recipe, self.stream)
            self.stream.synchronize()
            self.close()
            self._recipe, self.engine = recipe, engine
        return self.engine


def _widened(spec: TensorSpec, old: ShapeRange | None, shape: Shape) -> ShapeRange:
    """Bounds move by powers of two, so that a run of growing inputs costs few builds."""
    if old is None:
        return first_range(spec, shape)
    smallest = tuple(
        low if size >= low else _power_of_two(size + 1) // 2
        for low, size in zip(old.smallest, shape, strict=True)
    )
    largest = tuple(
        high if size <= high else _power_of_two(size)
        for high, size in zip(old.largest, shape, strict=True)
    )
    return ShapeRange(smallest, old.optimal, largest)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
