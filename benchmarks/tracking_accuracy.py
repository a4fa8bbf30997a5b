"""HOTA of every tracker on the same detections. Needs the `eval` extra.

usage: tracking_accuracy.py DATA [--set NAME]... [--tracker NAME]... [--every-frames N]...

DATA holds mot/SEQUENCE/, video/SEQUENCE.* and models/osnet_x0_25_msmt17.onnx.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

import cotenant
from cotenant.tracking import mot
from cotenant.tracking.camera_motion import THUMBNAIL_WIDTH, estimate_camera_motion
from cotenant.tracking.offline import refine
from cotenant.tracking.scoring import score
from cotenant.tracking.tracker import TRACKERS

VIDEOS = ("MOT17-09", "PETS09-S2L1", "TUD-Stadtmitte")
MOT17 = ("MOT17-02", "MOT17-09", "MOT17-13")
DANCES = tuple(f"dancetrack{number:04}" for number in (4, 7, 14, 19, 26, 34, 41, 47))
DRIVES = tuple(f"KITTI-car-{number:04}" for number in (1, 6, 10, 12, 15))
# The default tracker's numbers were fitted without these.
LEFT_OUT = {
    *("MOT17-02", "TUD-Stadtmitte", "KITTI-car-0010", "KITTI-car-0012"),
    *("dancetrack0007", "dancetrack0019", "dancetrack0026"),
}


class Set(NamedTuple):
    sequences: tuple[str, ...]
    detections: str
    has_pictures: bool = False  # for the embedder
    step: int = 1  # between the frames that are used
    every_frames: int = 1  # between those whose detections are used; the rest are predicted


SETS = {
    "dancetrack": Set(DANCES, "det_yolox_x.txt"),
    "kitti": Set(DRIVES, "det_pointrcnn.txt"),
    "nano+osnet": Set(VIDEOS, "det_yolox_nano.txt", has_pictures=True),
    "nano": Set(VIDEOS, "det_yolox_nano.txt"),
    "yolox-x": Set(MOT17, "det_yolox_x.txt"),
    "sixth-frames": Set(MOT17, "det_yolox_x.txt", step=6),
    "faster-rcnn": Set(MOT17 + VIDEOS[1:], "det.txt"),
}

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # frame indices, track ids, boxes


def video_of(data: Path, sequence: str) -> Path:
    return next((data / "video").glob(f"{sequence}.*"))


def flatten(frames: list[tuple[np.ndarray, np.ndarray]]) -> Rows:
    ids, boxes = zip(*frames, strict=True)
    indices = np.repeat(np.arange(len(ids)), [len(each) for each in ids])
    return indices, np.concatenate(ids), np.concatenate(boxes)


def track(data: Path, sequence: str, chosen: Set, tracker: str) -> Rows:
    embeds = chosen.has_pictures and cotenant.Tracker(tracker).uses_embeddings
    embedder = data / "models" / "osnet_x0_25_msmt17.onnx" if embeds else None
    sources = [video_of(data, sequence)] if embeds else []
    detections = data / "mot" / sequence / chosen.detections
    detector = cotenant.Detector(every_frames=chosen.every_frames)
    with cotenant.Pipeline(detector, embedder, detections=detections, tracker=tracker) as pipeline:
        run = pipeline.run(*sources, frames=slice(None, None, chosen.step))
        return flatten([(result.track_ids, result.boxes) for result in run])


def with_hindsight(data: Path, sequence: str, rows: Rows, step: int) -> Rows:
    frame_rate = mot.sequence_info(data / "mot" / sequence / "gt.txt").frame_rate
    tracks = refine(*rows, np.zeros_like(rows[1]), frame_rate=frame_rate / step)
    return tracks.frame_indices, tracks.track_ids, tracks.boxes


def shaken(video: Path) -> Iterator[tuple[np.ndarray, np.ndarray, tuple[int, int]]]:
    """Each frame's thumbnail as an unsteady camera would see it, its shift, and its size."""
    random, wobble = np.random.default_rng(0), np.zeros(2)
    with av.open(video) as container:
        for frame in container.decode(video=0):
            wobble = 0.9 * wobble + random.normal(0, 0.01 * frame.width, 2)
            grey, shift = Image.fromarray(frame.to_ndarray(format="gray")), wobble.round()
            size = THUMBNAIL_WIDTH, THUMBNAIL_WIDTH * frame.height // frame.width
            moved = grey.rotate(0, translate=tuple(shift)).resize(size, Image.Resampling.BOX)
            yield np.array(moved), np.tile(shift, 2), grey.size


def track_shaken(data: Path, sequence: str, name: str, *, sees_pictures: bool) -> Rows:
    file = data / "mot" / sequence / "det_yolox_nano.txt"
    detections, frames, previous = mot.read_detections(file), [], None
    tracker = cotenant.Tracker(name, frame_rate=mot.sequence_info(file).frame_rate)
    for index, (thumbnail, shift, size) in enumerate(shaken(video_of(data, sequence))):
        motion = None
        if sees_pictures and previous is not None:
            motion = estimate_camera_motion(previous, thumbnail, frame_size=size)
        boxes, scores = detections.at(index)
        tracks, previous = tracker.update(boxes + shift, scores, camera_motion=motion), thumbnail
        frames.append((tracks.track_ids, tracks.boxes - shift))
    return flatten(frames)


def thinned(truth: Path, step: int, folder: Path) -> Path:
    """The ground truth of every so many frames, numbered anew."""
    if step == 1:
        return truth
    table = np.loadtxt(truth / "gt.txt", delimiter=",")
    table = table[(table[:, 0] - 1) % step == 0]
    table[:, 0] = (table[:, 0] - 1) // step + 1
    folder.mkdir()
    np.savetxt(folder / "gt.txt", table, fmt="%g", delimiter=",")
    return folder


def report(label: str, data: Path, results: dict[str, Rows], step: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pairs = {}
        for sequence, (frames, ids, boxes) in results.items():
            table = np.c_[frames + 1, ids, boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]
            result = Path(folder, f"{sequence}.txt")
            np.savetxt(result, table, fmt="%.2f", delimiter=",")
            pairs[sequence] = thinned(data / "mot" / sequence, step, Path(folder, sequence)), result
        each, pooled = score(list(pairs.values()))
        left_out = score([pairs[name] for name in pairs if name in LEFT_OUT])[1]
    apart = (f"{name} {scores.hota:.1f}" for name, scores in zip(results, each, strict=True))
    together = f"HOTA {pooled.hota:.1f} MOTA {pooled.mota:.1f} IDF1 {pooled.idf1:.1f}"
    print(f"{label:34} {together}, left out {left_out.hota:.1f}  ({', '.join(apart)})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", action="append", choices=[*SETS, "shaken"], dest="sets")
    parser.add_argument("--tracker", action="append", choices=TRACKERS, dest="trackers")
    parser.add_argument("--every-frames", action="append", type=int, dest="periods", default=[])
    arguments = parser.parse_args()
    data, chosen = arguments.data, arguments.sets or [*SETS, "shaken"]
    for label in filter(SETS.__contains__, chosen):
        step = SETS[label].step
        for name in arguments.trackers or TRACKERS:
            results = {s: track(data, s, SETS[label], name) for s in SETS[label].sequences}
            report(f"{label}, {name}", data, results, step)
            for period in arguments.periods:
                sparse = SETS[label]._replace(every_frames=period)
                predicted = {s: track(data, s, sparse, name) for s in sparse.sequences}
                report(f"{label}, {name}, 1 in {period}", data, predicted, step)
            if name == "default":
                refined = {s: with_hindsight(data, s, rows, step) for s, rows in results.items()}
                report(f"{label}, {name}, offline", data, refined, step)
    if "shaken" in chosen:
        for name in ("default", "botsort"):
            for sees in (False, True):
                results = {s: track_shaken(data, s, name, sees_pictures=sees) for s in VIDEOS}
                report(f"shaken, {name}{', camera motion' * sees}", data, results)


if __name__ == "__main__":
    main()
