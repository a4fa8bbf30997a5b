"""Engines and models that TensorRT treats in a way of their own."""

import json

import numpy as np
import pytest
from support.graphs import write_onnx

import cotenant
from cotenant.backends.tensorrt import metadata
from cotenant.backends.tensorrt.builder import EngineRecipe, parse
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.device.gpu import gpu
from cotenant.graph.onnx_model import OnnxModel
from cotenant.tensors import ShapeRange

DOUBLING = "g (float[N,4] x) => (float[N,4] y) { y = Add(x, x) }"
MANY_NAMES = repr(dict(enumerate(np.random.default_rng(0).random(1000).astype(str).tolist())))


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_float64_is_converted_for_an_engine_that_reads_float32(tmp_path, cuda_graph):
    path = write_onnx(tmp_path / "m.onnx", DOUBLING.replace("float", "double"))
    model = cotenant.load(path, backend="tensorrt", cuda_graph=cuda_graph)
    for x in np.arange(24.0).reshape(3, 2, 4):
        y = model(x)["y"]
        assert (y.dtype, y.tolist()) == (np.float64, (2 * x).tolist())
    assert "without a CUDA graph" not in model.placement.reason


@pytest.mark.gpu
def test_a_quantised_model_builds(tmp_path):
    if tensorrt().is_rtx:
        pytest.skip("TensorRT-RTX 1.4 has no INT8 convolution for an H100, and needs no flag")
    text = """g (float[1,16,8,8] x) => (float[1,16,8,8] y) {
        qx = QuantizeLinear(x, scale, zero)
        dx = DequantizeLinear(qx, scale, zero)
        qw = QuantizeLinear(w, scale, zero)
        dw = DequantizeLinear(qw, scale, zero)
        y = Conv<kernel_shape=[1,1]>(dx, dw)
    }"""
    random = np.random.default_rng(0)
    w, x = (random.uniform(-1, 1, s).astype(np.float32) for s in [(16, 16, 1, 1), (1, 16, 8, 8)])
    path = write_onnx(tmp_path / "m.onnx", text, w=w, scale=np.float32(0.01), zero=np.int8(0))
    ours, theirs = cotenant.load(path, backend="tensorrt"), cotenant.load(path, device="cpu")
    np.testing.assert_allclose(ours(x)["y"], theirs(x)["y"], atol=0.03)


def plan_of(path, *batch_ranges):
    library = tensorrt()
    with gpu():
        builder = library.api.Builder(library.logger)
        network, _parser = parse(library, builder, OnnxModel.read(path))
        config = builder.create_builder_config()
        for low, high in batch_ranges:
            profile = builder.create_optimization_profile()
            profile.set_shape("x", (low, 4), (high, 4), (high, 4))
            config.add_optimization_profile(profile)
        return bytes(builder.build_serialized_network(network, config))


@pytest.mark.gpu
def test_every_profile_of_an_engine_is_used(tmp_path):
    plan = plan_of(write_onnx(tmp_path / "m.onnx", DOUBLING), (1, 2), (8, 16))
    (tmp_path / "m.engine").write_bytes(plan)
    model = cotenant.load(tmp_path / "m.engine")
    for rows in (1, 12, 2, 16):
        x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4)
        np.testing.assert_array_equal(model(x)["y"], 2 * x)
    with pytest.raises(cotenant.InputError, match="No profile"):
        model(np.zeros((5, 4), np.float32))


@pytest.mark.gpu
@pytest.mark.parametrize("names", ["{0: 'plate'}", MANY_NAMES], ids=["few", "many"])
def test_a_built_engine_keeps_its_metadata_and_is_a_plain_plan(tmp_path, names):
    known = {"names": names, "task": "detect", "imgsz": "[320, 320]"}
    path = write_onnx(tmp_path / "m.onnx", DOUBLING, metadata=known)
    built = cotenant.build(path, tmp_path / "m.engine", shapes={"x": (2, 4)})
    assert cotenant.inspect(built.path).metadata == known
    library = tensorrt()
    with gpu():
        runtime = library.api.Runtime(library.logger)
        assert runtime.deserialize_cuda_engine(built.path.read_bytes()).num_io_tensors == 2


def test_metadata_that_was_left_behind_is_missed(tmp_path):
    engine, name = tmp_path / "m.engine", metadata.as_network_name({"names": MANY_NAMES})
    with pytest.raises(cotenant.ModelError, match=r"m\.engine\.json"):
        metadata.read(engine, name)
    metadata.file_beside(engine, name).write_text(json.dumps({"names": MANY_NAMES}))
    assert metadata.read(engine, name) == {"names": MANY_NAMES}
    assert metadata.read(engine, metadata.as_network_name({"a": "é"})) == {"a": "é"}
    assert metadata.read(engine, "Unnamed Network 0") == {}


@pytest.mark.gpu
def test_a_profile_of_one_size_refuses_an_empty_batch_as_a_fixed_graph_does(tmp_path):
    path, empty = write_onnx(tmp_path / "m.onnx", DOUBLING), np.zeros((0, 4), np.float32)
    with gpu() as device:
        plan = EngineRecipe(OnnxModel.read(path), {"x": ShapeRange.exactly((8, 4))}).build(device)
    (tmp_path / "m.engine").write_bytes(plan)
    with pytest.raises(cotenant.InputError, match=r"\[8, 4\]"):
        cotenant.load(tmp_path / "m.engine")(empty)
