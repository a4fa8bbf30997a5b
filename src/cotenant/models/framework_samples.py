"""Inputs on which a PyTorch or TensorFlow model can be tried, and what the trials tell."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from cotenant.backends.framework import FrameworkModel
from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.device.exchange import Tensors, call_with, to_host
from cotenant.errors import InputError, ModelError
from cotenant.graph.agreement import Difference, HostTensors, generated_inputs, largest_difference
from cotenant.graph.tensor_error import FP16, Values
from cotenant.graph.trial_inputs import SCALES, distinct_items, guessed_shape, trial_differences
from cotenant.models.model import Residency
from cotenant.tensors import (
    Shape,
    TensorSpec,
    check_arrays,
    check_input_names,
    format_shape,
)

_SIZE_STEPS = 32, 1  # a multiple of any usual stride, and a step for a model near its limit

FreeAxes = dict[str, list[int]]
Shapes = dict[str, Shape]

RANDOM_REMARK = "It has random operators: two runs of the original do not agree either."


class Samples:
    """`specs` are the model's inputs, with what it leaves unsaid taken from the options."""

    def __init__(self, model: FrameworkModel, options: LoadOptions) -> None:
        check_input_names(model.inputs, options.shapes)
        self._model, self.ranges = model, options.shapes
        given = options.example_inputs
        self.example = None if given is None else to_host(model.name_example(given))
        self.basis = "generated inputs" if self.example is None else "the example inputs"
        self.specs = tuple(map(self._completed, model.inputs))
        self.exist = self.example is not None or all(spec.shape for spec in self.specs)
        if self.example is not None:
            check_arrays(self.specs, self.example, {})

    def __iter__(self) -> Iterator[HostTensors]:
        """The example, or else values up to 1 and values up to 255: either may be expected."""
        if self.example is not None:
            yield self.example
        elif self.exist:
            shapes = {spec.name: self._usual_shape(spec) for spec in self.specs}
            for scale in SCALES:
                yield generated_inputs(self.specs, shapes, scale=scale)

    def differences(
        self, difference_on: Callable[[HostTensors], Difference]
    ) -> Iterator[Difference]:
        if self.example is None:
            return map(difference_on, self)
        return trial_differences(self.example, difference_on)

    def choices_of_free_axes(self) -> list[FreeAxes]:
        """All that may be free, and then fewer. An axis that was given a range stays in each."""
        every = {
            spec.name: [axis for axis, size in enumerate(spec.shape) if size is None]
            for spec in self.specs
        }
        if self._model.outputs:  # a graph's inputs are what they are
            return [every]
        batch_only = {name: [0] if 0 in axes else [] for name, axes in every.items()}
        but_batch = {name: [axis for axis in axes if axis] for name, axes in every.items()}
        if self.ranges:
            choices = [every, but_batch | {name: every[name] for name in self.ranges}]
        else:
            choices = [every, batch_only, but_batch, {name: [] for name in every}]
        return [choice for at, choice in enumerate(choices) if choice not in choices[:at]]

    def second_run(self, runner: Runner, free: FreeAxes) -> tuple[Shapes, HostTensors]:
        """Other sizes along the free axes at which the model runs, and its outputs there."""
        sample = next(iter(self))
        first = shapes_of(sample)
        stepped = [self._stepped(first, free, step) for step in _SIZE_STEPS]
        # These suit inputs whose sizes must add up, as those of a mask and a cache do.
        bounds = [self.at_bound(first, bound) for bound in ("optimal", "largest", "smallest")]
        candidates = stepped[:1]
        for shapes in stepped + bounds:
            if shapes not in (first, *candidates):
                candidates.append(shapes)
        for shapes in candidates[:-1]:
            with contextlib.suppress(ModelError):
                return shapes, run_on_host(runner, resized(sample, shapes))
        try:
            return candidates[-1], run_on_host(runner, resized(sample, candidates[-1]))
        except ModelError as error:
            if not self.ranges:
                raise
            tried = ", ".join(f"{n} {format_shape(each)}" for n, each in candidates[-1].items())
            raise ModelError(
                f"{error} It was given {tried}, to try its shapes. Give shapes that it takes, "
                "and a range for every input whose size goes with another's."
            ) from error

    def at_bound(self, shapes: Shapes, bound: str) -> Shapes:
        """With each range at its "smallest", "optimal" or "largest"."""
        moved = {name: getattr(allowed, bound) for name, allowed in self.ranges.items()}
        return self._with_shared_batch(shapes, shapes | moved)

    def _stepped(self, shapes: Shapes, free: FreeAxes, size_step: int) -> Shapes:
        stepped = {}
        for name, shape in shapes.items():
            sizes, allowed = list(shape), self.ranges.get(name)
            for axis in free[name]:
                step = size_step if axis else 1
                if allowed is None:
                    sizes[axis] += step
                elif sizes[axis] < allowed.largest[axis]:
                    sizes[axis] = min(sizes[axis] + step, allowed.largest[axis])
                else:
                    sizes[axis] = max(allowed.largest[axis] - step, allowed.smallest[axis])
            stepped[name] = tuple(sizes)
        return self._with_shared_batch(shapes, stepped)

    def _with_shared_batch(self, before: Shapes, after: Shapes) -> Shapes:
        """An input with no range follows one whose batch has a range, if they had the same."""
        moves = {before[n][0]: after[n][0] for n in self.ranges if before[n][:1] != after[n][:1]}
        followers = {
            spec.name: (moves[before[spec.name][0]], *after[spec.name][1:])
            for spec in self.specs
            if spec.name not in self.ranges
            and spec.shape[:1] == (None,)
            and before[spec.name][0] in moves
        }
        return after | followers

    def _completed(self, spec: TensorSpec) -> TensorSpec:
        array = (self.example or {}).get(spec.name)
        # A graph's inputs are what they are, but a module may well take another size.
        is_open = not (spec.shape and self._model.outputs)
        if array is not None and is_open and not (spec.shape and spec.fits(array.shape)):
            dtype = spec.dtype if spec.shape or self._model.outputs else array.dtype
            spec = TensorSpec(spec.name, dtype, (None, *array.shape[1:])[: array.ndim])
        if allowed := self.ranges.get(spec.name):
            if not is_open and not (spec.fits(allowed.smallest) and spec.fits(allowed.largest)):
                raise InputError(f"{self._model.name} takes {spec}, so it cannot take {allowed}.")
            spec = dataclasses.replace(spec, shape=_common(allowed.smallest, allowed.largest))
        return spec

    def _usual_shape(self, spec: TensorSpec) -> Shape:
        if spec.name in self.ranges:
            return self.ranges[spec.name].optimal
        return self._model.usual_shapes.get(spec.name, guessed_shape(spec.shape))


def shapes_of(arrays: HostTensors) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}


def resized(sample: HostTensors, shapes: Shapes) -> HostTensors:
    """The values of `sample`, repeated or cut to these shapes. Its items differ."""
    empty = [TensorSpec(name, a.dtype, ()) for name, a in sample.items() if not a.size]
    arrays = sample | generated_inputs(empty, shapes)
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if size == arrays[name].shape[axis]:
                continue
            if axis or not size:
                arrays[name] = arrays[name].take(np.arange(size), axis, mode="wrap")
            else:
                arrays[name] = distinct_items(arrays[name], size)
    return arrays


def run_on_host(runner: Runner, inputs: HostTensors) -> HostTensors:
    return call_with(inputs, runner.run, runner.stream)


def is_random(runner: Runner, inputs: HostTensors, outputs: HostTensors) -> bool:
    """Whether a second run gives other `outputs`."""
    again = largest_difference(run_on_host(runner, inputs), outputs)
    return again.error > FP16.tolerance and not again.is_blind


def learn_outputs(runner: Runner, tried: Runner, samples: Samples) -> None:
    """Run `tried` at two sizes: a dimension of an output is fixed if it is the same in both."""
    sample = next(iter(samples))
    first = second = run_on_host(tried, sample)
    choices = samples.choices_of_free_axes()
    for free in choices:
        try:
            if any(free.values()):
                _, second = samples.second_run(tried, free)
            break
        except ModelError:
            if free is choices[-1]:
                raise
    if free is not choices[0]:
        runner.inputs = tuple(_spec_with(name, array, free[name]) for name, array in sample.items())
        if not any(free.values()):
            runner.notes.append(f"It runs only at the shapes of {samples.basis}.")
    runner.outputs = tuple(
        TensorSpec(name, array.dtype, _common(array.shape, second.get(name, array).shape))
        for name, array in first.items()
    )


def _spec_with(name: str, array: Values, free: list[int]) -> TensorSpec:
    shape = (None if axis in free else size for axis, size in enumerate(array.shape))
    return TensorSpec(name, array.dtype, tuple(shape))


def _common(one: Shape, other: Shape) -> tuple[int | None, ...]:
    if len(one) != len(other):
        return ()
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


class LearningResidency(Residency):
    """For a module that declares nothing: the first call that works sets the types and ranks."""

    def run_checked(self, inputs: Tensors) -> Tensors:
        if self.runner.outputs:
            return super().run_checked(inputs)
        declared = self.runner.inputs
        self.runner.inputs = _free_specs({spec.name: inputs[spec.name] for spec in declared})
        try:
            outputs = super().run_checked(inputs)
        except BaseException:
            self.runner.inputs = declared
            raise
        self.runner.outputs = _free_specs(outputs)
        return outputs


def _free_specs(arrays: Tensors) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(name, a.dtype, (None,) * a.ndim) for name, a in arrays.items())
