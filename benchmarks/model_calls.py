"""What `model(x)` costs over the bare framework call, and whether closing frees memory."""

import tempfile
import time
from collections.abc import Callable, Sequence

import cupy
import numpy as np
import torch

import cotenant
from cotenant.device.gpu import gpu
from cotenant.models.model import residency_of


def host_microseconds(calls: Sequence[Callable[[], object]], in_a_row: int) -> list[float]:
    """Median time to queue each call on an idle GPU. The calls take turns, `in_a_row` at a time."""
    times = np.empty((400 // in_a_row, len(calls), in_a_row))
    for turn, column, repeat in np.ndindex(times.shape):
        torch.cuda.synchronize()
        started_at = time.perf_counter()
        calls[column]()
        times[turn, column, repeat] = time.perf_counter() - started_at
    return (1e6 * np.median(times[len(times) // 4 :], axis=(0, 2))).tolist()


def bare_call(
    model: cotenant.Model, x: torch.Tensor, module: torch.nn.Module
) -> Callable[[], object]:
    """The least that a careful user would write for arrays that differ from call to call."""
    runner = residency_of(model).runner
    if runner.backend == "torch":
        return torch.no_grad()(lambda: module(x))
    shape = model.outputs[0].shape
    if runner.backend == "tensorrt":
        context = runner.engine.engine.create_execution_context()

        def call_tensorrt() -> object:
            y = torch.empty(shape, device="cuda")
            context.set_tensor_address("images", x.data_ptr())
            context.set_tensor_address("output", y.data_ptr())
            return context.execute_async_v3(runner.stream.handle)

        return call_tensorrt
    binding = runner.session.io_binding()

    def call_onnxruntime() -> object:
        y = torch.empty(shape, device="cuda")
        binding.bind_input("images", "cuda", 0, np.float32, x.shape, x.data_ptr())
        binding.bind_output("output", "cuda", 0, np.float32, shape, y.data_ptr())
        return runner.session.run_with_iobinding(binding, runner._run_options)

    return call_onnxruntime


def main(path: str) -> None:
    x = torch.rand(1, 3, 416, 416, device="cuda")
    same_x = cupy.asarray(x)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU()).cuda()
    names = {"input_names": ["images"], "output_names": ["output"]}
    torch.onnx.export(module, (x,), path, dynamo=False, **names)
    for backend in ("tensorrt", "onnxruntime", "torch"):
        source = module if backend == "torch" else path
        with cotenant.load(source, backend=backend, device="cuda") as model:
            calls = bare_call(model, x, module), lambda: model(x), lambda: model(same_x)
            # Alternating leaves the processor's caches cold, as other work between calls would.
            for title, in_a_row in (("repeated", 50), ("alternating", 1)):
                bare, from_torch, from_cupy = host_microseconds(calls, in_a_row)
                print(
                    f"{backend}, {title}: bare {bare:.0f} µs; {from_torch - bare:+.0f} µs with "
                    f"PyTorch arrays, {from_cupy - bare:+.0f} µs with CuPy arrays"
                )
            del calls
        used_mb = []
        for _ in range(50):
            with cotenant.load(source, backend=backend, device="cuda") as model:
                model(x)
            used_mb.append(gpu().own_bytes() / 1e6)
        print("  GPU MB after 1, 25 and 50 closings:", *(round(used_mb[n]) for n in (0, 24, 49)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(f"{folder}/small.onnx")
