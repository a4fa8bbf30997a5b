"""Gets a pipeline's stages ready for some sources, within the memory that it may use."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence

from cotenant.backends.tensorrt.library import has_full_tensorrt
from cotenant.background import in_background
from cotenant.data.batch import compile_kernels
from cotenant.data.reader import Reader
from cotenant.decoding.nvdec import destroy_idle_decoders
from cotenant.device.stream import CPU, Device
from cotenant.errors import DeviceError, UsageError
from cotenant.pipeline.calibration import Calibrator
from cotenant.runtime import memory
from cotenant.runtime.planning import MAX_BATCH_FRAMES, make_plan
from cotenant.runtime.stage import Plan, Stage
from cotenant.sources.opening import probe_all
from cotenant.vision.warm_up import compile_geometry

_LEAST_GPU_BYTES = 1 << 30


class Preparation:
    def __init__(
        self,
        device: Device,
        batch_size: int | None,
        gpu_memory_bytes: int | None,
        calibrator: Calibrator,
    ) -> None:
        """`device` is where to decode if no model says."""
        if batch_size is not None and not 1 <= batch_size <= MAX_BATCH_FRAMES:
            raise UsageError(
                f"The batch size must be from 1 to {MAX_BATCH_FRAMES}, not {batch_size}."
            )
        if gpu_memory_bytes is not None and not gpu_memory_bytes >= _LEAST_GPU_BYTES:
            raise UsageError(
                f"A pipeline needs at least 1 GiB of GPU memory, not {gpu_memory_bytes} bytes. "
                "Write --gpu-memory 3G, or gpu_memory_bytes=3 * 2**30."
            )
        self._device, self._batch_size, self._limit = device, batch_size, gpu_memory_bytes
        self._calibrator = calibrator
        # By device, from before anything was loaded: what later runs find in use is our own.
        self._budgets: dict[Device, int] = {}

    def prepare(
        self,
        stages: Sequence[Stage],
        readers: Sequence[Reader],
        *,
        waits_for_engines: bool = False,
        footage: Sequence[Reader] = (),
    ) -> Plan:
        """`footage` is what INT8 is calibrated on by default, if not `readers`."""
        models = [model for stage in stages for model in stage.loaded_models()]
        devices = [model.device for model in models] or [self._device]
        device = next((each for each in devices if each is not CPU), CPU)
        if device is not CPU and device not in self._budgets:
            free = device.free_bytes() + memory.CONTEXT_BYTES + sum(m.gpu_bytes for m in models)
            self._budgets[device] = int(min(free, self._limit or free))
        plan = make_plan(readers, device, self._batch_size, self._budgets.get(device, 0))
        in_step = any(stage.in_step for stage in stages)
        plan = dataclasses.replace(plan, waits_for_engines=waits_for_engines, in_step=in_step)
        self._calibrator.calibrate(stages, footage or readers, plan)
        # Numba compiles on one thread at a time, so what the models need of it comes first.
        compile_kernels()
        if models:
            compile_geometry()
        # Stages without models, whose code may have to compile, prepare while the models load.
        meanwhile = in_background(_prepare, [s for s in stages if not s.loaded_models()], plan)
        try:
            with_models = [stage for stage in stages if stage.loaded_models()]
            if waits_for_engines and device is not CPU and has_full_tensorrt():
                # With stand-ins first, the models' builders work side by side.
                hasty = dataclasses.replace(plan, waits_for_engines=False, has_live_source=False)
                _prepare(with_models, hasty)
            _prepare(with_models, plan)
        finally:
            meanwhile.result()
        return plan

    def free_memory(self) -> None:
        with contextlib.suppress(DeviceError):  # after a sticky error, nothing can be freed
            for device in self._budgets:
                destroy_idle_decoders()
                device.free_idle_memory()


def room_for(readers: Sequence[Reader], stages: Sequence[Stage], plan: Plan) -> float:
    """The memory that is left for decoders. Raises if those that cannot wait need more."""
    room = _room_on_gpu(readers, stages, plan) if plan.device is not CPU else math.inf
    if plan.in_step:
        room = min(room, memory.host_bytes()) if plan.device is CPU else room
        memory.check_fit_in_step(readers, room)
    return room


def _room_on_gpu(readers: Sequence[Reader], stages: Sequence[Stage], plan: Plan) -> float:
    models = [model for stage in stages for model in stage.loaded_models()]
    taken = sum(model.gpu_bytes for model in models)
    builders = sum(model.is_building for model in models)
    taken += memory.BUILDER_BYTES * min(builders, memory.builders_at_once(plan.gpu_bytes))

    def room() -> int:
        in_flight = memory.frames_bytes(plan.frames_per_batch, readers)
        return memory.room_for_sources(plan.gpu_bytes, taken, in_flight)

    cameras = [reader for reader in readers if reader.is_live]
    if memory.cameras_that_fit(cameras, room()) < len(cameras):
        probe_all(cameras, 0, lambda reader: reader.measure())  # they may be smaller than usual
    memory.check_cameras_fit(readers, room())
    return room()


def _prepare(stages: Sequence[Stage], plan: Plan) -> None:
    with plan.device:
        for stage in stages:
            stage.prepare(plan)
