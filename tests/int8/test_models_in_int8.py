"""INT8 for one model: `load`, `build`, `compare` and `profile`."""

import importlib.util
import json
import logging
import re

import numpy as np
import onnx
import pytest
from support.graphs import random_weights, reference, write_onnx

import cotenant
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.cli import main
from cotenant.graph.int8 import with_rest_in_fp16
from cotenant.graph.onnx_model import Constants, OnnxModel
from cotenant.graph.tensor_error import relative_error
from cotenant.models.int8 import store
from cotenant.models.int8.samples import Calibration, Sample
from cotenant.models.int8.search import calibrate
from cotenant.models.model import residency_of


def load(path, calibration, **options):
    options = {"device": "cpu", "precision": "int8"} | options
    return cotenant.load(path, calibration=calibration, **options)


def in_fp32(path, arrays):
    return np.concatenate([reference(path, item[None]) for item in arrays])


def calibrated(path, arrays, target):
    groups = [[Sample({"x": item[None]})] for item in arrays]
    return calibrate(OnnxModel.read(path), Calibration(groups, "arrays"), target)


def has_int8_builder():
    is_there = any(map(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx")))
    return is_there and not (tensorrt().is_rtx and tensorrt().version < (1, 7))


def test_it_is_near_fp32_and_says_how_near_and_how_fast(network, arrays):
    handlers = list(logging.root.handlers)
    with load(network, arrays[:16]) as model:
        found = np.concatenate([model(item[None])["y"] for item in arrays[16:]])
        assert 1e-4 < relative_error(found, in_fp32(network, arrays[16:])) < 0.1
        assert model.placement.precision == "int8"
        assert "3 of its 3 layers are in INT8" in model.placement.reason
        assert re.search(r"ms in INT8, and \S+ ms in fp32", model.placement.reason)
        assert residency_of(model).runner.metadata == {"made_by": "a test"}
    assert logging.root.handlers == handlers


@pytest.mark.parametrize(("seconds", "gains"), [([2.0, 1.0], True), ([1.0, 1.0], False)])
def test_it_says_so_if_it_gains_nothing(network, arrays, seconds, gains, monkeypatch, tmp_path):
    monkeypatch.setenv("COTENANT_CACHE", str(tmp_path))
    times = iter(seconds)
    monkeypatch.setattr("cotenant.models.int8.rewrite.Int8Rewrite._seconds", lambda *_: next(times))
    with load(network, arrays) as model:
        assert ("INT8 gains nothing" not in model.placement.reason) == gains


@pytest.mark.parametrize("options", [{"shapes": {"x": (6, 3, 16, 16)}}, {"max_batch": 8}])
def test_the_batch_is_rewritten(network, arrays, options):
    with load(network, arrays, **options) as model:
        assert relative_error(model(arrays[:6])["y"], in_fp32(network, arrays[:6])) < 0.1


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
def test_it_runs_on_the_gpu(network, arrays, backend):
    if backend == "tensorrt" and not has_int8_builder():
        pytest.skip("this TensorRT has no INT8 convolutions")
    options = {"device": "cuda", "backend": backend, "max_batch": 8, "cuda_graph": True}
    with load(network, arrays, **options) as model:
        print(model.placement.reason)
        assert 1e-3 < relative_error(model(arrays[:6])["y"], in_fp32(network, arrays[:6])) < 0.1
        assert ("The rest of it is in fp16" in model.placement.reason) == (backend == "tensorrt")


def test_arrays_may_come_in_any_form_and_are_calibrated_on_once(
    network, arrays, tmp_path, monkeypatch
):
    load(network, arrays).close()
    monkeypatch.setattr(store, "calibrate", None)
    np.save(tmp_path / "all.npy", arrays.astype(np.float64))
    (each := tmp_path / "each").mkdir()
    for index, item in enumerate(arrays):
        np.savez(each / f"{index:02}.npz", x=item[None])
    for form in {"x": arrays}, list(arrays), [arrays[:12], arrays[12:]], tmp_path / "all.npy", each:
        load(network, form).close()


def test_a_sensitive_layer_stays_in_float(tmp_path):
    """One of its inputs is so large that the others would all round to zero."""
    text = """g (float[N,8] x) => (float[N,8] y) {
        wide = Mul(x, gain)
        [sensitive] narrow = MatMul(wide, undo)
        [sturdy] y = MatMul(narrow, w)
    }"""
    gain = np.float32([1e3, *[1] * 7])
    weights = {"gain": gain, "undo": np.diag(1 / gain), "w": random_weights(8, 8)}
    path, x = write_onnx(tmp_path / "m.onnx", text, **weights), random_weights(90, 8)
    for target in "cpu", "tensorrt":
        graph = calibrated(path, x, target).model.proto.graph
        restored = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
        layers = [node for node in graph.node if node.op_type == "MatMul"]
        assert [node.name for node in layers if node.input[1] in restored] == ["sturdy"]

    text = "g (float[N,8] x) => (float[N,8] y) { wide = Mul(x, gain)  y = MatMul(wide, undo) }"
    with pytest.raises(cotenant.ModelError, match=r"fails the INT8 check.*Choose the precision"):
        load(write_onnx(tmp_path / "m.onnx", text, **weights), x)


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_rounded_weights_do_not_shift_the_average_output(target, tmp_path):
    """The small weights all round to zero, in each of two groups."""
    text = "g (float[N,32,8,8] x) => (float[N,4,8,8] y) { y = Conv<group=2>(x, w) }"
    weights = np.tile(np.float32([1, *[0.003] * 15]), (4, 1))[..., None, None]
    path = write_onnx(tmp_path / "m.onnx", text, w=weights)
    x = np.random.default_rng(0).random((12, 32, 8, 8), np.float32)
    x[:, 17:] /= 4
    found = reference(calibrated(path, x, target).model.serialize(), x)
    assert np.abs((found - reference(path, x)).mean((0, 2, 3))).max() < 0.002


def test_it_is_checked_on_inputs_that_it_was_not_calibrated_on(network, arrays):
    brighter = arrays.copy()
    brighter[1::3] *= 20
    with pytest.raises(cotenant.ModelError, match="fails the INT8 check"):
        calibrated(network, brighter, "tensorrt")


def test_a_backend_that_strays_from_the_calibration_is_refused(network, arrays, monkeypatch):
    def start_wrongly(model, stream):
        runner = start(model, stream)
        run = runner.run
        runner.run = lambda inputs: {name: -array for name, array in run(inputs).items()}
        return runner

    from cotenant.models.onnx_placement import start_onnxruntime as start

    monkeypatch.setattr("cotenant.models.onnx_placement.start_onnxruntime", start_wrongly)
    with pytest.raises(cotenant.ModelError, match="further from fp32 than it was when calibrated"):
        load(network, arrays)


def test_the_graph_for_tensorrt_is_symmetric_and_per_channel_with_float_biases(network, arrays):
    quantised = calibrated(network, arrays, "tensorrt").model
    for model, dtype in (quantised, np.float32), (with_rest_in_fp16(quantised), np.float16):
        graph = model.proto.graph
        constants, producers = Constants(graph), {node.output[0]: node for node in graph.node}
        for layer in (node for node in graph.node if node.op_type in ("Conv", "Gemm")):
            data, weights = (producers[name] for name in layer.input[:2])
            assert data.op_type == weights.op_type == "DequantizeLinear"
            assert (constants[data.input[1]].ndim, constants[weights.input[1]].ndim) == (0, 1)
            for scale, zero in (map(constants.__getitem__, n.input[1:]) for n in (data, weights)):
                assert (scale.dtype, zero.dtype) == (dtype, np.int8)
                assert (scale > 0).all()
                assert not zero.any()
            assert all(constants[bias].dtype == dtype for bias in layer.input[2:])


def test_a_quantised_model_needs_no_calibration(network, arrays):
    with load(calibrated(network, arrays, "cpu").model.proto, None) as model:
        assert model.placement.precision == "int8"
        assert "quantised already" in model.placement.reason


def test_a_pytorch_module_must_be_exported(arrays):
    torch = pytest.importorskip("torch")
    module = torch.nn.Conv2d(3, 4, 3).eval()
    with pytest.raises(cotenant.UsageError, match="Choose the backend tensorrt or onnxruntime"):
        load(module, arrays)


def test_mistakes_are_named(network, arrays, tmp_path, video):
    (table := tmp_path / "calib.cache").write_text("TRT-8503-EntropyCalibration2\nx: 3c010a14\n")
    for calibration, options, message in [
        (None, {}, "Give calibration="),
        (arrays, {"precision": "auto"}, "only for the precision int8"),
        (arrays[:3], {}, "at least 8 different inputs"),
        ([], {}, "at least 8 different inputs"),
        (arrays[:2].repeat(9, axis=0), {}, "8 different inputs.* got 2 "),
        (np.insert(arrays, 1, np.nan, axis=0), {}, "has NaN in 'x'"),
        (arrays.astype(np.uint8), {}, "must be float32"),
        (arrays[..., :8], {}, "must have the shape"),
        (np.where(arrays > 0.7, np.inf, arrays), {}, "infinite or NaN"),
        ([arrays, video], {}, "either pictures or arrays"),
        (table, {}, "TensorRT's own calibrators"),
        (tmp_path / "missing.npy", {}, "Check the path"),
        (tmp_path / "missing.mp4", {}, "Check the path"),
    ]:
        with pytest.raises(cotenant.CotenantError, match=message):
            load(network, calibration, **options)
    plain = write_onnx(tmp_path / "m.onnx", "g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
    with pytest.raises(cotenant.ModelError, match="no convolution or dense layer"):
        load(plain, random_weights(9, 4))


def test_pictures_are_fed_as_a_pipeline_would(detector, network, video):
    for path, judged, fed in (detector, "boxes", "letterbox"), (network, "outputs", "mean"):
        with load(path, video) as model:
            assert re.search(
                f"24 frames.*INT8's {judged}.*fed as RGB.*{fed}", model.placement.reason
            )


def test_compare_uses_a_real_input_and_reports_the_speed(network, arrays):
    options = {"device": "cpu", "precision": "int8", "calibration": arrays}
    found = cotenant.compare(network, layers=True, **options)
    assert (found.passed, found.tolerance) == (True, 0.1)
    assert found.layers
    assert not found.divergences
    assert "ms in INT8" in str(found)
    assert "Generated" not in str(found)
    assert not cotenant.compare(network, tolerance=1e-5, inputs=arrays[:2], **options).passed


def test_profile_takes_the_flags_of_trtexec(network, arrays, tmp_path, capsys):
    np.save(path := tmp_path / "x.npy", arrays)
    quick = "--device=cpu", "--duration=0", "--warmUp=0", "--no-layers", "--json"
    assert main(["profile", str(network), "--int8", "--fp16", f"--calib={path}", *quick]) == 0
    assert '"precision":"int8"' in capsys.readouterr().out


@pytest.mark.parametrize("where", ["auto", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_build_writes_an_engine_for_a_range_of_batches(network, arrays, where, tmp_path, capsys):
    if not (importlib.util.find_spec("tensorrt_rtx") or where == "cuda"):
        pytest.skip("only TensorRT-RTX builds without a GPU")
    np.save(path := tmp_path / "x.npy", arrays)
    words = ["build", str(network), f"--out={tmp_path / 'm.engine'}", "--int8", f"--calib={path}"]
    words += ["--minShapes=x:1x3x16x16", "--optShapes=x:4x3x16x16", "--maxShapes=x:8x3x16x16"]
    status, printed = main([*words, f"--device={where}", "--json"]), capsys.readouterr()
    if not has_int8_builder():
        assert "cannot build INT8 convolutions" in printed.err
        return
    assert status == 0, printed
    assert json.loads(printed.out)["precision"] == "int8"
    if where == "cuda":
        with cotenant.load(tmp_path / "m.engine") as engine:
            assert relative_error(engine(arrays[:6])["y"], in_fp32(network, arrays[:6])) < 0.1


def test_a_quantised_file_is_compared_as_int8(network, arrays):
    quantised = calibrated(network, arrays, "cpu")
    options = {"device": "cpu", "inputs": quantised.example}
    found = cotenant.compare(quantised.model.proto, network, precision="auto", **options)
    assert "(int8)" in found.candidate
    assert (found.passed, found.tolerance) == (True, 0.1)


def test_two_quantised_files_are_not_excused_by_rounding(network, arrays):
    right = calibrated(network, arrays, "cpu").model
    wrong = right.copy_of_proto()
    wrong.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.95), "fault"))
    next(node for node in wrong.graph.node if "y" in node.output).output[0] = "sound"
    wrong.graph.node.append(onnx.helper.make_node("Mul", ["sound", "fault"], ["y"]))
    found = cotenant.compare(wrong, right.proto, device="cpu")
    assert (found.passed, found.tolerance) == (False, 0.001)
