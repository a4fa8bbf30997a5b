"""COCO's results JSON, which pycocotools scores: one list, with an entry for each object."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from cotenant.data.batch import Batch
from cotenant.data.reader import Reader
from cotenant.data.result import FrameResult
from cotenant.errors import UsageError
from cotenant.jit import compiled
from cotenant.output_file import OutputFile
from cotenant.outputs.target import Target, TargetSink, explained
from cotenant.runtime.sink import RunView
from cotenant.vision.labels import COCO_80, COCO_91
from cotenant.vision.polygons import Polygons, fill_polygons

_FEWEST_COCO_NAMES = 70  # in their places, since Darknet spells some of the 80 otherwise


class CocoResults(TargetSink):
    serves_many_sources = True
    needs_empty_frames = False

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._file: OutputFile | None = None
        self._separator = b""
        self._category_ids: dict[str, int] = {}  # by label
        self._image_ids: dict[str, list[int | str]] = {}  # by source; a video has none
        self._images: dict[int | str, Path] = {}  # by id
        self._video: str | None = None
        self._accepting = threading.Lock()

    def accept(self, reader: Reader) -> None:
        """Two frames with one id would be scored as one picture. A video's ids are its frames."""
        paths = reader.frame_files()
        with self._accepting:
            others = (name for name in self._image_ids if name != reader.name)
            if (self._video or not paths) and (other := next(others, None)):
                raise UsageError(
                    f"{other} and {reader.name} cannot share {self.name}, since the image ids of "
                    "a video are the numbers of its frames. Put {source} in its name."
                )
            ids = [_image_id(path.stem) for path in paths]
            for image_id, path in zip(ids, paths, strict=True):
                if (first := self._images.setdefault(image_id, path)) != path:
                    raise UsageError(
                        f"{first} and {path} would both have the image id {image_id!r} in "
                        f"{self.name}. Rename one of them, or write them to different files."
                    )
            self._image_ids[reader.name], self._video = ids, None if paths else reader.name

    def open(self, run: RunView) -> None:
        super().open(run)
        if self.detector_labels is None:
            raise UsageError(
                f"The category ids in {self.name} follow from the detector's labels, which only "
                "the workers of a cluster know. Write .jsonl, or run on one machine."
            )
        self._category_ids = category_ids(self.detector_labels)

    def write(self, batch: Batch) -> None:
        if not batch.frames:
            return
        entries = [entry for result in batch for entry in self._entries(result)]
        with explained(self):
            if self._file is None:
                self._file, self._separator = self._open_file(), b"\n"
            if entries:
                self._file.write(self._separator + b",\n".join(map(orjson.dumps, entries)))
                self._separator = b",\n"

    def end_file(self) -> None:
        file, self._file = self._file, None
        if file:
            with explained(self), contextlib.closing(file):
                file.write(self._empty_content())

    def _header(self) -> bytes:
        return b"["

    def _empty_content(self) -> bytes:
        return b"\n]\n"

    def _entries(self, result: FrameResult) -> Iterator[dict[str, Any]]:
        ids = self._image_ids[result.source]
        image_id = ids[result.frame_index] if ids else result.frame_index
        for record in result.to_dict()["objects"]:
            x1, y1, x2, y2 = record["box"]
            entry = {
                "image_id": image_id,
                "category_id": self._category_id(record["label"]),
                "category_name": record["label"],
                "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
                "score": record["score"],
            }
            if record["id"] is not None:
                entry["track_id"] = record["id"]
            if "keypoints" in record:
                entry["keypoints"] = [value for point in record["keypoints"] for value in point]
            if "polygons" in record:
                entry["segmentation"] = run_lengths(record["polygons"], *result.frame.size)
            if "corners" in record:
                entry["corners"] = record["corners"]
            yield entry

    def _category_id(self, label: str) -> int:
        """A label that a later stage brings takes the next number."""
        if label not in self._category_ids:
            self._category_ids[label] = max(self._category_ids.values(), default=0) + 1
        return self._category_ids[label]


def run_lengths(polygons: Polygons, width: int, height: int) -> dict[str, Any]:
    """A mask in COCO's compressed form: the lengths of its runs down each column, as text."""
    swapped = [np.reshape(polygon, (-1, 2))[:, ::-1] for polygon in polygons]
    xs = np.concatenate([points[:, 1] for points in swapped] or [np.zeros(1)])
    left, right = np.clip([np.floor(xs.min()), np.ceil(xs.max())], 0, width).astype(int).tolist()
    fill_polygons(columns := np.zeros((right - left, height), bool), swapped, origin=(0, left))
    changes = np.flatnonzero(np.diff(columns.ravel(), prepend=False, append=False)) + left * height
    lengths = np.diff(changes[changes < width * height], prepend=0, append=width * height)
    return {"size": [height, width], "counts": _as_characters(lengths).tobytes().decode()}


@compiled()
def _as_characters(lengths: Any) -> Any:
    """Each has five bits of a signed number, lowest first, and one that says if more follow."""
    characters = []
    for index, length in enumerate(lengths):
        number, has_more = length - lengths[index - 2] if index > 2 else length, True
        while has_more:
            bits, number = number & 31, number >> 5
            has_more = number != (-1 if bits & 16 else 0)
            characters.append(ord("0") + bits + 32 * has_more)
    return np.array(characters).astype(np.uint8)


def _image_id(stem: str) -> int | str:
    """COCO's own files are named by their ids. JSON has no room for a longer number."""
    return int(stem) if stem.isascii() and stem.isdecimal() and int(stem) < 2**63 else stem


def category_ids(labels: Sequence[str]) -> dict[str, int]:
    """COCO's own for a model of its classes, and otherwise the class's number counted from 1."""
    ids = {label: number for number, label in enumerate(labels, 1)}
    for names in (COCO_80, COCO_91):
        pairs = list(zip(labels, names, strict=False))
        if sum(label == name for label, name in pairs) >= _FEWEST_COCO_NAMES:
            ids = {label: COCO_91.index(name) for label, name in pairs}
    return ids
