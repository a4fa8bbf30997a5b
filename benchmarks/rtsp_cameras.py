"""Cameras on loopback: MediaMTX, and a process with a few publishers that loop a clip."""

import contextlib
import itertools
import json
import multiprocessing
import random
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import av
from loopback import ServerProcess, free_port, program

RATE = 30
MOST_PUBLISHERS = 8
BITS_PER_PIXEL = 4e6 / (1920 * 1080 * RATE)


def encode_as_a_camera(video: Path, target: Path, frame_count: int) -> Path:
    """At 4 Mbit/s for 1080p, with a key frame each second and no B-frames."""
    options = {"bf": "0", "g": str(RATE), "sc_threshold": "0", "preset": "veryfast"}
    with av.open(video) as source, av.open(target, "w") as container:
        track = container.add_stream("libx264", RATE, options)
        decoder, encoder = source.streams.video[0].codec_context, track.codec_context
        encoder.width, encoder.height, encoder.thread_type = decoder.width, decoder.height, "FRAME"
        encoder.bit_rate = round(BITS_PER_PIXEL * decoder.width * decoder.height * RATE)
        for frame in itertools.islice(source.decode(video=0), frame_count):
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(track.encode(frame))
        container.mux(track.encode())
    return target


@contextlib.contextmanager
def rtsp_cameras(clip: Path, folder: Path, count: int) -> Iterator[list[str]]:
    """URLs for `count` sources, several of which may have to read the same one."""
    port = free_port()
    settings = {
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "writeQueueSize": 4096,
        "paths": {"all_others": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    urls = [f"rtsp://127.0.0.1:{port}/{number}" for number in range(min(count, MOST_PUBLISHERS))]
    processes = multiprocessing.get_context("spawn")
    all_up = processes.Barrier(len(urls) + 1)
    with ServerProcess(port, [program("mediamtx"), "mediamtx.yml"], folder):
        publisher = processes.Process(target=_publish_all, args=(clip, urls, all_up), daemon=True)
        publisher.start()
        try:
            all_up.wait(60)
            yield urls
        finally:
            publisher.terminate()


def _publish_all(clip: Path, urls: list[str], all_up: threading.Barrier) -> None:
    threads = [threading.Thread(target=_publish, args=[clip, url, all_up]) for url in urls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _publish(clip: Path, url: str, all_up: threading.Barrier) -> None:
    with av.open(clip) as source, av.open(url, "w", "rtsp", {"rtsp_transport": "tcp"}) as output:
        video = source.streams.video[0]
        track = output.add_stream_from_template(video)
        packets = [(bytes(each), each.is_keyframe) for each in source.demux(video) if each.size]
        output.start_encoding()
        all_up.wait()
        started_at = time.monotonic() + random.Random(url[-1]).random()  # cameras are not in step
        for index, (content, is_keyframe) in enumerate(itertools.cycle(packets)):
            packet = av.Packet(content)
            packet.stream, packet.is_keyframe, packet.time_base = (
                track,
                is_keyframe,
                track.time_base,
            )
            packet.pts = packet.dts = round(index / RATE / track.time_base)
            time.sleep(max(started_at + index / RATE - time.monotonic(), 0))
            output.mux(packet)
