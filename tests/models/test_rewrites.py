"""What `load` makes of a batch, of fp16 and of inputs with no rows."""

import av
import numpy as np
import onnx
import pytest
from support.graphs import random_weights, reference, write_convolution, write_onnx

import cotenant
from cotenant.graph.onnx_model import OnnxModel, all_graphs
from cotenant.graph.precision import to_fp16
from cotenant.graph.tensor_error import relative_error
from cotenant.models import rewrite_check

MIXING = """g (float[1,3,8,8] x) => (float[1,3,8,8] y) {
    peak = ReduceMax<axes=[0]>(x)
    y = Add(x, peak)
}"""


@pytest.mark.parametrize("example", [random_weights(1, 3, 8, 8), np.zeros((1, 3, 8, 8), "f4")])
def test_one_example_does_not_hide_mixing(tmp_path, example):
    path = write_onnx(tmp_path / "m.onnx", MIXING)
    with pytest.raises(cotenant.ModelError, match="cannot be rewritten for 4"):
        cotenant.load(path, shapes={"x": (4, 3, 8, 8)}, example_inputs=example, device="cpu")


def test_a_black_example_does_not_hide_a_leak_into_later_items(tmp_path):
    text = "g (float[1,8] x) => (float[1,8] y) { y = CumSum(x, axis) }"
    path, black = write_onnx(tmp_path / "m.onnx", text, axis=np.array(0)), np.zeros((1, 8), "f4")
    with pytest.raises(cotenant.ModelError, match="cannot be rewritten for 4"):
        cotenant.load(path, shapes={"x": (4, 8)}, example_inputs=black, device="cpu")


def test_a_black_example_does_not_refuse_a_sound_rewrite(tmp_path):
    path, black = write_convolution(tmp_path / "m.onnx", batch=1), np.zeros((1, 3, 16, 16), "f4")
    options = {"shapes": {"x": (4, 3, 16, 16)}, "precision": "fp16", "device": "cpu"}
    assert cotenant.load(path, example_inputs=black, **options).placement.precision == "fp16"


@pytest.mark.parametrize("batch", [(4, 3, 640, 640), ((1, 3, 640, 640),) + ((3, 3, 640, 640),) * 2])
def test_a_detector_that_was_exported_to_pick_from_the_first_item_takes_a_batch(data, batch):
    path = data / "models/plate_yolo26.onnx"
    with av.open(data / "video/plate_LS15EBC.mp4") as video:
        frame = next(video.decode(video=0)).to_ndarray(format="rgb24")
    crops = [frame[:640, left : left + 640] for left in (0, 200, 100, 400)]
    images = np.stack(crops).transpose(0, 3, 1, 2).astype(np.float32) / 255
    images = images if len(batch) == 4 else images[:3]
    model = cotenant.load(path, shapes={"images": batch}, example_inputs=images[:2], device="cpu")
    alone = cotenant.load(path, device="cpu")(images[2:3])["output0"]
    np.testing.assert_allclose(model(images)["output0"][2, 0], alone[0, 0], atol=0.01)


def test_a_check_that_saw_nothing_has_not_passed(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "g (float[1,8] x) => (float[1,8] y) { y = Sub(x, x) }")
    for rewrite in ({"precision": "fp16"}, {"shapes": {"x": (2, 8)}}):
        with pytest.raises(cotenant.ModelError, match="nothing was compared"):
            cotenant.load(path, device="cpu", **rewrite)


def test_random_operators_are_named(tmp_path):
    text = "g (float[1,8] x) => (float[1,8] y) { n = RandomUniform<shape=[8]>()  y = Mul(x, n) }"
    with pytest.raises(cotenant.ModelError, match=r"random operators \(RandomUniform\)"):
        cotenant.load(write_onnx(tmp_path / "m.onnx", text), shapes={"x": (2, 8)}, device="cpu")


GRAPHS = {
    "If": """peak = ReduceMax<keepdims=0>(x)
        is_bright = Greater(peak, two)
        y = If(is_bright) <
            then_branch = a () => (float[1,1,4,4] p) { p = MatMul(x, w) },
            else_branch = b () => (float[1,1,4,4] q) { r = Relu(x)  q = MatMul(r, w) }>""",
    "Loop": """y = Loop(three, , x) <body = b (int64 i, bool go, float[1,1,4,4] state)
            => (bool on, float[1,1,4,4] next) { on = Identity(go)  next = MatMul(state, w) }>""",
    "Pow": "p = MatMul(x, w)  y = Pow(p, two)",
    "Pow of an integer": "p = MatMul(x, w)  y = Pow(p, three)",
    "Pow of a constant": "p = MatMul(x, w)  y = Pow(two, p)",
    "GridSample": "p = MatMul(x, w)  y = GridSample(p, grid)",
    "a sequence": "p = MatMul(x, w)  s = SequenceConstruct(p, p, p, p)  y = SequenceAt(s, three)",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_fp16_reaches_the_work_and_no_node_mixes_types(tmp_path, name):
    text = f"g (float[1,1,4,4] x) => (float[1,1,4,4] y) {{ {GRAPHS[name]} }}"
    weights = {"w": random_weights(4, 4), "grid": random_weights(1, 4, 4, 2)}
    path = write_onnx(tmp_path / "m.onnx", text, two=np.float32(2), three=np.int64(3), **weights)
    halved = to_fp16(OnnxModel.read(path)).proto
    onnx.checker.check_model(halved, full_check=True)
    for node in (node for graph in all_graphs(halved.graph) for node in graph.node):
        are_halved = {each.endswith("/fp16") for each in node.input}
        assert are_halved == {True} if node.op_type == "MatMul" else len(are_halved) == 1
    model = cotenant.load(path, precision="fp16", device="cpu")
    x = random_weights(1, 1, 4, 4, seed=1)
    assert model.placement.precision == "fp16"
    assert 0 < relative_error(model(x)["y"], reference(path, x)) < 0.01


def test_tensorrt_takes_a_detector_that_samples_grids_in_fp16(data):
    from cotenant.backends.tensorrt.builder import parse
    from cotenant.backends.tensorrt.library import tensorrt

    pytest.importorskip("tensorrt_rtx")
    library, halved = tensorrt(), to_fp16(OnnxModel.read(data / "models/deimv2_atto.onnx"))
    network, _parser = parse(library, library.api.Builder(library.logger), halved)
    assert network.num_outputs == len(halved.outputs)


def test_an_empty_cache_empties_no_other_output(device, tmp_path):
    text = """g (float[N,4] x, float[M,4] cache) => (float[N,4] y, float[K,4] both) {
        y = Neg(x)
        both = Concat<axis=0>(cache, x)
    }"""
    model, x = (
        cotenant.load(write_onnx(tmp_path / "m.onnx", text), device=device),
        random_weights(3, 4),
    )
    outputs = model({"x": x, "cache": x[:0]})
    assert np.array_equal(outputs["y"], -x)
    assert np.array_equal(outputs["both"], x)


def test_a_sum_over_no_rows_is_zero(device, tmp_path):
    text = "g (float[N,4] x) => (float[K,4] y) { e = Exp(x)  y = ReduceSum(e, axes) }"
    model = cotenant.load(write_onnx(tmp_path / "m.onnx", text, axes=np.array([0])), device=device)
    assert model(np.zeros((0, 4), np.float32))["y"].tolist() == [[0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("t = Transpose(c)  y = MatMul(c, t)", (0, 0)),
        ("t = Transpose(c)  p = MatMul(c, t)  y = Concat<axis=1>(p, c, p)", (0, 4)),
        ("y = MatMul(c, w)", (0, 3)),
    ],
)
def test_no_rows_leave_no_trace_in_a_later_axis(device, tmp_path, nodes, shape):
    text = f"g (float[N,4] c) => (float[N,K] y) {{ {nodes} }}"
    model = cotenant.load(
        write_onnx(tmp_path / "m.onnx", text, w=random_weights(4, 3)), device=device
    )
    assert model(np.zeros((0, 4), np.float32))["y"].shape == shape


def test_a_pipeline_is_not_checked_on_a_black_first_frame(data, tmp_path, monkeypatch):
    examples, check = [], rewrite_check.trial_differences
    monkeypatch.setattr(
        rewrite_check,
        "trial_differences",
        lambda *given: examples.append(given[0]) or check(*given),
    )
    with av.open(tmp_path / "black.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 25, width=64, height=48)
        black = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), format="rgb24")
        video.mux([*stream.encode(black), *stream.encode()])
    pipeline = cotenant.Pipeline(data / "models/yolox_nano.onnx", device="cpu", precision="fp16")
    assert len(list(pipeline.run(tmp_path / "black.mp4"))) == 1
    assert examples[0]["images"][:, :, :200].std() > 20
