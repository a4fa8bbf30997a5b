"""Decides, from the sources, how frames are batched."""

from collections.abc import Sequence

from cotenant.data.reader import Reader
from cotenant.device.stream import CPU, Device
from cotenant.graph.trial_inputs import generated_scene
from cotenant.runtime.memory import USUAL_FRAME_SIZE, fitting_batch
from cotenant.runtime.stage import Plan
from cotenant.vision.picture import Picture

MAX_BATCH_FRAMES = 256

_CPU_BATCH_FRAMES = 2
_ONE_FILE_BATCH_FRAMES = 8  # one decoder cannot keep a GPU busy, so more would only add memory
_GPU_BATCH_FRAMES = 32
_LARGEST_BATCH_FRAMES = 64  # it spares Python half of the calls, but few cameras would not fill it
_MANY_CAMERAS = 96


def make_plan(
    readers: Sequence[Reader], device: Device, batch_size: int | None, gpu_bytes: int = 0
) -> Plan:
    pictured = [reader for reader in readers if reader.has_pictures]
    if not pictured:
        return Plan(CPU, batch_size or MAX_BATCH_FRAMES, False, None, frozenset())
    frames = _CPU_BATCH_FRAMES
    if device is not CPU:
        frames = fitting_batch(_frames_per_batch(pictured), pictured, gpu_bytes)
    varies = len(readers) != 1 or readers[0].is_paced
    sizes = frozenset(reader.frame_size or USUAL_FRAME_SIZE for reader in pictured)
    sample, is_live = _sample(pictured).on(device), any(reader.is_live for reader in readers)
    return Plan(device, batch_size or frames, varies, sample, sizes, gpu_bytes, is_live)


def _frames_per_batch(readers: Sequence[Reader]) -> int:
    # A live source or an image has one frame to give at a time.
    ready = sum(
        1 if reader.is_live or reader.frame_count == 1 else _ONE_FILE_BATCH_FRAMES
        for reader in readers
    )
    cameras = sum(reader.is_live for reader in readers)
    if ready >= _LARGEST_BATCH_FRAMES and (not cameras or cameras >= _MANY_CAMERAS):
        return _LARGEST_BATCH_FRAMES
    # Few distinct sizes, because a model that TensorRT cannot batch freely is built for each.
    return next((size for size in (1, 8) if ready <= size), _GPU_BATCH_FRAMES)


def _sample(readers: Sequence[Reader]) -> Picture:
    """The first frame of a file or, if there is none, a made-up scene."""
    for reader in readers:
        if picture := reader.sample():
            return picture
    return Picture.of_rgb(generated_scene(), CPU.stream())
