"""One frame of a source."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from cotenant.data.kept_packets import Origin
from cotenant.vision.drawing import Outline
from cotenant.vision.marks import Hiding, Mark
from cotenant.vision.picture import Picture

if TYPE_CHECKING:
    from cotenant.data.objects import Objects
    from cotenant.data.reader import Reader


@dataclass(eq=False)
class Frame:
    reader: Reader
    index: int
    time_seconds: float
    picture: Picture | None  # as decoded; None once let go, or if the source has no pictures
    arrived_at: float = 0.0  # on `time.monotonic`, for live sources
    edits: tuple[Mark, ...] = ()  # painted on every copy of the picture that is handed out
    replay: Callable[[int], Picture | None] | None = None  # a quicker way back to it than seeking
    origin: Origin | None = None  # if the reader keeps packets; it holds all later ones in memory
    timestamp: datetime | None = None  # when a live frame arrived, in UTC
    run_id: str | None = None  # for a live frame
    size: tuple[int, int] = (0, 0)  # the picture's width and height, which outlast it
    outlines: tuple[Outline, ...] = ()  # its source's lines, zones and region, for `plot`
    is_predicted: bool = False  # the detector passes it over, and the tracker predicts its objects
    hidings: tuple[Hiding, ...] = ()  # in force for it, and so for objects that it is given later
    hidden_labels: frozenset[str] = frozenset()  # of objects whose attributes `plot` leaves out
    # Its objects as the tracker got them, if a stage has "detections" in its `may_read`.
    detections: Objects | None = None

    def __post_init__(self) -> None:
        if self.picture:
            self.size = self.picture.layout.width, self.picture.layout.height

    @property
    def source(self) -> str:
        return self.reader.name

    def copy(self) -> Frame:
        return Frame(**vars(self))

    def read_picture(self) -> Picture:
        """The picture as it was decoded. One that has been let go is decoded again."""
        picture = self.picture or (self.replay(self.index) if self.replay else None)
        return picture or self.reader.read_again(self.index, self.time_seconds)
