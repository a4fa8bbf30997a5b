"""Frozen graphs, chiefly one with the signature of DeepSORT's re-ID model."""

import os

import numpy as np
import pytest
from support import run_python
from support.frameworks import assert_close, library

import cotenant
from cotenant.backends.options import LoadOptions
from cotenant.backends.tensorflow.loader import read_frozen_graph
from cotenant.backends.tensorflow.runner import as_function
from cotenant.backends.tensorrt.builder import EngineRecipe
from cotenant.graph.tensor_error import FP16
from cotenant.models.model import residency_of
from cotenant.tensors import ShapeRange

SIGNATURE = ["images: uint8 [?, 128, 64, 3]", "features: float32 [?, 128]"]


def write_graph(tf, path, build):
    with tf.Graph().as_default() as graph:
        build(tf.compat.v1.placeholder(tf.float32, name="x"))
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_ends_are_found(reid, device):
    with cotenant.load(reid.path, device=device) as model:
        assert list(map(str, model.inputs + model.outputs)) == SIGNATURE
        assert (model.placement.backend, model.placement.device[:3]) == ("tensorflow", device[:3])
        for count in (3, 1):
            assert_close(model(reid.crops[:count])["features"], reid.features[:count])
        assert model(reid.crops[:0])["features"].shape == (0, 128)


def test_function_form_computes_the_same(tf, reid):
    function = as_function(read_frozen_graph(reid.path, LoadOptions()).graph, "/CPU:0")
    assert_close(function(tf.constant(reid.crops))[0].numpy(), reid.features)


def test_names_cut_the_graph(reid):
    model = cotenant.load(reid.path, device="cpu", input_names=["Conv2D:0"], output_names="Elu")
    maps = np.full((1, 16, 8, 4), -1, np.float32)
    assert_close(model({"Conv2D": maps})["Elu"], np.expm1(maps))
    with pytest.raises(cotenant.UsageError, match="Did you mean 'features'"):
        cotenant.load(reid.path, device="cpu", output_names=["featurs"])


def test_fp16(reid, device):
    model = cotenant.load(reid.path, device=device, precision="fp16")
    features = model(reid.crops)["features"]
    assert model.placement.precision == "fp16"
    assert_close(features, reid.features, FP16.tolerance)
    assert np.abs(features - reid.features).max() > 1e-5  # it did round


def test_converts_to_onnx(reid):
    library("tf2onnx")
    model = cotenant.load(reid.path, device="cpu", backend="onnxruntime")
    assert list(map(str, model.inputs + model.outputs)) == SIGNATURE
    assert model.placement.backend == "onnxruntime"
    assert_close(model(reid.crops)["features"], reid.features)


def test_tensorrt_can_build_the_conversion(reid):
    library("tf2onnx")
    library("tensorrt_rtx")  # which builds without a GPU
    settings = {"backend": "onnxruntime", "output_names": ["features"]}
    model = cotenant.load(reid.path, device="cpu", **settings)
    batches = ShapeRange(*((batch, 128, 64, 3) for batch in (1, 8, 32)))
    assert EngineRecipe(residency_of(model).onnx, {"images": batches}).build()


@pytest.mark.gpu
def test_converts_for_tensorrt(reid):
    library("tf2onnx")
    model = cotenant.load(reid.path, backend="tensorrt")
    assert model.placement.backend == "tensorrt"
    assert_close(model(reid.crops)["features"], reid.features)


def test_unknown_rank_integers_and_a_foreign_device(tf, tmp_path, device):
    def build(x):
        with tf.device("/job:trainer/GPU:7"):
            tf.shape(x, name="size")
            tf.identity(x[1:], name="rest")

    model = cotenant.load(write_graph(tf, tmp_path / "g.pb", build), device=device)
    result = model(np.arange(4, dtype=np.float32))
    assert (result["size"].tolist(), result["rest"].tolist()) == ([4], [1, 2, 3])


def test_graph_that_writes_files_needs_the_opt_in(tf, tmp_path):
    def build(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "note"), "hello")]):
            tf.identity(x, name="y")

    path = write_graph(tf, tmp_path / "g.pb", build)
    with pytest.raises(cotenant.ModelError, match=r"\(WriteFile\).*trust_code=True"):
        cotenant.load(path, device="cpu")
    assert not (tmp_path / "note").exists()
    cotenant.load(path, device="cpu", trust_code=True)(np.ones(1, np.float32))
    assert (tmp_path / "note").read_text() == "hello"


def test_bad_files(tf, reid, tmp_path):
    (tmp_path / "cut.pb").write_bytes(reid.path.read_bytes()[:5000])
    write_graph(tf, tmp_path / "live.pb", lambda x: x * tf.Variable(2.0))
    write_graph(tf, tmp_path / "text.pb", tf.as_string)
    for name, message in [("cut", "not a whole"), ("live", "not frozen"), ("text", "type string")]:
        with pytest.raises(cotenant.ModelError, match=message):
            cotenant.load(tmp_path / f"{name}.pb", device="cpu")


def test_fresh_process_is_silent_and_leaves_the_gpu_room(reid, device):
    program = f"""
import cotenant, numpy
from cotenant.device.selection import choose_device
device = choose_device({device!r}).device
before = device.own_bytes()
for where in ("cpu", {device!r}):
    cotenant.load({str(reid.path)!r}, device=where)(numpy.ones((2, 128, 64, 3), "uint8"))
print((device.own_bytes() - before) >> 30)
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = run_python("-c", program, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) < 3


@pytest.mark.gpu
def test_gpu_arrays_in_and_out(tf, reid):
    cupy = library("cupy")
    model = cotenant.load(reid.path, device="cuda")
    assert_close(model(cupy.asarray(reid.crops))["features"].get(), reid.features)
    with tf.device("/GPU:0"):
        features = model(tf.identity(reid.crops))["features"]
    assert "GPU" in features.backing_device
    assert_close(features.numpy(), reid.features)
