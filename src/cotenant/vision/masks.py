"""Assembles the masks of kept boxes on the model's device, as YOLO's segmentation models mean.

A mask is a weighted sum of the picture's prototypes, and covers what is above zero in its box. That
sum is sampled on a grid from corner to corner of the box, and only those samples come to the host.
"""

from pathlib import Path
from typing import Any

import numpy as np

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.kernels import launch
from cotenant.device.stream import Array, Stream
from cotenant.jit import compiled
from cotenant.vision.nms import SCORE
from cotenant.vision.preprocessing import Size

# The columns of a box's grid: where its samples begin and end among its picture's, and their shape.
FIRST, END, ROWS, COLUMNS = range(4)

_SOURCE = Path(__file__).with_suffix(".cu")
_THREADS = 256
# masks.cu has these too. A side has a step for each cell of the prototypes, or more if it is short.
_FEWEST_STEPS, _STEPS_PER_LOGIT, _LARGEST_SAMPLE = 24, 256, 32767


def sample_masks(
    stream: Stream, kept: Array, weights: Array, prototypes: Array, size: Size, capacity: int
) -> tuple[Array, Array]:
    """The grids [B, rows of `kept`, 4] and the samples [B, capacity], for an input of `size`.

    `weights` is [B, rows of `kept`, M] and `prototypes` [B, M, height, width]. The samples of a
    grid that ends past the capacity are left out.
    """
    batch, limit, _ = kept.shape
    grids = stream.empty((batch, limit, 4), np.int32)
    samples = stream.empty((batch, capacity), np.int16)
    prototypes = stream.xp.ascontiguousarray(prototypes, np.float32)
    if isinstance(stream, CudaStream):
        numbers = map(np.int32, (*prototypes.shape[1:], *size, capacity))
        arguments = kept, weights, prototypes, *numbers, grids, samples
        launch(stream, _SOURCE, "sample_masks", (limit, batch), (_THREADS,), arguments)
    else:
        for picture in zip(kept, weights, prototypes, grids, samples, strict=True):
            _sample_picture(*picture, *size)
    return grids, samples


@compiled(nogil=True)
def _sample_picture(
    kept: Any,
    weights: Any,
    prototypes: Any,
    grids: Any,
    samples: Any,
    input_height: int,
    input_width: int,
) -> None:
    _, height, width = prototypes.shape
    grids[:], first = 0, 0
    for rank in range(np.count_nonzero(kept[:, SCORE])):
        box, grid = kept[rank], grids[rank]
        xs = _places(box[0], box[2], input_width, width)
        ys = _places(box[1], box[3], input_height, height)
        end = first + len(ys) * len(xs)
        grid[FIRST], grid[END], grid[ROWS], grid[COLUMNS] = first, end, len(ys), len(xs)
        if end <= len(samples):
            for index in range(end - first):
                logit = _logit(weights[rank], prototypes, xs[index % len(xs)], ys[index // len(xs)])
                steps = np.fmin(
                    np.fmax(logit * _STEPS_PER_LOGIT, -_LARGEST_SAMPLE), _LARGEST_SAMPLE
                )
                samples[first + index] = np.rint(steps)
        first = end


@compiled()
def _places(low: float, high: float, pixels: int, cells: int) -> Any:
    """Of the samples along one side of a box, counted from the centre of the first cell."""
    first, last = np.fmin(np.fmax(low, 0), pixels), np.fmin(np.fmax(high, 0), pixels)
    start, length = first * cells / pixels, max(last - first, 0) * cells / pixels
    places = np.empty(max(int(np.ceil(length)), _FEWEST_STEPS) + 1)
    for index in range(len(places)):
        places[index] = min(max(start + length * index / (len(places) - 1) - 0.5, 0), cells - 1)
    return places


@compiled()
def _logit(weights: Any, prototypes: Any, x: float, y: float) -> float:
    channels, height, width = prototypes.shape
    left, top = int(x), int(y)
    right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
    logit = 0.0
    for channel in range(channels):
        upper, lower = prototypes[channel, top], prototypes[channel, bottom]
        above = upper[left] + (upper[right] - upper[left]) * (x - left)
        below = lower[left] + (lower[right] - lower[left]) * (x - left)
        logit += weights[channel] * (above + (below - above) * (y - top))
    return logit
