"""Serves a model from ONNX Runtime while its TensorRT engine is built, and then changes over."""

import dataclasses
import logging
import time

from cotenant.backends.tensorrt.from_onnx import EngineMissingError
from cotenant.device.quiet import may_capture_in_mid_run
from cotenant.device.selection import choose_device
from cotenant.errors import CotenantError, MissingExtraError, ModelError
from cotenant.locks import ForkAwareLock
from cotenant.picture_models.builder import Builder
from cotenant.picture_models.slots import Order, Slots
from cotenant.runtime.memory import BUILDER_BYTES, builders_at_once
from cotenant.runtime.stage import Plan

log = logging.getLogger(__name__)


class Changeover:
    """The slots of one model and picture size. Use them only under `lock`, a batch at a time."""

    def __init__(self, lock: ForkAwareLock) -> None:
        self.slots = Slots()
        self.history = ""  # what ran when, for the placement
        self.picture_count = 0  # or crops, that it has run on
        self._lock = lock
        self._builder: Builder | None = None
        self._is_on_cpu = self.is_standing_in = self._lacks_graph = False

    @property
    def is_building(self) -> bool:
        return self._builder is not None

    def load(self, order: Order, plan: Plan) -> None:
        """Call this without `lock`."""
        self._order = order
        builder = self._builder
        if builder and (plan.waits_for_engines or (self._is_on_cpu and plan.has_live_source)):
            builder.wait()
        with self._lock:
            if plan.waits_for_engines and (self.is_standing_in or self._lacks_graph):
                self.slots.close()  # what the builder could not give is tried here, or raises
                self._is_on_cpu = self.is_standing_in = self._lacks_graph = False
                self.history = ""
            if self.is_standing_in:
                return
            may_stand_in = order.options.backend == "auto" and not plan.waits_for_engines
            try:
                self.slots.load(order.with_options(may_build=not may_stand_in))
            except EngineMissingError:
                if not self._start_stand_in(order, plan):
                    log.warning(
                        "%s must wait for its TensorRT engine, which is built once.",
                        order.onnx.name,
                    )
                    self.slots.load(order)

    def close(self) -> None:
        if builder := self._builder:
            builder.stop()
        with self._lock:
            self._builder = None
            self.slots.close()

    def _start_stand_in(self, order: Order, plan: Plan) -> bool:
        # The CPU could not keep up with cameras. A small card has no room for two copies.
        devices = (
            [choose_device(order.options.device).device.name]
            if plan.gpu_bytes >= 3 * BUILDER_BYTES
            else []
        )
        devices += ["cpu"] if order.options.device == "auto" and not plan.has_live_source else []
        small = dataclasses.replace(order, batches=(min(order.batches),))
        for device in devices:
            try:
                self.slots.load(
                    small.with_options(device=device, backend="onnxruntime", precision="fp32")
                )
            except (ModelError, MissingExtraError) as error:
                log.debug("ONNX Runtime cannot stand in on %s: %s", device, error)
                continue
            self._is_on_cpu, self.is_standing_in = device == "cpu", True
            self._stand_in, self._started_at = f"ONNX Runtime on {device}", time.monotonic()
            self.history = f"{self._stand_in} stands in while its TensorRT engine is built."
            log.info("%s: %s", order.onnx.name, self.history)
            self._builder = Builder(order, self._change_over, builders_at_once(plan.gpu_bytes))
            return True
        return False

    def _change_over(self, failure: Exception | None) -> None:
        name, ready = self._order.onnx.name, None
        if failure is None:
            order = self._order.with_options(may_build=False, cuda_graph=may_capture_in_mid_run())
            try:
                ready = Slots().load(order)
            except (CotenantError, EngineMissingError) as error:
                failure = error
        with self._lock:
            self._builder = None
            if ready is None:
                cause = str(failure).rstrip(".") or "it did not reach the cache"
                self.history = f"It stays in {self._stand_in}, with no TensorRT engine: {cause}."
                log.warning("%s: %s", name, self.history)
                return
            stand_in, self.slots, self.is_standing_in = self.slots, ready, False
            seconds = time.monotonic() - self._started_at
            self._lacks_graph = not order.options.cuda_graph
            self.history = (
                f"{self._stand_in} ran its first pictures, {self.picture_count} in all, in the "
                f"{seconds:.0f} s that its engine took to build."
            ) + " It has no CUDA graph until the next start." * self._lacks_graph
        log.info("%s has changed over. %s", name, self.history)
        stand_in.close()
