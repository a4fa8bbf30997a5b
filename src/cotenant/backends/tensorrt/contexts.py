"""Makes the execution contexts of one engine, which may share their scratch memory."""

import hashlib
import logging
from typing import Any

import numpy as np

from cotenant.backends.tensorrt.library import tensorrt
from cotenant.cache import CacheEntry
from cotenant.device.cuda_stream import CudaStream

log = logging.getLogger(__name__)

_LONGEST_READ_SECONDS = 20.0  # a kernel takes about 4 ms, and a large model has a thousand


class ContextMaker:
    """It must outlive its contexts."""

    def __init__(
        self,
        engine: Any,
        plan: bytes,
        name: str,
        stream: CudaStream,
        *,
        is_shared: bool,
        is_for_graph: bool,
    ) -> None:
        """`is_shared` is for several contexts on one stream, each of which keeps to one shape."""
        self._engine, self._stream, self._library = engine, stream, tensorrt()
        self._failure = f"cannot make an execution context for {name}"
        self._count, self._scratch, self._saved_bytes = 0, None, 0
        if is_shared and not self._library.is_rtx:
            size = getattr(engine, "device_memory_size_v2", None)
            size = engine.device_memory_size if size is None else size
            self._scratch = stream.empty((max(size, 1),), np.uint8)
        if self._library.is_rtx:
            self._configure_rtx(plan)
            if is_for_graph:  # or a graph would capture the general kernels that stand in at first
                strategies = self._library.api.DynamicShapesKernelSpecializationStrategy
                self._config.dynamic_shapes_kernel_specialization_strategy = strategies.EAGER

    def make(self) -> Any:
        library, engine = self._library, self._engine
        if library.is_rtx:
            context = engine.create_execution_context(self._config)
        elif self._scratch is None:
            context = engine.create_execution_context()
        elif library.is_strongly_typed:
            strategy = library.api.ExecutionContextAllocationStrategy.USER_MANAGED
            context = engine.create_execution_context(strategy)
        else:
            context = engine.create_execution_context_without_device_memory()
        library.checked(context, self._failure)
        if self._count and not library.shares_profiles:
            has_profile = context.set_optimization_profile_async(self._count, self._stream.handle)
            library.checked(has_profile, self._failure)
        if self._scratch is not None and hasattr(context, "set_device_memory"):
            context.set_device_memory(self._scratch.data.ptr, self._scratch.nbytes)
        elif self._scratch is not None:
            context.device_memory = self._scratch.data.ptr
        self._count += 1
        if not self._saved_bytes:
            self.save_kernels()
        return context

    def save_kernels(self) -> None:
        """Those that TensorRT-RTX has compiled, if there are new ones."""
        if self._library.is_rtx:
            kernels = bytes(self._library.checked(self._kernels.serialize(), self._failure))
            if len(kernels) > self._saved_bytes:
                self._entry.write(kernels)
                self._saved_bytes = len(kernels)

    def _configure_rtx(self, plan: bytes) -> None:
        """It compiles its kernels with each context, which takes seconds unless they are cached."""
        library, gpu = self._library, self._stream.device
        machine = library.title, gpu.product, gpu.driver.version()
        self._entry = CacheEntry.keyed("kernels", hashlib.sha256(plan).hexdigest(), machine)
        self._config = config = library.checked(self._engine.create_runtime_config(), self._failure)
        self._kernels = library.checked(config.create_runtime_cache(), self._failure)
        if stored := self._entry.read():
            self._read_kernels(stored)
        library.checked(config.set_runtime_cache(self._kernels), self._failure)

    def _read_kernels(self, stored: bytes) -> None:
        """It tries each in a capture of its own, and never ends one that another thread spoils.

        The device could then not be synchronized again. Compiling them makes no capture.
        """
        with self._stream.device.undisturbed(_LONGEST_READ_SECONDS) as is_safe:
            is_damaged = is_safe and not self._kernels.deserialize(stored)
        self._saved_bytes = 0 if is_damaged else len(stored)
        if not is_safe:
            log.info("TensorRT-RTX compiles its kernels again, as another thread may use the GPU.")
