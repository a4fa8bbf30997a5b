"""Paints marks on a picture where it lies, on the CPU or the GPU, in RGB or YUV."""

import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from cotenant.device.cuda_stream import CudaStream
from cotenant.device.kernels import launch
from cotenant.device.stream import Stream
from cotenant.jit import compiled
from cotenant.vision.marks import Colour, Mark, Stroke
from cotenant.vision.picture import Layout, Picture

KERNELS = Path(__file__).with_suffix(".cu")
BLOCK = 32, 8  # threads across and down; `paint` needs each row to be one warp

# A blur keeps only the mean colours of so many cells across and down, and blends between them.
# Unlike a convolution, that cannot be undone, and it costs the same at any strength.
_CELLS = 3
_SAMPLES = 16  # across and down, that a cell's mean is taken from

_NO_STENCIL, _NO_STROKE = -1, Stroke(0, 0, 0, 0, -1)
_RECORD = np.dtype(
    [(name, np.int32) for name in ("left", "top", "right", "bottom", "stencil_at", "is_blur")]
    + [(name, np.float32) for name in (*Stroke._fields, "opacity")]
    + [("ink", np.float32, 3)]  # the colour, as a sample for each plane
)

Table = NDArray[Any]  # of `_RECORD`
Stencils = NDArray[np.uint8]  # one after another, each as large as its record's bounds


def paint(stream: Stream, canvas: Picture, marks: Sequence[Mark]) -> None:
    """Change `canvas`, which must come from canvas.py. Later marks lie over earlier ones."""
    run = _paint_on_gpu if isinstance(stream, CudaStream) else _paint_on_cpu
    for coat in _coats(marks):
        table, stencils = _tabulated(coat, canvas.layout)
        if len(table):
            run(stream, canvas, table, stencils)


def _coats(marks: Sequence[Mark]) -> Iterator[Sequence[Mark]]:
    """A blur reads the picture, so it must wait until the colours before it have been painted."""
    start = 0
    for index in range(1, len(marks)):
        if marks[index].colour is None and marks[index - 1].colour is not None:
            yield marks[start:index]
            start = index
    yield marks[start:]


def _tabulated(marks: Sequence[Mark], layout: Layout) -> tuple[Table, Stencils]:
    """The marks that are in view, cut to the picture's edges."""
    records, stencils, ink_of = [], bytearray(), _inks(layout)
    for (x1, y1, x2, y2), colour, shape, opacity in marks:
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, layout.width), min(y2, layout.height)
        if not (x1 < x2 and y1 < y2):  # as is the case with NaN too
            continue
        bounds = math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)
        stencil_at, line = _NO_STENCIL, _NO_STROKE
        if isinstance(shape, Stroke):
            line = shape
        elif shape is not None:
            stencil_at = len(stencils)
            stencils += shape.stencil(*bounds).tobytes()
        ink = ink_of(colour or (0, 0, 0))
        records.append((*bounds, stencil_at, colour is None, *line, opacity, ink))
    return np.array(records, _RECORD), np.frombuffer(stencils, np.uint8)


@functools.lru_cache(maxsize=64)
def _inks(layout: Layout) -> Any:
    """A function that gives a colour's three samples in that layout."""

    @functools.lru_cache(maxsize=1024)
    def ink_of(colour: Colour) -> tuple[float, ...]:
        return tuple((layout.from_rgb @ (*colour, 1)).clip(0, 255).tolist())

    return ink_of


def _paint_on_gpu(stream: Any, canvas: Picture, table: Table, stencils: Stencils) -> None:
    data, layout = canvas
    # One upload, since each costs the host more than the kernels do.
    parts = b"".join(part.tobytes() for part in (layout.geometry, table, stencils))
    geometry = stream.upload(np.frombuffer(parts, np.uint8))
    marks = geometry[layout.geometry.nbytes :]
    cells = stream.empty((len(table), 3, _CELLS, _CELLS), np.float32)
    if table["is_blur"].any():
        measured = data, geometry, marks, cells
        launch(stream, KERNELS, "measure", (len(table),), (_CELLS, _CELLS, 3), measured)
    grid = math.ceil(layout.width / BLOCK[0]), math.ceil(layout.height / BLOCK[1]), 3
    arguments = data, geometry, marks, np.int32(len(table)), marks[table.nbytes :], cells
    launch(stream, KERNELS, "paint", grid, BLOCK, arguments)


def _paint_on_cpu(stream: Any, canvas: Picture, table: Table, stencils: Stencils) -> None:
    data, layout = canvas
    cells = np.empty((len(table), 3, _CELLS, _CELLS), np.float32)
    _measure(data, layout.geometry, table, cells)
    _paint(data, layout.geometry, table, stencils, cells)


@numba.njit(inline="always")
def steps_of(geometry: Any, plane: int) -> tuple[Any, ...]:
    """A plane's offset, row step and column step, and its halvings across and down."""
    shift_x, shift_y = (geometry[2], geometry[3]) if plane else (np.int32(0), np.int32(0))
    at = 4 + 3 * plane
    return geometry[at], geometry[at + 1], geometry[at + 2], shift_x, shift_y


@numba.njit(inline="always")
def place(steps: tuple[Any, ...], x: int, y: int) -> Any:
    """Where a plane's sample lies for a pixel. Being unsigned spares Numba's test for a minus."""
    offset, row_step, column_step, shift_x, shift_y = steps
    return np.uint64(offset + (y >> shift_y) * row_step + (x >> shift_x) * column_step)


@compiled(nogil=True)
def _measure(data: Any, geometry: Any, table: Any, cells: Any) -> None:
    """Find the mean of each cell of each blur."""
    count = _CELLS * _SAMPLES
    for index, mark in enumerate(table):
        if not mark.is_blur:
            continue
        cells[index] = 0
        for plane in range(3):
            steps, means = steps_of(geometry, plane), cells[index, plane]
            for down in range(count):
                y = mark.top + (2 * down + 1) * (mark.bottom - mark.top) // (2 * count)
                for across in range(count):
                    x = mark.left + (2 * across + 1) * (mark.right - mark.left) // (2 * count)
                    sample = data[place(steps, x, y)]
                    means[down // _SAMPLES, across // _SAMPLES] += sample / _SAMPLES**2


@compiled(nogil=True, error_model="numpy")
def _paint(data: Any, geometry: Any, table: Any, stencils: Any, cells: Any) -> None:
    """Blend each sample toward the ink, by the share of its pixels that the mark covers."""
    for index, mark in enumerate(table):
        for plane in range(3):
            steps, means = steps_of(geometry, plane), cells[index, plane]
            wide, high = 1 << steps[3], 1 << steps[4]
            for y in range(mark.top // high * high, mark.bottom, high):
                left, right = _reach(mark, y)
                for x in range(left // wide * wide, right, wide):
                    share = 0.0
                    for down in range(high):
                        for across in range(wide):
                            share += _coverage(mark, stencils, x + across, y + down)
                    if share > 0:
                        ink = _blurred(mark, means, x, y) if mark.is_blur else mark.ink[plane]
                        at = place(steps, x, y)
                        data[at] += (ink - data[at]) * share * mark.opacity / (wide * high) + 0.5


@numba.njit(inline="always")
def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@numba.njit(inline="always")
def _reach(mark: Any, y: int) -> tuple[int, int]:
    """The columns that a mark may cover near this row. For a slanting stroke they are few."""
    if mark.radius < 0 or abs(mark.y2 - mark.y1) < 1:
        return int(mark.left), int(mark.right)
    slope = (mark.x2 - mark.x1) / (mark.y2 - mark.y1)
    middle, spread = mark.x1 + (y - mark.y1) * slope, (mark.radius + 3) * (abs(slope) + 1)
    return max(int(middle - spread), mark.left), min(int(middle + spread), mark.right)


@numba.njit(inline="always")
def _coverage(mark: Any, stencils: Any, x: int, y: int) -> float:
    """How much of the pixel the mark covers, from 0 to 1."""
    if not (mark.left <= x < mark.right and mark.top <= y < mark.bottom):
        return 0.0
    if mark.stencil_at != _NO_STENCIL:
        at = (y - mark.top) * (mark.right - mark.left) + x - mark.left
        return stencils[mark.stencil_at + at] / 255
    if mark.radius < 0:
        return 1.0
    dx, dy, px, py = mark.x2 - mark.x1, mark.y2 - mark.y1, x + 0.5 - mark.x1, y + 0.5 - mark.y1
    along = _clamp((px * dx + py * dy) / max(dx * dx + dy * dy, 1e-6), 0, 1)
    distance = math.sqrt((px - along * dx) ** 2 + (py - along * dy) ** 2)
    return _clamp(mark.radius + 0.5 - distance, 0, 1)


@numba.njit(inline="always")
def _blurred(mark: Any, means: Any, x: int, y: int) -> float:
    """A blend of the means of the four nearest cells."""
    u = (x + 0.5 - mark.left) * _CELLS / (mark.right - mark.left) - 0.5
    v = (y + 0.5 - mark.top) * _CELLS / (mark.bottom - mark.top) - 0.5
    column, row = int(_clamp(u, 0, _CELLS - 2)), int(_clamp(v, 0, _CELLS - 2))
    across, down = _clamp(u - column, 0, 1), _clamp(v - row, 0, 1)
    upper = means[row, column] * (1 - across) + means[row, column + 1] * across
    lower = means[row + 1, column] * (1 - across) + means[row + 1, column + 1] * across
    return upper * (1 - down) + lower * down
