import numpy as np
import pytest
from support.clips import scene, write_clip
from support.graphs import random_weights, write_onnx
from support.squares import write_detector


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("int8")


@pytest.fixture(scope="session")
def network(folder):
    """Three layers, with a fixed batch and an opset that has no per-channel scales."""
    text = """g (float[1,3,16,16] x) => (float[1,8] y) {
        [first] a = Conv(x, w1, b1)
        active = Relu(a)
        [second] b = Conv(active, w2)
        pooled = GlobalAveragePool(b)
        flat = Reshape(pooled, shape)
        [dense] y = Gemm<transB=1>(flat, w3, b3)
    }"""
    shapes = {"w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 16, 1, 1), "w3": (8, 16), "b3": (8,)}
    weights = {name: random_weights(*shape) for name, shape in shapes.items()}
    path, metadata = folder / "network.onnx", {"made_by": "a test"}
    return write_onnx(path, text, opset=11, metadata=metadata, shape=np.array([1, 16]), **weights)


@pytest.fixture(scope="session")
def arrays():
    random = np.random.default_rng(0)
    return (random.random((24, 3, 16, 16)) * random.random((24, 3, 1, 1))).astype(np.float32)


@pytest.fixture(scope="session")
def detector(folder):
    return write_detector(folder / "squares.onnx")


@pytest.fixture(scope="session")
def video(folder):
    return write_clip(folder / "squares.mp4", [scene(2 * index) for index in range(24)])
