"""Cars, then plates, then text on many files, beside the decoder alone and the models alone."""

import argparse
import collections
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from baselines import decoder_alone
from main_job import DATA, YOLOX, measure

import cotenant
from cotenant.device.stream import CPU
from cotenant.models.model import residency_of
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.slots import calls_for

VIDEO = DATA / "video/plate_LS15EBC.mp4"
_TIMED_SECONDS = 0.5


@dataclass
class Work:
    """What one model was given, at one size of input."""

    crops: int = 0
    padded_crops: int = 0
    calls: int = 0
    seconds: float = 0.0  # with cutting the crops, and waiting for the other models


@contextlib.contextmanager
def noting_work() -> Iterator[dict[tuple[ImageModel, Any], Work]]:
    work: dict[tuple[ImageModel, Any], Work] = collections.defaultdict(Work)
    plain_map = ImageModel.map

    def noting_map(model: ImageModel, pictures: Any, regions: Any, size: Any, finish: Any) -> Any:
        started_at = time.perf_counter()
        results = plain_map(model, pictures, regions, size, finish)
        batches = [slot.batch for slot, _ in calls_for(model._slots(size), len(regions))]
        noted = work[model, size]
        noted.seconds += time.perf_counter() - started_at
        noted.crops += len(regions)
        noted.padded_crops += sum(batches)
        noted.calls += len(batches)
        return results

    with mock.patch.object(ImageModel, "map", noting_map):
        yield work


def seconds_for_each_crop(model: ImageModel, size: Any) -> float:
    """The pipeline's own engine, on full batches of the crops that it was last given."""
    slot = max(model._slots(size).values(), key=lambda each: each.batch)
    residency, crops = residency_of(slot.model), 0
    with residency.locked() as runner, runner.stream as stream:
        started_at = time.perf_counter()
        while (seconds := time.perf_counter() - started_at) < _TIMED_SECONDS:
            for _ in range(1 if model.device is CPU else 10):
                residency.run_checked(slot.inputs)
                crops += slot.batch
            stream.synchronize()
    return seconds / crops


def make_pipeline(backend: Any) -> cotenant.Pipeline:
    stages = [
        cotenant.Detect(DATA / "models/plate_yolo26.onnx", classes=["car"], labels=["plate"]),
        cotenant.Text(DATA / "models/ppocrv4_rec.onnx", classes=["plate"]),
    ]
    return cotenant.Pipeline(YOLOX, None, classes=["car"], stages=stages, backend=backend)


def main(copies: int, frame_count: int, repeats: int, backend: Any) -> None:
    videos, frames = [VIDEO] * copies, range(frame_count)
    with make_pipeline(backend) as pipeline:
        pipeline.prepare(*videos)
        with noting_work() as work:
            *_, last = pipeline.run(*videos, frames=frames)
        print("The last frame's readings:", list(filter(None, last.attributes["text"])))
        runs = [measure(pipeline, videos, frames=frames) for _ in range(repeats)]
        for run in runs:
            print(f"The cascade: {run}")
        print(runs[-1].summary)
        total_frames, models_seconds = copies * frame_count, 0.0
        for (model, size), noted in work.items():
            alone = noted.crops * seconds_for_each_crop(model, size)
            models_seconds += alone
            print(
                f"{model.name} at {size}: {noted.crops / total_frames:.2f} crops a frame "
                f"({noted.padded_crops / total_frames:.2f} with padding) in {noted.calls} calls; "
                f"{alone:.3f} s alone, {noted.seconds:.3f} s in the cascade"
            )
        is_on_gpu = model.device is not CPU
    limits = [total_frames / models_seconds]
    print(f"The models alone:  {limits[0]:6.0f} frames a second")
    if is_on_gpu:
        print(f"The decoder alone: {(found := decoder_alone(VIDEO, copies))}")
        limits.append(float(found.split()[0]))
    rate = sorted(run.steady_rate for run in runs)[repeats // 2]
    print(f"The cascade's median is {rate / min(limits):.0%} of the lower limit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=32)
    parser.add_argument("--frames", type=int, default=140, help="of each copy")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--backend", default="auto")
    arguments = parser.parse_args()
    main(arguments.copies, arguments.frames, arguments.repeats, arguments.backend)
