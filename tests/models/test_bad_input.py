import numpy as np
import pytest
from support import run_python
from support.graphs import random_weights, write_convolution

import cotenant


@pytest.fixture
def path(tmp_path):
    return write_convolution(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", ["m.onnx", "m.engine"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(cotenant.ModelError, match=f"{name}.*{cause}"):
        cotenant.load(tmp_path / name)


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for length in range(1, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(cotenant.ModelError, match=r"m\.onnx"):
            cotenant.load(path)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"X": random_weights(1, 3, 16, 16)}, "Did you mean 'x'"),
        ({}, "Missing input x"),
        (np.zeros((1, 3, 16, 16)), "must be float32, not float64"),
        (random_weights(3, 16, 16), r"\[\?, 3, 16, 16\], not \[3, 16, 16\]. Add a batch axis"),
        ([1.0], "got a list"),
    ],
)
def test_a_wrong_input_is_explained(device, path, inputs, message):
    with pytest.raises(cotenant.InputError, match=message):
        cotenant.load(path, device=device)(inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "cuda:N"),
        ({"backend": "tensorRT"}, "Did you mean 'tensorrt'"),
        ({"precision": "int4"}, "fp32, fp16, int8, auto"),
        ({"backend": "tensorrt", "device": "cpu"}, "only on a GPU"),
        ({"shapes": {"x": (0, 3, 16, 16)}}, "positive sizes"),
        ({"shapes": {"x": (1, 3, 8, 8)}}, "Only free dimensions"),
        ({"device": "cuda:99"}, "cuda:99"),
    ],
)
def test_a_wrong_option_is_explained(path, options, message):
    with pytest.raises(cotenant.CotenantError, match=message):
        cotenant.load(path, **options)


def test_a_closed_model_says_so(path):
    with cotenant.load(path) as model:
        pass
    with pytest.raises(cotenant.ModelError, match="has been closed"):
        model(random_weights(1, 3, 16, 16))


def test_importing_needs_nothing_and_touches_no_driver():
    code = "import cotenant, sys; print({'numpy', 'ctypes', 'cupy'} & set(sys.modules))"
    assert run_python("-S", "-c", code).stdout == "set()\n"
