"""Many cameras on loopback, from a process of their own. Each loops a clip as FLV over HTTP."""

import asyncio
import contextlib
import io
import itertools
import multiprocessing
import random
import time
from collections.abc import Iterator, MutableSequence, Sequence
from pathlib import Path
from typing import Any

import av

_FILE_HEADER_BYTES, _TAG_FRAMING_BYTES = 13, 15


@contextlib.contextmanager
def http_cameras(clip: Path, count: int) -> Iterator[tuple[list[str], Sequence[float]]]:
    """Their URLs, and when each began its latest stream, on `time.monotonic`."""
    processes = multiprocessing.get_context("spawn")
    port, began_at = processes.SimpleQueue(), processes.RawArray("d", count)
    server = processes.Process(target=_serve, args=(clip, port, began_at), daemon=True)
    server.start()
    try:
        address = f"http://127.0.0.1:{port.get()}"
        yield [f"{address}/{number}" for number in range(count)], began_at
    finally:
        server.terminate()


def _as_flv(clip: Path) -> tuple[bytes, list[bytes]]:
    """What opens a stream, and a tag for each frame."""
    flv, flags = io.BytesIO(), {"flvflags": "no_duration_filesize+no_metadata+no_sequence_end"}
    with av.open(clip) as source, av.open(flv, "w", "flv", flags) as container:
        track = container.add_stream_from_template(source.streams.video[0])
        for packet in (each for each in source.demux(video=0) if each.size):
            packet.stream = track
            container.mux(packet)
    content, at, tags = flv.getvalue(), _FILE_HEADER_BYTES, []
    while at < len(content):
        size = _TAG_FRAMING_BYTES + int.from_bytes(content[at + 1 : at + 4], "big")
        tags.append(content[at : at + size])
        at += size
    return content[:_FILE_HEADER_BYTES] + tags[0], tags[1:]


def _serve(clip: Path, port: Any, began_at: MutableSequence[float]) -> None:
    opening, tags = _as_flv(clip)

    async def stream(request: asyncio.StreamReader, reply: asyncio.StreamWriter) -> None:
        number = int((await request.readuntil(b"\r\n\r\n")).split()[1][1:])
        began_at[number] = start = time.monotonic() + random.random() / 30
        with contextlib.closing(reply), contextlib.suppress(ConnectionError):
            reply.write(b"HTTP/1.0 200 OK\r\n\r\n" + opening)
            for index, tag in enumerate(itertools.cycle(tags)):
                await asyncio.sleep(start + index / 30 - time.monotonic())
                reply.write(tag[:4] + round(1000 * index / 30).to_bytes(3, "big") + tag[7:])
                await reply.drain()

    async def listen() -> None:
        server = await asyncio.start_server(stream, "127.0.0.1", 0, backlog=len(began_at))
        port.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(listen())
