"""Runs an ONNX model in TensorRT, building the engines that it needs."""

import copy
import dataclasses
import functools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt.builder import BuildRefusedError, EngineRecipe
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.backends.tensorrt.runner import EngineRunner, PlanRefusedError
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.exchange import Tensors
from cotenant.device.gpu import Gpu
from cotenant.tensors import Shape, ShapeRange, TensorSpec

_USUAL_BATCH = 8
_LARGEST_FIRST_BATCH = 32
_REFUSAL_SECONDS = 24 * 3600  # not for ever, since the cause may have been a lack of memory


class EngineMissingError(Exception):
    """The engine is not in the cache, and was not to be built. It is no fault of the model's."""


def start_engine(recipe: EngineRecipe, stream: CudaStream) -> EngineRunner:
    """Run the cached engine for `recipe`, building it if need be."""
    tensorrt().load_plugins(recipe.plugins)
    entry, build = (
        recipe.cache_entry(stream.device),
        functools.partial(_build, recipe, stream.device),
    )
    start = functools.partial(
        EngineRunner,
        name=recipe.model.name,
        stream=stream,
        has_twins=recipe.context_count > 1,
        is_for_graph=recipe.is_for_graph,
    )
    try:
        # One that may not build must not wait for the lock of one that is building, either.
        return start(entry.read_or_make(build) if recipe.may_build else entry.read() or build())
    except PlanRefusedError:  # something outside the key has changed, such as the driver
        plan = build()
        entry.write(plan)
        return start(plan)


def _build(recipe: EngineRecipe, gpu: Gpu) -> bytes:
    """A refusal is cached too, so that a process that may not build comes to the same choice."""
    refusals = recipe.cache_entry(gpu, "refusals")
    if not recipe.may_build:
        refused_at, message, operators = json.loads(refusals.read() or '[0, "", []]')
        if time.time() < refused_at + _REFUSAL_SECONDS:
            raise BuildRefusedError(message, frozenset(operators))
        raise EngineMissingError
    try:
        return recipe.build(gpu)
    except BuildRefusedError as error:
        refusals.write(json.dumps([time.time(), str(error), sorted(error.operators)]).encode())
        raise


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
        model = self.model = recipe.model
        self.inputs, self.outputs, self.metadata = model.inputs, model.outputs, model.metadata
        self.shape_ranges = limits
        self._recipe = recipe
        self._free = [s for s in model.inputs if None in s.shape and s.name not in limits]
        self._converts = False  # whether the engine has other types than the model
        self.engine: EngineRunner | None = None
        if all(spec.name in recipe.shape_ranges for spec in self._free):
            self._use(start_engine(recipe, stream))

    def run(self, inputs: Tensors) -> Tensors:
        engine = self._engine_for(inputs)
        if not self._converts:
            return engine.run(inputs)
        return _converted(engine.run(_converted(inputs, engine.inputs)), self.outputs)

    def repeat(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        return self.engine.repeat(values) if self.engine and not self._converts else None

    def capture(self, inputs: Tensors) -> tuple[Callable[[], None], Tensors]:
        engine = self._engine_for(inputs)
        if not self._converts:
            return engine.capture(inputs)
        narrow_inputs = _converted(inputs, engine.inputs)
        replay, narrow_outputs = engine.capture(narrow_inputs)
        outputs = _converted(narrow_outputs, self.outputs)

        def replay_converting() -> None:
            _fill(narrow_inputs, inputs)
            replay()
            _fill(outputs, narrow_outputs)

        return replay_converting, outputs

    def twin(self) -> Runner | None:
        if not (self.engine and (engine := self.engine.twin())):
            return None
        twin = copy.copy(self)
        twin.engine = engine
        return twin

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
            self._recipe = recipe
            self._use(engine)
        assert self.engine
        return self.engine

    def _use(self, engine: EngineRunner) -> None:
        """TensorRT has no float64 and, before version 10, no int64."""
        types = {spec.name: spec.dtype for spec in (*self.inputs, *self.outputs)}
        self._converts = any(s.dtype != types[s.name] for s in (*engine.inputs, *engine.outputs))
        self.engine = engine


def _converted(arrays: Tensors, specs: Sequence[TensorSpec]) -> Tensors:
    return {spec.name: arrays[spec.name].astype(spec.dtype, copy=False) for spec in specs}


def _fill(targets: Tensors, sources: Tensors) -> None:
    for name, target in targets.items():
        if target is not sources[name]:
            target[...] = sources[name]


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
