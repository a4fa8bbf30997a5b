"""Many RTSP cameras: the frames that give results, and the time from a packet to its result."""

import argparse
import collections
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from baselines import decoder_alone
from main_job import VIDEO, make_pipeline, measure, python_speed
from rtsp_cameras import RATE, encode_as_a_camera, rtsp_cameras

import cotenant

SHAPES = {
    "lines": {"upright": [(960, 0), (960, 1080)], "level": [(0, 800), (1920, 800)]},
    "zones": {
        "left": [(0, 500), (800, 500), (800, 1080), (0, 1080)],
        "right": [(1100, 500), (1920, 500), (1920, 1080), (1100, 1080)],
    },
}
SETTLING_SECONDS = 4  # cameras fall behind while the others' decoders start


class Arrivals(cotenant.Sink):
    """For each source, when each frame's packet came and when its result was written."""

    def __init__(self, count: int) -> None:
        self.times = collections.defaultdict[str, list[tuple[float, float]]](list)
        self.all_up, self._count = threading.Event(), count

    def write(self, batch: cotenant.Batch) -> None:
        now = time.monotonic()
        for frame in batch.frames:
            self.times[frame.source].append((frame.arrived_at, now))
        if len(self.times) == self._count:
            self.all_up.set()

    def describe(self, names: list[str], start: float, seconds: float) -> str:
        latencies = [
            [done - came for came, done in self.times[name] if start <= came < start + seconds]
            for name in names
        ]
        counts = np.array([len(each) for each in latencies])
        median, p95 = 1e3 * np.percentile(np.concatenate(latencies), [50, 95])
        return (
            f"{counts.mean() / (RATE * seconds):.1%} delivered, {counts.sum() / seconds:.0f} a "
            f"second, the worst camera {counts.min() / counts.mean():.0%} of the mean; "
            f"latency median {median:.0f} ms, p95 {p95:.0f} ms"
        )


def cpu_seconds(helpers: list[psutil.Process]) -> float:
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in helpers)


def watch(run: cotenant.Run, arrivals: Arrivals, names: list[str], seconds: float) -> None:
    children = psutil.Process().children()
    helpers = [each for each in children if "cotenant.children" in " ".join(each.cmdline())]
    cpu_before, before, start = cpu_seconds(helpers), run.summary(), time.monotonic()
    time.sleep(seconds)
    after, cpu_after = run.summary(), cpu_seconds(helpers)
    elapsed = after.seconds - before.seconds
    cores = (cpu_after - cpu_before) / elapsed
    time.sleep(1)  # for the last results
    busy = (
        f"{stage} {(after.stage_seconds[stage] - earlier) / elapsed:.0%}"
        for stage, earlier in before.stage_seconds.items()
        if stage != "decode"
    )
    shed = (
        f"{cause} {sum(after.shed_frames[cause].values()) - sum(earlier.values())}"
        for cause, earlier in before.shed_frames.items()
    )
    print(f"  {arrivals.describe(names, start, seconds)}")
    print(
        f"  {cores:.2f} cores, GPU {after.gpu_bytes / 1e6:.0f} MB; "
        f"busy: {', '.join(busy)}; shed: {', '.join(shed)}",
        flush=True,
    )


def try_cameras(
    pipeline: cotenant.Pipeline, urls: list[str], count: int, settings: dict, out: Path
) -> None:
    names, arrivals = [f"camera-{number}" for number in range(count)], Arrivals(count)
    sources = [
        cotenant.Source(urls[number % len(urls)], name=name, **settings)
        for number, name in enumerate(names)
    ]
    asked_at = time.monotonic()
    run = pipeline.run(*sources, out=[out, arrivals])
    reading = threading.Thread(target=run.wait)
    reading.start()
    try:
        if not arrivals.all_up.wait(120):
            raise SystemExit(f"Only {len(arrivals.times)} came up: {run.summary().problems}")
        firsts = [times[0][1] - asked_at for times in arrivals.times.values()]
        title = f"{count} cameras" + " with lines and zones" * bool(settings)
        print(f"{title}: the first up after {min(firsts):.1f} s, and all after {max(firsts):.1f}")
        time.sleep(SETTLING_SECONDS)
        watch(run, arrivals, names, arguments.seconds)
        if (kept := arguments.cut_to) and count == max(arguments.cameras):
            cut_at = time.monotonic()
            for name in names[kept:]:
                run.remove(name)
            time.sleep(7)
            for second in range(6):
                described = arrivals.describe(names[:kept], cut_at + second, 1)
                print(f"  {second} s after a cut to {kept}: {described}", flush=True)
    finally:
        run.stop()
        reading.join()


def main(folder: Path) -> None:
    print(python_speed())
    clip = encode_as_a_camera(arguments.video, folder / "camera.mp4", arguments.clip_seconds * RATE)
    is_on_cpu = arguments.device == "cpu"
    options = {"device": "cpu"} if is_on_cpu else {"backend": "tensorrt"}
    with make_pipeline(**options) as pipeline:
        with rtsp_cameras(clip, folder, max(arguments.cameras)) as urls:
            for count in arguments.cameras:
                for settings in [{}, SHAPES] if count == arguments.shapes else [{}]:
                    try_cameras(pipeline, urls, count, settings, folder / "out.jsonl")
        if is_on_cpu:
            print(f"As files: {measure(pipeline, [clip] * 2)}")
    if not is_on_cpu:
        print(f"The decoder alone: {decoder_alone(clip, 14)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", nargs="+", type=int, default=[128, 64, 256])
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--shapes", type=int, metavar="N", help="run N again with lines and zones")
    parser.add_argument("--cut-to", type=int, metavar="N", help="remove all but N from the most")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--video", type=Path, default=VIDEO)
    parser.add_argument("--clip-seconds", type=int, default=17)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
