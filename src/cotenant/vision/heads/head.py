"""What a detector family must say: which outputs are its own, and how they become boxes."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from cotenant.device.exchange import Tensors
from cotenant.device.stream import CPU, Array, Device, Stream
from cotenant.tensors import Shape, TensorSpec, format_shape
from cotenant.vision.labels import literal
from cotenant.vision.nms import Candidates
from cotenant.vision.preprocessing import BYTES, Preprocessing, Size

CHOOSING_OPERATORS = frozenset({"NonMaxSuppression", "TopK"})


class Evidence(Protocol):
    """What a model makes of a scene with no objects in it. None where that cannot be had."""

    def outputs(self, preprocessing: Preprocessing) -> Mapping[str, NDArray[Any]] | None: ...

    def suits(self, preprocessing: Preprocessing) -> bool | None: ...


@dataclass(frozen=True)
class Signature:
    """What can be seen of a detector from outside."""

    input_size: Size
    outputs: Mapping[str, Shape]  # for an input of that size
    metadata: Mapping[str, Any]
    input_names: Collection[str] = ()
    integer_outputs: Collection[str] = ()
    operators: Collection[str] = ()  # of its graph, if it has one
    trial: Evidence | None = None

    def tried(self, name: str | None = None) -> NDArray[Any] | None:
        """An output for the trial's scene. By default, the first."""
        if self.trial is None:
            return None
        outputs = self.trial.outputs(BYTES if self.trial.suits(BYTES) else Preprocessing())
        return outputs[name or next(iter(self.outputs))] if outputs else None

    @property
    def name_count(self) -> int | None:
        """How many classes its metadata names."""
        names = literal(self.metadata, "names")
        return len(names) if names and isinstance(names, list | dict) else None

    @property
    def chooses_boxes(self) -> bool:
        """Whether its graph picks among its candidates, as one that is end to end does."""
        return not CHOOSING_OPERATORS.isdisjoint(self.operators)

    @property
    def only_output(self) -> Shape:
        """The shape of the output, or () if there are several."""
        return next(iter(self.outputs.values())) if len(self.outputs) == 1 else ()

    def __str__(self) -> str:
        return ", ".join(f"{name} {format_shape(shape)}" for name, shape in self.outputs.items())


class Head(ABC):
    family: str
    preprocessing: Preprocessing
    assumption: str = ""  # what no file shows, for the announcement
    score_threshold: ClassVar[float] = 0.25
    score_floor: ClassVar[float] = 0.0  # what scores less is of no use even to a tracker
    iou_threshold: float = 0.45
    labels: ClassVar[tuple[str, ...]] = ()  # if every model of the family has the same
    landmark_count = 0
    figures: tuple[str, ...] = ()  # which of the columns keypoints, corners and polygons it fills
    class_count: int | None = None  # None if the model gives class numbers, and so hides it

    def __init__(self, signature: Signature) -> None:  # noqa: B027
        """Only for a signature that it `can_read`."""

    @classmethod
    @abstractmethod
    def can_read(cls, signature: Signature) -> bool:
        """Whether the outputs have this family's layout."""

    @classmethod
    def is_likely(cls, signature: Signature) -> bool:
        """Given `can_read`, whether to take this family without being told."""
        return True

    @classmethod
    def is_possible(cls, signature: Signature) -> bool:
        """Given `can_read`, whether to suggest this family when none is likely."""
        return True

    def fault(self, signature: Signature) -> str | None:
        """What a trial run shows to be at odds with this layout, though the shapes fit."""
        return None

    def is_fed_rightly(self, signature: Signature) -> bool:
        """Whether to trust its usual pre-processing, for a model whose graph does not tell."""
        return True

    def phantoms(self, signature: Signature, preprocessing: Preprocessing) -> int:
        """How many objects it sees in the trial's scene. Too large a range makes it see many."""
        if not (outputs := signature.trial and signature.trial.outputs(preprocessing)):
            return 0
        found = self.decode(dict(outputs), signature.input_size, CPU.stream())
        objectness = 1 if found.objectness is None else found.objectness[0]
        return int((found.scores[0].max(axis=1) * objectness > self.score_threshold).sum())

    def batched(self, outputs: Tensors, count: int, stream: Stream) -> Tensors:
        """For outputs that do not show how many pictures they are of: at most `count` matter."""
        return outputs

    @abstractmethod
    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        """Use `stream.xp`, so that the same code serves the CPU and the GPU."""

    def size_for(self, width: int, height: int) -> Size:
        """The input for a frame of this size, if the model takes any size."""
        return DEFAULT_SIZE


DEFAULT_SIZE = (640, 640)


def grid_shape(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


@functools.lru_cache(maxsize=16)
def grid_cells(size: Size, strides: tuple[int, ...], device: Device, repeats: int = 1) -> Array:
    """The column, row and stride of each cell, `repeats` times in a row."""
    grids = []
    for stride in strides:
        rows, columns = np.indices(grid_shape(size, stride)).reshape(2, -1)
        grids.append(np.column_stack([columns, rows, np.full_like(rows, stride)]))
    return device.constant(np.concatenate(grids).repeat(repeats, axis=0).astype(np.float32))


def sigmoid(logits: Array, stream: Stream) -> Array:
    return stream.xp.tanh(logits / 2) / 2 + 0.5  # which cannot overflow


def to_pixels(boxes: Array, size: Size) -> Array:
    """Scales boxes from 0 to 1, in place."""
    boxes[..., 0::2] *= size[1]
    boxes[..., 1::2] *= size[0]
    return boxes


def corners(centres: Array, extents: Array, stream: Stream) -> Array:
    half = extents / 2
    return stream.xp.concatenate([centres - half, centres + half], axis=-1)


def side_input(spec: TensorSpec, size: Size) -> NDArray[Any] | None:
    """One item of an input that a detector takes beside its picture, if it is a known one."""
    if spec.name == "pixel_mask" and len(spec.shape) == 3:
        return np.ones((spec.shape[1] or size[0], spec.shape[2] or size[1]), spec.dtype)
    if spec.name == "orig_target_sizes" and len(spec.shape) == 2:
        return np.array(size[::-1], spec.dtype)  # so that boxes come in pixels of the input
    return None
