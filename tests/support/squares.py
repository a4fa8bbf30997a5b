"""A detector of the white square in `clips.scene`, so quick that it keeps up with any camera."""

import threading

import numpy as np

import cotenant
from support.graphs import write_onnx

SIDE = 32


def write_detector(path, label="square"):
    """A YOLOv8-like graph with one candidate: the box around the brightest pixels."""
    text = f"""g (float[N,3,{SIDE},{SIDE}] x) => (float[N,5,1] y) {{
        darkest = ReduceMin<axes=[1], keepdims=0>(x)
        lifted = Sub(darkest, level)
        white = Relu(lifted)
        flat = Flatten(white)
        sums = MatMul(flat, places)
        total = MatMul(flat, ones)
        safe = Add(total, tiny)
        centre = Div(sums, safe)
        row = Add(centre, rest)
        y = Unsqueeze(row, last)
    }}"""
    y, x = np.indices((SIDE, SIDE)).reshape(2, -1) + 0.5
    weights = {
        "level": 0.8,
        "places": np.column_stack([x, y, *np.zeros((3, SIDE**2))]),
        "ones": np.ones((SIDE**2, 1)),
        "tiny": 1e-3,
        "rest": [0, 0, 6.4, 6.4, 0.9],
    }
    weights = {name: np.array(values, np.float32) for name, values in weights.items()}
    metadata = {"family": "yolov8", "names": repr({0: label})}
    return write_onnx(path, text, metadata=metadata, last=np.array([2]), **weights)


def square_pipeline(folder, device="cpu", **options):
    detector = write_detector(folder / "squares.onnx")
    return cotenant.Pipeline(
        detector, None, device=device, backend="onnxruntime", precision="fp32", **options
    )


def white_count(picture):
    """How many pixels of the square are in view."""
    return int((picture.min(axis=2) > 235).sum())


class Collector:
    """Takes a run's results on a thread, so that a test can act meanwhile."""

    def __init__(self, run):
        self.run, self.results, self.error = run, [], None
        self._thread = threading.Thread(target=self._collect, daemon=True)
        self._thread.start()

    def of(self, name):
        return [each for each in list(self.results) if each.source == name]

    def join(self):
        self._thread.join(120)
        assert not self._thread.is_alive()
        if self.error:
            raise self.error

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.run.stop()
        self.join()

    def _collect(self):
        try:
            for result in self.run:
                self.results.append(result)
        except Exception as error:
            self.error = error
