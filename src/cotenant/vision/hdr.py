"""What a video's tags say of its dynamic range and its colours."""

from enum import IntEnum
from typing import NamedTuple

Matrix = tuple[float, ...]  # 3 by 3, row after row

# From linear light in other primaries to linear light in those of BT.709.
FROM_BT709: Matrix = (1, 0, 0, 0, 1, 0, 0, 0, 1)
FROM_BT2020: Matrix = (1.6605, -0.5876, -0.0728, -0.1246, 1.1329, -0.0083, -0.0182, -0.1006, 1.1187)
FROM_P3: Matrix = (1.2249, -0.2249, 0, -0.0421, 1.0421, 0, -0.0196, -0.0786, 1.0983)


class Transfer(IntEnum):
    """By the numbers of ITU-T H.273, which FFmpeg uses too."""

    PQ = 16
    HLG = 18


class Hdr(NamedTuple):
    transfer: Transfer
    gamut: Matrix = FROM_BT2020
