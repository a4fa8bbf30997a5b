"""What is rewritten for the ONNX parser of TensorRT 8.5."""

import numpy as np
import onnxruntime
import pytest
from support.graphs import random_weights, reference, write_onnx

import cotenant
from cotenant.graph.old_parser import for_old_parser, misread_operators
from cotenant.graph.onnx_model import OnnxModel, all_graphs
from cotenant.graph.precision import to_fp16

X = 1000 * random_weights(2, 5, 8)  # whose squares overflow in fp16


def write_norm(path, body, *, opset=17, shape=(8,), result="N,5,8"):
    text = f"g (float[N,5,8] x) => (float[{result}] y) {{ {body} }}"
    weights = {"scale": random_weights(*shape, seed=1), "bias": random_weights(*shape, seed=2)}
    return write_onnx(path, text, opset=opset, **weights)


def write_pooled_norm(path):
    body = """normal = LayerNormalization(x, scale, bias)
        axes = Constant <value = int64[1] {1}> ()
        y = ReduceMean(normal, axes)"""
    return write_norm(path, body, opset=18, result="N,1,8")


def run_rewritten(model):
    """At opset 17, which is how the parser reads it."""
    proto = for_old_parser(model).copy_of_proto()
    operators = {node.op_type for graph in all_graphs(proto.graph) for node in graph.node}
    assert "LayerNormalization" not in operators
    proto.opset_import[0].version = 17
    options = onnxruntime.SessionOptions()  # or it would fuse the nodes again
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return session.run(None, {"x": X})[0]


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = LayerNormalization(x, scale, bias)", (8,)),
        ("y = LayerNormalization <epsilon = 90000.0> (x, scale)", (8,)),
        ("y = LayerNormalization <axis = -2> (x, scale, bias)", (5, 8)),
        ("h = Relu(x)\n y = LayerNormalization <axis = 1> (h, scale, bias)", (5, 8)),
        (
            """yes = Constant <value = bool {1}> ()
            y = If(yes) <
                then_branch = a () => (float[N,5,8] p) { p = LayerNormalization(x, scale, bias) },
                else_branch = b () => (float[N,5,8] q) { q = Relu(x) }>""",
            (8,),
        ),
    ],
)
def test_plain_nodes_give_what_layer_normalization_does(tmp_path, body, shape):
    path = write_norm(tmp_path / "m.onnx", body, shape=shape)
    model, expected = OnnxModel.read(path), reference(path, X)
    np.testing.assert_allclose(run_rewritten(model), expected, atol=1e-5)
    np.testing.assert_allclose(run_rewritten(to_fp16(model)), expected, atol=2e-2)


def test_constant_axes_become_attributes(tmp_path):
    path = write_pooled_norm(tmp_path / "m.onnx")
    model = OnnxModel.read(path)
    np.testing.assert_allclose(run_rewritten(model), reference(path, X), atol=1e-5)
    assert not misread_operators(for_old_parser(model))


def test_computed_axes_are_reported(tmp_path):
    body = "one = Constant <value = int64[1] {1}> ()\n axes = Neg(one)\n y = ReduceMax(x, axes)"
    model = OnnxModel.read(write_norm(tmp_path / "m.onnx", body, opset=18, result="N,5,1"))
    assert misread_operators(for_old_parser(model)) == {"ReduceMax"}


def write_reshaping(path, ends):
    body = f"""sides = Shape <{ends}> (x)
        count = ReduceProd(sides)
        rest = Constant <value = int64[1] {{-1}}> ()
        shape = Concat <axis = 0> (rest, count)
        y = Reshape(x, shape)"""
    return write_norm(path, body, result="A,B")


@pytest.mark.parametrize("ends", ["start = 1", "start = -2, end = -1", "end = 2", "start = 0"])
def test_a_part_of_a_shape_becomes_a_slice(tmp_path, ends):
    model = OnnxModel.read(path := write_reshaping(tmp_path / "m.onnx", ends))
    nodes = for_old_parser(model).proto.graph.node
    assert [len(node.attribute) for node in nodes if node.op_type == "Shape"] == [0]
    np.testing.assert_array_equal(run_rewritten(model), reference(path, X))


def test_a_convolution_is_told_the_size_of_weights_that_are_computed(tmp_path):
    body = "w = Neg(scale)\n y = Conv(x, w)"
    model = OnnxModel.read(write_norm(tmp_path / "m.onnx", body, shape=(2, 5, 3), result="N,2,6"))
    (setting,) = for_old_parser(model).proto.graph.node[-1].attribute
    assert (setting.name, setting.ints) == ("kernel_shape", [3])


@pytest.mark.parametrize(("reduction", "misread"), [("none", set()), ("add", {"ScatterND"})])
def test_a_setting_that_would_be_ignored_is_reported(tmp_path, reduction, misread):
    body = f"""at = Constant <value = int64[1,2] {{0, 1}}> ()
        y = ScatterND <reduction = "{reduction}"> (x, at, bias)"""
    model = OnnxModel.read(write_norm(tmp_path / "m.onnx", body, shape=(1, 8)))
    assert misread_operators(for_old_parser(model)) == misread


@pytest.mark.parametrize(("axis", "misread"), [(-1, set()), (1, {"Split"}), (0, {"Split"})])
def test_a_split_is_reported_unless_its_parts_are_known_to_be_equal(tmp_path, axis, misread):
    body = f"y, z = Split <axis = {axis}, num_outputs = 2> (x)"
    model = OnnxModel.read(path := write_norm(tmp_path / "m.onnx", body, opset=18, result="A,B,C"))
    assert misread_operators(for_old_parser(model)) == misread
    if not misread:
        np.testing.assert_array_equal(run_rewritten(model), reference(path, X))


@pytest.mark.gpu
def test_every_tensorrt_runs_a_part_of_a_shape(tmp_path):
    path = write_reshaping(tmp_path / "m.onnx", "start = -2, end = -1")
    with cotenant.load(path, device="cuda", backend="tensorrt") as model:
        np.testing.assert_array_equal(model(X)["y"], reference(path, X))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_tensorrt_runs_layer_normalization(tmp_path, precision):
    path = write_pooled_norm(tmp_path / "m.onnx")
    options = {"backend": "tensorrt", "precision": precision, "example_inputs": X}
    with cotenant.load(path, device="cuda", **options) as model:
        np.testing.assert_allclose(model(X)["y"], reference(path, X), atol=2e-2)
