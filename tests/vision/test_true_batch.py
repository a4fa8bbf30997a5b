"""A model that declares a free batch, but was traced for a small one, still answers for all."""

import numpy as np
import pytest
from support.graphs import write_onnx

import cotenant
from cotenant.picture_models.picture_input import PictureInput
from cotenant.picture_models.true_batch import true_batch
from cotenant.tensors import TensorSpec

LEVELS = [51, 102, 153, 204, 255]
PICTURES = [np.full((32, 32, 3), level, np.uint8) for level in LEVELS]
# One row for each picture: a box, and its brightness as the score.
_ROWS = """level = ReduceMean<axes=[1,2,3], keepdims=0>(x) column = Unsqueeze(level, axes)
    scores = Mul(column, fifth) rows = Add(scores, box)"""
_WEIGHTS = {
    "axes": [1, 2],
    "fifth": np.eye(6, dtype=np.float32)[4],
    "box": np.float32([4, 4, 20, 20, 0, 0]),
}


def write_unrolled(path, turns):
    """As Ultralytics exports with nms=True and dynamic=True."""
    loop = "".join(
        f"""first{n} = Constant<value=int64[1] {{{n}}}>() place{n} = Unsqueeze(first{n}, zero)
        row{n} = Gather(padded, first{n}) out{n + 1} = ScatterND(out{n}, place{n}, row{n})\n"""
        for n in range(turns)
    )
    text = f"""g (float[N,3,32,32] x) => (float[N,1,6] y) {{ {_ROWS}
        best, ranks = TopK<axis=1>(rows, one) padded = Pad(best, pads)
        shape = Shape(padded) out0 = ConstantOfShape(shape) {loop}
        count = Shape<end=1>(x) y = Slice(out{turns}, zero, count) }}"""
    return write_onnx(path, text, zero=[0], one=[1], pads=[0, 0, 0, turns, 0, 0], **_WEIGHTS)


def write_folded(path, shape="y = Reshape(rows, traced)"):
    text = f"g (float[N,3,32,32] x) => (float[N,1,6] y) {{ {_ROWS} {shape} }}"
    return write_onnx(path, text, traced=[1, -1, 6], **_WEIGHTS)


def scores_of(model, device="cpu"):
    detector = cotenant.Detector(model, family="end-to-end", score_threshold=0.1)
    with cotenant.Pipeline(
        detector, None, tracker=None, device=device, precision="fp32"
    ) as pipeline:
        return [result.scores.tolist() for result in pipeline(PICTURES)]


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("turns", [1, 3, None])
def test_every_picture_gets_its_own_objects(tmp_path, device, turns, is_loaded):
    path = (
        write_unrolled(tmp_path / "a.onnx", turns) if turns else write_folded(tmp_path / "a.onnx")
    )
    found = scores_of(cotenant.load(path, device=device) if is_loaded else path, device)
    assert found == [[pytest.approx(level / 255, abs=1e-4)] for level in LEVELS]


def test_too_few_answers_are_refused_where_the_graph_does_not_show_it(tmp_path):
    hidden = "whole = Cast<to=1>(traced) shape = Cast<to=7>(whole) y = Reshape(rows, shape)"
    with pytest.raises(cotenant.ModelError, match=r"answers for only 1 of \d pictures"):
        scores_of(write_folded(tmp_path / "a.onnx", hidden))


@pytest.mark.parametrize(("has_loop", "expected"), [(True, 8), (False, None)])
def test_an_engine_is_known_by_its_metadata(has_loop, expected):
    picture = PictureInput.find("a", [TensorSpec("x", np.dtype("float32"), (None, 3, 32, 32))])
    assert true_batch(None, {"args": {"nms": has_loop, "batch": 8}}, picture) == expected
