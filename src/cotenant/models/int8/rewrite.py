"""Starts a calibrated model in a backend, checks it there, and times it beside float."""

import contextlib
import logging
import platform
import time
from collections.abc import Callable

from cotenant.backends.cuda_graph import GraphRunner
from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt.from_onnx import EngineMissingError
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.cache import CacheEntry
from cotenant.device.gpu import Gpu
from cotenant.device.stream import CPU, Stream
from cotenant.errors import ModelError, UsageError
from cotenant.graph.int8 import Quantised, with_rest_in_fp16
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import allowing_fp16, to_fp16
from cotenant.graph.tensor_error import INT8
from cotenant.models.int8.search import OTHER_PRECISION, runner_on_cpu
from cotenant.models.int8.store import target_of
from cotenant.models.precision import closed_if_refused
from cotenant.models.rewrite_check import RewriteCheck
from cotenant.tensors import format_shape

log = logging.getLogger(__name__)

Start = Callable[[OnnxModel, Stream], Runner]

_FIRST_RTX_WITH_INT8 = (1, 7)
_LEAST_GAIN = 1.05
_LEAST_CALLS, _TIMING_SECONDS = 4, 0.5


def quantised_for(original: OnnxModel, options: LoadOptions) -> Quantised:
    if options.quantised is None:
        raise UsageError(
            f"INT8 needs real inputs to calibrate {original.name} on. Give calibration= or "
            "--calibration, with a video, a folder of images, or arrays that the model takes."
        )
    given = options.quantised
    return given if isinstance(given, Quantised) else given(original)


def _check_tensorrt_has_int8() -> None:
    if (library := tensorrt()).is_rtx and library.version < _FIRST_RTX_WITH_INT8:
        raise ModelError(
            f"{library.title} cannot build INT8 convolutions. Upgrade it to 1.7, install the "
            "package tensorrt in its place, or choose another precision."
        )


class Int8Rewrite:
    """`check` is that of the original model, and knows the shapes that were asked for."""

    def __init__(self, check: RewriteCheck, options: LoadOptions) -> None:
        if options.backend == "tensorrt":
            _check_tensorrt_has_int8()  # before the time for a calibration is spent
        self.quantised = quantised_for(check.original, options)
        self._check, self._options = check.with_fallback(self.quantised.example), options
        self._graph = check.with_asked_shapes(self.quantised.model)
        self.started = self._graph  # the graph that last passed the check

    def start(
        self, start: Start, start_rival: Start, stream: Stream, *, is_tensorrt: bool
    ) -> Runner:
        """`start_rival` starts the float model, to be timed beside it."""
        notes: list[str] = []
        runner = self._start_best(start, stream, notes, is_tensorrt=is_tensorrt)
        with contextlib.ExitStack() as unless_timed:
            unless_timed.callback(runner.close)
            notes.append(self._speed_note(start, start_rival, stream, runner.backend))
            unless_timed.pop_all()
        runner.precision = "int8"
        runner.notes += notes
        return runner

    def checked_on_cpu(self, notes: list[str]) -> OnnxModel:
        """The graph for TensorRT, where there is no GPU to check an engine on."""

        def simulate(graph: OnnxModel, _: Stream) -> Runner:
            return runner_on_cpu(graph, "tensorrt")

        self._start_best(simulate, CPU.stream(), notes, is_tensorrt=True).close()
        return self.started

    def _start_best(
        self, start: Start, stream: Stream, notes: list[str], *, is_tensorrt: bool
    ) -> Runner:
        notes.append(self.quantised.note)
        if is_tensorrt:
            _check_tensorrt_has_int8()
            try:
                runner = self._start_checked(start, self._graph_with_fp16(), stream)
            except ModelError as error:
                notes.append(f"The rest of it stays in fp32, since fp16 was given up: {error}")
            else:
                notes.append("The rest of it is in fp16.")
                return runner
        return self._start_checked(start, self._graph, stream)

    def _graph_with_fp16(self) -> OnnxModel:
        if not tensorrt().is_strongly_typed:  # its Q/DQ nodes take only fp32
            return allowing_fp16(self._graph)
        return with_rest_in_fp16(self._graph) or self._graph

    def _start_checked(self, start: Start, graph: OnnxModel, stream: Stream) -> Runner:
        """The calibration has judged the rounding. This finds what a backend or a batch adds."""
        as_calibrated = runner_on_cpu(self.quantised.model, target_of(self._options))
        expected = next(self._check.differences(as_calibrated, INT8, is_rewritten=False))
        with closed_if_refused(start(graph, stream)) as runner:
            found = next(self._check.differences(runner, INT8))
            if found.error > 2 * expected.error + INT8.tolerance:
                raise ModelError(
                    f"{graph.name} fails the INT8 check in {runner.backend}, where it is further "
                    f"from fp32 than it was when calibrated: {found}. {OTHER_PRECISION}."
                )
        self.started = graph
        return runner

    def _speed_note(self, start: Start, start_rival: Start, stream: Stream, backend: str) -> str:
        """It is measured once, since that takes an engine in fp16 as well."""
        graph, device, inputs = self.started, stream.device, self._check.typical_inputs()
        machine = device.product if isinstance(device, Gpu) else platform.node()
        shapes = ", ".join(format_shape(array.shape) for array in inputs.values())
        entry = CacheEntry.keyed("int8", "speed", graph.digest, backend, machine, shapes)
        if note := entry.read():
            return note.decode()
        plain = self._check.with_asked_shapes(self._check.original)
        halved = to_fp16(plain) if isinstance(device, Gpu) else None
        rival = "fp16" if halved else "fp32"
        try:
            theirs = self._seconds(start_rival(halved or plain, stream))
            ours = self._seconds(start(graph, stream))
        except EngineMissingError:
            return "To see its speed beside fp16's, run `cotenant profile --precision fp16,int8`."
        except ModelError as error:
            text = f"Its speed could not be set beside {rival}: {error}"
        else:
            text = (
                f"A call on {shapes} takes {ours * 1e3:.3g} ms in INT8, and {theirs * 1e3:.3g} ms "
                f"in {rival}."
            )
            if theirs < _LEAST_GAIN * ours:
                text += f" INT8 gains nothing here, so {rival} is the better choice."
                log.warning("%s: %s", graph.name, text)
        entry.write(text.encode())
        return text

    def _seconds(self, runner: Runner) -> float:
        """Of the quickest call, which other work has disturbed least. It closes the runner."""
        stream, times = runner.stream, list[float]()
        if self._options.cuda_graph and isinstance(stream.device, Gpu):
            runner = GraphRunner(runner)
        with contextlib.closing(runner):
            inputs = {n: stream.upload(a) for n, a in self._check.typical_inputs().items()}
            runner.run(inputs)  # warms up, and captures
            inputs = runner.fixed_inputs or inputs
            while len(times) < _LEAST_CALLS or sum(times) < _TIMING_SECONDS:
                started = time.perf_counter()
                runner.run(inputs)
                stream.synchronize()
                times.append(time.perf_counter() - started)
        return min(times)
