"""A loaded model: safe to call from any thread, under any context, until the process ends."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cotenant.backends.cuda_graph import GraphRunner
from cotenant.backends.runner import Piece, Runner
from cotenant.device.exchange import Tensors, call_with
from cotenant.device.gpu import Gpu
from cotenant.errors import DeviceError, InputError, ModelError
from cotenant.graph.onnx_model import OnnxModel
from cotenant.lifetime import abandon, park_if_exiting, release_with
from cotenant.locks import ForkAwareLock
from cotenant.models.async_calls import AsyncCalls
from cotenant.models.empty_inputs import has_no_rows, run_with_no_rows
from cotenant.models.steps import Steps
from cotenant.tensors import TensorSpec, check_arrays, name_inputs

if TYPE_CHECKING:
    from pathlib import Path

    from cotenant.backends.framework import FrameworkModel
    from cotenant.backends.options import LoadOptions

_MAX_SIGNATURES = 256


@dataclass(frozen=True)
class Placement:
    """Where a model runs, and why."""

    backend: str
    device: str
    precision: str
    reason: str
    pieces: tuple[Piece, ...] = ()  # in order, if the model was split between backends

    def __str__(self) -> str:
        return f"{self.backend} on {self.device} ({self.precision})"


class Residency:
    """What a `Model` holds. It is apart from the model so that it can be released after it."""

    def __init__(
        self, source: OnnxModel | FrameworkModel | Path, runner: Runner, options: LoadOptions
    ) -> None:
        self.name = source.name
        self.runner = runner
        self.options = options
        # What it was loaded from, so that a pipeline or a tool can load it in another way.
        self.source: OnnxModel | FrameworkModel | Path | None = source
        self.gpu_bytes = 0
        self._lock = ForkAwareLock()
        self._is_closed = False
        self._checked_signatures: set[object] = set()

    @property
    def onnx(self) -> OnnxModel | None:
        return self.source if isinstance(self.source, OnnxModel) else None

    @contextlib.contextmanager
    def locked(self) -> Iterator[Runner]:
        """The runner, for this thread alone."""
        park_if_exiting()
        with self._lock:
            if not self._is_closed:
                yield self.runner
                return
        park_if_exiting()
        raise ModelError(f"{self.name} has been closed. Load it again to use it.")

    def run_checked(self, inputs: Tensors) -> Tensors:
        signature = tuple((name, array.shape, array.dtype) for name, array in inputs.items())
        if signature in self._checked_signatures:
            return self.runner.run(inputs)
        check_arrays(self.runner.inputs, inputs, self.runner.shape_ranges)
        if has_no_rows(inputs):
            return run_with_no_rows(self.runner, inputs, self.onnx)
        if len(self._checked_signatures) > _MAX_SIGNATURES:
            return self.runner.run(inputs)
        # New shapes are when a backend takes more memory.
        device = self.runner.stream.device
        before = device.own_bytes()
        outputs = self.runner.run(inputs)
        self.gpu_bytes += max(device.own_bytes() - before, 0)
        self._checked_signatures.add(signature)
        return outputs

    def close(self) -> None:
        stream = self.runner.stream
        with self._lock:
            self._is_closed = True
            self.source, self.gpu_bytes = None, 0
            if isinstance(stream.device, Gpu):
                stream.device.tenants.discard(self)
            try:
                with stream, stream.device.exclusive:
                    stream.synchronize()
                    self.runner.close()
                stream.close()
            except DeviceError:  # after a sticky error, nothing can be freed
                abandon(self.runner)


class Model:
    """Made by `cotenant.load`. Calls from several threads take turns."""

    def __init__(self, residency: Residency, async_threads: int = 1) -> None:
        self._residency = residency
        self._async_calls = AsyncCalls(residency.name, async_threads)
        self._release = release_with(self, residency.close)

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._residency.runner.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._residency.runner.outputs

    @property
    def placement(self) -> Placement:
        runner = self._residency.runner
        device, reason = runner.stream.device.name, " ".join(runner.notes)
        return Placement(runner.backend, device, runner.precision, reason, runner.pieces)

    def __call__(self, inputs: Any) -> dict[str, Any]:
        """Run on an array, or on a dict of arrays by input name.

        The outputs are the caller's own, in the library and on the device of the inputs.
        """
        residency = self._residency
        with residency.locked() as runner:
            values = name_inputs(runner.inputs, inputs)
            return runner.repeat(values) or call_with(values, residency.run_checked, runner.stream)

    async def call_async(self, inputs: Any) -> dict[str, Any]:
        """Call the model without holding up the event loop. A cancelled call is dropped.

        Leave the inputs unchanged until it returns.
        """
        return await self._async_calls.make(lambda: self(inputs))

    def steps(
        self, inputs: Mapping[str, Any] | None = None, *, carry: Mapping[str, str] | None = None
    ) -> Steps:
        """Begin a sequence of calls in which the cache stays on the model's device.

        Args:
            inputs: Those that every step shares, such as an encoder's outputs, and the state to
                begin with if it is not to be empty. They are copied.
            carry: For an input, the output that it takes from the step before. An input
                "past..." takes the output "present..." without being named here.
        """
        if not isinstance(inputs, Mapping | None):
            raise InputError("Give steps() a dict of the inputs that every step shares.")
        residency = self._residency
        has_graph = isinstance(residency.runner, GraphRunner)
        return Steps(self, residency, inputs or {}, carry or {}, prefers_fixed_shapes=has_graph)

    def close(self) -> None:
        """Free the model's memory now, rather than when it is no longer referred to."""
        self._release()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {self._residency.name}: {self.placement}>"


def residency_of(model: Model) -> Residency:
    """For the parts of Cotenant that queue work of their own on a model's stream."""
    return model._residency
