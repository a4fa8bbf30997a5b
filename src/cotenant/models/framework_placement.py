"""Places a PyTorch or TensorFlow model in its own framework, and says why."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

from cotenant.backends.framework import FrameworkModel
from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.device.gpu import Gpu
from cotenant.device.stream import CPU, Stream
from cotenant.errors import DeviceError, ModelError, UsageError
from cotenant.graph.agreement import Difference, HostTensors, largest_difference
from cotenant.graph.tensor_error import FP16
from cotenant.models.framework_samples import (
    RANDOM_REMARK,
    Samples,
    is_random,
    learn_outputs,
    run_on_host,
)
from cotenant.models.precision import check_fp16, closed_if_refused, try_fp16


def start_in_framework(model: FrameworkModel, options: LoadOptions, stream: Stream) -> Runner:
    """The runner is on the CPU if the framework cannot use the GPU, and the GPU may be left."""
    if options.backend not in ("auto", model.backend):
        raise UsageError(
            f"The {options.backend} backend cannot run {model.name}. "
            f"Choose {model.backend}, tensorrt, onnxruntime or auto."
        )
    if options.precision == "int8":
        raise UsageError(
            f"INT8 works on ONNX, and {model.name} runs in {model.title}. Choose the backend "
            "tensorrt or onnxruntime, which export it, or give it another precision."
        )
    notes = []
    if isinstance(stream.device, Gpu) and (obstacle := model.why_not_on(stream.device)):
        if options.device != "auto":
            raise DeviceError(
                f"{model.name} cannot run on {stream.device.name}: {obstacle}. Or choose the "
                "backend tensorrt or onnxruntime, or the device 'cpu'."
            )
        notes.append(f"It runs on the CPU, because {obstacle}.")
        stream = CPU.stream()
    if options.threads and stream.device is CPU:
        raise UsageError(
            f"{model.title} has one count of threads for the whole process, so {model.name} cannot "
            "have its own. Set that in the framework, or choose the backend onnxruntime."
        )
    notes.append(f"It runs in {model.title}.")

    samples = Samples(model, options)
    runner = model.start(stream)
    runner.inputs, runner.outputs = samples.specs, model.outputs
    if samples.exist and not model.outputs:
        with _safe_for_trials(model, runner, samples) as tried:
            learn_outputs(runner, tried, samples)
    if runner.precision != "fp16":
        halve = functools.partial(_in_fp16, model, runner, samples)
        with closed_if_refused(runner):
            halved = try_fp16(options.precision, halve, notes, is_for_gpu=stream.device is not CPU)
        runner = halved or runner
    runner.notes[:0] = notes
    runner.metadata, runner.shape_ranges = model.metadata, options.shapes
    return runner


@contextlib.contextmanager
def _safe_for_trials(model: FrameworkModel, runner: Runner, samples: Samples) -> Iterator[Runner]:
    """A runner that may be given sizes at which the model fails."""
    if runner.stream.device is CPU or not model.can_trip_the_gpu():
        yield runner
        return
    with contextlib.closing(model.start(CPU.stream())) as on_cpu:
        try:
            run_on_host(on_cpu, next(iter(samples)))
        except ModelError as error:
            if isinstance(error.__cause__, IndexError):
                raise
            needs_gpu = True
        else:
            needs_gpu = False
        yield runner if needs_gpu else on_cpu


def _in_fp16(model: FrameworkModel, original: Runner, samples: Samples) -> Runner:
    """A runner that replaces `original`, which is closed unless this raises."""
    if not samples.exist:
        raise ModelError(f"To check {model.name} in fp16, give example_inputs.")
    with closed_if_refused(model.start(original.stream, fp16=True)) as halved:

        def difference_on(sample: HostTensors) -> Difference:
            expected = run_on_host(original, sample)
            found = largest_difference(run_on_host(halved, sample), expected)
            if found.error > FP16.tolerance and is_random(original, sample, expected):
                return dataclasses.replace(found, remark=RANDOM_REMARK)
            return found

        note = check_fp16(model.name, samples.differences(difference_on), samples.basis)
    halved.inputs, halved.outputs, halved.notes = original.inputs, original.outputs, original.notes
    if halved.precision == "fp16":
        halved.notes.append(note)
    original.close()
    return halved
