"""How much of what is found in four frames is found again, with tiles, once they are joined.

usage: tiles.py DATA [--device DEVICE] [--pictures N] [--timed-frames N]

DATA holds models/, video/ and images/. An object is found again if a box overlaps it by half, and
is found twice if a further box does so that is no other object's.
"""

import argparse
import itertools
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment

import cotenant


class Case(NamedTuple):
    source: str
    tile_sizes: tuple[int, ...]
    model: str = "yolox_nano.onnx"
    classes: tuple[str, ...] | None = ("person",)
    score_threshold: float = 0.5


CASES = [
    Case("video/MOT17-09.mp4", (1920, 1280, 960)),
    Case("video/PETS09-S2L1.avi", (768, 640)),
    Case("video/TUD-Stadtmitte.mp4", (640, 416)),
    Case("images/aerial_P1888.png", (712, 512), "yolov8n-obb.onnx", None, 0.25),
]


def groups_of_four(path: Path, count: int) -> list[list[np.ndarray]]:
    """Frames from all through a video, or one picture and its mirror images."""
    if path.suffix == ".png":
        picture = np.array(Image.open(path).convert("RGB"))
        return [[picture[::down, ::across].copy() for down in (1, -1) for across in (1, -1)]]
    with av.open(path) as container:
        step = container.streams.video[0].frames // (4 * count)
        chosen = itertools.islice(container.decode(video=0), step // 2, None, step)
        frames = [frame.to_ndarray(format="rgb24") for frame in chosen]
    return [frames[first::count][:4] for first in range(count)]


def joined(four: list[np.ndarray]) -> np.ndarray:
    return np.vstack([np.hstack(four[:2]), np.hstack(four[2:])])


def boxes_alone(pipeline: cotenant.Pipeline, four: list[np.ndarray]) -> np.ndarray:
    height, width, _ = four[0].shape
    shifts = [(x, y, x, y) for y in (0, height) for x in (0, width)]
    pairs = zip(pipeline(four), shifts, strict=True)
    return np.concatenate([result.boxes + shift for result, shift in pairs])


def compared(alone: np.ndarray, found: np.ndarray) -> tuple[int, int, int]:
    """How many are found again, how many twice, and how many boxes there are in all."""
    sides = np.minimum(alone[:, None, 2:], found[:, 2:]) - np.maximum(
        alone[:, None, :2], found[:, :2]
    )
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (alone, found)]
    fits = shared / (areas[0][:, None] + areas[1] - shared) >= 0.5
    again = fits[linear_sum_assignment(fits, maximize=True)].sum()
    return again, fits.any(axis=0).sum() - again, len(found)


def pipeline_for(case: Case, size: int | None, arguments: argparse.Namespace) -> cotenant.Pipeline:
    model = arguments.data / "models" / case.model
    detector = cotenant.Detector(model, score_threshold=case.score_threshold, tile_size=size)
    options = {"device": arguments.device, "backend": arguments.backend}
    return cotenant.Pipeline(detector, None, classes=case.classes, tracker=None, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--pictures", type=int, default=8, help="joined ones, for each video")
    parser.add_argument("--timed-frames", type=int, help="only time tiles on the first video")
    arguments = parser.parse_args()
    if arguments.timed_frames:
        with pipeline_for(CASES[0], 640, arguments) as pipeline:
            video = arguments.data / CASES[0].source
            print(pipeline.run(video, frames=slice(arguments.timed_frames)).wait())
        return
    for case in CASES:
        groups = groups_of_four(arguments.data / case.source, arguments.pictures)
        with pipeline_for(case, None, arguments) as pipeline:
            alone = [boxes_alone(pipeline, four) for four in groups]
        for size in (None, *case.tile_sizes):
            with pipeline_for(case, size, arguments) as pipeline:
                found = [pipeline(joined(four)).boxes for four in groups]
            again, twice, total = np.sum(list(map(compared, alone, found)), axis=0)
            print(
                f"{case.source}, tiles of {size}: {again} of {sum(map(len, alone))} found again, "
                f"{twice} twice, {total} boxes in all",
                flush=True,
            )


if __name__ == "__main__":
    main()
