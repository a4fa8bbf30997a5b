"""Operator times from PyTorch's dispatcher, which eager, scripted and exported modules all use."""

import collections
from pathlib import Path
from typing import Any

import numpy as np
from torch.overrides import TorchFunctionMode
from torch.utils.module_tracker import ModuleTracker

from cotenant.backends.layer_samples import Samples
from cotenant.backends.runner import Runner
from cotenant.backends.torch.module import users_path
from cotenant.backends.torch.runner import TorchRunner
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.exchange import Tensors
from cotenant.device.kernels import launch
from cotenant.device.stream import Stream
from cotenant.device.timing import Mark, new_mark

try:
    from torch.utils._python_dispatch import TorchDispatchMode
except ImportError:  # it is private
    TorchDispatchMode = None

_SPIN_SOURCE = Path(__file__).with_name("spin.cu")
_HEAD_START_CYCLES = np.int32(300_000)  # some 150 µs
# What the runner itself calls. The dispatcher never sees these.
_NO_WORK = {"__get__", "_set_grad_enabled", "as_tensor", "contiguous", "data_ptr", "numpy"}


def sample(runner: Runner, inputs: Tensors, iterations: int) -> Samples:
    assert isinstance(runner, TorchRunner)
    samples = Samples(iterations)
    for iteration in range(-1, iterations):  # the first run warms the dispatcher's Python path
        with ModuleTracker() as modules:
            watch = _Stopwatch(runner.stream, runner.module, modules)
            with _at_each_operator(watch):
                runner.run(inputs)
        runner.stream.synchronize(spin=True)
        seen: collections.Counter[str] = collections.Counter()
        for name, operator, start, end in watch.spans if iteration >= 0 else ():
            seen[name] += 1
            numbered = f"{name} #{seen[name]}" if seen[name] > 1 else name
            samples.add(iteration, numbered, operator, end.ms_since(start))
    return samples


def _at_each_operator(watch: "_Stopwatch") -> Any:
    """Without the dispatcher, only the calls that Python makes are seen."""

    def intercept(
        _mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return watch.call(function, args, kwargs or {})

    if TorchDispatchMode:
        return type("Operators", (TorchDispatchMode,), {"__torch_dispatch__": intercept})()
    return type("Functions", (TorchFunctionMode,), {"__torch_function__": intercept})()


class _Stopwatch:
    def __init__(self, stream: Stream, root: Any, modules: Any) -> None:
        self._stream, self._root, self._modules = stream, root, modules
        self.spans: list[tuple[str, str, Mark, Mark]] = []

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if getattr(function, "is_view", False) or function.__name__ in _NO_WORK:
            return function(*args, **kwargs)
        stream = self._stream
        start, end = new_mark(stream.device), new_mark(stream.device)
        if isinstance(stream, CudaStream):
            # While the GPU spins, the host queues the operator, so its own time is left out.
            launch(stream, _SPIN_SOURCE, "spin", (1,), (1,), (_HEAD_START_CYCLES,))
        start.set(stream)
        result = function(*args, **kwargs)
        end.set(stream)
        paths = (users_path(self._root, name.partition(".")[2]) for name in self._modules.parents)
        operator = function.__name__.partition(".")[0]
        self.spans.append((f"{max(paths, key=len)}/{operator}".lstrip("/"), operator, start, end))
        return result
