"""Many streams on one GPU: throughput and memory, beside the decoder alone."""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

from baselines import UsualLoop, decoder_alone
from main_job import DATA, OSNET, VIDEO, YOLOX, make_pipeline, measure, python_speed


def throughput(copies: list[int], results: Path | None) -> None:
    with make_pipeline(backend="tensorrt") as pipeline:
        for count in sorted(copies):
            frames = range(525 if count <= 64 else 160)
            measure(pipeline, [VIDEO] * min(count, 32), frames=range(16))
            print(f"{count:3} copies: {measure(pipeline, [VIDEO] * count, frames=frames)}")
            if count <= 64:
                print(f"  the decoder alone: {decoder_alone(VIDEO, count)}")
            if results and count in (1, 32):
                target = results.resolve() / f"among-{count}" / "{source}.txt"
                measure(pipeline, [VIDEO] * count, str(target))


def small_card(free_bytes: int) -> None:
    """Another program is holding all of the card but this, of which our context takes its part."""
    holding = f"""if True:
        import sys, cupy
        held = cupy.cuda.Memory(cupy.cuda.runtime.memGetInfo()[0] - {free_bytes})
        print(flush=True)
        sys.stdin.read()
    """
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holding], **pipes) as holder:
        holder.stdout.readline()
        with make_pipeline(backend="tensorrt") as pipeline:
            measure(pipeline, [VIDEO] * 32, frames=range(16))
            found = measure(pipeline, [VIDEO] * 32)
    print(f"32 copies with {free_bytes / 2**30:g} GiB free: {found}\n{found.summary}")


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["throughput", "variations"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--copies", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32, 320])
    parser.add_argument("--results", type=Path, help="a folder for MOT files, to score")
    parser.add_argument(
        "--free-gib", type=float, help="run only 32 copies, with this much memory free"
    )
    arguments = parser.parse_args()
    print(python_speed())
    if arguments.free_gib:
        small_card(int(arguments.free_gib * 2**30))
        sys.exit()
    if "throughput" in arguments.parts:
        throughput(arguments.copies, arguments.results)
    if "variations" in arguments.parts:
        variations()
