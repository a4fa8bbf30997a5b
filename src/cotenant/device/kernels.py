"""Launches the kernels of `.cu` files. NVRTC compiles them, and CuPy keeps the binaries on disk."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.gpu import Gpu


def launch(
    stream: CudaStream,
    source: Path,
    name: str,
    grid: Sequence[int],
    block: Sequence[int],
    arguments: Sequence[Any],
) -> None:
    """Queue the kernel `name`, which may be a template instance. Call this inside `with stream:`.

    An argument is an array on the GPU, or a NumPy value. CuPy's own launch would give up the GIL.
    """
    gpu = stream.device
    values = [
        each.data.ptr.to_bytes(8, sys.byteorder)
        if isinstance(each, gpu.cupy.ndarray)
        else each.tobytes()
        for each in arguments
    ]
    gpu.driver.launch_kernel(_compiled(gpu, source, name).ptr, grid, block, stream.handle, values)


@functools.cache
def _compiled(gpu: Gpu, source: Path, name: str) -> Any:
    module = gpu.cupy.RawModule(
        code=source.read_text(encoding="utf-8"), options=("-std=c++17",), name_expressions=[name]
    )
    return module.get_function(name).kernel
