"""One hardware decoding session."""

import array
import collections
import ctypes
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cotenant.decoding.appearance import Appearance, yuv_layout
from cotenant.decoding.decoder import Decoder
from cotenant.decoding.nvdec import library, loop
from cotenant.decoding.nvdec.headers import stream_headers
from cotenant.decoding.nvdec.library import NvdecError
from cotenant.decoding.nvdec.pool import HardwareDecoder
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.stream import Array
from cotenant.vision.picture import Layout, Picture, Plane

_SAMPLE_BYTES = {"yuv420p": 1, "yuvj420p": 1, "yuv420p10le": 2}
_PACKETS_PER_CALL = 8
_SPARE_LIVE_BUFFERS = 3  # taking several at once costs little more than taking one
_DISPLAY_DELAY = 3  # pictures that the hardware may work ahead on, for a file
_SequenceCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_compile_lock = threading.Lock()


class NvdecDecoder(Decoder):
    """A change of size or format in the stream is an `NvdecError`, and so is damage in a file."""

    name = "NVDEC"

    def __init__(
        self, codec_context: Any, look: Appearance, stream: CudaStream, *, is_live: bool = False
    ) -> None:
        codec = codec_context.codec.canonical_name
        if codec not in library.CODECS or look.pixel_format not in _SAMPLE_BYTES:
            raise NvdecError(f"NVDEC is not used for {codec} in {look.pixel_format}")
        self._library = library.nvcuvid()
        self._look, self._stream, self._is_live = look, stream, is_live
        self._sample_bytes = _SAMPLE_BYTES[look.pixel_format]
        self._headers, has_lengths = stream_headers(codec, codec_context.extradata)
        self._delay = 0 if is_live else _DISPLAY_DELAY
        # Without being told that a picture has ended, the parser waits for the next to begin.
        self._flags = library.HAS_TIMESTAMP | library.END_OF_PICTURE * is_live
        self._rows: list[int] = []  # of the packets that wait, as `loop.parse` takes them
        self._contents: list[Any] = []  # which the rows point to
        self._hidden: set[int] = set()
        self._held_count = 0  # pictures that have gone in and not come out
        self._picture_count = self._copy_count = 0  # that have come out
        self._buffers: collections.deque[Array] = collections.deque()  # for the next pictures
        self._unclaimed: dict[int, Array] = {}  # by number: filled by the last call, and not taken
        self._hardware: HardwareDecoder | None = None
        self._sequence: Any = None
        self._surface_count = self._buffer_bytes = 0
        self._layout: Layout | None = None
        self._refusal: Exception | None = None

        self._shared = np.zeros(loop.SESSION.itemsize, np.uint8)
        self._address = self._shared.ctypes.data
        self._session = self._shared.view(loop.SESSION)[0]
        self._addresses = self._session["buffers"].data
        self._timestamps = self._session["timestamps"].data
        self._is_damaged = self._session["is_damaged"].data
        self._error, self._count = self._session["error"].data, self._session["picture_count"].data
        self._session["is_live"], self._session["surface_to_copy"] = is_live, -1
        self._session["is_hevc"] = codec == "hevc"
        self._session["has_length_prefixes"] = has_lengths
        self._session["own_stream"], self._session["marker"] = stream.handle, stream.sleeping_marker
        self._sequence_callback: Any = _SequenceCallback(self._on_sequence)
        self._session["parser"] = self._parser = self._create_parser(library.CODECS[codec])

    @property
    def has_started(self) -> bool:
        return self._hardware is not None

    def decode(self, packet: Any) -> Sequence[Any]:
        if packet.is_discard:  # cut by an edit list: needed to decode others, but not shown
            self._hidden.add(packet.pts)
        self.add(memoryview(packet) if packet.size else b"", packet.pts or 0)
        if packet.size and len(self._contents) < _PACKETS_PER_CALL:
            return ()
        Parcel([self]).parse()
        return self.collect()

    def add(self, content: Any, timestamp: int) -> None:
        """Hold a packet for a `Parcel`, which may alter it. An empty one ends the stream.

        A camera comes here for every packet, with cold caches, so NumPy is kept out.
        """
        flags = self._flags if content else library.END_OF_STREAM
        self._held_count += bool(content)
        if self._headers:
            content, self._headers = bytearray(self._headers) + content, b""
        start = ctypes.addressof(ctypes.c_char.from_buffer(content)) if content else 0
        self._rows += self._address, flags, timestamp, start, len(content)
        self._contents.append(content)

    def collect(self) -> list[tuple[int, int]]:
        """The frames that the last `Parcel` has completed.

        Each is a time stamp and a number, since the caller's list would keep arrays alive.
        """
        if self._refusal:
            raise self._refusal
        if self._is_damaged[0] and not self._is_live:
            raise NvdecError("it is damaged, and NVDEC would hide where")
        if self._error[0]:
            raise NvdecError(f"NVDEC failed with the error {self._error[0]}")
        numbers, self._picture_count = range(self._picture_count, self._count[0]), self._count[0]
        # Damaged packets give no picture, but no more than this many can still be inside.
        most_held = self._surface_count or _PACKETS_PER_CALL
        self._held_count = min(self._held_count - len(numbers), most_held)
        self._unclaimed.clear()
        frames = []
        for number in numbers:
            timestamp = self._timestamps[number % loop.SLOTS]
            if not (self._is_live and timestamp & loop.NOT_COPIED):
                self._unclaimed[number] = self._buffers.popleft()
                self._copy_count += 1
            if timestamp not in self._hidden:
                frames.append((timestamp, number))
        return frames

    def timestamp(self, frame: Any) -> int | None:
        return frame[0]

    def picture(self, frame: Any) -> Picture:
        self._layout = self._layout or self._find_layout()
        return Picture(self._unclaimed.pop(frame[1]), self._layout)

    def close(self) -> None:
        self._library.cuvidDestroyVideoParser(ctypes.c_void_p(self._parser))
        self._give_back_hardware()
        self._buffers.clear()
        self._unclaimed, self._sequence_callback = {}, None

    def _create_parser(self, codec: int) -> int:
        with _compile_lock:
            on_decode, on_display = loop.callbacks()
        settings = library.filled(
            library.PARSER_SETTINGS,
            codec=codec,
            surface_count=1,  # until `_on_sequence` says
            tolerated_damage_percent=100,
            display_delay=self._delay,
            user_data=self._address,
            on_sequence=ctypes.cast(self._sequence_callback, ctypes.c_void_p).value,
            on_decode=on_decode.address,
            on_display=on_display.address,
        )
        return library.create(self._library.cuvidCreateVideoParser, settings)

    def _release_packets(self) -> tuple[list[int], list[Any]]:
        if self._sequence is not None and len(self._buffers) < max(self._held_count, 1):
            self._add_buffers()
        waiting, self._rows, self._contents = (self._rows, self._contents), [], []
        return waiting

    def _add_buffers(self) -> None:
        """Room for every picture that could come out, since the callbacks cannot allocate."""
        wanted = min(max(self._held_count, 1) + _SPARE_LIVE_BUFFERS * self._is_live, loop.SLOTS)
        # From one pool for all sources, which then grows with the frames in flight alone.
        device, missing = self._stream.device, wanted - len(self._buffers)
        for buffer in device.frames.buffers(missing, self._buffer_bytes):
            slot = (self._copy_count + len(self._buffers)) % loop.SLOTS
            self._addresses[slot] = buffer.data.ptr
            self._buffers.append(buffer)

    def _on_sequence(self, _session: int, address: int) -> int:
        """Called by the parser, which takes 0 for failure or else the number of surfaces."""
        try:
            sequence = np.frombuffer(
                ctypes.string_at(address, library.SEQUENCE.itemsize), library.SEQUENCE
            )
            self._start_decoder(sequence[0])
        except Exception as error:  # it cannot pass through the parser
            self._refusal = error
            return 0
        return self._surface_count

    def _start_decoder(self, sequence: Any) -> None:
        left, top, right, bottom = sequence["shown"].tolist()
        look, first = self._look, sequence if self._sequence is None else self._sequence
        is_expected = (
            0 <= right - left - look.width <= 1
            and 0 <= bottom - top - look.height <= 1
            and sequence["chroma_format"] == library.CHROMA_420
            and bool(sequence["extra_luma_bits"]) == (self._sample_bytes == 2)
            and all(
                np.array_equal(sequence[k], first[k])
                for k in ("coded_width", "coded_height", "shown")
            )
        )
        if not is_expected:
            raise NvdecError("the size or format of its frames has changed")
        self._give_back_hardware()
        self._sequence = sequence
        self._surface_count = int(sequence["min_surface_count"]) + self._delay
        width, height = (
            int(sequence[side] + 1) // 2 * 2 for side in ("coded_width", "coded_height")
        )
        settings = library.filled(
            library.DECODER_SETTINGS,
            width=sequence["coded_width"],
            height=sequence["coded_height"],
            surface_count=self._surface_count,
            codec=sequence["codec"],
            chroma_format=library.CHROMA_420,
            flags=library.USE_VIDEO_ENGINES,
            extra_bits=sequence["extra_luma_bits"],
            output_format=library.NV12 if self._sample_bytes == 1 else library.P016,
            output_width=width,
            output_height=height,
            output_surface_count=2,
        )
        self._hardware = HardwareDecoder.take(self._stream.device, settings)
        self._session["decoder"] = self._hardware.handle
        widest_row = -(-width * self._sample_bytes // loop.ROW_ALIGNMENT) * loop.ROW_ALIGNMENT
        self._session["rows"] = rows = height * 3 // 2
        self._session["buffer_bytes"] = self._buffer_bytes = widest_row * rows
        self._add_buffers()

    def _give_back_hardware(self) -> None:
        if hardware := self._hardware:
            self._hardware = None
            loop.finish(self._address)
            self._stream.synchronize()
            hardware.give_back()

    def _find_layout(self) -> Layout:
        """A plane of Y, then one of U and V in turn. Of 16 bits, each names the high byte."""
        size, row = self._sample_bytes, int(self._session["row_bytes"][0])
        left, top = self._sequence["shown"][:2].tolist()
        luma = top * row + left * size + size - 1
        chroma = (int(self._session["rows"]) * 2 // 3 + top // 2) * row + left * size + size - 1
        planes = (
            Plane(luma, row, size),
            Plane(chroma, row, 2 * size),
            Plane(chroma + size, row, 2 * size),
        )
        return yuv_layout(self._look, planes, (1, 1), has_low_bytes=size == 2)


class Parcel:
    """The packets that some decoders hold, to be decoded in one call."""

    def __init__(self, decoders: Iterable[NvdecDecoder]) -> None:
        self._packets = array.array("q")
        self._contents: list[Any] = []  # to keep them alive
        for decoder in decoders:
            rows, contents = decoder._release_packets()
            self._packets.fromlist(rows)
            self._contents += contents

    def parse(self) -> None:
        """It needs no GIL. Each decoder's `collect` raises its errors."""
        if self._packets:
            loop.parse(self._packets)
