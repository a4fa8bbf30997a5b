import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.graphs import random_weights, write_onnx
from support.slowfast import slowfast_inputs, write_small_slowfast

import cotenant
from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.backends.split import SplitRunner
from cotenant.backends.tensorrt.builder import BuildRefusedError, EngineRecipe
from cotenant.backends.tensorrt.from_onnx import first_range
from cotenant.backends.tensorrt.library import has_full_tensorrt
from cotenant.device.stream import CPU
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.split import split

FINDER = """g (float[1,3,16,16] x) => (float[4,N] y) {
    features = Conv(x, w)
    active = Relu(features)
    places = NonZero(active)
    as_floats = Cast<to=1>(places)
    y = MatMul(mix, as_floats)
}"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return OnnxModel.read(write_small_slowfast(tmp_path_factory.mktemp("m") / "m.onnx", depth=2))


def operators(part):
    return [node.op_type for node in part.model.proto.graph.node]


def build(model):
    ranges = {spec.name: first_range(spec) for spec in model.inputs if None in spec.shape}
    return EngineRecipe(model, ranges).build()


@given(st.sets(st.integers(0, 17), max_size=4))
def test_parts_compute_what_the_whole_does_wherever_the_cuts(small, refused):
    parts = split(small, refused)
    runner = SplitRunner(small, [CpuRunner(part.model, CPU.stream()) for part in parts])
    inputs = {name: np.ascontiguousarray(x) for name, x in slowfast_inputs(3).items()}
    expected = CpuRunner(small, CPU.stream()).run(inputs)["actions"]
    np.testing.assert_allclose(runner.run(inputs)["actions"], expected, rtol=1e-4)
    assert not any(part.is_for_tensorrt and part.node_indices & refused for part in parts)


def test_tensorrt_builds_the_parts_around_what_it_refuses(small):
    pytest.importorskip("tensorrt_rtx")
    with pytest.raises(BuildRefusedError) as refusal:
        build(small)
    assert refusal.value.operators == {"RoiAlign"}
    nodes = enumerate(small.proto.graph.node)
    backbone, cut, head = split(small, {i for i, node in nodes if node.op_type == "RoiAlign"})
    assert (operators(cut), cut.is_for_tensorrt) == (["RoiAlign"], False)
    assert build(backbone.model)
    assert build(head.model)


def test_all_that_follows_a_data_dependent_shape_stays_out_of_tensorrt(tmp_path):
    weights = {"w": random_weights(2, 3, 3, 3), "mix": random_weights(4, 4)}
    parts = split(OnnxModel.read(write_onnx(tmp_path / "m.onnx", FINDER, **weights)), set())
    assert list(map(operators, parts)) == [["Conv", "Relu"], ["NonZero", "Cast", "MatMul"]]


@pytest.mark.gpu
@pytest.mark.skipif(has_full_tensorrt(), reason="only TensorRT-RTX lacks RoiAlign")
@pytest.mark.parametrize(
    "options", [{}, {"precision": "fp16", "cuda_graph": True}], ids=["plain", "fast"]
)
def test_auto_splits_slowfast_at_roi_align(tmp_path, options):
    path = write_small_slowfast(tmp_path / "m.onnx")
    model, reference = cotenant.load(path, **options), cotenant.load(path, device="cpu")
    pieces = [(piece.backend, piece.forced_by) for piece in model.placement.pieces]
    expected = [("tensorrt", ()), ("onnxruntime", ("RoiAlign",)), ("tensorrt", ())]
    assert pieces == expected, model.placement.reason
    for box_count in (3, 3, 0, 7):
        inputs = slowfast_inputs(box_count)
        np.testing.assert_allclose(
            model(inputs)["actions"], reference(inputs)["actions"], atol=0.01
        )


@pytest.mark.gpu
def test_a_missing_plugin_is_named(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = MyMish(x) }")
    with pytest.raises(cotenant.ModelError, match=r"MyMish.*plugins=\[...\]"):
        cotenant.load(path, backend="tensorrt")
    with pytest.raises(cotenant.ModelError, match=r"libmish\.so does not load"):
        cotenant.load(path, backend="tensorrt", plugins=[tmp_path / "libmish.so"])
