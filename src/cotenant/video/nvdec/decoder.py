"""One hardware decoding session."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import av
import numpy as np

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.stream import Array
from cotenant.video.decoding import Appearance, Decoder, yuv_layout
from cotenant.video.nvdec import library, loop
from cotenant.video.nvdec.headers import stream_headers
from cotenant.video.nvdec.library import NvdecError
from cotenant.video.nvdec.pool import HardwareDecoder
from cotenant.vision.picture import Layout, Picture, Plane

_SAMPLE_BYTES = {"yuv420p": 1, "yuvj420p": 1, "yuv420p10le": 2}
_PACKETS_PER_CALL = 8
_DISPLAY_DELAY = 3  # pictures that the hardware may work ahead on, for a file
_SequenceCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_compile_lock = threading.Lock()


class NvdecDecoder(Decoder):
    """A change of size or format in the stream is an `NvdecError`."""

    name = "NVDEC"

    def __init__(
        self, video: av.VideoStream, look: Appearance, stream: CudaStream, *, is_live: bool = False
    ) -> None:
        codec = video.codec_context.codec.canonical_name
        if codec not in library.CODECS or look.pixel_format not in _SAMPLE_BYTES:
            raise NvdecError(f"NVDEC is not used for {codec} in {look.pixel_format}")
        self._library = library.nvcuvid()
        self._look, self._stream, self._is_live = look, stream, is_live
        self._sample_bytes = _SAMPLE_BYTES[look.pixel_format]
        self._headers, has_lengths = stream_headers(codec, video.codec_context.extradata)
        self._delay = 0 if is_live else _DISPLAY_DELAY
        self._packets: list[Any] = []
        self._hidden: set[int] = set()
        self._held_count = 0  # pictures that have gone in and not come out
        self._buffers: list[Array] = []
        self._unclaimed: dict[int, Array] = {}  # by slot: filled by the last call, and not taken
        self._hardware: HardwareDecoder | None = None
        self._sequence: Any = None
        self._surface_count = self._buffer_bytes = 0
        self._layout: Layout | None = None
        self._refusal: Exception | None = None

        self._shared = np.zeros(loop.SESSION.itemsize, np.uint8)
        self._session = self._shared.view(loop.SESSION)[0]
        self._addresses, self._timestamps = self._session["buffers"], self._session["timestamps"]
        self._session["has_length_prefixes"] = has_lengths
        self._session["stream"], self._session["marker"] = stream.handle, stream.sleeping_marker
        self._sequence_callback: Any = _SequenceCallback(self._on_sequence)
        self._session["parser"] = self._parser = self._create_parser(library.CODECS[codec])

    def decode(self, packet: Any) -> Sequence[Any]:
        if packet.size:
            if packet.is_discard:  # cut by an edit list: needed to decode others, but not shown
                self._hidden.add(packet.pts)
            self._packets.append(packet)
            if len(self._packets) < _PACKETS_PER_CALL and not self._is_live:
                return ()
        frames = self._parse(self._packets, is_last=not packet.size)
        self._packets.clear()
        return [frame for frame in frames if frame[0] not in self._hidden]

    def timestamp(self, frame: Any) -> int | None:
        return frame[0]

    def picture(self, frame: Any) -> Picture:
        self._layout = self._layout or self._find_layout()
        return Picture(self._unclaimed.pop(frame[1]), self._layout)

    def close(self) -> None:
        self._library.cuvidDestroyVideoParser(ctypes.c_void_p(self._parser))
        self._give_back_hardware()
        self._buffers, self._unclaimed, self._sequence_callback = [], {}, None

    def _create_parser(self, codec: int) -> int:
        with _compile_lock:
            on_decode, on_display = loop.callbacks()
        settings = library.filled(
            library.PARSER_SETTINGS,
            codec=codec,
            surface_count=1,  # until `_on_sequence` says
            tolerated_damage_percent=100,
            display_delay=self._delay,
            user_data=self._shared.ctypes.data,
            on_sequence=ctypes.cast(self._sequence_callback, ctypes.c_void_p).value,
            on_decode=on_decode.address,
            on_display=on_display.address,
        )
        return library.create(self._library.cuvidCreateVideoParser, settings)

    def _parse(self, packets: list[Any], *, is_last: bool) -> list[tuple[int, int]]:
        """Time stamps and slots. Arrays would be kept alive by the caller's list between turns."""
        # Without being told that a picture has ended, the parser waits for the next to begin.
        flags = library.HAS_TIMESTAMP | library.END_OF_PICTURE * self._is_live
        rows = [[flags, each.size, each.pts or 0] for each in packets]
        rows += [[library.END_OF_STREAM, 0, 0]] * is_last
        rows[0][1] += len(self._headers)
        self._held_count += len(packets)
        data = np.frombuffer(bytearray().join([self._headers, *packets]), np.uint8)
        self._headers = b""
        self._unclaimed = {}
        if self._sequence is not None:
            self._add_buffers()
        error, count = loop.parse(self._shared, np.array(rows, np.int64), data)
        if self._refusal:
            raise self._refusal
        if error:
            raise NvdecError(f"NVDEC failed with the error {error}")

        frames = list(zip(self._timestamps[:count].tolist(), range(count), strict=True))
        self._unclaimed = dict(enumerate(self._buffers[:count]))
        del self._buffers[:count]
        # Damaged packets give no picture, but no more than this many can still be inside.
        self._held_count = min(self._held_count - count, self._surface_count or _PACKETS_PER_CALL)
        return frames

    def _add_buffers(self) -> None:
        """Room for every picture that could come out, since the callbacks cannot allocate."""
        missing = min(max(self._held_count, 1), loop.MAX_PICTURES) - len(self._buffers)
        # From one pool for all sources, which then grows with the frames in flight alone.
        self._buffers += self._stream.device.unordered_buffers(missing, self._buffer_bytes)
        self._addresses[: len(self._buffers) + 1] = [each.data.ptr for each in self._buffers] + [0]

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
            self._stream.synchronize()
            hardware.give_back()

    def _find_layout(self) -> Layout:
        """A plane of Y, then one of U and V in turn. Of 16 bits, we read the high byte."""
        size, row = self._sample_bytes, int(self._session["row_bytes"][0])
        left, top = self._sequence["shown"][:2].tolist()
        luma = top * row + left * size + size - 1
        chroma = (int(self._session["rows"]) * 2 // 3 + top // 2) * row + left * size + size - 1
        planes = (
            Plane(luma, row, size),
            Plane(chroma, row, 2 * size),
            Plane(chroma + size, row, 2 * size),
        )
        return yuv_layout(self._look, planes, (1, 1))
