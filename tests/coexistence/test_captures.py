"""Graph captures, ours and TensorRT-RTX's, beside threads that synchronize the device.

Each runs in a process of its own, since a spoilt capture can leave CUDA unusable.
"""

import sys

import pytest
from support import run_python
from support.frameworks import library
from support.graphs import write_convolution

pytestmark = pytest.mark.gpu

BESIDE = """if True:
    import sys, threading, time, cupy, numpy, onnxruntime, cotenant
    path, x = sys.argv[1], numpy.ones((1, 3, 16, 16), "float32")
    expected = cotenant.load(path, backend="tensorrt")(x)["y"]  # its kernels are now cached
    {setup}
    done = threading.Event()
    def disturb():
        while not done.is_set():
            {disturbance}
    threading.Thread(target=disturb).start()
    try:
        for _ in range(8):
            with {load} as model:
                (y,) = model(x).values()
                numpy.testing.assert_allclose(y, expected, atol=5e-3)
                assert "without a CUDA graph" not in model.placement.reason, model.placement.reason
    finally:
        done.set()
    cupy.cuda.runtime.deviceSynchronize()
    print("whole")
"""
SYNCHRONIZE = "cupy.cuda.runtime.deviceSynchronize()"


def check(tmp_path, load, disturbance, setup=""):
    program = BESIDE.format(load=load, disturbance=disturbance, setup=setup)
    done = run_python("-c", program, write_convolution(tmp_path / "model.onnx", batch=1))
    assert (done.stdout, "Error" in done.stderr) == ("whole\n", False), done.stderr


@pytest.mark.parametrize(
    "disturbance",
    [
        SYNCHRONIZE,
        'cotenant.load(path, backend="onnxruntime").close(); time.sleep(0.001)',
    ],
    ids=["synchronize", "another load"],
)
def test_a_cached_engine_loads_beside_a_thread_that_synchronizes(tmp_path, disturbance):
    check(tmp_path, 'cotenant.load(path, backend="tensorrt")', disturbance)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="threads cannot be held")
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
def test_a_graph_is_captured_beside_a_thread_that_synchronizes(tmp_path, backend):
    check(tmp_path, f'cotenant.load(path, backend="{backend}", cuda_graph=True)', SYNCHRONIZE)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="threads cannot be held")
def test_a_module_is_captured_beside_a_thread_that_synchronizes(tmp_path):
    library("torch")
    check(
        tmp_path,
        'cotenant.load(torch.nn.ReLU(), backend="torch", device="cuda", cuda_graph=True)',
        "torch.cuda.synchronize()",
        setup="import torch; expected = x",
    )
