"""Keypoints and masks on many files, to JSON lines, beside the decoder and the model alone."""

import argparse
import time
from pathlib import Path
from typing import Any

from baselines import decoder_alone
from main_job import DATA, VIDEO, measure

import cotenant
from cotenant.device.stream import CPU
from cotenant.models.model import residency_of
from cotenant.picture_models import kept_figures


def model_alone(pipeline: cotenant.Pipeline, seconds: float) -> float:
    """Pictures a second of the very model that the pipeline loaded, at its largest batch."""
    detect: Any = pipeline._lineup._detect
    model = detect._detector.model
    slots = model._slots(model.fixed_size)
    slot, calls = slots[max(slots)], 0
    residency = residency_of(slot.model)
    with residency.locked() as runner, runner.stream as stream:
        started_at = time.perf_counter()
        while time.perf_counter() - started_at < seconds:
            for _ in range(1 if stream.device is CPU else 10):
                residency.run_checked(slot.inputs)
                calls += 1
            stream.synchronize(spin=True)
        return calls * slot.batch / (time.perf_counter() - started_at)


class Timed:
    """Adds up the seconds that a method takes, with its waits for the GIL."""

    def __init__(self, owner: Any, name: str) -> None:
        self.seconds, method = 0.0, getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            started_at = time.perf_counter()
            result = method(*arguments)
            self.seconds += time.perf_counter() - started_at
            return result

        setattr(owner, name, timed)


class Tally(cotenant.Stage):
    objects = 0

    def process(self, batch: cotenant.Batch) -> None:
        self.objects += len(batch.objects)


def compare(model: Path, arguments: argparse.Namespace, parts: dict[str, Timed]) -> None:
    videos, tally = [VIDEO] * arguments.copies, Tally()
    options = {"backend": arguments.backend, "classes": arguments.classes, "stages": [tally]}
    with cotenant.Pipeline(model, None, **options) as pipeline:
        measure(pipeline, videos, frames=range(min(16, arguments.frames)))
        tally.objects = 0
        for part in parts.values():
            part.seconds = 0
        found = measure(pipeline, videos, frames=range(arguments.frames))
        alone = model_alone(pipeline, arguments.seconds)
    frames, limits = found.summary.frames, [alone]
    print(f"{model.name}: {found}\n  {tally.objects / frames:.1f} tracked objects a frame")
    costs = (f"{name} {1e6 * part.seconds / frames:.0f}" for name, part in parts.items())
    print(f"  µs a frame: {', '.join(costs)}\n  the model alone: {alone:6.0f} frames a second")
    if not arguments.no_decoder:
        decoder = decoder_alone(VIDEO, arguments.copies)
        limits.append(float(decoder.split()[0]))
        print(f"  the decoder alone: {decoder}")
    print(f"  {found.steady_rate / min(limits):.0%} of the lower limit\n{found.summary}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=["pose", "seg"], default=["pose", "seg"])
    parser.add_argument("--copies", type=int, default=32)
    parser.add_argument("--frames", type=int, default=525, help="of each copy")
    parser.add_argument("--seconds", type=float, default=1, help="for the model alone")
    parser.add_argument("--classes", nargs="+", help="default: all")
    parser.add_argument("--backend", default="tensorrt")
    parser.add_argument("--no-decoder", action="store_true", help="for a machine with no NVDEC")
    given = parser.parse_args()
    timed_parts = {
        "launching kernels for figures": Timed(kept_figures.KeptFigures, "queue"),
        "placing and tracing figures": Timed(kept_figures.KeptFigures, "add_to"),
        "JSON": Timed(cotenant.Batch, "json_lines"),
    }
    for task in given.tasks:
        compare(DATA / f"models/yolov8n-{task}.onnx", given, timed_parts)
