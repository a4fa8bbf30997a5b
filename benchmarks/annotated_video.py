"""The main job on one file with annotated video out, beside the encoder and the painting alone."""

import argparse
import io
import os
import tempfile
import time
from pathlib import Path

import av
from main_job import VIDEO, make_pipeline, measure
from one_video import repeated

import cotenant
from cotenant.device.stream import Device
from cotenant.outputs.h264 import Encoder, frames_at_once, video_frame


def paint_all(run: cotenant.Run) -> tuple[list[av.VideoFrame], Device, float]:
    """The annotated frames, the device that painted them, and their rate."""
    frames, laying_out, painting = [], [], []
    for result in run:
        picture, started_at = result.frame.read_picture(), time.perf_counter()
        marks, laid_out_at = result.annotation(), time.perf_counter()
        frame = video_frame(picture, marks)
        laying_out.append(laid_out_at - started_at)
        painting.append(time.perf_counter() - laid_out_at)
        # A copy, so that the next frame can use the same pinned memory, as in a run.
        frames.append(av.VideoFrame.from_ndarray(frame.to_ndarray(), format="yuv420p"))
    medians = [1000 * sorted(each)[len(each) // 2] for each in (laying_out, painting)]
    print("Median ms a frame: {:.2f} to lay out, {:.2f} to paint and download".format(*medians))
    return frames, picture.device, result.frame.reader.frame_rate


def encoder_alone(
    frames: list[av.VideoFrame], times: int, device: Device, frame_rate: float, at_once: int
) -> float:
    size, started_at = (frames[0].width, frames[0].height), time.perf_counter()
    encoder = Encoder(lambda: av.open(io.BytesIO(), "w", "mp4"), size, frame_rate, device, at_once)
    for index, frame in enumerate(frames * times):
        encoder.encode(frame, index / frame_rate)
    encoder.video.encode()
    rate = len(frames) * times / (time.perf_counter() - started_at)
    print(
        f"{encoder.video.codec_context.name} alone, {at_once} at once: {rate:.0f} frames a second"
    )
    return rate


def main(arguments: argparse.Namespace) -> None:
    backend, times, wanted = arguments.backend, arguments.times, slice(arguments.frames)
    print(f"{os.cpu_count()} cores")
    with (
        make_pipeline(backend, backend, device=arguments.device) as pipeline,
        tempfile.TemporaryDirectory() as folder,
    ):
        pipeline.prepare(arguments.video)
        frames, device, frame_rate = paint_all(pipeline.run(arguments.video, frames=wanted))
        encoder_alone(frames, 1, device, frame_rate, 1)  # as for a camera
        limit = encoder_alone(frames, times, device, frame_rate, frames_at_once(frame_rate, 1))
        video = repeated(arguments.video, times, Path(folder, "longer.mp4"))
        wanted = slice(len(frames) * times)
        print("To JSON lines:", measure(pipeline, [video], frames=wanted))
        job = measure(pipeline, [video], "out.mp4", frames=wanted)
    print("To video:     ", job)
    print(f"That is {job.steady_rate / limit:.0%} of the encoder alone.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", type=Path, default=VIDEO)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--backend")
    parser.add_argument("--frames", type=int, help="only the first of the video, for a quick try")
    parser.add_argument("--times", type=int, default=4, help="that the video is played")
    main(parser.parse_args())
