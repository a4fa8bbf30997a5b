"""ONNX models in the forms that people have them."""

import numpy as np
import onnx
import pytest
from support.frameworks import assert_close, library
from support.graphs import random_weights, reference, write_onnx

import cotenant
from cotenant.graph import large_models
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.model import residency_of

X = random_weights(1, 3, 16, 16)


def run(model, inputs=X, **options):
    with cotenant.load(model, device="cpu", **options) as loaded:
        return loaded(inputs)["y"]


@pytest.fixture
def linked(tmp_path, convolution):
    """As in Hugging Face's cache."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    settings = {"save_as_external_data": True, "location": "m.data", "size_threshold": 100}
    onnx.save(onnx.load(convolution), blobs / "m.onnx", **settings)
    for name, blob in ("m.onnx", "1a"), ("m.data", "2b"):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    return snapshot / "m.onnx"


def test_links_into_the_models_real_folder_are_followed(linked, convolution):
    np.testing.assert_array_equal(run(linked), reference(convolution, X))


def test_a_link_that_leads_further_is_refused(linked, tmp_path):
    blob = tmp_path / "blobs" / "2b"
    blob.symlink_to(blob.rename(tmp_path / "private"))
    with pytest.raises(cotenant.ModelError, match="leads out of the model's folder"):
        run(linked)


def test_weights_that_are_cut_short_or_missing_are_named(linked):
    weights = linked.with_name("m.data")
    weights.write_bytes(weights.read_bytes()[:8])
    with pytest.raises(cotenant.ModelError, match=r"'m\.data', which cannot be read"):
        run(linked)
    weights.unlink()
    with pytest.raises(cotenant.ModelError, match=r"'m\.data', which cannot be read: No such"):
        run(linked)


def test_a_model_proto(convolution, linked):
    proto = onnx.load(convolution)
    np.testing.assert_array_equal(run(proto), reference(convolution, X))
    assert cotenant.inspect(proto, device="cpu").parameters == 110
    with pytest.raises(cotenant.ModelError, match="lacks the weights"):
        run(onnx.load(linked, load_external_data=False))
    with pytest.raises(cotenant.ModelError, match="no outputs"):
        run(onnx.ModelProto())


def test_the_ort_format_is_named(convolution, tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(convolution, options, providers=["CPUExecutionProvider"])
    with pytest.raises(cotenant.ModelError, match="is in the ORT format"):
        run(tmp_path / "m.ort")


def test_an_unknown_rank_is_not_a_scalar(tmp_path):
    text = "g (float[] x, float k) => (float[] y) { y = Mul(x, k) }"
    path, inputs = write_onnx(tmp_path / "m.onnx", text), {"x": X, "k": np.array(2, np.float32)}
    found = cotenant.inspect(path, device="cpu")
    assert list(map(str, found.inputs)) == ["x: float32 of any rank", "k: float32 []"]
    assert [each["shape"] for each in found.to_dict()["inputs"]] == [None, []]
    for shapes in {}, {"x": X.shape}, {"x": ((1, 1, 1, 1), X.shape, X.shape)}:
        np.testing.assert_array_equal(run(path, inputs, shapes=shapes), 2 * X)
    with pytest.raises(cotenant.InputError, match="Give its shape"):
        cotenant.compare(path, onnx.load(path), device="cpu")
    assert cotenant.compare(path, onnx.load(path), device="cpu", shapes={"x": (2, 5)}).passed


def test_an_input_with_a_default_can_be_set(tmp_path):
    text = "g (float[2] x, float[1] k) => (float[2] y) { y = Mul(x, k) }"
    two, three = (write_onnx(tmp_path / f"{k}.onnx", text, k=np.float32([k])) for k in (2, 3))
    inputs = {"x": np.float32([1, 2]), "k": np.float32([5])}
    assert run(two, inputs["x"]).tolist() == [2, 4]
    with cotenant.load(two, device="cpu", example_inputs=inputs["x"]) as model:
        calls = inputs, inputs["x"], {**inputs, "k": np.float32([7])}
        assert [model(each)["y"].tolist() for each in calls] == [[5, 10], [2, 4], [7, 14]]
    with pytest.raises(cotenant.ModelError, match="closed"):
        model(inputs)
    assert run(two, inputs, shapes={"k": (1,)}).tolist() == [5, 10]
    assert run(two, inputs, example_inputs=inputs).tolist() == [5, 10]
    assert "Inputs with defaults: k: float32 [1]" in str(cotenant.inspect(two, device="cpu"))
    assert not cotenant.compare(two, three, device="cpu").passed
    assert cotenant.compare(two, three, device="cpu", inputs=inputs).passed


def test_inspect_looks_inside_branches_and_names_dimensions(tmp_path, command):
    text = """g (float[batch,?,2] x, bool cached) => (float[batch,?,2] y) {
        [merge] y = If(cached) <
            then_branch = a () => (float[batch,?,2] p) <float[2] w = {1, 2}> { p = Mul(x, w) },
            else_branch = b () => (float[batch,?,2] q) <float[1] v = {3}> { q = Add(x, v) }
        >
    }"""
    path = write_onnx(tmp_path / "m.onnx", text)
    found = command("inspect", path, "--device=cpu", "--json").json()
    assert (found["parameters"], found["operators"]) == (3, {"If": 1, "Mul": 1, "Add": 1})
    assert found["dimension_names"]["x"] == ["batch", "", ""]
    printed = command("inspect", path, "--device=cpu").out
    assert "Input x: float32 [batch, ?, 2]" in printed
    assert "Inside If 'merge' then_branch: 2 parameters; 1 Mul" in printed


def test_a_large_model_keeps_its_weights_apart(tmp_path, monkeypatch):
    """With a low limit, since a model of 2 GB would take a minute."""
    text = "g (float[1,40] x) => (float[1,40] y) { h = MatMul(x, a)\n y = MatMul(h, b) }"
    a, b, x = random_weights(40, 50), random_weights(50, 40), random_weights(2, 40)
    path, other = (write_onnx(tmp_path / f"{k}.onnx", text, a=a, b=k * b) for k in (1, 2))
    monkeypatch.setattr(large_models, "MOST_BYTES", 1000)
    assert len(OnnxModel.read(path).serialize()) < 1000
    assert OnnxModel.read(path).digest != OnnxModel.read(other).digest

    built = cotenant.build(path, tmp_path / "out.onnx", shapes={"x": ((1, 40), (2, 40), (4, 40))})
    assert (tmp_path / "out.onnx.data").stat().st_size > a.nbytes + b.nbytes
    assert_close(run(built.path, x), x @ a @ b)
    assert cotenant.compare(built.path, device="cpu", precision="fp16", layers=True).passed
    library("tensorrt_rtx")
    assert cotenant.build(path, tmp_path / "out.engine").size_bytes > a.nbytes + b.nbytes


def test_threads_are_set_for_onnx_runtime(convolution, command):
    with cotenant.load(convolution, device="cpu", threads=3) as model:
        assert residency_of(model).runner.session.get_session_options().intra_op_num_threads == 3
    assert "threads is 0" in command("inspect", convolution, "--cpu-threads=0").err
    with pytest.raises(cotenant.UsageError, match="whole process"):
        cotenant.load(library("torch").nn.ReLU(), device="cpu", threads=1)


@pytest.mark.parametrize("kind", ["onnx", "torch"])
def test_the_tools_take_a_loaded_model_and_leave_it_working(kind, convolution):
    source = convolution if kind == "onnx" else library("torch").nn.Conv2d(3, 2, 3)
    model = cotenant.load(source, device="cpu", precision="fp16", example_inputs=X)
    before = model(X)
    found = cotenant.inspect(model)
    assert (found.placement, found.inputs) == (model.placement, model.inputs)
    (timed,) = cotenant.profile(model, duration_seconds=0, warm_up_seconds=0).profiles
    assert (str(timed.placement), timed.inputs[0].shape) == (str(model.placement), X.shape)
    assert timed.layers
    compared = cotenant.compare(model)
    assert compared.passed
    assert ("fp16" in compared.candidate, "fp32" in compared.reference) == (True, True)
    assert "fp16" in cotenant.compare(source, model, inputs=X, device="cpu").reference
    np.testing.assert_equal(model(X), before)
    model.close()
    with pytest.raises(cotenant.ModelError, match="closed"):
        cotenant.profile(model)
