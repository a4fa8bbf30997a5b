"""YOLOX-nano in INT8 beside fp16 (fp32 on the CPU): HOTA on three videos, and speed.

INT8 is calibrated on the three videos, as a pipeline does by default, unless --calibration names
other footage. Scoring needs the `eval` extra. Without it, keep the results with --results, and
score them elsewhere with --score-only.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

from main_job import DATA, OSNET, YOLOX

import cotenant
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.errors import MissingExtraError
from cotenant.tracking.scoring import score

VIDEOS = [
    DATA / "video" / name for name in ("MOT17-09.mp4", "PETS09-S2L1.avi", "TUD-Stadtmitte.mp4")
]


def track(precision: str, folder: Path, arguments: argparse.Namespace) -> None:
    backend = "onnxruntime" if choose_device("auto").device is CPU else "tensorrt"
    with cotenant.Pipeline(
        cotenant.Detector(YOLOX, precision=precision),
        OSNET if arguments.embed else None,
        classes=["person"],
        backend=backend,
        calibration=arguments.calibration,
    ) as pipeline:
        started_at = time.perf_counter()
        placement = pipeline.prepare(*VIDEOS)["detect"]
        print(f"{precision}: ready in {time.perf_counter() - started_at:.0f} s; {placement}.")
        print(f"  {placement.reason}", flush=True)
        run = pipeline.run(*VIDEOS, frames=slice(arguments.frames), out=f"{folder}/{{source}}.txt")
        run.wait()
        summary = run.summary()
    print(
        f"  {summary.frames_per_second:.0f} frames a second, limited by {summary.limiting_stage}; "
        f"detecting takes {1e3 * summary.stage_seconds['detect'] / summary.frames:.3g} ms a frame"
    )


def report(precision: str, folder: Path) -> None:
    pairs = [(DATA / "mot" / video.stem, folder / f"{video.stem}.txt") for video in VIDEOS]
    try:
        each, pooled = score(pairs)
    except MissingExtraError as error:
        print(f"  Not scored. {error}")
        return
    apart = (f"{video.stem} {one.hota:.1f}" for video, one in zip(VIDEOS, each, strict=True))
    print(f"  HOTA in {precision}: {pooled.hota:.1f} ({', '.join(apart)})", flush=True)


def main() -> None:
    usual = "fp32" if choose_device("auto").device is CPU else "fp16"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", nargs="+", default=[usual, "int8"])
    parser.add_argument("--calibration", nargs="+", metavar="SOURCE")
    parser.add_argument("--embed", action="store_true", help="track with OSNet's embeddings too")
    parser.add_argument("--frames", type=int, help="of each video, for a trial; HOTA needs all")
    parser.add_argument("--results", type=Path, help="a folder to keep the MOT files in")
    parser.add_argument("--score-only", action="store_true", help="score those in --results")
    arguments = parser.parse_args()
    logging.basicConfig(format="  %(message)s")
    with tempfile.TemporaryDirectory() as temporary:
        for precision in arguments.precision:
            folder = (arguments.results or Path(temporary)) / precision
            if not arguments.score_only:
                track(precision, folder, arguments)
            report(precision, folder)


if __name__ == "__main__":
    main()
