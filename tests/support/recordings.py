"""Recordings whose frames each show their own number, and ways to harm them."""

from fractions import Fraction

import av
import numpy as np

import cotenant
from cotenant.device.selection import choose_device
from cotenant.sources.opening import reader_for
from cotenant.vision.warp import to_rgb

BITS = 8
_OPTIONS = {
    "libx264": {"preset": "veryfast", "x264-params": "scenecut=0:b-adapt=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:open-gop=0"},
}


def numbered(number):
    """A stripe for each bit, over noise that gives each packet some bulk."""
    picture = np.random.default_rng(number).integers(0, 256, (160, 192, 1), np.uint8).repeat(3, 2)
    picture[:128] = np.repeat([255 * (number >> bit & 1) for bit in range(BITS)], 24)[:, None]
    return picture


def number_in(image):
    return sum(int(image[64, 12 + 24 * bit, 1] > 128) << bit for bit in range(BITS))


def record(
    path,
    numbers=range(60),
    codec="libx264",
    *,
    pictures_from=0,
    b_frames=0,
    format=None,
    **container_options,
):
    """At 25 frames a second, with a key frame in every 10. Each is shown at its number's time."""
    with av.open(str(path), "w", format, options=container_options) as container:
        video = container.add_stream(codec, 25, _OPTIONS.get(codec, {}))
        context = video.codec_context
        context.width, context.height, context.gop_size = 192, 160, 10
        context.bit_rate = 600_000
        if b_frames:
            context.max_b_frames = b_frames
        for number in numbers:
            frame = av.VideoFrame.from_ndarray(numbered(pictures_from + number), format="rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def packets_of(path):
    """The place, size and frame number of each packet."""
    with av.open(path) as container:
        packets = [each for each in container.demux(video=0) if each.size]
        return [(p.pos, p.size, round((p.pts or 0) * p.time_base * 25)) for p in packets]


def overwrite(path, start, size, byte=b"\0"):
    content = path.read_bytes()
    path.write_bytes(content[:start] + byte * size + content[start + size :])


def read(path, device="cpu", **options):
    """The number that each frame shows by its index, and the error at the end or None."""
    reader, shown = reader_for(path), {}
    reader.probe()
    with choose_device(device).device.borrowed_stream() as stream, stream:
        try:
            for frame in reader.read(stream, **options):
                shown[frame.index] = number_in(stream.fetch(to_rgb(stream, frame.picture)))
        except cotenant.SourceError as error:
            return shown, str(error)
    return shown, None


def same(numbers):
    return {number: number for number in numbers}
