"""`Model.steps`: calls that hand a cache, or any other state, from one to the next."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cotenant.device.exchange import Tensors, call_with, to_host
from cotenant.device.stream import Array
from cotenant.errors import InputError, UsageError, unknown
from cotenant.nested import PAST, PRESENT
from cotenant.tensors import (
    LEFT_PADDING,
    ShapeRange,
    TensorSpec,
    check_arrays,
    flat_inputs,
    name_inputs,
)

if TYPE_CHECKING:
    from cotenant.models.model import Model, Residency

# Optimum's "past_key_values.0.key" comes out as "present.0.key".
_CACHE_PREFIX = re.compile(rf"{PAST}(_key_values)?")
_TOKENS = "input_ids"


class Steps:
    """One sequence. It holds its state on the model's device, and serves one thread at a time.

    A CUDA graph has fixed shapes. So for one, the cache is held at its longest, with the tokens
    at its end, and the model is told by `left_padding` how many slots before them are blank.
    """

    def __init__(
        self,
        model: Model,
        residency: Residency,
        inputs: Mapping[str, Any],
        carry: Mapping[str, str],
        *,
        prefers_fixed_shapes: bool,
    ) -> None:
        runner = residency.runner
        self._model = model  # which would be closed if nothing referred to it
        self._residency, self._stream = residency, runner.stream
        self._specs = {spec.name: spec for spec in runner.inputs}
        self._carried = _carried(residency, carry)  # the output that replaces each such input
        given = dict(flat_inputs(runner.inputs, inputs))
        self._padding = None
        if LEFT_PADDING in given:
            self._padding = to_host({LEFT_PADDING: given.pop(LEFT_PADDING)})[LEFT_PADDING]

        self._length_axes = {
            name: axis
            for name in self._carried
            if name not in carry and (axis := _length_axis(self._specs[name]))
        }
        self._longest = _longest(self._length_axes, runner.shape_ranges)
        self._is_padded = bool(
            prefers_fixed_shapes and self._longest and LEFT_PADDING in self._specs
        )
        self._held: Tensors = {}
        self._length = 0
        self._has_begun = False
        with residency.locked():
            call_with(given, self._hold, self._stream)

    @property
    def length(self) -> int:
        """How many tokens the cache holds."""
        return self._length

    def __call__(self, inputs: Any) -> dict[str, Any]:
        """Run one step on the inputs that are not held. What is carried on is not returned."""
        supplied = self._held.keys() | self._carried.keys() | {LEFT_PADDING}
        values = name_inputs([s for s in self._specs.values() if s.name not in supplied], inputs)
        with self._residency.locked():
            return call_with(values, self._step, self._stream)

    def _hold(self, inputs: Tensors) -> Tensors:
        check_arrays([self._specs[name] for name in inputs], inputs, {})
        self._held = {name: self._copy(array) for name, array in inputs.items()}
        self._length = self._length_in(self._held)
        return {}

    def _step(self, inputs: Tensors) -> Tensors:
        # Before it runs, since a position past the last is an assertion on a GPU.
        tokens = inputs.get(_TOKENS)
        added = tokens.shape[1] if tokens is not None and tokens.ndim == 2 else 1
        self._check_room(self._length + added)
        first = next(iter(inputs.values()), None)
        rows = len(first) if first is not None and first.ndim else 1
        held = self._held if self._has_begun else self._first_state(rows)
        blank = self._length_in(held) - self._length
        arrays = {**inputs, **held}
        if LEFT_PADDING in self._specs:
            arrays[LEFT_PADDING] = self._stream.upload(self._padding_of(rows) + blank)
        outputs = dict(self._residency.run_checked(arrays))

        # The outputs are only lent. An empty one is a merged decoder's way to say "as before".
        state = {name: outputs.pop(output) for name, output in self._carried.items()}
        state = {name: array for name, array in state.items() if array.size}
        length = self._length_in(state) - blank
        self._check_room(length)
        for name, array in state.items():
            if self._is_padded and name in self._length_axes:
                held[name][...] = self._last(name, array, self._longest)
            else:
                held[name] = self._copy(array)
        self._held, self._length, self._has_begun = held, length, True
        return outputs

    def _first_state(self, rows: int) -> Tensors:
        """Unless it was given, a cache begins empty and any other state begins as zeros."""
        held = dict(self._held)
        for name in self._carried:
            spec, axis = self._specs[name], self._length_axes.get(name)
            if name in held and not (axis and self._is_padded):
                continue
            shape = [size or rows for size in spec.shape]
            if axis:
                shape[axis] = self._longest if self._is_padded else 0
            zeros = self._stream.empty(shape, spec.dtype)
            zeros.fill(0)
            if name in held:
                self._last(name, zeros, self._length)[...] = held[name]
            held[name] = zeros
        return held

    def _padding_of(self, rows: int) -> NDArray[np.int64]:
        if self._padding is None:
            return np.zeros(rows, np.int64)
        if self._padding.shape != (rows,):
            raise InputError(f"{LEFT_PADDING!r} needs one number for each of the {rows} rows.")
        return self._padding

    def _check_room(self, length: int) -> None:
        if self._longest and length > self._longest + 1:
            raise InputError(
                f"{self._residency.name} has room for {self._longest + 1} tokens, and this step "
                f"would make {length}. Start new steps, or give shapes for a longer cache."
            )

    def _length_in(self, arrays: Tensors) -> int:
        """That of the first cache, since an encoder's may follow it."""
        lengths = (arrays[n].shape[axis] for n, axis in self._length_axes.items() if n in arrays)
        return next(lengths, 0)

    def _last(self, name: str, array: Array, count: int) -> Array:
        axis = self._length_axes[name]
        return array[(*[slice(None)] * axis, slice(array.shape[axis] - count, None))]

    def _copy(self, array: Array) -> Array:
        copy = self._stream.empty(array.shape, array.dtype)
        copy[...] = array
        return copy


def _carried(residency: Residency, carry: Mapping[str, str]) -> dict[str, str]:
    inputs = [spec.name for spec in residency.runner.inputs]
    outputs = [spec.name for spec in residency.runner.outputs]
    for name, output in carry.items():
        if name not in inputs:
            raise UsageError(unknown("input", name, inputs))
        if output not in outputs:
            raise UsageError(unknown("output", output, outputs))
    caches = {n: _CACHE_PREFIX.sub(PRESENT, n, count=1) for n in inputs if n.startswith(PAST)}
    carried = {name: output for name, output in caches.items() if output in outputs} | dict(carry)
    if not carried:
        raise UsageError(
            f"{residency.name} has no input 'past...' with an output 'present...'. Load a "
            "transformers model with part='decoder', or name what is handed on, as in "
            "carry={'state': 'new_state'}."
        )
    return carried


def _longest(length_axes: Mapping[str, int], ranges: Mapping[str, ShapeRange]) -> int:
    """The most tokens that the first cache may hold as an input, or 0 if it has no limit."""
    name = next(iter(length_axes), "")
    return ranges[name].largest[length_axes[name]] if name in ranges else 0


def _length_axis(spec: TensorSpec) -> int:
    """A cache grows along its last free axis. It is 0 if only the batch is free."""
    return max((axis for axis, size in enumerate(spec.shape) if size is None), default=0)
