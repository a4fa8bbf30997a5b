"""Brings a caller's arrays to a stream, and hands results back in the caller's library."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.driver import ContextHandle, StreamHandle
from cotenant.device.gpu import gpu
from cotenant.device.libraries import ANY_LIBRARY, Library, library_of
from cotenant.device.stream import CPU, Array, Stream
from cotenant.errors import InputError

ALIGNMENT_BYTES = 256  # what TensorRT requires of every address

Tensors = dict[str, Array]
_Argument = tuple[str, Any, Library, int | None]  # name, array, its library, its GPU


def call_with(
    values: Mapping[str, Any], run: Callable[[Tensors], Tensors], stream: Stream
) -> dict[str, Any]:
    """Call `run` on `stream` with the caller's arrays, and return copies that the caller owns.

    Results come in the library of `values`, and on their device.
    """
    arguments = [
        (name, value, lender := library_of(value), lender.gpu_index(value))
        for name, value in values.items()
    ]
    caller, gpu_index = _caller_of(arguments)
    if gpu_index is None:
        on_host = {name: lender.host_view(value) for name, value, lender, _ in arguments}
        results = _run_through_host(on_host, run, stream)
        return {name: caller.from_host(array) for name, array in results.items()}
    if isinstance(stream, CudaStream) and stream.device.index == gpu_index:
        return _run_by_pointer(arguments, caller, run, stream)

    with gpu(gpu_index).borrowed_stream() as near:

        def run_elsewhere(inputs: Tensors) -> Tensors:
            on_host = {name: near.fetch(array) for name, array in inputs.items()}
            results = _run_through_host(on_host, run, stream)
            return {name: near.upload(array) for name, array in results.items()}

        return _run_by_pointer(arguments, caller, run_elsewhere, near)


def _caller_of(arguments: list[_Argument]) -> tuple[Library, int | None]:
    """The library and the GPU that results go to."""
    caller, gpu_index = arguments[0][2:] if arguments else (ANY_LIBRARY, None)
    for _, _, lender, index in arguments[1:]:
        if lender is not caller:
            caller = ANY_LIBRARY
        if gpu_index is None:
            gpu_index = index
        elif index not in (None, gpu_index):
            raise InputError(
                f"The inputs are on cuda:{gpu_index} and cuda:{index}. Put them on one."
            )
    return caller, gpu_index


def _run_by_pointer(
    arguments: list[_Argument],
    caller: Library,
    run: Callable[[Tensors], Tensors],
    stream: CudaStream,
) -> dict[str, Any]:
    home = stream.device
    with home:
        theirs = caller.current_stream(home)
        stream.wait_for(theirs)
        for _, _, lender, index in arguments:
            if lender is not caller and index is not None:
                stream.wait_for(lender.current_stream(home))
        with stream.for_cupy:
            results = run(
                {
                    name: stream.upload(lender.host_view(value))
                    if index is None
                    else _make_usable(lender.gpu_view(value, stream), stream)
                    for name, value, lender, index in arguments
                }
            )
        return _hand_over(results, caller, theirs, stream)


def _run_through_host(
    inputs: dict[str, NDArray[Any]], run: Callable[[Tensors], Tensors], stream: Stream
) -> dict[str, NDArray[Any]]:
    with stream:
        outputs = run({name: stream.upload(array) for name, array in inputs.items()})
        return {name: stream.fetch(array) for name, array in outputs.items()}


def _make_usable(array: Array, stream: CudaStream) -> Array:
    """`array` itself if a backend can read it, or else a copy that one can."""
    if not array.size:
        return stream.empty(array.shape, array.dtype)
    context, _ = stream.device.driver.pointer_owner(array.data.ptr)
    if context not in (0, stream.device.context):
        array = _copy_from_context(array, context, stream)
    if array.flags.c_contiguous and array.data.ptr % ALIGNMENT_BYTES == 0:
        return array
    packed = stream.empty(array.shape, array.dtype)
    packed[...] = array
    return packed


def _copy_from_context(array: Array, context: ContextHandle, stream: CudaStream) -> Array:
    driver = stream.device.driver
    # Any stream of that context may still be writing.
    driver.push_context(context)
    try:
        driver.synchronize_context()
    finally:
        driver.pop_context()
    reaches = [stride * (size - 1) for stride, size in zip(array.strides, array.shape, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = stream.empty((sum(map(abs, reaches)) + array.itemsize,), np.uint8)
    ours, theirs = stream.device.context, array.data.ptr - before
    driver.copy_between_contexts(span.data.ptr, ours, theirs, context, span.size, stream.handle)
    first = span.data.ptr + before
    return stream.view(first, array.shape, array.dtype, owner=span, strides=array.strides)


def _hand_over(
    results: Tensors, caller: Library, theirs: StreamHandle, stream: CudaStream
) -> dict[str, Any]:
    home = stream.device
    copies = {name: caller.empty(each.shape, each.dtype, home) for name, each in results.items()}
    # The caller's allocator may have reused memory that its stream has yet to finish with.
    stream.wait_for(theirs)
    for name, array in results.items():
        stream.copy(copies[name][1], array.data.ptr, array.nbytes)
    if caller.stream_ordered:
        stream.precede(theirs)
    else:
        stream.synchronize(spin=True)
    return {name: caller.from_gpu(array) for name, (array, _) in copies.items()}


def to_host(values: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """The caller's arrays, from any library and device, as NumPy arrays."""
    found: dict[str, Any] = {}

    def keep(inputs: Tensors) -> Tensors:
        found.update(inputs)
        return {}

    call_with(values, keep, CPU.stream())
    return found
