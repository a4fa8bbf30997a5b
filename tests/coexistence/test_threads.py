import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.frameworks import library
from support.graphs import random_weights

import cotenant
from cotenant.device.gpu import gpu


def load_all(path, device):
    torch = library("torch")
    convolution = torch.nn.Conv2d(3, 4, 3, bias=False)
    convolution.weight.data = torch.from_numpy(random_weights(4, 3, 3, 3))
    layers = torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    backends = ["tensorrt"] * (device == "cuda") + ["onnxruntime"]
    models = [cotenant.load(path, device=device, backend=backend) for backend in backends]
    return [*models, cotenant.load(torch.nn.Sequential(convolution, *layers), device=device)]


def test_mixed_calls_from_many_threads_while_the_device_is_synchronised(convolution, device):
    torch = library("torch")
    models = load_all(convolution, device)
    inputs = [random_weights(1 + seed % 2, 3, 16, 16, seed=seed) for seed in range(7)]
    reference = cotenant.load(convolution, device="cpu")
    expected = [reference(x)["y"] for x in inputs]
    is_done = threading.Event()

    def synchronise():
        while device == "cuda" and not is_done.is_set():
            torch.cuda.synchronize()

    def count_wrong(thread):
        wrong = 0
        for call in range(thread, 10_000 if device == "cuda" else 800, 8):
            x = inputs[call % 7]
            (y,) = models[call // 8 % len(models)](
                torch.tensor(x, device=device) if call % 5 else x
            ).values()
            wrong += not np.allclose(y.cpu() if call % 5 else y, expected[call % 7], atol=5e-3)
        return wrong

    with ThreadPoolExecutor(9) as pool:
        synchroniser = pool.submit(synchronise)
        try:
            assert sum(pool.map(count_wrong, range(8))) == 0
        finally:
            is_done.set()
        synchroniser.result()


@pytest.mark.gpu
def test_arrays_pass_between_frameworks_with_no_host_copy(convolution):
    torch = library("torch")
    first, last, _ = load_all(convolution, "cuda")

    class Spread(torch.nn.Module):
        def forward(self, y):
            return y[:, :3, None, None].expand(-1, -1, 16, 16) * 2

    middle, x = cotenant.load(Spread(), device="cuda"), torch.rand(2, 3, 16, 16).cuda()

    def chain():
        return last(middle(first(x)["y"])["output"])["y"]

    expected = chain().cpu()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        actual = chain().clone()
        torch.cuda.synchronize()
    names = {event.name for event in profiler.events()}
    assert any("DtoD" in name for name in names), names  # the profiler does see copies
    assert not [name for name in names if "DtoH" in name or "HtoD" in name]
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=3e-3)


@pytest.mark.gpu
def test_a_thread_can_compile_its_own_cupy_kernel_after_calling_a_model(convolution):
    import cupy

    def work():
        with gpu():
            cupy.arange(3)  # as a call does, and CuPy then takes this thread's context for granted
        model(np.ones((1, 3, 16, 16), np.float32))
        kernel = cupy.RawKernel('extern "C" __global__ void idle() {}', "idle")
        kernel((1,), (1,), ())
        return kernel.max_threads_per_block

    with cotenant.load(convolution, device="cuda") as model, ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result() > 0
