"""What a video's tags say of how its samples are to be shown."""

import functools
import math
import struct
from dataclasses import dataclass, replace

import av
from av.sidedata.sidedata import SideDataContainer

from cotenant.vision.hdr import FROM_BT709, FROM_BT2020, FROM_P3, Hdr, Transfer
from cotenant.vision.picture import BT601, BT709, BT2020, MAX_FRAME_PIXELS, Layout, Plane

# By the numbers of ITU-T H.273. Like FFmpeg, we take an untagged video to be BT.601.
_LUMA_SHARES = {1: BT709, 9: BT2020, 10: BT2020}
_GAMUTS = {1: FROM_BT709, 5: FROM_BT709, 6: FROM_BT709, 11: FROM_P3, 12: FROM_P3}
_FULL_RANGE = 2
# Pixels that are nearly square come from rounding in a resize, and absurd ones from a bad tag.
_LEAST_STRETCH, _MOST_STRETCH = 1.01, 8

Orientation = tuple[int, bool]  # quarter turns anticlockwise, and whether a mirroring follows
UPRIGHT = 0, False


@dataclass(frozen=True)
class Appearance:
    width: int  # as stored
    height: int
    pixel_format: str
    luma_shares: tuple[float, float]
    is_full_range: bool
    quarter_turns: int
    is_mirrored: bool  # left to right, after it is turned
    pixel_aspect: float = 1.0
    hdr: Hdr | None = None

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Appearance":
        """What FFmpeg tells only on a decoded frame."""
        return cls(
            frame.width,
            frame.height,
            frame.format.name,
            _LUMA_SHARES.get(frame.colorspace, BT601),
            frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj"),
            *(orientation_of(frame) or UPRIGHT),
        )

    def within(self, video: av.VideoStream) -> "Appearance":
        """With what FFmpeg tells only on the stream."""
        codec = video.codec_context
        hdr = hdr_of(codec.color_primaries, codec.color_trc)
        aspect = float(video.sample_aspect_ratio or codec.sample_aspect_ratio or 1)
        is_stretched = _LEAST_STRETCH < max(aspect, 1 / aspect) <= _MOST_STRETCH
        fits = self.width * aspect * self.height <= MAX_FRAME_PIXELS
        return replace(self, hdr=hdr, pixel_aspect=aspect if is_stretched and fits else 1.0)

    def tagging(self, other: "Appearance") -> "Appearance":
        """`other`, with what FFmpeg would have told only if it had seen the container."""
        stored = {"width", "height", "pixel_format", "luma_shares", "is_full_range"}
        return replace(self, **{name: getattr(other, name) for name in stored})

    @property
    def shown_size(self) -> tuple[int, int]:
        layout = self.shown(Layout.packed_rgb(self.width, self.height))
        return layout.width, layout.height

    def shown(self, stored: Layout) -> Layout:
        layout = replace(stored, hdr=self.hdr).widened(self.pixel_aspect).turned(self.quarter_turns)
        return layout.mirrored() if self.is_mirrored else layout


def hdr_of(primaries: int, transfer: int) -> Hdr | None:
    is_hdr = transfer in tuple(Transfer)
    return Hdr(Transfer(transfer), _GAMUTS.get(primaries, FROM_BT2020)) if is_hdr else None


@functools.lru_cache(maxsize=64)
def yuv_layout(
    look: Appearance,
    planes: tuple[Plane, ...],
    chroma_shift: tuple[int, int],
    *,
    has_low_bytes: bool,
) -> Layout:
    colours = look.luma_shares, look.is_full_range
    return look.shown(
        Layout(look.width, look.height, planes, chroma_shift, *colours, has_low_bytes)
    )


def orientation_of(frame: av.VideoFrame) -> Orientation | None:
    """None if the frame carries no tag."""
    # `frame.side_data` would tie the frame into a cycle, which only the collector frees.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return None
    # The stored (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    is_mirrored = a * d < b * c
    return round(math.atan2(-b, -a if is_mirrored else a) / (math.pi / 2)) % 4, is_mirrored
