"""Maps high dynamic range to the ordinary colours that models are trained on.

The transfer functions are those of ITU-R BT.2100. `tone_map` in warp.cu is the twin of ours.
"""

import math
from typing import Any

import numba

from cotenant.vision.hdr import Transfer

_WHITE_NITS = 203  # where BT.2408 puts a white sheet of paper
_KNEE = 0.6  # light up to this share of white is kept as it is, and the rest is compressed


@numba.njit(fastmath=True)
def _light(code: float, transfer: int) -> float:
    """From 0 to 1: of 10,000 nits for PQ, and of the scene's brightest for HLG."""
    signal = min(max(code / 255, 0.0), 1.0)
    if transfer == Transfer.PQ:
        root = signal ** (1 / 78.84375)
        return (max(root - 0.8359375, 0.0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578)
    if signal <= 0.5:
        return signal * signal / 3
    return (math.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12


@numba.njit(fastmath=True)
def tone_map(
    red: float, green: float, blue: float, transfer: int, gamut: Any
) -> tuple[float, float, float]:
    """Both the signal that is given and the colour that is returned run from 0 to 255."""
    r, g, b = _light(red, transfer), _light(green, transfer), _light(blue, transfer)
    nits = 10_000.0
    if transfer == Transfer.HLG:  # as the reference display of 1,000 nits shows it
        nits = 1000 * (0.2627 * r + 0.678 * g + 0.0593 * b) ** 0.2
    gain = nits / _WHITE_NITS
    red = max(gamut[0] * r + gamut[1] * g + gamut[2] * b, 0.0) * gain
    green = max(gamut[3] * r + gamut[4] * g + gamut[5] * b, 0.0) * gain
    blue = max(gamut[6] * r + gamut[7] * g + gamut[8] * b, 0.0) * gain
    # All three are dimmed alike, which keeps the hue.
    peak, dimming = max(red, green, blue), 1.0
    if peak > _KNEE:
        dimming = (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
    return (
        255 * (red * dimming) ** (1 / 2.4),
        255 * (green * dimming) ** (1 / 2.4),
        255 * (blue * dimming) ** (1 / 2.4),
    )
