"""The job that the benchmarks time: people, by YOLOX-nano and OSNet, to JSON lines."""

import os
import tempfile
import time
import timeit
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import cotenant
from cotenant.device.selection import choose_device

DATA = Path(os.environ.get("COTENANT_TEST_DATA", "../shared/data"))
YOLOX, OSNET = DATA / "models/yolox_nano.onnx", DATA / "models/osnet_x0_25_msmt17.onnx"
VIDEO = DATA / "video/MOT17-09.mp4"


def make_pipeline(
    detector_backend: Any = None,
    embedder_backend: Any = None,
    detector: Path = YOLOX,
    **options: Any,
) -> cotenant.Pipeline:
    return cotenant.Pipeline(
        cotenant.Detector(detector, backend=detector_backend),
        cotenant.Embedder(OSNET, backend=embedder_backend),
        classes=["person"],
        **options,
    )


def python_speed() -> str:
    """Rates for many sources follow it, and it differs between machines that look alike."""
    seconds = min(timeit.repeat("{str(n): n for n in range(1000)}", number=100, repeat=5))
    return f"Python's speed: {0.1 / seconds:.1f} million dictionary entries a second"


@dataclass(frozen=True)
class Measurement:
    summary: cotenant.Summary  # its rate counts starting and closing the decoders
    steady_rate: float  # from the first result to the last
    gpu_mb: float
    host_mb: float

    def __str__(self) -> str:
        summary = self.summary
        busy = (
            f"{name} {each / summary.seconds:.0%}" for name, each in summary.stage_seconds.items()
        )
        return (
            f"{self.steady_rate:6.0f} frames a second ({summary.frames_per_second:.0f} with the "
            f"decoders' start); GPU {self.gpu_mb:.0f} MB, host {self.host_mb:.0f} MB; "
            f"busy: {', '.join(busy)}"
        )


class Meter(cotenant.Sink):
    """The rate from the first result to the last, and the most memory in use."""

    def open(self, run: cotenant.RunView) -> None:
        self._device, self._process = choose_device("auto").device, psutil.Process()
        self._frames, self._from, self._until, self._sample_at = 0, 0.0, 0.0, 0.0
        self.gpu_bytes = self.host_bytes = 0

    def write(self, batch: cotenant.Batch) -> None:
        now = time.perf_counter()
        if not self._from:
            self._from, self._cpu_from = now, time.process_time()
        elif batch.frames:
            self._frames, self._until = self._frames + len(batch), now
        if now > self._sample_at:
            self.gpu_bytes = max(self.gpu_bytes, self._device.own_bytes())
            self.host_bytes = max(self.host_bytes, self._process.memory_info().rss)
            self._sample_at = now + 0.2

    def close(self) -> None:
        self._cpu_until = time.process_time()

    @property
    def steady_rate(self) -> float:
        return self._frames / max(self._until - self._from, 1e-9)

    @property
    def cores_busy(self) -> float:
        return (self._cpu_until - self._cpu_from) / max(self._until - self._from, 1e-9)


def measure(
    pipeline: cotenant.Pipeline, videos: list[Any], out: str = "out.jsonl", **options: Any
) -> Measurement:
    meter = Meter()
    with tempfile.TemporaryDirectory() as folder:
        summary = pipeline.run(*videos, out=[Path(folder, out), meter], **options).wait()
    return Measurement(summary, meter.steady_rate, meter.gpu_bytes / 1e6, meter.host_bytes / 1e6)
