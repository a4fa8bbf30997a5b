import json
from types import SimpleNamespace

import numpy as np
import pytest
from support.decoders import write_decoder
from support.graphs import write_convolution, write_onnx

from cotenant.cli import main


@pytest.fixture
def command(capsys):
    """Runs `cotenant` in this process."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=lambda: json.loads(out or err))

    return run


@pytest.fixture(scope="session")
def convolution(tmp_path_factory):
    return write_convolution(tmp_path_factory.mktemp("models") / "convolution.onnx")


@pytest.fixture(scope="session")
def reshaping(tmp_path_factory):
    """`size` is a shape tensor."""
    text = "g (float[24] x, int64[2] size) => (float[A,B] y) { r = Relu(x)  y = Reshape(r, size) }"
    return write_onnx(tmp_path_factory.mktemp("models") / "reshaping.onnx", text)


@pytest.fixture(scope="session")
def overflowing(tmp_path_factory):
    """Only the node `planted` goes past 65504, and the output is small again."""
    text = """g (float[64] x) => (float[64] y) {
        [shift] shifted = Add(x, two)
        [planted] huge = Mul(shifted, big)
        [undo] small = Div(huge, big)
        [finish] y = Sub(small, x)
    }"""
    path = tmp_path_factory.mktemp("models") / "overflowing.onnx"
    return write_onnx(path, text, two=np.float32(2), big=np.float32(30000))


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("models") / "decoder.onnx")
