"""Checks a rewritten ONNX model against the original, which runs on the CPU."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.backends.runner import Runner
from cotenant.device.exchange import call_with
from cotenant.device.stream import CPU
from cotenant.errors import ModelError
from cotenant.graph.agreement import (
    Difference,
    HostTensors,
    cycled,
    generated_inputs,
    largest_difference,
)
from cotenant.graph.onnx_model import OnnxModel, remark_on_randomness
from cotenant.graph.shapes import batch_change, with_free_batch, with_shapes
from cotenant.graph.tensor_error import EXACT, FP16, Rounding
from cotenant.graph.trial_inputs import (
    ITEMS_CHECKED,
    SCALES,
    distinct_batches,
    guessed_shape,
    trial_differences,
)
from cotenant.tensors import Shape, ShapeRange

Run = Callable[[HostTensors], HostTensors]

ITEMS_ALIKE = "nothing was compared, since it gives the same outputs for every item tried"


class BatchRewriteError(ModelError):
    """The model works only with the batch size that it was exported with."""


class RewriteCheck:
    def __init__(
        self, original: OnnxModel, ranges: Mapping[str, ShapeRange], example: HostTensors | None
    ) -> None:
        self.original = original
        self._ranges = ranges
        self._example = example
        largest, smallest = (
            batch_change(original, {name: getattr(each, end) for name, each in ranges.items()})
            for end in ("largest", "smallest")
        )
        self.batch_change = largest or smallest
        self.basis = "generated inputs" if example is None else "the example inputs"

    def with_fallback(self, example: HostTensors) -> "RewriteCheck":
        """A check on `example`, unless this has its own or is for pictures of another size."""
        fits = all(
            example[name].shape[1:] == each.optimal[1:] for name, each in self._ranges.items()
        )
        is_better = fits and self._example is None
        return RewriteCheck(self.original, self._ranges, example) if is_better else self

    def reshaped(self, notes: list[str]) -> OnnxModel:
        """The model for the shapes that were asked for. A rewrite of its batch is checked."""
        model = self._with_free_batch(self.original)
        if self.batch_change:
            old, new = self.batch_change
            if any(each.smallest[:1] != each.largest[:1] for each in self._ranges.values()):
                self._check_batch(model, wanted := "any size", [2 * old + 1, 2 * old])
            else:
                count, wanted = min(new, ITEMS_CHECKED * old), str(new)
                shapes = {n: (count, *a.shape[1:]) for n, a in next(self._samples()).items()}
                self._check_batch(with_shapes(model, shapes), wanted, [count])
            notes.append(f"Its batch was rewritten from {old} to {wanted}, and checked.")
            notes.extend(filter(None, [remark_on_randomness(self.original)]))
        return with_shapes(model, self._exact_shapes())

    def with_asked_shapes(self, twin: OnnxModel) -> OnnxModel:
        """What `reshaped` does, unchecked, to a model that has the original's structure."""
        return with_shapes(self._with_free_batch(twin), self._exact_shapes())

    def _exact_shapes(self) -> dict[str, Shape]:
        return {name: each.optimal for name, each in self._ranges.items() if each.is_exact}

    def _with_free_batch(self, model: OnnxModel) -> OnnxModel:
        """Only if the batch changes and some axis has a range, and so stays free."""
        if self.batch_change and len(self._exact_shapes()) < len(self._ranges):
            return with_free_batch(model, self.batch_change[0])
        return model

    def _check_batch(self, rewritten: OnnxModel, wanted: str, counts: list[int]) -> None:
        """Raise unless each item of a rewritten batch gets what it would get by itself."""
        assert self.batch_change
        try:
            run, sample = CpuRunner(rewritten, CPU.stream()).run_on_cpu, next(self._samples())
            problem = batch_problem(run, self._expected, sample, counts, step=self.batch_change[0])
        except BatchRewriteError:
            raise
        except ModelError:
            problem = "the rewritten graph does not run"
        if problem:
            advice = remark_on_randomness(self.original) or "Export it with a free batch."
            raise BatchRewriteError(
                f"{self.original.name} has a fixed batch of {self.batch_change[0]} and cannot be "
                f"rewritten for {wanted}: {problem}. {advice}"
            )

    def differences(
        self, runner: Runner, rounding: Rounding = FP16, *, is_rewritten: bool = True
    ) -> Iterator[Difference]:
        """How far `runner` is from the original, on each sample.

        One that is not rewritten has the original's shapes, and runs on the CPU.
        """

        def difference_on(sample: HostTensors) -> Difference:
            if not is_rewritten:
                actual = self._run_unchanged(runner, sample)
                return largest_difference(actual, self._expected(sample), rounding)
            inputs, expected = self._fitted(sample), self._expected(sample)
            actual = call_with(inputs, runner.run, runner.stream)
            if inputs is not sample:  # of so many repeats, the first and the last are enough
                count = len(next(iter(inputs.values())))
                actual, expected = _ends(actual), _ends(cycled(expected, count))
            found = largest_difference(actual, expected, rounding)
            return dataclasses.replace(found, remark=remark_on_randomness(self.original))

        if self._example is None:
            return map(difference_on, self._samples())
        return trial_differences(self._example, difference_on)

    def typical_inputs(self) -> HostTensors:
        return self._fitted(next(self._samples()))

    def _samples(self) -> Iterator[HostTensors]:
        if self._example is not None:
            yield self._example
            return
        shapes = {
            spec.name: self._sample_shape(spec.name, spec.shape) for spec in self.original.inputs
        }
        for scale in SCALES:
            yield generated_inputs(self.original.inputs, shapes, scale=scale)

    def _sample_shape(self, name: str, declared: tuple[int | None, ...]) -> Shape:
        if name not in self._ranges:
            return guessed_shape(declared)
        shape = self._ranges[name].optimal
        return (2 * self.batch_change[0], *shape[1:]) if self.batch_change else shape

    def _fitted(self, sample: HostTensors) -> HostTensors:
        """Repeat a short example to fill the batch that the runner was made for."""
        for name, allowed in self._ranges.items():
            if sample[name].shape not in allowed:
                return cycled(sample, allowed.optimal[0])
        return sample

    def _expected(self, sample: HostTensors) -> HostTensors:
        return self._run_unchanged(self._reference, sample)

    def _run_unchanged(self, runner: Runner, sample: HostTensors) -> HostTensors:
        if not self.batch_change:
            return runner.run_on_cpu(sample)
        return run_in_steps(self.original.name, runner.run_on_cpu, sample, self.batch_change[0])

    @functools.cached_property
    def _reference(self) -> Runner:
        return CpuRunner(self.original, CPU.stream())


def batch_problem(
    run: Run,
    run_as_meant: Run,
    sample: HostTensors,
    counts: list[int],
    rounding: Rounding = EXACT,
    step: int = 1,
) -> str:
    """How `run` differs on batches of `counts` items, if it does or if that cannot be seen."""
    for batch in distinct_batches(sample, max(*counts, step)):
        expected = run_as_meant(batch)
        for count in counts:
            actual = run(cycled(batch, count))
            difference = largest_difference(actual, cycled(expected, count), rounding)
            if difference.error > rounding.tolerance and not difference.is_blind:
                return str(difference)
        # Only if the items' outputs differ would it have shown had they been mixed up.
        mixed = {name: np.roll(array, 1, axis=0) for name, array in expected.items()}
        contrast = largest_difference(mixed, expected, rounding)
        if contrast.error > rounding.tolerance and not (contrast.is_blind or difference.is_blind):
            return ""
    return ITEMS_ALIKE


def run_in_steps(model_name: str, run: Run, batch: HostTensors, step: int) -> HostTensors:
    """What a model with the fixed batch `step` gives for a batch of another size."""
    count = len(next(iter(batch.values())))
    padded = cycled(batch, -(-count // step) * step)
    parts = [
        run({name: array[at : at + step] for name, array in padded.items()})
        for at in range(0, count, step)
    ]
    shapes = [[array.shape for array in part.values()] for part in parts]
    if any(each != shapes[0] for each in shapes) or any(s[:1] != (step,) for s in shapes[0]):
        raise BatchRewriteError(f"An output of {model_name} has no batch axis of a fixed shape.")
    return {name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]}


def _ends(arrays: HostTensors) -> HostTensors:
    return {n: np.concatenate([a[:2], a[2:][-2:]]) for n, a in arrays.items()}
