"""Small videos and pictures with known content."""

import av
import numpy as np

from cotenant.device.selection import choose_device
from cotenant.sources.opening import reader_for
from cotenant.vision.warp import to_rgb


def scene(index=0, width=320, height=240):
    """Smooth colours, and a white square that moves with `index`."""
    y, x = np.mgrid[:height, :width]
    picture = np.dstack([40 + 150 * x / width, 40 + 150 * y / height, 190 - 150 * x / width])
    picture[32:96, 16 + 4 * index : 80 + 4 * index] = 255
    return picture.astype(np.uint8)


def write_clip(
    path, pictures, codec="libx264", pixel_format="yuv420p", rate=25, **container_options
):
    with av.open(f"file:{path}", "w", options=container_options) as container:
        # With B-frames, x265 gives a clip of one or two pictures random time stamps.
        x265 = {"x265-params": "log-level=none" + ":bframes=0" * (len(pictures) < 3)}
        video = container.add_stream(codec, rate, x265 if codec == "libx265" else {})
        video.codec_context.height, video.codec_context.width = pictures[0].shape[:2]
        video.codec_context.pix_fmt = pixel_format
        for picture in pictures:
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(video.encode())
    return path


def decode(path, device="cpu", **options):
    """The source, and (index, seconds, RGB) for each of its frames."""
    source = reader_for(path)
    source.probe()
    with choose_device(device).device.borrowed_stream() as stream, stream:
        frames = [
            (frame.index, frame.time_seconds, stream.fetch(to_rgb(stream, frame.picture)))
            for frame in source.read(stream, **options)
        ]
    return source, frames


def mean_difference(first, second):
    return np.abs(first.astype(np.float32) - second).mean()
