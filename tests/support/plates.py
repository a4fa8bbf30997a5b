"""Plates that are written in shades of grey, with a detector and a reader that need no training.

A plate has a cell for each step of the reader. Black is the blank, and each character is lighter.
"""

import numpy as np

import cotenant
from support.graphs import write_onnx

ALPHABET = "ABO01"
STEPS, SHADE = 8, 40
_LAYOUTS = {"NTC": [0, 1, 2], "TNC": [1, 0, 2], "NCT": [0, 2, 1]}


def plate(cells, height=24, cell_width=12):
    """`cells` has a character or a dash for each step."""
    shades = [SHADE * ("-" + ALPHABET).index(cell) for cell in cells.ljust(STEPS, "-")]
    row = np.repeat(np.uint8(shades), cell_width)
    return np.tile(row[None, :, None], (height, 1, 3))


def write_reader(
    path, *, layout="NTC", channels=3, width=64, blank="first", ending="Softmax", alphabet=ALPHABET
):
    """Each step of 8 columns has the class of the nearest shade. `width` may be "W", for any."""
    shades = np.arange(len(ALPHABET) + 1) * SHADE / 127.5 - 1
    shades = np.roll(shades, -1) if blank == "last" else shades
    sizes = {"N": "N", "T": "T", "C": len(shades)}
    last = "Identity" if ending is None else f"{ending}<axis=2>"
    text = f"""g (float[N,{channels},16,{width}] x)
        => (float[{",".join(str(sizes[axis]) for axis in layout)}] y) {{
        cells = AveragePool<kernel_shape=[16,8], strides=[16,8]>(x)
        grey = ReduceMean<axes=[1], keepdims=0>(cells)
        steps = Transpose<perm=[0,2,1]>(grey)
        gaps = Sub(steps, shades)
        squares = Mul(gaps, gaps)
        logits = Mul(squares, sharpness)
        scores = {last}(logits)
        y = Transpose<perm={_LAYOUTS[layout]}>(scores)
    }}"""
    metadata = {"character": "\n".join(alphabet)} if alphabet else None
    weights = {"shades": np.float32(shades), "sharpness": np.float32(-60)}
    return write_onnx(path, text, metadata=metadata, **weights)


class Given(cotenant.Stage):
    """Adds the boxes that a function gives for each frame's index."""

    place = "before_tracker"

    def __init__(self, label, boxes_at):
        self.adds_labels, self._boxes_at = (label,), boxes_at

    def process(self, batch):
        for position, frame in enumerate(batch.frames):
            boxes = self._boxes_at(frame.index)
            batch.add_objects(frame=position, box=boxes, label=self.adds_labels[0], score=0.95)


def write_plate_detector(path, *rows):
    """It always finds these x1, y1, x2, y2 and score, in an input of 100 by 100."""
    text = f"""g (float[N,3,100,100] images) => (float[N,{len(rows)},6] output0) {{
        level = ReduceMean<axes=[1,2,3], keepdims=0>(images)
        column = Unsqueeze(level, axes)
        nothing = Mul(column, zero)
        output0 = Add(nothing, rows)
    }}"""
    rows = np.float32([[*row, 0] for row in rows])
    weights = {"axes": np.array([1, 2]), "zero": np.float32(0), "rows": rows}
    metadata = {"names": "{0: 'plate'}", "family": "end-to-end"}
    return write_onnx(path, text, metadata=metadata, **weights)


def pipeline_of(*stages, device="cpu", **options):
    options = {"backend": "onnxruntime", "precision": "fp32"} | options
    return cotenant.Pipeline(None, None, stages=stages, device=device, **options)
