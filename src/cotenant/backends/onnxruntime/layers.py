"""Node times from ONNX Runtime's profiler, in a session of their own.

Its wheels time only the host's side of a node, which on a GPU is just the launch. So there the
session runs in a child process whose launches wait for their kernels.
"""

import collections
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import orjson

from cotenant.backends.layer_samples import LayerSamples, Samples
from cotenant.backends.onnxruntime.origins import Origins
from cotenant.backends.onnxruntime.runner import CpuRunner, CudaRunner, OnnxRuntimeRunner
from cotenant.device.exchange import Tensors
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU, Stream
from cotenant.errors import ModelError
from cotenant.graph.nodes import module_of, principal, title_of
from cotenant.graph.onnx_model import OnnxModel, all_nodes

_WARM_UP_RUNS = 2
_CONTROL_FLOW = ("If", "Loop", "Scan")
_OPTIMISED = "optimised.onnx"
_WEIGHTS_FILE_SETTING = "session.optimized_model_external_initializers_file_name"
_CHILD = f"import sys, {__name__} as module; module.record_saved(*sys.argv[1:])"


def sample(runner: OnnxRuntimeRunner, inputs: Tensors, iterations: int) -> Samples:
    samples = Samples(iterations)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if runner.stream.device is CPU:
            _record(runner.model, inputs, runner.stream, folder, iterations)
        else:
            record_in_child(runner, inputs, folder, iterations)
            samples.note = "Each ONNX Runtime node's time includes launching it and waiting for it."
        events = orjson.loads(next(folder.glob("profile*.json")).read_bytes())
        optimised = onnx.load(folder / _OPTIMISED, load_external_data=False)

    runs = _runs(events)[_WARM_UP_RUNS:]
    _add(samples, dict(enumerate(runs)), Origins(runner.model.proto.graph, optimised.graph))
    return samples


@dataclass
class _Call:
    """One run of one node."""

    name: str
    operator: str
    start_us: int
    ms: float
    inner: list["_Call"] = field(default_factory=list)


def _runs(events: list[Any]) -> list[list[_Call]]:
    """The calls in each run of the model. An event is written as it ends, after those inside it."""
    runs: list[list[_Call]] = [[]]
    for event in events:
        if event["name"] == "model_run":
            runs.append([])
        elif event["name"].endswith("_kernel_time"):
            name, calls = event["name"].removesuffix("_kernel_time"), runs[-1]
            call = _Call(name, event["args"]["op_name"], event["ts"], event["dur"] / 1e3)
            while call.operator in _CONTROL_FLOW and calls and calls[-1].start_us >= call.start_us:
                call.inner.append(calls.pop())
            call.inner.reverse()
            calls.append(call)
    return runs[:-1]


def _add(samples: Samples, runs: Mapping[int, list[_Call]], origins: Origins) -> None:
    """`runs` has the calls that one graph made in each iteration."""
    control_flow = collections.defaultdict(list)
    for iteration, calls in runs.items():
        for call in calls:
            samples.add(iteration, call.name, call.operator, call.ms)
            if call.operator in _CONTROL_FLOW:
                control_flow[call.name].append((iteration, call))
    for name, layer in samples.layers.items():
        if nodes := origins.nodes_of(name):
            layer.name, layer.nodes = title_of(principal(nodes)), tuple(map(title_of, nodes))
            layer.module = "" if "/" in layer.name else module_of(principal(nodes))
        else:
            layer.name = f"{name} (added by ONNX Runtime)"
        if name in control_flow and (graphs := origins.inside(name)):
            _add_inside(layer, control_flow[name], graphs)


def _add_inside(
    layer: LayerSamples, calls: list[tuple[int, _Call]], graphs: Mapping[str, Origins]
) -> None:
    iterations = len(layer.times_ms)
    runs: dict[str, dict[int, list[_Call]]] = {}
    passes: collections.Counter[str] = collections.Counter()
    for iteration, call in calls:
        seen = collections.Counter(each.name for each in call.inner)
        # The profiler does not say which branch ran, but the names of the nodes do.
        key = min(graphs, key=lambda key: len(seen.keys() ^ graphs[key].optimised.keys()))
        runs.setdefault(key, {}).setdefault(iteration, []).extend(call.inner)
        passes[key] += max(seen.values(), default=int(layer.operator == "If"))
    for key, its_runs in runs.items():
        layer.inner[key] = Samples(iterations)
        layer.passes[key] = passes[key] / iterations
        _add(layer.inner[key], its_runs, graphs[key])


def _with_unique_names(model: OnnxModel) -> OnnxModel:
    """The profiler knows a node only by its name, which another may share, or which it may lack."""
    proto, taken = model.copy_of_proto(), set()
    for number, node in enumerate(all_nodes(proto.graph)):
        if not node.name or node.name in taken:
            node.name = f"{title_of(node)}/{number}"
        taken.add(node.name)
    return OnnxModel(proto, model.name)


def _record(model: OnnxModel, inputs: Tensors, stream: Stream, folder: Path, count: int) -> None:
    base: Any = CpuRunner if stream.device is CPU else CudaRunner

    class Profiled(base):
        def session_options(self) -> Any:
            options = super().session_options()
            options.enable_profiling = True
            options.profile_file_prefix = str(folder / "profile")
            options.optimized_model_filepath = str(folder / _OPTIMISED)
            options.add_session_config_entry(_WEIGHTS_FILE_SETTING, "optimised.weights")
            return options

    runner = Profiled(_with_unique_names(model), stream)
    for _ in range(_WARM_UP_RUNS + count):
        runner.run(inputs)
    stream.synchronize()
    runner.session.end_profiling()
    runner.close()


def record_in_child(runner: OnnxRuntimeRunner, inputs: Tensors, folder: Path, count: int) -> None:
    runner.model.save(folder / "model.onnx")
    np.savez(folder / "inputs.npz", *(runner.stream.fetch(inputs[s.name]) for s in runner.inputs))
    modules = os.pathsep.join(map(os.path.abspath, sys.path))
    child = subprocess.run(
        [sys.executable, "-c", _CHILD, folder, runner.stream.device.name, str(count)],
        env={**os.environ, "CUDA_LAUNCH_BLOCKING": "1", "PYTHONPATH": modules},
        cwd=folder,
        capture_output=True,
        errors="replace",
    )
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise ModelError(f"ONNX Runtime's profiler failed on {runner.model.name}: {cause}")


def record_saved(folder: str, device: str, count: str) -> None:
    model = OnnxModel.read(Path(folder, "model.onnx"))
    with np.load(Path(folder, "inputs.npz")) as saved, choose_device(device).device.stream() as on:
        inputs = {s.name: on.upload(saved[f"arr_{i}"]) for i, s in enumerate(model.inputs)}
        _record(model, inputs, on, Path(folder), int(count))
