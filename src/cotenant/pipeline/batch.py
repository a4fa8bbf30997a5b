"""What moves from stage to stage."""

from __future__ import annotations

import copy
import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from cotenant.device.stream import Device
from cotenant.video.source import Frame, Source
from cotenant.vision.picture import Picture

if TYPE_CHECKING:
    from cotenant.models.model import Placement

ACTIONS = "actions"  # the attribute that results show apart from the others

Memory = TypeVar("Memory")


@dataclass(slots=True)
class Objects:
    """The objects of many frames, a row each, so that a stage works once for each batch."""

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int32]
    landmarks: NDArray[np.float32] | None = None
    embeddings: NDArray[np.float32] | None = None  # zeros for an object that was not embedded
    track_ids: NDArray[np.int64] | None = None
    attributes: dict[str, NDArray[np.object_]] | None = None  # from the stages after tracking

    @classmethod
    def none(cls) -> Objects:
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32))

    @classmethod
    def joined(cls, parts: Sequence[Objects]) -> Objects:
        columns: Any = zip(*(map(part.__getattribute__, _ARRAYS) for part in parts), strict=True)
        arrays: Any = [None if each[0] is None else np.concatenate(each) for each in columns]
        whole = cls(*arrays)
        for name in dict.fromkeys(name for part in parts for name in part.attributes or ()):
            whole.add_attribute(name)[:] = np.concatenate([p.add_attribute(name) for p in parts])
        return whole

    def __getitem__(self, rows: Any) -> Objects:
        # Spelled out, since this runs for every frame.
        return Objects(
            self.boxes[rows],
            self.scores[rows],
            self.class_ids[rows],
            None if self.landmarks is None else self.landmarks[rows],
            None if self.embeddings is None else self.embeddings[rows],
            None if self.track_ids is None else self.track_ids[rows],
            self.attributes and {name: each[rows] for name, each in self.attributes.items()},
        )

    def add_attribute(self, name: str) -> NDArray[np.object_]:
        """The column of this name, which holds None for every object if it is new."""
        self.attributes = self.attributes or {}
        if name not in self.attributes:
            self.attributes[name] = np.full(len(self.scores), None, object)
        return self.attributes[name]


_ARRAYS = ("boxes", "scores", "class_ids", "landmarks", "embeddings", "track_ids")


class Batch:
    """Frames from any sources, each source's in order. Frame f has rows offsets[f:f + 2]."""

    def __init__(self, frames: list[Frame]) -> None:
        self.frames = frames
        self.objects = Objects.none()
        self.offsets = np.zeros(len(frames) + 1, np.int64)
        self.camera_motions: NDArray[np.float64] | None = None  # [frames, 2, 3]

    @property
    def pictures(self) -> list[Picture]:
        return [frame.picture for frame in self.frames if frame.picture]

    def set_objects(self, objects: Objects, counts: Any) -> None:
        self.objects = objects
        np.cumsum(counts, out=self.offsets[1:])

    def frame_of_each_object(self) -> NDArray[np.intp]:
        return _frame_of_each_row(self.offsets)

    def by_source(self) -> Iterator[tuple[Source, int, int]]:
        """Each run of frames from one source, as its first position and the one after its last."""
        start = 0
        for source, frames in itertools.groupby(self.frames, lambda frame: frame.source):
            stop = start + len(list(frames))
            yield source, start, stop
            start = stop


@numba.njit(cache=True)  # so as to keep the GIL, which NumPy would give up at every step
def _frame_of_each_row(offsets: Any) -> Any:
    frames = np.empty(offsets[-1], np.intp)
    for frame in range(len(offsets) - 1):
        frames[offsets[frame] : offsets[frame + 1]] = frame
    return frames


@dataclass(frozen=True)
class Plan:
    """What stages are told before a run, so that all loading and capturing is done by then."""

    device: Device  # where frames are decoded to
    frames_per_batch: int
    batches_vary: bool  # whether batches will often be far from full
    sample: Picture | None  # on that device, to check rewrites with
    frame_sizes: frozenset[tuple[int, int]]


class StageModel(Protocol):
    """What a pipeline and its summary know of a stage's model."""

    device: Device
    notes: list[str]

    @property
    def placement(self) -> Placement | None: ...

    def close(self) -> None: ...


class Stage(ABC):
    """One step of a pipeline. It has a thread to itself, and gets batches in order."""

    name: str
    models: Sequence[StageModel] = ()

    def for_run(self) -> Stage:
        """The stage to use in one run. Runs share models, and nothing else."""
        return self

    @abstractmethod
    def prepare(self, plan: Plan) -> None: ...

    @abstractmethod
    def process(self, batch: Batch) -> None:
        """Change `batch.objects`. All work on the pictures must be done by the return."""


class StageWithMemory(Stage, Generic[Memory]):
    """Keeps something of each source from one batch to the next."""

    memories: weakref.WeakKeyDictionary[Source, Memory]

    def for_run(self) -> Stage:
        stage = copy.copy(self)
        stage.memories = weakref.WeakKeyDictionary()
        return stage
