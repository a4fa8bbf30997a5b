"""Loads a model for the few batch sizes at which a stage calls it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from cotenant.backends.options import LoadOptions
from cotenant.backends.tensorrt.library import has_full_tensorrt
from cotenant.device.exchange import Tensors
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.errors import ModelError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.loading import load_with
from cotenant.models.model import Model, residency_of
from cotenant.models.rewrite_check import BatchRewriteError
from cotenant.picture_models.picture_input import PictureInput
from cotenant.tensors import ShapeRange
from cotenant.vision.preprocessing import Size

GRAPH_COUNT = 2  # a stage has a large batch, and perhaps a small one

_CPU_BATCH = 4  # more would only push the activations out of the processor's cache


@dataclass(frozen=True)
class Slot:
    """A model with the input arrays for one batch size."""

    model: Model
    batch: int
    inputs: Tensors
    takes_fewer: bool


@dataclass(frozen=True)
class Order:
    """All that it takes to load an ONNX model for pictures of one size, here or in a builder."""

    onnx: OnnxModel
    options: LoadOptions
    input: PictureInput
    size: Size
    batches: tuple[int, ...]
    largest_batch: int  # that any run on this card will ask for
    examples: Mapping[int, HostTensors | None]  # by the number of pictures in each

    def with_options(self, **changes: object) -> "Order":
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))  # type: ignore[arg-type]

    @property
    def wants_one_engine(self) -> bool:
        """Not with TensorRT-RTX, which builds in seconds and runs a free batch more slowly."""
        is_on_gpu = choose_device(self.options.device).device is not CPU
        return is_on_gpu and self.options.backend != "onnxruntime" and has_full_tensorrt()


@dataclass
class Slots:
    """One model for every batch size if TensorRT can build that, and otherwise one for each."""

    by_batch: dict[int, Slot] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _engine: Model | None = None
    _has_tried_engine: bool = False
    _can_rewrite_batch: bool = True

    def load(self, order: Order) -> "Slots":
        """Serve the order's batch sizes. If that fails, what was loaded is closed."""
        with contextlib.ExitStack() as unless_loaded:
            unless_loaded.callback(self.close)
            if not self._has_tried_engine and order.wants_one_engine:
                self._has_tried_engine = True
                self._try_one_engine(order)
            elif self._engine:
                self._fill_from(self._engine, order)
            if not self._engine:
                self._load_each(order)
            unless_loaded.pop_all()
        return self

    def models(self) -> set[Model]:
        return {slot.model for slot in self.by_batch.values()}

    def close(self) -> None:
        for model in filter(None, [self._engine, *self.models()]):
            model.close()
        self.by_batch, self._engine, self._has_tried_engine = {}, None, False

    def _try_one_engine(self, order: Order) -> None:
        """It is the same engine whatever the sources are, so it is built once for a card."""
        ends = (order.input.blank(batch, order.size) for batch in (1, order.largest_batch))
        least, most = ({name: array.shape for name, array in each.items()} for each in ends)
        options = dataclasses.replace(
            order.options,
            backend="tensorrt",
            shapes={name: ShapeRange(least[name], most[name], most[name]) for name in most},
            example_inputs=order.examples[2],
            graph_count=GRAPH_COUNT,
        )
        try:
            self._engine = load_with(order.onnx, options)
            self._fill_from(self._engine, order)
        except ModelError:  # a fixed batch may do, and if not, that says why
            self.close()
            self._has_tried_engine = True

    def _fill_from(self, engine: Model, order: Order) -> None:
        batches = {min(batch, engine_batch(engine, order.input)) for batch in order.batches}
        self.by_batch = {}  # first, so that the memory of other sizes is free
        for batch in sorted(batches):
            self.by_batch[batch] = slot_for(engine, order.input, order.size, batch, is_ours=True)

    def _load_each(self, order: Order) -> None:
        is_on_cpu = choose_device(order.options.device).device is CPU
        fixed = order.input.fixed_batch
        for wanted in order.batches:
            batch = min(_CPU_BATCH, order.largest_batch) if is_on_cpu else wanted
            batch = fixed if fixed and (is_on_cpu or not self._can_rewrite_batch) else batch
            if batch in self.by_batch:
                continue
            blank = order.input.blank(batch, order.size)
            shapes = {name: ShapeRange.exactly(array.shape) for name, array in blank.items()}
            options = dataclasses.replace(
                order.options,
                shapes={} if is_on_cpu and not fixed else shapes,
                example_inputs=order.examples[batch if batch == fixed else 2],
            )
            try:
                model = load_with(order.onnx, options)
            except BatchRewriteError as error:
                self._can_rewrite_batch = False
                self.notes.append(
                    f"{error} Until then it is called for every {fixed} "
                    "instead of once a batch, which is several times slower."
                )
                self._load_each(order)
            else:
                takes_fewer = is_on_cpu and not fixed
                slot = slot_for(model, order.input, order.size, batch, is_ours=True)
                self.by_batch[batch] = dataclasses.replace(slot, takes_fewer=takes_fewer)


def slots_of_loaded(
    model: Model, picture: PictureInput, size: Size, batches: tuple[int, ...], largest: int
) -> Iterator[Slot]:
    """For a model that is not loaded again for each batch size."""
    runner = residency_of(model).runner
    is_on_cpu, allowed = runner.stream.device is CPU, runner.shape_ranges.get(picture.spec.name)
    wanted = {min(_CPU_BATCH, largest)} if is_on_cpu else set(batches)
    if allowed:
        wanted = {min(max(each, allowed.smallest[0]), allowed.largest[0]) for each in wanted}
    for batch in {picture.fixed_batch} if picture.fixed_batch else wanted:
        slot = slot_for(model, picture, size, batch, is_ours=False)
        yield dataclasses.replace(slot, takes_fewer=is_on_cpu and not picture.fixed_batch)


def engine_batch(engine: Model, picture: PictureInput) -> int:
    allowed = residency_of(engine).runner.shape_ranges.get(picture.spec.name)
    return allowed.largest[0] if allowed else 1


def slot_for(model: Model, picture: PictureInput, size: Size, batch: int, *, is_ours: bool) -> Slot:
    """`is_ours` says that nobody else calls the model, so its graph's own inputs can be filled."""
    residency = residency_of(model)
    with residency.locked() as runner, runner.stream as stream:
        inputs = {name: stream.upload(array) for name, array in picture.blank(batch, size).items()}
        if stream.device is not CPU:
            residency.run_checked(inputs)  # warms up, and captures
            stream.synchronize()
        inputs = (is_ours and runner.fixed_inputs) or inputs
        stream.free_unused()
    return Slot(model, batch, inputs, takes_fewer=False)


def calls_for(slots: Mapping[int, Slot], count: int) -> Iterator[tuple[Slot, int]]:
    """Split `count` items into calls. A batch is padded only if it is at least half full."""
    batches = sorted(slots)
    while count:
        batch = max((each for each in batches if each <= 2 * count), default=batches[0])
        batch = min((each for each in batches if count <= each <= batch), default=batch)
        yield slots[batch], min(count, batch)
        count -= min(count, batch)
