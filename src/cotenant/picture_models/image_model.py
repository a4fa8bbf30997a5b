"""Runs a model on regions of pictures, in batches of the few sizes that it is loaded for."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.backends.options import ONNX_BACKENDS, LoadOptions
from cotenant.device.quiet import may_capture_in_mid_run
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU, Array, Device, Stream
from cotenant.errors import ModelError
from cotenant.graph.agreement import HostTensors, cycle_rows
from cotenant.graph.int8 import Quantised, is_quantised
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.trial_inputs import generated_scene
from cotenant.locks import ForkAwareLock
from cotenant.models.framework_sources import describes_its_inputs
from cotenant.models.int8.rewrite import quantised_for
from cotenant.models.loading import load_with, resolve
from cotenant.models.model import Model, Placement, residency_of
from cotenant.picture_models.changeover import Changeover
from cotenant.picture_models.picture_input import PictureInput
from cotenant.picture_models.rehearsal import Finish, Rehearsal
from cotenant.picture_models.slots import Order, Slot, calls_for, slots_of_loaded
from cotenant.picture_models.trial import graph_of
from cotenant.picture_models.true_batch import true_batch
from cotenant.runtime.memory import WORKSPACE_BYTES, largest_batch
from cotenant.runtime.stage import Plan
from cotenant.tensors import Shape
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import Preprocessing, Regions, Size, box_regions
from cotenant.vision.warp import to_rgb, warp

log = logging.getLogger(__name__)

_BLANK_DEVIATION = 8  # of 255; a frame with less contrast would show a check nothing


class ImageModel:
    preprocessing: Preprocessing  # set by the stage, once it has seen what the model is

    def __init__(self, source: Any, options: LoadOptions, input_size: Size | None) -> None:
        self._loaded: list[Model] = []  # by us, to be closed by us
        self._source = self._open(source, options, input_size)
        described: Any = self._source
        if isinstance(described, Model):
            self._options, self.name = residency_of(described).options, residency_of(described).name
            described = residency_of(described).runner
            self.device: Device = described.stream.device
        else:
            self.name = described.name
            self.device = choose_device(self._options.device).device
        self.outputs, self.metadata = described.outputs, described.metadata
        self.input = PictureInput.find(self.name, described.inputs)
        self.fixed_size = self.input.size(input_size)
        self._true_batch = true_batch(graph_of(self._source), self.metadata, self.input)
        self._batches: Sequence[int] = ()
        self._onnx_slots: dict[Size, Changeover] = {}
        self._other_slots: dict[Size, dict[int, Slot]] = {}
        self._lock, self._loading = ForkAwareLock(), ForkAwareLock()
        self.quantised: Quantised | None = None
        self.rehearsal: Rehearsal | None = None  # takes its calls until it is calibrated for INT8
        onnx = self._source if isinstance(self._source, OnnxModel) else None
        if onnx and self._options.precision == "int8" and not is_quantised(onnx):
            if isinstance(source, Model):
                self.quantised = quantised_for(onnx, self._options)
            else:
                self.rehearsal = Rehearsal(onnx, self._options, self.input, self._cut)

    def _open(self, source: Any, options: LoadOptions, input_size: Size | None) -> Any:
        """ONNX is kept as it is, to be loaded for each batch size. All else is loaded once."""
        self._options = options
        if isinstance(source, Model):
            residency = residency_of(source)
            if residency.onnx is None or source.placement.device == CPU.name:
                return source
            self._options = residency.options
            return residency.onnx
        source = resolve(source, options.backend)
        if isinstance(source, OnnxModel):
            return source
        if input_size and not describes_its_inputs(source):
            example = np.random.default_rng(0).random((2, 3, *input_size), np.float32)
            options = dataclasses.replace(options, example_inputs=example)
        if (
            options.precision == "int8"
            and options.backend in ONNX_BACKENDS
            and not isinstance(source, Path)
        ):
            plain: Any = {"device": "cpu", "backend": "onnxruntime", "precision": "fp32"}
            with load_with(source, dataclasses.replace(options, **plain)) as exported:
                self._options = self._options.for_export()
                return residency_of(exported).onnx
        self._loaded.append(load_with(source, options))
        return self._loaded[0]

    @property
    def source(self) -> OnnxModel | Model:
        """The graph that it loads for each batch size, or else the one loaded model."""
        return self._source

    @property
    def placement(self) -> Placement | None:
        """That of the largest batch, once one is loaded."""
        slots = [slot for size in self._sizes() for slot in self._slots(size).values()]
        if not slots:
            return None
        found = max(slots, key=lambda slot: slot.batch).model.placement
        changeovers = list(self._onnx_slots.values())
        history = [each.history for each in changeovers]
        if not any(each.is_standing_in for each in changeovers):
            history.append(found.reason)
        return dataclasses.replace(found, reason=" ".join(filter(None, history)))

    @property
    def notes(self) -> list[str]:
        notes = [note for each in list(self._onnx_slots.values()) for note in each.slots.notes]
        if self._true_batch and any(batch > self._true_batch for batch in self._batches):
            notes.append(
                f"{self.name} declares a free batch, but was exported for {self._true_batch}, so "
                "no call has more. On a GPU, an export with a larger batch is faster."
            )
        return notes

    @property
    def gpu_bytes(self) -> int:
        models = {slot.model for size in self._sizes() for slot in self._slots(size).values()}
        return sum(residency_of(model).gpu_bytes for model in models)

    @property
    def is_building(self) -> bool:
        return any(each.is_building for each in list(self._onnx_slots.values()))

    def output_shapes(self, size: Size) -> dict[str, Shape]:
        """As declared or, if the model leaves them open, as a trial run shows."""
        batch = self.input.fixed_batch or 1
        if all(spec.shape and None not in spec.shape[1:] for spec in self.outputs) and (
            self.input.size(None) or None in (spec.shape[0] for spec in self.outputs)
        ):
            return {s.name: tuple(length or batch for length in s.shape) for s in self.outputs}
        model = self._source
        if isinstance(model, OnnxModel):
            model = load_with(model, LoadOptions(device="cpu"))
        return {name: array.shape for name, array in model(self.input.blank(batch, size)).items()}

    def use(self, quantised: Quantised) -> None:
        """End the rehearsal."""
        self.quantised, self.rehearsal = quantised, None

    def prepare(self, plan: Plan, size: Size, batches: Sequence[int]) -> None:
        """Load for `size` and these batch sizes, as far as the model allows."""
        self._plan, self._batches = plan, batches
        if not self.rehearsal:
            self._load(size, cuda_graph=True)

    def map(
        self, pictures: Sequence[Picture], regions: Regions, size: Size, finish: Finish
    ) -> list[NDArray[Any]]:
        """The arrays that `finish` makes, on the host, with a row for each of the regions."""
        if self.rehearsal:
            return self.rehearsal.map(pictures, regions, size, finish)
        if not self._slots(size):
            self._load(size, cuda_graph=may_capture_in_mid_run())
        with self._lock:
            parts, streams, start = [], set(), 0
            for slot, count in calls_for(self._slots(size), len(regions)):
                residency = residency_of(slot.model)
                with residency.locked() as runner, runner.stream as stream:
                    inputs = slot.inputs
                    if slot.takes_fewer:
                        inputs = {name: array[:count] for name, array in inputs.items()}
                    chunk = regions[start : start + count]
                    self._cut(pictures, chunk, inputs[self.input.spec.name], stream)
                    results = finish(residency.run_checked(inputs), stream)
                    if len(results[0]) < count:
                        raise ModelError(
                            f"{self.name} answers for only {len(results[0])} of {count} pictures "
                            "in a batch. Export it again, with a fixed batch or a free one."
                        )
                    parts.append([stream.download(array[:count]) for array in results])
                streams.add(stream)
                start += count
            fences = [(stream, stream.fence()) for stream in streams]
            if size in self._onnx_slots:
                self._onnx_slots[size].picture_count += len(regions)
        for stream, wait in fences:  # meanwhile another thread may queue its batch
            with stream.device:
                wait()
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def close(self) -> None:
        for each in self._onnx_slots.values():
            each.close()
        with self._lock:
            self._other_slots.clear()
            for model in self._loaded:
                model.close()

    def _cut(self, pictures: Sequence[Picture], regions: Regions, out: Array, to: Stream) -> None:
        """Fill `out`, by way of the host if the pictures are on another device."""
        last = self.input.channels_last
        if to.device is self._plan.device:
            warp(to, pictures, regions, self.preprocessing, out, channels_last=last)
            return
        with self._plan.device.borrowed_stream() as near, near:
            cut = near.empty((len(regions), *out.shape[1:]), out.dtype)
            warp(near, pictures, regions, self.preprocessing, cut, channels_last=last)
            on_host = near.fetch(cut)
        out[: len(regions)] = to.upload(on_host)

    def _sizes(self) -> list[Size]:
        return [*self._onnx_slots, *self._other_slots]

    def _slots(self, size: Size) -> dict[int, Slot]:
        if size in self._onnx_slots:
            return self._onnx_slots[size].slots.by_batch
        return self._other_slots.get(size, {})

    def _load(self, size: Size, *, cuda_graph: bool) -> None:
        source, largest = self._source, largest_batch(size, self._plan.gpu_bytes)
        largest = min(largest, self._true_batch or largest)
        batches = tuple(min(batch, largest) for batch in self._batches)
        with self._loading:
            if not isinstance(source, OnnxModel):
                slots = slots_of_loaded(source, self.input, size, batches, largest)
                self._other_slots[size] = {slot.batch: slot for slot in slots}
                return
            options = dataclasses.replace(
                self._options,
                cuda_graph=cuda_graph,
                graph_count=1,
                workspace_bytes=WORKSPACE_BYTES,
                calibration=None,
                quantised=self.quantised,
            )
            examples = {n: self._example(size, n) for n in {2, self.input.fixed_batch or 2}}
            order = Order(source, options, self.input, size, batches, largest, examples)
            self._onnx_slots.setdefault(size, Changeover(self._lock)).load(order, self._plan)

    def _example(self, size: Size, count: int) -> HostTensors | None:
        """Parts of a real frame, since rounding on noise says little of rounding on pictures."""
        if (sample := self._plan.sample) is None:
            return None
        with self._plan.device.borrowed_stream() as stream, stream:
            pixels = stream.fetch(to_rgb(stream, sample))
        if pixels[::8, ::8].std(axis=(0, 1)).max() < _BLANK_DEVIATION:
            sample = Picture.of_rgb(generated_scene(), CPU.stream()).on(self._plan.device)
        width, height = sample.layout.width, sample.layout.height
        boxes = np.array([[0, 0, 1, 1], [0.3, 0.2, 0.6, 0.9]]) * (width, height, width, height)
        regions = box_regions(
            np.zeros(count), cycle_rows(boxes, count), size, self.preprocessing.resize
        )
        example = self.input.blank(count, size)
        self._cut([sample], regions, example[self.input.spec.name], CPU.stream())
        return example
