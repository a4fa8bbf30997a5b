"""`cotenant.FrameResult`."""

import functools
import io
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from cotenant.data.annotation import annotation
from cotenant.data.event import Event
from cotenant.data.frame import Frame
from cotenant.data.json_lines import frame_line, object_records
from cotenant.data.objects import NO_ROW, Column, Objects, as_list
from cotenant.data.pixels import image_of
from cotenant.device.stream import CPU
from cotenant.errors import SourceError, UsageError
from cotenant.extras import require
from cotenant.vision.canvas import rgb_picture
from cotenant.vision.marks import Mark, as_colour, path, words
from cotenant.vision.painting import paint
from cotenant.vision.polygons import Polygons, fill_polygons

_WHITE = (255, 255, 255)


class FrameResult:
    """One frame of a batch: its objects, a row each, and its events.

    Boxes are x1, y1, x2, y2 in the source's pixels.
    """

    def __init__(
        self, frame: Frame, objects: Objects, rows: slice, events: Sequence[Event] = ()
    ) -> None:
        self.frame = frame
        self.rows = rows  # where its objects are in the batch's table
        self.events = list(events)
        self.source: str = frame.source
        self.frame_index: int = frame.index
        self.time_seconds: float = frame.time_seconds
        self._objects = objects
        self._image: NDArray[np.uint8] | None = None
        self.boxes: NDArray[np.float32] = objects["box"][rows]
        self.scores: NDArray[np.float32] = objects["score"][rows]
        self.class_ids: NDArray[np.int32] = objects["class_id"][rows]
        self.track_ids: NDArray[np.int64] | None = self._own("track_id")
        self.landmarks: NDArray[np.float32] | None = self._own("landmarks")  # [objects, points, 2]

    @property
    def timestamp(self) -> datetime | None:
        """When the frame arrived, in UTC. None unless its source is live."""
        return self.frame.timestamp

    @property
    def is_predicted(self) -> bool:
        """Whether the detector passed this frame over, so that the tracker predicted its boxes."""
        return self.frame.is_predicted

    @property
    def labels(self) -> list[str]:
        return self._objects["label"][self.rows].tolist()

    @property
    def keypoints(self) -> NDArray[np.float32] | None:
        """[objects, points, 3] as x, y and a score, with NaN for an object that has none."""
        return self._own("keypoints")

    @property
    def corners(self) -> NDArray[np.float32] | None:
        """[objects, 4, 2] of turned boxes, clockwise, with NaN for an upright box."""
        return self._own("corners")

    @property
    def polygons(self) -> list[Polygons | None] | None:
        """For each object with a mask, the outlines of its pieces, each [points, 2]."""
        column = self._own("polygons")
        return None if column is None else column.tolist()

    @functools.cached_property
    def masks(self) -> NDArray[np.bool_] | None:
        """[objects, height, width], made from the polygons when this is first read."""
        if (polygons := self.polygons) is None:
            return None
        width, height = self.frame.size
        masks = np.zeros((len(polygons), height, width), bool)
        for mask, own in zip(masks, polygons, strict=True):
            fill_polygons(mask, () if own is None else own)
        return masks

    @property
    def global_ids(self) -> NDArray[np.int64] | None:
        """The ids that all sources share. None without `across_cameras`."""
        return self._own("global_id")

    @property
    def positions(self) -> NDArray[np.float64] | None:
        """[objects, 2] in metres, with NaN where unknown. None if no source has a ground."""
        return self._own("position")

    @property
    def speeds(self) -> NDArray[np.float64] | None:
        """Likewise, in metres a second."""
        return self._own("speed")

    @property
    def embeddings(self) -> NDArray[np.float32] | None:
        """The embedder's vectors, with zeros for an object that scored too low to get one."""
        return self._own("embedding")

    @property
    def parents(self) -> list[int | None]:
        """For each object, the index in this result of the one that it was found in."""
        rows = self._objects["parent"][self.rows].tolist()
        return [None if row == NO_ROW else row - self.rows.start for row in rows]

    @property
    def attributes(self) -> dict[str, list[Any]]:
        """By name, what the pipeline's stages gave each object. None where they gave nothing."""
        return {name: as_list(column[self.rows]) for name, column in self._objects.attributes()}

    @property
    def actions(self) -> list[list[dict[str, Any]]] | None:
        """For each object, {"label", "score"} from the likeliest down. None with no such stage."""
        column = self._own("actions")
        return None if column is None else [each or [] for each in column]

    @property
    def image(self) -> NDArray[np.uint8]:
        """The frame as RGB, [height, width, 3]. It leaves the GPU only when this is first read."""
        if self._image is None:
            self._image = image_of(self.frame)
        return self._image

    def keep_picture(self) -> None:
        """Hold the picture on its device for as long as this result lives, to be read later."""
        self.frame = self.frame.copy()  # the run lets go of the original's

    def plot(self) -> NDArray[np.uint8]:
        """A new RGB picture, with the objects, their captions, and any lines and zones drawn."""
        if self._image is None:
            return image_of(self.frame, marks=self.annotation())
        image = self._image.copy()
        paint(CPU.stream(), rgb_picture(image), self.annotation())
        return image

    def annotation(self) -> list[Mark]:
        """What `plot` and the annotated video paint over the picture."""
        return annotation(self.frame, self._objects, self.rows)

    def to_dict(self) -> dict[str, Any]:
        """The frame's JSON line."""
        records = object_records(self._objects, self.rows)
        return orjson.loads(frame_line(self.frame, records, self.events))

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, whose `data` has the labels and what the stages gave."""
        supervision = require("supervision", extra="supervision")
        data = {name: column[self.rows] for name, column in self._objects.attributes()}
        extras = "actions", "landmarks", "keypoints", "global_id", "position", "speed"
        data |= {name: self._objects[name][self.rows] for name in extras if name in self._objects}
        if (corners := self.corners) is not None:  # under the name that its annotators look for
            upright = self.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            data["xyxyxyxy"] = np.where(np.isnan(corners), upright, corners)
        return supervision.Detections(
            xyxy=self.boxes,
            mask=self.masks,
            confidence=self.scores,
            class_id=self.class_ids,
            tracker_id=self.track_ids,
            data=data | {"class_name": np.array(self.labels, str)},
        )

    def event(self, type: str, index: int | None = None, **details: Any) -> Event:
        """An event at this frame, about its object of that index if one is given."""
        ids = self.track_ids
        track_id = None if index is None or ids is None or ids[index] == NO_ROW else int(ids[index])
        label = None if index is None else self.labels[index]
        return Event(
            type, self.source, self.frame_index, self.time_seconds, track_id, label, details
        )

    def blur(self, box: ArrayLike) -> None:
        """Like the three below, this changes every copy of the picture that is made from now on."""
        self._edit(Mark(_numbers(box, 4), None))

    def fill(self, box: ArrayLike, color: Sequence[int] = (0, 0, 0)) -> None:
        self._edit(Mark(_numbers(box, 4), as_colour(color)))

    def draw_line(
        self, points: ArrayLike, color: Sequence[int] = _WHITE, *, width: int = 2
    ) -> None:
        numbers = _numbers(points)
        self._edit(
            *path(list(zip(numbers[::2], numbers[1::2], strict=True)), as_colour(color), width)
        )

    def draw_text(
        self, text: str, corner: ArrayLike, color: Sequence[int] = _WHITE, *, height: int = 24
    ) -> None:
        self._edit(words(str(text), _numbers(corner, 2), as_colour(color), height))

    def __repr__(self) -> str:
        return f"<FrameResult {self.source} frame {self.frame_index}: {len(self.boxes)} objects>"

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows."""
        file = io.BytesIO()
        try:
            Image.fromarray(self.plot()).save(file, "PNG", compress_level=1)
        except SourceError:
            return None
        return file.getvalue()

    def _own(self, name: str) -> Column | None:
        column = self._objects.get(name)
        return None if column is None else column[self.rows]

    def _edit(self, *marks: Mark) -> None:
        self.frame.edits += marks
        self._image = None


def _numbers(given: ArrayLike, count: int | None = None) -> tuple[float, ...]:
    values = np.asarray(given, float).ravel()
    if len(values) % 2 or count not in (None, len(values)) or not np.isfinite(values).all():
        wanted = f"{count} finite numbers" if count else "points of two finite numbers each"
        raise UsageError(f"Expected {wanted}, not {values.tolist()}.")
    return tuple(values.tolist())
