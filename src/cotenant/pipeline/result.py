"""What a pipeline gives for each frame."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.device.stream import CPU, Device
from cotenant.extras import require
from cotenant.pipeline.batch import ACTIONS, Objects
from cotenant.video.source import Frame
from cotenant.vision.picture import Picture
from cotenant.vision.warp import to_rgb


class FrameResult:
    """The objects of one frame, a row each. Boxes are x1, y1, x2, y2 in the source's pixels."""

    _picture_at: Callable[[int], Picture | None] | None = None  # a quicker way than seeking
    _ends_batch = True

    def __init__(
        self, frame: Frame, objects: Objects, names: Sequence[str], device: Device
    ) -> None:
        self.source: str = frame.source.name
        self.frame_index: int = frame.index
        self.time_seconds: float = frame.time_seconds
        self.boxes: NDArray[np.float32] = objects.boxes
        self.scores: NDArray[np.float32] = objects.scores
        self.class_ids: NDArray[np.int32] = objects.class_ids
        self.track_ids: NDArray[np.int64] | None = objects.track_ids  # None without a tracker
        self.landmarks: NDArray[np.float32] | None = objects.landmarks  # [objects, points, 2]
        self._objects = objects
        self._frame = frame
        self._names = names
        self._device = device
        self._image: NDArray[np.uint8] | None = None

    @property
    def labels(self) -> list[str]:
        return [self._names[class_id] for class_id in self.class_ids.tolist()]

    @property
    def attributes(self) -> dict[str, list[Any]]:
        """By name, what the pipeline's stages gave each object. None where they gave nothing."""
        columns = self._objects.attributes or {}
        return {name: column.tolist() for name, column in columns.items() if name != ACTIONS}

    @property
    def actions(self) -> list[list[dict[str, Any]]] | None:
        """For each object, {"label", "score"} from the likeliest down. None with no such stage."""
        column = (self._objects.attributes or {}).get(ACTIONS)
        return None if column is None else [each or [] for each in column]

    @property
    def image(self) -> NDArray[np.uint8]:
        """The frame as RGB, [height, width, 3]. It leaves the GPU only when this is first read."""
        if self._image is None:
            picture, device = self._frame.picture, self._device
            if picture is None:
                source, device = self._frame.source, CPU
                picture = self._picture_at(self.frame_index) if self._picture_at else None
                if picture is None:
                    picture = source.read_again(self.frame_index, self.time_seconds, CPU.stream())
            with device.borrowed_stream() as stream, stream:
                self._image = stream.fetch(to_rgb(stream, picture))
        return self._image

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, whose `data` has the labels and what the stages gave."""
        supervision = require("supervision", extra="supervision")
        data = {**(self._objects.attributes or {}), "class_name": np.array(self.labels, str)}
        if self.landmarks is not None:
            data["landmarks"] = self.landmarks
        return supervision.Detections(
            xyxy=self.boxes,
            confidence=self.scores,
            class_id=self.class_ids,
            tracker_id=self.track_ids,
            data=data,
        )

    def __repr__(self) -> str:
        return f"<FrameResult {self.source} frame {self.frame_index}: {len(self.boxes)} objects>"


def frame_of(result: FrameResult) -> Frame:
    """For the parts of Cotenant that need the source, or the picture where it lies."""
    return result._frame


def ends_batch(result: FrameResult) -> bool:
    """Whether the next result may be long in coming."""
    return result._ends_batch


def objects_of(result: FrameResult) -> Objects:
    return result._objects


def with_objects(
    result: FrameResult, objects: Objects, picture_at: Callable[[int], Picture | None]
) -> FrameResult:
    changed = FrameResult(result._frame, objects, result._names, result._device)
    changed._picture_at = picture_at
    return changed
