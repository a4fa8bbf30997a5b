"""ONNX Runtime, on the CPU or on our CUDA stream, with its silent fallbacks closed."""

import collections
import contextlib
import functools
import io
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

# From its import on, it would report to Microsoft on the models that it runs.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

from cotenant.backends.runner import Runner
from cotenant.device.cuda_stream import CaptureError, CudaStream
from cotenant.device.exchange import Tensors
from cotenant.device.host import this_host, why_onnxruntime_cannot_use
from cotenant.device.in_place import Addresses, Layouts, call_in_place, layouts_of
from cotenant.device.stream import CpuStream, Stream
from cotenant.errors import ModelError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import has_fp16_weights
from cotenant.graph.tiny_weights import without_tiny_weights

log = logging.getLogger(__name__)

_CPU_PROVIDER = "CPUExecutionProvider"
_CUDA_PROVIDER = "CUDAExecutionProvider"
_ERRORS_ONLY = 3
_FATAL_ONLY = 4  # errors reach us as exceptions, and node placement goes into `notes`
_RUNS_BETWEEN_WAITS = 256


def start_onnxruntime(model: OnnxModel, stream: Stream) -> "OnnxRuntimeRunner":
    if isinstance(stream, CudaStream):
        return CudaRunner(model, stream)
    return CpuRunner(without_tiny_weights(model), stream)


class OnnxRuntimeRunner(Runner):
    backend = "onnxruntime"

    def __init__(self, model: OnnxModel, stream: Stream) -> None:
        super().__init__(stream)
        self.model = model
        self.inputs, self.outputs, self.metadata = model.inputs, model.outputs, model.metadata

    def session_options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # Threads that spin between calls would take cores from the other models in the process.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options

    def _open(self, providers: list[Any]) -> Any:
        options = self.session_options()
        with self.model.as_bytes_or_path() as source:
            try:
                return onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)
            except Exception as error:  # its exception types share no base
                raise self._failure("cannot load", error) from error

    def _failure(self, what: str, error: Exception) -> ModelError:
        return ModelError(f"ONNX Runtime {what} {self.model.name}: {error}")


class CpuRunner(OnnxRuntimeRunner):
    stream: CpuStream

    def __init__(self, model: OnnxModel, stream: Stream) -> None:
        super().__init__(model, stream)
        self.session = self._open([_CPU_PROVIDER])

    def session_options(self) -> Any:
        options = super().session_options()
        options.intra_op_num_threads = self.stream.threads or 0
        return options

    def run(self, inputs: Tensors) -> Tensors:
        try:
            values = self.session.run(None, inputs)
        except Exception as error:
            raise self._failure("failed to run", error) from error
        return {spec.name: value for spec, value in zip(self.outputs, values, strict=True)}

    def close(self) -> None:
        self.session = None


class CudaRunner(OnnxRuntimeRunner):
    """It queues runs without waiting for them, which leaves a chore.

    Operators such as Split pass their sizes in pinned memory, which ONNX Runtime frees only at the
    end of a run that waits. A graph goes on reading that memory. What is left when the session
    closes is freed in a CUDA callback, and if that outlasts the session, the process aborts.
    """

    stream: CudaStream

    def __init__(self, model: OnnxModel, stream: CudaStream) -> None:
        super().__init__(model, stream)
        if fault := _fault_of_build(stream.device.index):
            raise ModelError(fault)
        complaints = _load_cuda_libraries()
        settings = {
            "device_id": stream.device.index,
            "user_compute_stream": str(stream.handle),
            # Off, it bars convolutions from the tensor cores altogether, in fp16 too.
            "use_tf32": int(has_fp16_weights(model)),
            # The default times every algorithm for every new shape, which takes seconds.
            "cudnn_conv_algo_search": "HEURISTIC",
        }
        with stream.device.exclusive:
            self.session = self._open([(_CUDA_PROVIDER, settings), _CPU_PROVIDER])
        if _CUDA_PROVIDER not in self.session.get_providers():
            raise ModelError(
                f"ONNX Runtime could not start its CUDA provider. {complaints} "
                f"Run: {this_host().install_command}"
            )
        self._binding = self.session.io_binding()
        self._waiting, self._queueing = onnxruntime.RunOptions(), onnxruntime.RunOptions()
        self._waiting.log_severity_level = self._queueing.log_severity_level = _FATAL_ONLY
        self._queueing.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._run_count, self._has_graph = 0, False
        self._good_inputs: HostTensors | None = None  # for a last run
        self._lent: Tensors = {}
        self._host_inputs = _inputs_read_on_the_cpu(self.session)
        self._may_repeat = bool(self.inputs) and not self._host_inputs
        self._may_repeat &= not model.has_data_dependent_nodes
        self._input_layouts: Layouts = {}  # of the last `run`, if it may be repeated
        self._output_layouts: Layouts = {}
        self._cpu_operators = _operators_on_the_cpu(self.session)
        if self._cpu_operators:
            counts = ", ".join(f"{n} {name}" for name, n in self._cpu_operators.most_common())
            self.notes.append(
                f"ONNX Runtime runs some nodes on the CPU ({counts}); "
                "that is harmless for arithmetic on shapes, and slow for anything else."
            )

    def session_options(self) -> Any:
        options = super().session_options()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        return options

    def run(self, inputs: Tensors) -> Tensors:
        index, self._input_layouts = self.stream.device.index, {}
        for name, array in inputs.items():
            if name in self._host_inputs:
                # Left to ONNX Runtime, this copy would not wait for our stream.
                self._binding.bind_cpu_input(name, self.stream.fetch(array))
            else:
                address = array.data.ptr
                self._binding.bind_input(name, "cuda", index, array.dtype, array.shape, address)
        if self._lent and self.model.has_fixed_shapes:
            self._enqueue()
        else:
            self._enqueue_for_new_outputs()
        if self._good_inputs is None:
            self._good_inputs = {n: self.stream.fetch(each) for n, each in inputs.items()}
        if self._may_repeat:
            self._input_layouts, self._output_layouts = layouts_of(inputs), layouts_of(self._lent)
        return dict(self._lent)

    def repeat(self, values: Mapping[str, Any]) -> dict[str, Any] | None:
        if not self._input_layouts:
            return None
        layouts = self._input_layouts, self._output_layouts
        return call_in_place(values, *layouts, self._enqueue_at, self.stream)

    def _enqueue_at(self, inputs: Addresses, outputs: Addresses) -> bool:
        binding, index, self._lent = self._binding, self.stream.device.index, {}
        for name, (shape, dtype) in self._input_layouts.items():
            binding.bind_input(name, "cuda", index, dtype, shape, inputs[name])
        for name, (shape, dtype) in self._output_layouts.items():
            binding.bind_output(name, "cuda", index, dtype, shape, outputs[name])
        # If an output's shape follows the data after all, it is refused or written elsewhere.
        self._may_repeat = False
        with contextlib.suppress(ModelError):  # `run` will meet any other error again
            self._enqueue()
            self._may_repeat = self.model.has_fixed_shapes or [*outputs.values()] == [
                value.data_ptr() for value in binding.get_outputs()
            ]
        return self._may_repeat

    def _enqueue_for_new_outputs(self) -> None:
        # Bound afresh, because the last run's outputs may have had other shapes.
        for spec in self.outputs:
            self._binding.bind_output(spec.name, "cuda", self.stream.device.index)
        self._enqueue()
        self._lent = {
            spec.name: self.stream.view(value.data_ptr(), value.shape(), spec.dtype, owner=None)
            for spec, value in zip(self.outputs, self._binding.get_outputs(), strict=True)
        }

    def capture(self, inputs: Tensors) -> tuple[Callable[[], None], Tensors]:
        if self._cpu_operators:
            raise CaptureError("some nodes run on the CPU")
        if self.model.has_data_dependent_nodes or self.model.has_control_flow:
            raise CaptureError("what it launches depends on the data")
        self._has_graph = False
        outputs = self.run(inputs)
        self._enqueue()  # the second run is the one that allocates its working memory for good
        self._has_graph = True
        try:
            return self.stream.capture(self._enqueue), outputs
        except CaptureError:
            self._has_graph = False
            # The CUDA runtime keeps that error, and gives it to the next launch that asks.
            with contextlib.suppress(ModelError):
                self._enqueue()
            raise

    def _enqueue(self) -> None:
        self._run_count += 1
        waits = self._run_count >= _RUNS_BETWEEN_WAITS and not self._has_graph
        self._run_count *= not waits
        try:
            self.session.run_with_iobinding(
                self._binding, self._waiting if waits else self._queueing
            )
        except Exception as error:
            raise self._failure("failed to run", error) from error

    def close(self) -> None:
        if self._good_inputs is not None:
            with contextlib.suppress(Exception):  # such as for want of memory; it must still close
                self.session.run(None, self._good_inputs, self._waiting)
            self.stream.synchronize()
        self._binding = self.session = self._good_inputs = None


@functools.cache
def _fault_of_build(gpu_index: int) -> str | None:
    """Why it cannot use the GPU. A fault that an ordinary install leads to is logged as well."""
    host = this_host()
    if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
        fault = (
            f"The ONNX Runtime that is installed is the CPU build. {host.fix_for_cpu_onnxruntime}"
        )
        if host.is_arm:
            log.warning("%s", fault)
        return fault
    if cause := why_onnxruntime_cannot_use(host.cards[gpu_index]):
        log.warning("%s", fault := f"{cause}. {host.fix_for_old_card}")
        return fault
    return None


@functools.cache
def _load_cuda_libraries() -> str:
    """Load CUDA and cuDNN from NVIDIA's wheels, and return any complaints."""
    # It warns of nothing at each CUDA session, through a logger that all sessions share.
    onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if hasattr(onnxruntime, "preload_dlls"):  # JetPack's may be older
            onnxruntime.preload_dlls()
    return " ".join(printed.getvalue().split())


def _inputs_read_on_the_cpu(session: Any) -> set[str]:
    if not hasattr(session, "get_input_memory_infos"):
        return set()
    places = zip(session.get_inputs(), session.get_input_memory_infos(), strict=True)
    return {each.name for each, memory in places if memory.name == "Cpu"}


def _operators_on_the_cpu(session: Any) -> collections.Counter[str]:
    if not hasattr(session, "get_provider_graph_assignment_info"):  # new in 1.24
        return collections.Counter()
    return collections.Counter(
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name == _CPU_PROVIDER
        for node in part.get_nodes()
    )
