"""How far the counts at lines, and the times in zones, are from those of labelled tracks.

usage: line_counts.py DATA

DATA holds mot/SEQUENCE/. The error of a set of lines is the sum of |counted - true| over the lines
and their directions, as a share of all true crossings. A true crossing takes a labelled object's
bottom centre from one side to the other, a quarter of its box's width clear of the line each time.
"""

import argparse
import collections
import configparser
import tempfile
from pathlib import Path

import numpy as np

import cotenant

SETS = {
    "MOT17, YOLOX-X": ("MOT17-*", "det_yolox_x.txt"),
    "Three videos, YOLOX-nano": ("*", "det_yolox_nano.txt"),
    "DanceTrack": ("dancetrack*", "det_yolox_x.txt"),
    "KITTI cars": ("KITTI-*", "det_pointrcnn.txt"),
}
# Upright lines, at these percentages of the width. Five leave much to chance.
LINES = {"5 lines": range(20, 81, 15), "31 lines": range(20, 81, 2)}


class Events(cotenant.Sink):
    def __init__(self) -> None:
        self.events: list[cotenant.Event] = []

    def write(self, batch: cotenant.Batch) -> None:
        self.events += batch.events


class TrueTracks(cotenant.Stage):
    """Puts the labelled tracks in place of the tracker's, so that only the counting can err."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    def process(self, batch: cotenant.Batch) -> None:
        numbers = [frame.index + 1 for frame in batch.frames]
        rows = self.rows[np.isin(self.rows[:, 0], numbers)]
        boxes = np.c_[rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]
        positions = np.searchsorted(numbers, rows[:, 0])
        batch.objects = cotenant.Objects(frame=positions, box=boxes, track_id=rows[:, 1])
        batch.ended_tracks.clear()


def facts(sequence: Path) -> tuple[float, float, float]:
    """The width, the height and the frame rate."""
    info = configparser.ConfigParser()
    info.read(sequence / "seqinfo.ini")
    return tuple(info.getfloat("Sequence", key) for key in ("imWidth", "imHeight", "frameRate"))


def labelled(sequence: Path) -> np.ndarray:
    """Rows of frame, id, left, top, width and height, in the order of the frames."""
    rows = np.loadtxt(sequence / "gt.txt", delimiter=",", usecols=range(7))
    return rows[rows[:, 6] > 0, :6][np.argsort(rows[rows[:, 6] > 0, 0], kind="stable")]


def paths(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[rows[:, 1] == each] for each in np.unique(rows[:, 1])]


def line_errors(pipeline: cotenant.Pipeline, detections: Path, shares: range) -> tuple[int, int]:
    """How many crossings are wrong, and how many there are."""
    width, height, _ = facts(detections.parent)
    xs = {str(share): width * share // 100 for share in shares}
    source = cotenant.Source(
        detections=detections, lines={name: [(x, 0), (x, 2 * height)] for name, x in xs.items()}
    )
    (counts,) = pipeline.run(source).wait().counts.values()
    true = collections.Counter()
    for path in paths(labelled(detections.parent)):
        for name, x in xs.items():
            offsets = path[:, 2] + path[:, 4] / 2 - x
            turns = np.diff(np.sign(offsets[abs(offsets) > path[:, 4] / 4]))
            true.update({(name, "in"): (turns < 0).sum(), (name, "out"): (turns > 0).sum()})
    wrong = sum(abs(sum(counts["lines"][n][way].values()) - true[n, way]) for n, way in true)
    return wrong, true.total()


def dwell_errors(sequence: Path, *, has_true_ids: bool) -> list[float]:
    """With the labels as detections: for each true stay of a second or more, the error in it."""
    width, height, rate = facts(sequence)
    left, right, top, bottom = 0.3 * width, 0.7 * width, 0.4 * height, 2 * height
    zones = {"middle": [(left, top), (right, top), (right, bottom), (left, bottom)]}
    rows, sink = labelled(sequence), Events()
    pipeline = cotenant.Pipeline(device="cpu", stages=[TrueTracks(rows)] if has_true_ids else [])
    with pipeline, tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "labels.txt")
        np.savetxt(file, np.c_[rows, np.ones(len(rows))], "%g", ",")
        source = cotenant.Source(detections=file, zones=zones)
        pipeline.run(source, frame_rate=rate, out=sink).wait()
    entered, stays = {}, []
    for event in sink.events:
        if event.type == "enter":
            entered[event.id] = event.time_seconds
        elif event.type == "exit":
            stays.append((entered.pop(event.id), event.details["dwell_seconds"]))
    assert not entered
    errors = []
    for path in paths(rows):
        x, y = path[:, 2] + path[:, 4] / 2, path[:, 3] + path[:, 5]
        is_inside = (x >= left) & (x <= right) & (y >= top) & (y <= bottom)
        for first, after in np.flatnonzero(np.diff(np.r_[0, is_inside, 0])).reshape(-1, 2):
            start, end = (path[[first, after - 1], 0] - 1) / rate
            if end - start >= 1:
                near = (dwell for at, dwell in stays if abs(at - start) < 1)
                errors.append(min((abs(each - (end - start)) for each in near), default=np.inf))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data / "mot"
    with cotenant.Pipeline(device="cpu") as pipeline:
        for name, (pattern, file_name) in SETS.items():
            files = sorted(folder.glob(f"{pattern}/{file_name}"))
            for title, shares in LINES.items():
                wrong, total = np.sum([line_errors(pipeline, f, shares) for f in files], axis=0)
                print(f"{name}, {title}: an error of {wrong / total:.1%} in {total} crossings")
            for title, is_true in ("a zone", False), ("a zone and the labelled ids", True):
                errors = np.hstack([dwell_errors(f.parent, has_true_ids=is_true) for f in files])
                print(f"{name}, {title}: {sum(errors <= 0.5)} of {len(errors)} stays within 0.5 s")


if __name__ == "__main__":
    main()
