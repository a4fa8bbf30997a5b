"""Graph captures, ours and TensorRT-RTX's, beside threads that synchronize the device.

Models load in a process of their own, since a spoilt capture of theirs can leave CUDA unusable.
"""

import concurrent.futures
import sys

import numpy as np
import pytest
from support import run_python
from support.clips import decode, write_clip
from support.frameworks import library
from support.graphs import write_convolution

from cotenant.background import in_background
from cotenant.device.gpu import gpu

pytestmark = pytest.mark.gpu

BESIDE = """if True:
    import sys, threading, cupy, numpy, cotenant
    path, x = sys.argv[1], numpy.ones((1, 3, 16, 16), "float32")
    expected = cotenant.load(path, backend="tensorrt")(x)["y"]  # its kernels are now cached
    {setup}
    done = threading.Event()
    def disturb():
        while not done.is_set():
            cupy.cuda.runtime.deviceSynchronize()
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


def check(tmp_path, load, setup=""):
    program = BESIDE.format(load=load, setup=setup)
    done = run_python("-c", program, write_convolution(tmp_path / "model.onnx", batch=1))
    assert (done.stdout, "Error" in done.stderr) == ("whole\n", False), done.stderr


def test_a_cached_engine_loads_beside_a_thread_that_synchronizes(tmp_path):
    check(tmp_path, 'cotenant.load(path, backend="tensorrt")')


@pytest.mark.skipif(sys.version_info < (3, 12), reason="threads cannot be held")
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
def test_a_graph_is_captured_beside_a_thread_that_synchronizes(tmp_path, backend):
    check(tmp_path, f'cotenant.load(path, backend="{backend}", cuda_graph=True)')


@pytest.mark.skipif(sys.version_info < (3, 12), reason="threads cannot be held")
def test_a_module_is_captured_beside_a_thread_that_synchronizes(tmp_path):
    library("torch")
    check(
        tmp_path,
        'cotenant.load(torch.nn.ReLU(), backend="torch", device="cuda", cuda_graph=True)',
        setup="import torch; expected = x",
    )


def test_a_decoder_that_starts_does_not_spoil_a_capture(tmp_path):
    first, second = (
        write_clip(tmp_path / f"{width}.mp4", [np.zeros((144, width, 3), np.uint8)] * 3)
        for width in (176, 208)
    )
    decode(first, "cuda")  # so that nothing is left to compile
    with gpu().borrowed_stream() as stream, stream, gpu().exclusive:
        stream.for_cupy.begin_capture(stream.xp.cuda.runtime.streamCaptureModeThreadLocal)
        decoded = in_background(decode, second, "cuda")
        concurrent.futures.wait([decoded], timeout=1)
        stream.for_cupy.end_capture()  # raises if it was spoilt
    source, frames = decoded.result()
    assert (source.decoder, len(frames)) == ("NVDEC", 3)
