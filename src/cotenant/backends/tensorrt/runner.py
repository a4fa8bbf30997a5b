"""Runs a built engine."""

import copy
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt.contexts import ContextMaker
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.device.cuda_stream import CaptureError, CudaStream
from cotenant.device.exchange import Tensors
from cotenant.device.in_place import Addresses, Layouts, call_in_place, layouts_of
from cotenant.errors import InputError, ModelError
from cotenant.tensors import Shape, ShapeRange, TensorSpec, format_shape

# TensorRT's own `nptype` fails with recent NumPy in 8.5.
_NUMPY_TYPES = {
    name.upper(): np.dtype(name) for name in ("bool", "uint8", "int8", "int32", "int64")
}
_NUMPY_TYPES |= {"HALF": np.dtype(np.float16), "FLOAT": np.dtype(np.float32)}


class PlanRefusedError(ModelError):
    """The plan is damaged, or was built for another TensorRT or GPU."""


class EngineRunner(Runner):
    backend = "tensorrt"
    stream: CudaStream

    def __init__(
        self,
        plan: bytes,
        name: str,
        stream: CudaStream,
        *,
        has_twins: bool = False,
        is_for_graph: bool = False,
        trust_code: bool = False,
    ) -> None:
        super().__init__(stream)
        self._name = name
        self._library = tensorrt()
        self._library.take_errors()
        api = self._library.api
        self._runtime = self._library.checked(api.Runtime(self._library.logger), "cannot start")
        if trust_code and hasattr(self._runtime, "engine_host_code_allowed"):
            self._runtime.engine_host_code_allowed = True
        self.engine = self._deserialize(plan)
        self._read_signature()
        self._has_twins = has_twins
        self._contexts: Any = ContextMaker(
            self.engine, plan, name, stream, is_shared=has_twins, is_for_graph=is_for_graph
        )
        self._start_context()

    def twin(self) -> "EngineRunner | None":
        if not self._has_twins:
            return None
        twin = copy.copy(self)
        twin._start_context()
        return twin

    def _start_context(self) -> None:
        self.context = self._contexts.make()
        self._profile = 0
        self._bound: dict[str, object] = {}  # the shape, or the values, last set for each input
        self._host_values: Tensors = {}
        self._buffers: dict[str, Any] = {}  # on the GPU, or on the host for shape tensors
        self._allocator: Any = None
        self._repeatable: tuple[Layouts, Layouts] | None = None  # of the inputs and the outputs

    def run(self, inputs: Tensors) -> Tensors:
        self._repeatable = None
        if len(self._profiles) > 1 and not self._has_twins:
            self._choose_profile(inputs)
        changed = [self._bind_input(spec.name, inputs[spec.name]) for spec in self.inputs]
        if any(changed) or not inputs:
            self._bind_outputs()
        self.enqueue()
        if inputs and not (self._allocator or self._on_host):
            self._repeatable = layouts_of(inputs), layouts_of(self._buffers)
        found = self._allocator.outputs() if self._allocator else {}
        return {spec.name: self._output(spec.name, found) for spec in self.outputs}

    def repeat(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        if self._repeatable is None:
            return None
        return call_in_place(values, *self._repeatable, self._enqueue_at, self.stream)

    def _enqueue_at(self, inputs: Addresses, outputs: Addresses) -> bool:
        self._bound.clear()  # so that the next `run` binds its own outputs again
        for name, address in (inputs | outputs).items():
            self._set_address(name, address)
        self.enqueue()
        return True

    def enqueue(self) -> None:
        """Queue the engine again, on the arrays of the last `run`."""
        if not self.context.execute_async_v3(self.stream.handle):
            self._library.checked(None, f"failed to run {self._name}")

    def capture(self, inputs: Tensors) -> tuple[Callable[[], None], Tensors]:
        outputs = self.run(inputs)  # a change of shape takes effect in an uncaptured run
        if self._on_host:
            raise CaptureError("it has shape tensors, which are read on the host")
        if self._allocator:
            raise CaptureError("the shape of an output depends on the data")
        self._contexts.save_kernels()
        return self.stream.capture(self.enqueue), outputs

    def close(self) -> None:
        # Each must outlive those before it.
        self.context = self._allocator = None
        self._contexts = None
        self.engine = None
        self._runtime = None
        self._buffers = {}

    def _deserialize(self, plan: bytes) -> Any:
        library = self._library
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            errors = library.take_errors()
            fix = (
                "An engine works only whole, and only with the TensorRT version and the kind "
                "of GPU that built it. Load the ONNX file, and one is built for this machine."
            )
            if re.search("host ?code|executable code", errors, re.IGNORECASE):
                fix = (
                    "It holds code, as version-compatible engines do, so it needs trust_code=True."
                )
            elif "plugin" in errors.lower():
                fix = "Load the library of the plugin that it names with plugins=[...]."
            raise PlanRefusedError(
                f"{library.title} cannot load {self._name} on an {self.stream.device.product}. "
                f"{fix} TensorRT said: {errors}"
            )
        if not library.is_strongly_typed and engine.has_implicit_batch_dimension:
            raise ModelError(
                f"{self._name} was built with an implicit batch, which TensorRT has dropped. "
                "Load its ONNX file instead, or build it again with an explicit batch."
            )
        return engine

    def _read_signature(self) -> None:
        api, engine = self._library.api, self.engine
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        is_input = {name: engine.get_tensor_mode(name) == api.TensorIOMode.INPUT for name in names}
        self.inputs = tuple(self._spec(name) for name in names if is_input[name])
        self.outputs = tuple(self._spec(name) for name in names if not is_input[name])
        self._on_host = {
            n for n in names if engine.get_tensor_location(n) == api.TensorLocation.HOST
        }
        free = [spec.name for spec in self.inputs if None in spec.shape]
        self._profiles = [
            {n: ShapeRange(*map(tuple, engine.get_tensor_profile_shape(n, index))) for n in free}
            for index in range(engine.num_optimization_profiles)
        ]
        self.shape_ranges = {n: ShapeRange.around([p[n] for p in self._profiles]) for n in free}

    def _choose_profile(self, inputs: Tensors) -> None:
        """Of those that take these shapes, the one that was tuned for the nearest."""
        distances = {
            index: sum(abs(math.prod(r.optimal) - inputs[n].size) for n, r in profile.items())
            for index, profile in enumerate(self._profiles)
            if all(inputs[name].shape in allowed for name, allowed in profile.items())
        }
        if not distances:
            listed = (", ".join(f"{n} {r}" for n, r in each.items()) for each in self._profiles)
            raise InputError(f"No profile of {self._name} fits. It takes {'; or '.join(listed)}.")
        if (best := min(distances, key=distances.__getitem__)) != self._profile:
            is_set = self.context.set_optimization_profile_async(best, self.stream.handle)
            self._library.checked(is_set, f"cannot change the profile of {self._name}")
            self._profile, self._bound = best, {}

    def _spec(self, name: str) -> TensorSpec:
        api, engine = self._library.api, self.engine
        dtype = _NUMPY_TYPES.get(engine.get_tensor_dtype(name).name)
        if dtype is None or engine.get_tensor_format(name) != api.TensorFormat.LINEAR:
            raise ModelError(
                f"The tensor {name!r} of {self._name} is {engine.get_tensor_format_desc(name)}, "
                "which no NumPy array can hold. Build it with linear inputs and outputs."
            )
        shape = tuple(None if size < 0 else size for size in engine.get_tensor_shape(name))
        return TensorSpec(name, dtype, shape)

    def _bind_input(self, name: str, array: Any) -> bool:
        """Point the engine at `array`. Returns whether the outputs' shapes may have changed."""
        if name in self._on_host:
            values = self._host_values[name] = self.stream.fetch(array)
            address, key = values.ctypes.data, (values.shape, values.tobytes())
        else:
            address, key = array.data.ptr, array.shape
        self._set_address(name, address)
        if self._bound.get(name) == key:
            return False
        if name in self.shape_ranges:
            self._set_shape(name, array.shape)
        self._bound[name] = key
        return True

    def _set_shape(self, name: str, shape: Shape) -> None:
        if not self.context.set_input_shape(name, shape):
            self._bound.clear()  # other inputs may have changed without the outputs following
            self._library.checked(None, f"refuses {format_shape(shape)} for {name!r}")

    def _set_address(self, name: str, address: int) -> None:
        if not self.context.set_tensor_address(name, address):
            self._library.checked(None, f"refuses the address of {name!r}")

    def _bind_outputs(self) -> None:
        bound, self._bound = self._bound, {}  # so that a failure here is met again by the next call
        self._buffers = {}
        for spec in self.outputs:
            shape = tuple(self.context.get_tensor_shape(spec.name))
            if -1 in shape:
                self._allocator = self._allocator or _make_allocator(self)
                attached = self.context.set_output_allocator(spec.name, self._allocator)
                self._library.checked(attached, f"refuses an allocator for {spec.name!r}")
            elif spec.name in self._on_host:
                self._buffers[spec.name] = np.empty(shape, spec.dtype)
                self._set_address(spec.name, self._buffers[spec.name].ctypes.data)
            else:
                self._buffers[spec.name] = self.stream.empty(shape, spec.dtype)
                self._set_address(spec.name, self._buffers[spec.name].data.ptr)
        self._bound = bound

    def _output(self, name: str, found: Tensors) -> Any:
        if name not in self._buffers:
            return found[name]
        if name in self._on_host:
            self.stream.synchronize(spin=True)
            return self.stream.upload(self._buffers[name])
        return self._buffers[name]


def _make_allocator(runner: EngineRunner) -> Any:
    """For outputs whose shape TensorRT learns only while it runs."""
    api, stream = tensorrt().api, runner.stream
    dtypes = {spec.name: spec.dtype for spec in runner.outputs}
    memory: Tensors = {}
    shapes: dict[str, Shape] = {}

    class Allocator(api.IOutputAllocator):  # type: ignore[name-defined]
        def reallocate_output(self, name: str, _old: int, size: int, *_: int) -> int:
            if name not in memory or memory[name].size < size:
                memory[name] = stream.empty((max(size, 1),), np.uint8)
            return memory[name].data.ptr

        reallocate_output_async = reallocate_output  # its name from TensorRT 10

        def notify_shape(self, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

        def outputs(self) -> Tensors:
            return {
                name: stream.xp.ndarray(shape, dtypes[name], memory[name].data)
                for name, shape in shapes.items()
            }

    return Allocator()
