"""Many streams on one GPU: throughput, memory and latency, beside the decoder alone."""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from baselines import UsualLoop, decoder_alone
from main_job import DATA, OSNET, VIDEO, YOLOX, make_pipeline, measure
from paced import PacedSource, encode_without_b_frames

import cotenant
from cotenant.outputs.targets import Outputs
from cotenant.pipeline.result import frame_of
from cotenant.video.opening import name_sources


def throughput(copies: list[int], results: Path | None) -> None:
    with make_pipeline(backend="tensorrt") as pipeline:
        for count in sorted(copies):
            frames = range(525 if count <= 64 else 160)
            measure(pipeline, [VIDEO] * min(count, 32), frames=range(16))
            print(f"{count:3} copies: {measure(pipeline, [VIDEO] * count, frames=frames)}")
            if count <= 64:
                print(f"  the decoder alone: {decoder_alone(VIDEO, count)}")
            if results and count == 32:
                measure(pipeline, [VIDEO] * 32, str(results.resolve() / "among-32/{source}.txt"))


def variations() -> None:
    for title, options in {
        "ONNX Runtime only": {"backend": "onnxruntime"},
        "YOLOv5n": {"backend": "tensorrt", "detector": DATA / "models/yolov5n_fp16.onnx"},
    }.items():
        with make_pipeline(**options) as pipeline:
            measure(pipeline, [VIDEO] * 32, frames=range(16))
            print(f"32 copies, {title}: {measure(pipeline, [VIDEO] * 32, frames=range(260))}")
    loop = UsualLoop(YOLOX, OSNET, on_gpu=True)
    loop.frames_per_second(VIDEO, 30)
    print(f"The usual loop: {loop.frames_per_second(VIDEO, 100):.0f} frames a second")


def latency(count: int = 64, frame_count: int = 300) -> None:
    with make_pipeline(backend="tensorrt") as pipeline, tempfile.TemporaryDirectory() as folder:
        clip = encode_without_b_frames(VIDEO, Path(folder, "camera.mp4"), frame_count)
        print(f"{count} cameras: {cameras(pipeline, clip, count, frame_count)}")


def cameras(pipeline: cotenant.Pipeline, clip: Path, count: int, frame_count: int) -> str:
    all_started = threading.Barrier(count, timeout=120)
    delays = 0.5 + np.random.default_rng(0).random(count) / 30  # cameras are not in step
    sources = name_sources([PacedSource(clip, all_started, each) for each in delays.tolist()])
    run, latencies_ms = pipeline.run(*sources), []
    with Outputs([str(clip.with_suffix(".jsonl"))], sources, ()) as outputs:
        for result in run:
            outputs.write(result)
            if result.frame_index:
                latencies_ms.append(1e3 * (time.monotonic() - frame_of(result).arrived_at))
    median, p95, worst = np.percentile(latencies_ms, [50, 95, 100])
    return (
        f"{count * frame_count - run.summary().frames} of {count * frame_count} frames dropped; "
        f"latency median {median:.1f}, p95 {p95:.1f}, max {worst:.1f} ms"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["throughput", "variations", "latency"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--copies", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32, 320])
    parser.add_argument("--results", type=Path, help="a folder for MOT files, to score")
    arguments = parser.parse_args()
    if "throughput" in arguments.parts:
        throughput(arguments.copies, arguments.results)
    if "latency" in arguments.parts:
        latency()
    if "variations" in arguments.parts:
        variations()
