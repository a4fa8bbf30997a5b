"""`load` on ONNX files, in every backend that runs them."""

import numpy as np
import pytest
from support import run_python
from support.graphs import random_weights, reference, write_convolution, write_onnx

import cotenant
from cotenant.graph.tensor_error import relative_error

WAYS = [
    pytest.param({"device": "cpu"}, id="cpu"),
    pytest.param({"device": "cuda", "backend": "onnxruntime"}, id="ort", marks=pytest.mark.gpu),
    pytest.param({"device": "cuda", "backend": "tensorrt"}, id="trt", marks=pytest.mark.gpu),
]


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


def test_telemetry_is_off_before_onnxruntime_is_imported(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = """if True:
        import os, sys, cotenant
        def stop_at_import(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime":
                sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY", "unset"))
        sys.addaudithook(stop_at_import)
        cotenant.Pipeline
    """
    assert run_python("-c", code).stderr == "1\n"


@pytest.mark.gpu
def test_fp16_convolutions_find_their_kernels(data, capfd):
    """With tensor cores barred, cuDNN logs an error for each one and takes seconds to recover."""
    path = data / "models/yolov5n_fp16.onnx"
    with cotenant.load(path, backend="onnxruntime", device="cuda") as model:
        model(np.zeros([size or 1 for size in model.inputs[0].shape], model.inputs[0].dtype))
    assert capfd.readouterr().err == ""


def test_a_model_describes_itself(way, tmp_path):
    model = cotenant.load(write_convolution(tmp_path / "m.onnx"), **way)
    assert model.inputs == (cotenant.TensorSpec("x", np.dtype("float32"), (None, 3, 16, 16)),)
    assert model.outputs[0].name == "y"
    assert model.placement.backend == way.get("backend", "onnxruntime")
    assert model.placement.device.startswith(way["device"])


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_any_batch_runs_and_outputs_are_the_callers(way, tmp_path, cuda_graph):
    path = write_convolution(tmp_path / "m.onnx")
    model = cotenant.load(path, cuda_graph=cuda_graph, **way)
    inputs = [random_weights(n, 3, 16, 16, seed=s) for s, n in enumerate((2, 2, 1, 40, 2))]
    outputs = [model(x)["y"] for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_allclose(y, reference(path, x), rtol=2e-3)
    assert model({"x": inputs[0][:0]})["y"].shape == (0, 4)
    assert "without a CUDA graph" not in model.placement.reason


def test_free_sides_take_any_size(way, tmp_path):
    path = write_convolution(tmp_path / "m.onnx", batch=1, size="S")
    model = cotenant.load(path, **way)
    for side in (20, 9):
        x = random_weights(1, 3, side, side)
        np.testing.assert_allclose(model(x)["y"], reference(path, x), rtol=2e-3)


def test_a_given_range_is_kept_to(way, tmp_path):
    shapes = {"x": [(n, 3, 16, 16) for n in (1, 2, 4)]}
    model = cotenant.load(write_convolution(tmp_path / "m.onnx"), shapes=shapes, **way)
    with pytest.raises(cotenant.InputError, match=r"\[1, 3, 16, 16\] to \[4, 3, 16, 16\]"):
        model(random_weights(5, 3, 16, 16))
    assert model(random_weights(4, 3, 16, 16))["y"].shape == (4, 4)


def test_a_fixed_batch_is_rewritten(way, tmp_path):
    path = write_convolution(tmp_path / "m.onnx", batch=1)
    model = cotenant.load(path, shapes={"x": (3, 3, 16, 16)}, **way)
    x = random_weights(3, 3, 16, 16)
    expected = np.concatenate([reference(path, item[None]) for item in x])
    np.testing.assert_allclose(model(x)["y"], expected, rtol=2e-3)
    assert "rewritten from 1 to 3" in model.placement.reason


def test_a_fixed_batch_is_freed_for_a_range(way, tmp_path):
    text = """g (float[1,2,4,4] x) => (float[1,4,32] y) {
        large = Resize<mode="nearest">(x, , , sizes)
        flat = Reshape(large, whole)
        y = Reshape(flat, open)
    }"""
    shapes = {"sizes": [1, 2, 8, 8], "whole": [1, 128], "open": [1, 4, -1]}
    shapes = {name: np.array(shape) for name, shape in shapes.items()}
    path = write_onnx(tmp_path / "m.onnx", text, **shapes)
    model = cotenant.load(path, shapes={"x": [(n, 2, 4, 4) for n in (1, 1, 5)]}, **way)
    assert "rewritten from 1 to any size" in model.placement.reason
    for count in (5, 1, 2):
        x = random_weights(count, 2, 4, 4)
        expected = np.concatenate([reference(path, item[None]) for item in x])
        np.testing.assert_allclose(model(x)["y"], expected, rtol=2e-3)


@pytest.mark.parametrize("shape", [(4, 8), [(1, 8), (2, 8), (4, 8)]])
def test_a_rewrite_that_mixes_the_batch_is_refused(tmp_path, shape):
    text = "g (float[1,8] x) => (float[1,8] y) { mean = ReduceMean(x)\n y = Sub(x, mean) }"
    with pytest.raises(cotenant.ModelError, match=r"cannot be rewritten for (4|any size)"):
        cotenant.load(write_onnx(tmp_path / "m.onnx", text), shapes={"x": shape})


def test_fp16_is_close_and_keeps_the_types(way, tmp_path):
    path = write_convolution(tmp_path / "m.onnx", batch=1)
    model = cotenant.load(path, precision="fp16", **way)
    x = random_weights(1, 3, 16, 16)
    y = model(x)["y"]
    assert (model.placement.precision, y.dtype) == ("fp16", np.float32)
    assert 0 < relative_error(y, reference(path, x)) < 0.01


def test_fp16_that_loses_the_result_is_not_kept(way, tmp_path):
    text = "g (float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }"
    path = write_onnx(tmp_path / "m.onnx", text, w=random_weights(8, 8) * 1e-9)
    with pytest.raises(cotenant.ModelError, match="fails the fp16 check"):
        cotenant.load(path, precision="fp16", **way)
    placement = cotenant.load(path, precision="auto", **way).placement
    assert placement.precision == "fp32"
    assert ("fails the fp16 check" in placement.reason) == (way["device"] == "cuda")


def test_a_quantised_model_runs_where_it_can(device, data):
    path = data / "models/yolov8n_int8.onnx"
    model = cotenant.load(path, device=device)
    x = np.random.default_rng(0).random((1, 3, 640, 640), np.float32)
    assert relative_error(model(x)["output0"], reference(path, x)) < 0.05
    assert model.placement.precision == "int8"
    if device == "cuda":
        assert "TensorRT was passed over" in model.placement.reason
        assert "ConvInteger" in model.placement.reason


def test_an_output_whose_shape_depends_on_the_data(device, tmp_path):
    text = "g (float[6] x) => (int64[1,N] y) { positive = Relu(x)\n y = NonZero(positive) }"
    model = cotenant.load(write_onnx(tmp_path / "m.onnx", text), device=device, cuda_graph=True)
    for x, expected in (([1, 0, 2, 0, 0, 3], [0, 2, 5]), ([0, 1, 0, 0, 0, 0], [1]), ([0] * 6, [])):
        assert model(np.array(x, np.float32))["y"].tolist() == [expected]


def test_an_input_that_is_a_shape(way, tmp_path):
    text = "g (float[6] x, int64[2] shape) => (float[A,B] y) { y = Reshape(x, shape) }"
    inputs = {"x": np.arange(6, dtype=np.float32), "shape": np.array([2, 3])}
    model = cotenant.load(write_onnx(tmp_path / "m.onnx", text), example_inputs=inputs, **way)
    assert model(inputs)["y"].tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_sizes_that_onnxruntime_passes_in_pinned_memory_stay_right(tmp_path, cuda_graph):
    """Over more runs than it may queue between waits, and through many closings."""
    graph = """g (float[2,10] x) => (float[2,10] y) <int64[3] sizes = {1, 2, 7}> {
        a, b, c = Split<axis=1>(x, sizes) y = Concat<axis=1>(c, a, b) }"""
    path, x = write_onnx(tmp_path / "a.onnx", graph), np.float32(np.arange(20).reshape(2, 10))
    for calls in [600, *[1] * 10]:
        with cotenant.load(path, backend="onnxruntime", device="cuda", cuda_graph=cuda_graph) as m:
            for call in range(calls):
                assert (m(x + call)["y"] == np.roll(x + call, -3, 1)).all()
