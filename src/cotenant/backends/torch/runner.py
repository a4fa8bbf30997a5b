"""PyTorch, on the CPU or on our CUDA stream."""

import functools
import gc
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from cotenant.backends.framework import failure
from cotenant.backends.runner import Runner
from cotenant.backends.torch.module import NUMPY_TYPES, Calling
from cotenant.backends.torch.shortcuts import caller_on, unshared, write_count
from cotenant.device.cuda_stream import CaptureError, CudaStream
from cotenant.device.exchange import ALIGNMENT_BYTES, Tensors
from cotenant.device.in_place import Layouts, addresses_of, layouts_of
from cotenant.device.libraries import library
from cotenant.device.stream import Stream
from cotenant.errors import ModelError
from cotenant.tensors import Shape

TorchTensors = dict[str, Any]


class TorchRunner(Runner):
    """Runs on the CPU. `module` is its own, and is on the stream's device."""

    backend = "torch"

    def __init__(
        self, name: str, module: Any, calling: Calling, stream: Stream, *, fp16: bool
    ) -> None:
        super().__init__(stream)
        self._name, self.module, self._calling, self.is_halved = name, module, calling, fp16
        self._may_write_to_inputs = True  # until a call shows otherwise
        weight_types = {parameter.dtype for parameter in module.parameters()}
        self.precision = "fp16" if fp16 or torch.float16 in weight_types else "fp32"

    def run(self, inputs: Tensors) -> Tensors:
        tensors = {
            name: torch.from_numpy(np.require(array, requirements="W"))
            for name, array in inputs.items()
        }
        return {name: each.numpy(force=True) for name, each in self._forward(tensors).items()}

    def _forward(self, tensors: TorchTensors) -> TorchTensors:
        try:
            with torch.no_grad():
                outputs = self._call_sparing_inputs(tensors)
                return {name: self._plain(name, tensor) for name, tensor in outputs.items()}
        except Exception as error:  # the user's `forward` may raise anything
            raise failure(f"PyTorch failed to run {self._name}", error) from error

    def _call_sparing_inputs(self, tensors: TorchTensors) -> TorchTensors:
        """The inputs are the caller's own memory, and some modules begin with `x /= 255`."""
        if self.is_halved:
            tensors = {n: t.half() if t.dtype == torch.float32 else t for n, t in tensors.items()}
        if not self._may_write_to_inputs:
            return self._calling(self.module, tensors)
        with torch.inference_mode(False), torch.no_grad():  # or writes would go uncounted
            copies = {name: tensor.clone() for name, tensor in tensors.items()}
            before = [*map(write_count, copies.values())]
            outputs = self._calling(self.module, copies)
        self._may_write_to_inputs = None in before or before != [*map(write_count, copies.values())]
        return outputs

    def _plain(self, name: str, tensor: Any) -> Any:
        if tensor.dtype == torch.bfloat16 or (self.is_halved and tensor.dtype == torch.float16):
            tensor = tensor.float()
        if tensor.dtype not in NUMPY_TYPES:
            raise TypeError(f"its output {name!r} is {tensor.dtype}, which is not supported")
        return tensor.contiguous()

    def close(self) -> None:
        if self.module is not None:
            module, self.module = weakref.ref(self.module), None
            if module() is not None:  # it refers to itself
                gc.collect()


class CudaTorchRunner(TorchRunner):
    stream: CudaStream

    def __init__(
        self, name: str, module: Any, calling: Calling, stream: CudaStream, *, fp16: bool
    ) -> None:
        super().__init__(name, module, calling, stream, fp16=fp16)
        self._index = stream.device.index
        self._device = torch.device("cuda", self._index)
        self._on_our_stream = caller_on(torch.cuda.ExternalStream(stream.handle, self._device))
        self._lent: Tensors = {}
        self._layouts: Layouts = {}  # of the last inputs
        stream.wait_for(library("torch").current_stream(stream.device))  # which copied the weights

    def run(self, inputs: Tensors) -> Tensors:
        self._lent = self._views(self._on_our_stream(self._enqueue, inputs))
        self._layouts = layouts_of(inputs)
        return self._lent

    def repeat(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        """PyTorch's own tensors need no exchange, if the module runs on the caller's stream."""
        stream, caller = self.stream, library("torch")
        with stream.device as home:
            if not addresses_of(values, self._layouts, caller, home):
                return None
            theirs = caller.current_stream(home)
            # Calls from different streams still take turns, and `close` still waits for them.
            stream.precede(theirs)
            try:
                aliases = {name: each.detach() for name, each in self._forward({**values}).items()}
                return {name: unshared(alias) for name, alias in aliases.items()}
            finally:
                stream.wait_for(theirs)

    def capture(self, inputs: Tensors) -> tuple[Callable[[], None], Tensors]:
        for _ in range(3):  # TorchScript compiles as late as its second run
            self.run(inputs)
        self.stream.synchronize()
        # A capture that fails under PyTorch leaves its random generator unusable. So rehearse
        # with a capture that PyTorch does not know of, and throw that graph away.
        self.stream.capture(lambda: self._on_our_stream(self._enqueue, inputs))
        graph = torch.cuda.CUDAGraph()
        try:
            with self.stream.device.undisturbed():
                outputs = self._on_our_stream(self._record, graph, inputs)
        except (ModelError, RuntimeError) as error:
            raise CaptureError(str(error).partition("\n")[0]) from error
        return functools.partial(self._on_our_stream, graph.replay), self._views(outputs)

    def _record(self, graph: Any, inputs: Tensors) -> TorchTensors:
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            return self._enqueue(inputs)
        finally:
            graph.capture_end()

    def _enqueue(self, inputs: Tensors) -> TorchTensors:
        return self._forward(
            {
                name: _tensor_at(array.data.ptr, array.shape, array.dtype.str, self._device)
                for name, array in inputs.items()
            }
        )

    def _plain(self, name: str, tensor: Any) -> Any:
        tensor = super()._plain(name, tensor if tensor.is_cuda else tensor.to(self._device))
        return tensor.clone() if tensor.data_ptr() % ALIGNMENT_BYTES else tensor

    def _views(self, tensors: TorchTensors) -> Tensors:
        return {
            name: self.stream.view(each.data_ptr(), each.shape, NUMPY_TYPES[each.dtype], owner=each)
            for name, each in tensors.items()
        }

    def close(self) -> None:
        self._lent = {}
        super().close()
        torch.cuda.empty_cache()


@functools.lru_cache(maxsize=64)
def _tensor_at(address: int, shape: Shape, typestr: str, device: Any) -> Any:
    """A tensor over memory that it does not keep alive. Addresses recur, and making one is slow."""
    interface = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 2}
    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=device)
