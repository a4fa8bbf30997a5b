"""`cotenant.Stage`, and what a stage is told before it starts."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from cotenant.backends.options import LoadOptions
from cotenant.data.batch import Batch
from cotenant.data.event import Event
from cotenant.data.reader import Reader
from cotenant.device.stream import Device
from cotenant.errors import UsageError
from cotenant.models.model import Placement
from cotenant.runtime.summary import Counts
from cotenant.vision.labels import wanted_classes
from cotenant.vision.picture import Picture

# "gathered" comes last, and in a cluster it is where the results of all workers meet.
Place = Literal["before_tracker", "after_tracker", "gathered"]
PICTURE = "picture"  # in `reads`, beside the names of columns
DETECTIONS = "detections"  # in `may_read`, for `frame.detections`


@dataclass(frozen=True)
class Setup:
    """What a stage is told once, when its pipeline opens it."""

    options: LoadOptions  # the pipeline's, for the models that do not say otherwise
    earlier: Sequence[Stage]
    classes: Sequence[str | int] | None = None  # that the pipeline keeps of its detector's

    @property
    def labels(self) -> list[str]:
        """Those that the earlier stages may give an object."""
        return [label for stage in self.earlier for label in stage.adds_labels]

    @property
    def has_faces(self) -> bool:
        return any(stage.adds_landmarks == 5 for stage in self.earlier)

    def is_written(self, column: str) -> bool:
        return any(column in (stage.writes or ()) for stage in self.earlier)

    def labels_of(self, classes: Sequence[str | int] | None) -> frozenset[str] | None:
        """The labels that a user means by these names or numbers. None stands for all."""
        if classes is None:
            return None
        labels = self.labels
        try:
            return frozenset(itertools.compress(labels, wanted_classes(classes, labels)))
        except UsageError as error:
            if not classes:
                raise
            raise UsageError(f"{error} A stage knows the classes of earlier stages only.") from None

    def labels_for(self, reader: Reader) -> frozenset[str]:
        """Those of `labels` that no `classes` or `keep` drops from this source's objects."""
        is_recorded = reader.settings.detections is not None
        classes = None if is_recorded else reader.settings.classes or self.classes
        labels: set[str] = set()
        for stage in self.earlier:
            if stage.adds_labels:
                labels.update(kept_labels(stage, classes))
                classes = None  # they are for the first detector alone
        return frozenset(labels)


@dataclass(frozen=True)
class Plan:
    """What a stage is told before each run, so that all loading and capturing is done by then."""

    device: Device  # where frames are decoded to
    frames_per_batch: int
    batches_vary: bool  # whether batches will often be far from full
    sample: Picture | None  # on that device, to check rewrites with
    frame_sizes: frozenset[tuple[int, int]]
    gpu_bytes: int = 0  # that the pipeline may use in all; 0 on the CPU
    has_live_source: bool = False
    waits_for_engines: bool = False  # rather than begin on a slower backend
    in_step: bool = False  # whether some stage needs all sources to be read together


class StageModel(Protocol):
    """What a pipeline and its summary know of a stage's model."""

    device: Device

    @property
    def notes(self) -> list[str]: ...

    @property
    def gpu_bytes(self) -> int: ...

    @property
    def is_building(self) -> bool: ...

    @property
    def placement(self) -> Placement | None: ...

    def close(self) -> None: ...


class Stage(ABC):
    """One step of a pipeline. It works beside the others, and processes batches in order.

    Only `process` must be written.
    """

    name: str = ""  # in the summary; by default, the name of the class
    place: Place = "after_tracker"
    reads: Sequence[str] = ()  # columns, and "picture"; checked before the run
    may_read: Sequence[str] = ()  # columns that are made for it if they can be
    writes: Sequence[str] | None = None  # None if it does not say
    adds_labels: Sequence[str] = ()  # of the objects that it adds, for later stages' `classes`
    adds_landmarks: int = 0  # how many each of those objects has
    in_step: bool = False  # all sources are read together, and their frames come in order of time
    takes_empty_batches = False  # whether `process` also gets those with only events and ends
    batches_at_once: int = 1  # how many threads call `begin`, each with another batch

    @abstractmethod
    def process(self, batch: Batch) -> Iterable[Batch] | None:
        """Change `batch`, and return None to pass it on.

        To hold batches back, return those that are to go on now, which may be none. A batch
        without frames comes here only while the stage holds some, or if it asks for them.
        """

    def begin(self, batch: Batch) -> None:  # noqa: B027
        """Change `batch` before `process` gets it, in ways that need no state and no order."""

    def open(self, setup: Setup) -> Stage:
        """Return the stage that this pipeline is to use: this one, or a copy with its models."""
        return self

    def accept(self, reader: Reader) -> None:  # noqa: B027
        """Raise if this source cannot be served. Nothing of it has been read yet."""

    def prepare(self, plan: Plan) -> None:  # noqa: B027
        pass

    def track_ended(self, batch: Batch, end: Event) -> None:  # noqa: B027
        """Called after `process`, once for each track. Events may be added to `batch`."""

    def source_ended(self, batch: Batch, source: str) -> None:  # noqa: B027
        """Called after the source's last frame and tracks. Its state is then dropped."""

    def finish(self) -> Iterable[Batch]:
        """The batches that are still held back when the run ends."""
        return ()

    def counts(self) -> Counts:
        """What the stage has counted in this run, for the summary. Any thread may ask."""
        return {}

    def loaded_models(self) -> Sequence[StageModel]:
        """Those that the summary is to describe, and that are closed with the pipeline."""
        return ()

    def close(self) -> None:  # noqa: B027
        """Called when the pipeline is closed."""


def kept_labels(stage: Stage, classes: Sequence[str | int] | None = None) -> list[str]:
    """Those that it adds, within its `keep` if it has that option, and else within `classes`."""
    if not stage.adds_labels:
        return []
    wanted = wanted_classes(getattr(stage, "keep", classes), stage.adds_labels)
    return list(itertools.compress(stage.adds_labels, wanted))


def name_of(stage: Stage) -> str:
    return stage.name or type(stage).__name__
