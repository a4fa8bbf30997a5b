"""Inputs on which a check can see a fault: not blank, and not the same for every item."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cotenant.graph.agreement import Difference, HostTensors, generated_inputs
from cotenant.graph.tensor_error import Values
from cotenant.tensors import Shape, TensorSpec

SCALES = (1.0, 255.0)  # no file tells which of the two its model expects
ITEMS_CHECKED = 3  # a first, a middle and a last
_GUESSED_SIZE = 64  # a multiple of any usual stride
_MOST_CHANNELS = 4


def guessed_shape(declared: Sequence[int | None]) -> Shape:
    """With a size for each free dimension. A free batch has one item."""
    return tuple(size or (_GUESSED_SIZE if axis else 1) for axis, size in enumerate(declared))


def trial_differences(
    example: HostTensors, difference_on: Callable[[HostTensors], Difference]
) -> Iterator[Difference]:
    """On the example, or on generated values if it is blank or the model is silent on it."""
    found = difference_on(example)
    if not found.is_broken and (found.is_blind or _is_blank(example)):
        yield from (difference_on(generated_like(example, scale)) for scale in SCALES)
    elif found.is_faint:
        # In the other range a sound model may overflow, and the example has spoken for it.
        other = difference_on(generated_like(example, _likeliest_first(example)[0]))
        yield found if other.is_blind else other
    else:
        yield found


def generated_scene() -> Values:
    """An RGB picture, for when there is no real one."""
    spec = TensorSpec("scene", np.dtype(np.float32), ())
    scene = generated_inputs([spec], {"scene": (1, 360, 640, 3)}, scale=255)["scene"]
    return scene[0].astype(np.uint8)


def generated_like(sample: HostTensors, scale: float) -> HostTensors:
    """With generated values for its data. Integers are kept, since they may be sizes or indices."""
    specs = [TensorSpec(name, a.dtype, a.shape) for name, a in sample.items() if _is_data(a)]
    return sample | generated_inputs(
        specs, {s.name: sample[s.name].shape for s in specs}, scale=scale
    )


def distinct_items(array: Values, count: int) -> Values:
    """`count` items. Where they would repeat, each is shifted and dimmed in its own way."""
    items: list[Values] = []
    for index in range(count):
        item = array[index % len(array)]
        if any(np.array_equal(item, earlier) for earlier in items):
            for axis, size in enumerate(item.shape):
                item = np.roll(item, size * index // (count + 1) * (size > _MOST_CHANNELS), axis)
            if _is_data(array):
                item = (item * (1 - index / count / 2)).astype(array.dtype)
        items.append(item)
    return np.stack(items)


def distinct_batches(sample: HostTensors, count: int) -> Iterator[HostTensors]:
    """Batches of items that differ, however bland `sample` is: the last item is generated."""
    batch = {name: distinct_items(array, count) for name, array in sample.items()}
    likely, unlikely = _likeliest_first(batch)
    generated = generated_like(batch, likely)
    if _is_blank(sample):  # zeros stay zeros, and would leak into another item unseen
        batch = generated
    yield {name: np.concatenate([a[:-1], generated[name][-1:]]) for name, a in batch.items()}
    yield generated_like(batch, unlikely)


def _likeliest_first(sample: HostTensors) -> tuple[float, ...]:
    is_large = any(a.dtype.kind == "f" and a.max(initial=0) > 16 for a in sample.values())
    return SCALES[::-1] if is_large else SCALES


def _is_data(array: Values) -> bool:
    return array.dtype.kind == "f" or array.dtype == np.uint8


def _is_blank(sample: HostTensors) -> bool:
    data = [array for array in sample.values() if _is_data(array) and array.size > 1]
    return bool(data) and all(array.min() == array.max() for array in data)
