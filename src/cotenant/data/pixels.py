"""Hands out a frame's pixels as RGB, with its edits made, in the array library that is wanted."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from cotenant.backends.tensorflow.library import start_devices
from cotenant.data.frame import Frame
from cotenant.device.gpu import Gpu
from cotenant.device.libraries import Library, library
from cotenant.device.stream import CPU, Array, Device, Stream
from cotenant.errors import DeviceError, UsageError, check_choice
from cotenant.extras import require
from cotenant.tensors import Shape
from cotenant.vision.canvas import painted_rgb, rgb_picture
from cotenant.vision.marks import Mark
from cotenant.vision.preprocessing import Size, box_regions
from cotenant.vision.warp import AS_IT_IS, warp

# "auto" is CuPy on a GPU, and NumPy on the CPU. Only "numpy" copies pixels from a GPU to the host.
ArrayLibrary = Literal["auto", "numpy", "cupy", "torch", "tensorflow", "jax"]


def image_of(frame: Frame, library_name: ArrayLibrary = "numpy", marks: Sequence[Mark] = ()) -> Any:
    """[height, width, 3] of uint8, for the caller to own. `marks` are painted over the edits."""
    picture, marks = frame.read_picture(), [*frame.edits, *marks]
    shape = picture.layout.height, picture.layout.width, 3
    return _handed_over(
        lambda stream: painted_rgb(stream, picture, marks), shape, picture.device, library_name
    )


def crops_of(
    frames: Sequence[Frame],
    boxes: NDArray[Any],
    size: Size,
    device: Device,
    library_name: ArrayLibrary,
) -> Any:
    """[boxes, height, width, 3] of uint8. `frames` has the frame of each box."""
    positions = {frame: position for position, frame in enumerate(dict.fromkeys(frames))}
    pictures = [frame.read_picture().on(device) for frame in positions]
    regions = box_regions(np.array([positions[frame] for frame in frames]), boxes, size)
    shape = len(boxes), *size, 3

    def cut(stream: Stream) -> Array:
        out = stream.empty(shape, np.uint8)
        edited = [
            rgb_picture(painted_rgb(stream, picture, frame.edits)) if frame.edits else picture
            for frame, picture in zip(positions, pictures, strict=True)
        ]
        warp(stream, edited, regions, AS_IT_IS, out, channels_last=True)
        return out

    return _handed_over(cut, shape, device, library_name)


def start_library(name: ArrayLibrary, device: Device) -> Library:
    check_choice("array library", name, get_args(ArrayLibrary))
    if name == "auto":
        name = "numpy" if device is CPU else "cupy"
    if name == "cupy" and device is CPU:
        raise DeviceError(
            "CuPy arrays were asked for, but the pipeline runs on the CPU. "
            "Ask for numpy or torch, which serve on either."
        )
    if name == "torch":
        require("torch", extra="torch")
    elif name == "tensorflow":
        start_devices()  # or it would take all of the GPU's memory
    elif name == "jax":
        try:
            import jax  # noqa: F401
        except ImportError as error:
            raise UsageError(f"JAX arrays were asked for, but: {error}.") from error
    return library(name)


def _handed_over(
    make: Callable[[Stream], Array], shape: Shape, device: Device, name: ArrayLibrary
) -> Any:
    """A copy that the caller owns, and that any stream may read."""
    theirs = start_library(name, device)
    with device, device.borrowed_stream() as stream:
        if not isinstance(device, Gpu) or name == "numpy":
            with stream:
                return theirs.from_host(stream.fetch(make(stream)))
        copy, address = theirs.empty(shape, np.dtype(np.uint8), device)
        stream.wait_for(theirs.current_stream(device))  # its allocator may be reusing memory
        with stream:
            made = make(stream)
            stream.copy(address, made.data.ptr, made.nbytes)
            stream.synchronize(spin=True)
        return theirs.from_gpu(copy)
