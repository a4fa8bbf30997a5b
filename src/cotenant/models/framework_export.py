"""Converts a PyTorch or TensorFlow model to ONNX, and checks it against the original."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from cotenant.backends.framework import FrameworkModel
from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.device.stream import CPU
from cotenant.errors import ModelError, UsageError
from cotenant.graph.agreement import Difference, HostTensors, largest_difference
from cotenant.graph.dimension_ranges import as_metadata, bounds_of, completed_ranges
from cotenant.graph.onnx_model import OnnxModel, remark_on_randomness
from cotenant.graph.tensor_error import EXACT, FP16
from cotenant.models.framework_samples import (
    RANDOM_REMARK,
    FreeAxes,
    Samples,
    Shapes,
    is_random,
    resized,
    shapes_of,
)
from cotenant.tensors import ShapeRange, TensorSpec

_MOST_LISTED = 4


@dataclass(frozen=True)
class Export:
    model: OnnxModel
    note: str
    options: LoadOptions  # those for the ONNX model


def export_checked(model: FrameworkModel, options: LoadOptions) -> Export:
    """Free axes stay free if the model exports that way; else the batch alone, or else none."""
    options = dataclasses.replace(options, shapes=completed_ranges(model, options.shapes))
    samples = Samples(model, options)
    if not samples.exist:
        raise UsageError(
            f"The {options.backend} backend must export {model.name}, so it needs to see inputs. "
            "Give example_inputs."
        )
    *preferred, last = samples.choices_of_free_axes()
    with contextlib.closing(model.start(CPU.stream())) as original:
        for free in preferred:
            with contextlib.suppress(ModelError):
                exported, note = _export(model, original, samples, free)
                break
        else:
            exported, note = _export(model, original, samples, last)
    _state_ranges(exported, options.shapes)
    shapes = completed_ranges(exported, options.shapes)
    for_onnx = dataclasses.replace(options, example_inputs=samples.example, shapes=shapes)
    return Export(exported, note, for_onnx.for_export())


def _state_ranges(exported: OnnxModel, ranges: Mapping[str, ShapeRange]) -> None:
    """For whoever loads the file, and for the inputs that share a size with one of these."""
    exported.metadata |= as_metadata(bounds_of(ranges, exported.dimension_names))
    onnx.helper.set_model_props(exported.proto, exported.metadata)


def _export(
    model: FrameworkModel, original: Runner, samples: Samples, free: FreeAxes
) -> tuple[OnnxModel, str]:
    def difference_on(sample: HostTensors) -> Difference:
        trials = (resized(sample, shapes) for shapes in sizes)
        found = (
            largest_difference(runner.run_on_cpu(trial), original.run_on_cpu(trial), rounding)
            for trial in trials
        )
        return max(found, key=lambda each: (not each.is_blind, each.error))

    first = next(iter(samples))
    sizes = _sizes_to_check(original, samples, free)
    larger = resized(first, _sizes_to_trace(*sizes[:2]))
    outputs = original.run_on_cpu(larger)  # which fails sooner, and more clearly, than an export
    exported = model.to_onnx(larger, free)
    _check_ranges_are_free(exported, samples.ranges)
    runner = CpuRunner(exported, CPU.stream())
    rounding = FP16 if original.precision == "fp16" else EXACT
    for difference in samples.differences(difference_on):
        if not difference.is_blind:
            break
    if difference.error > rounding.tolerance:
        remark = remark_on_randomness(exported) or RANDOM_REMARK * is_random(
            original, larger, outputs
        )
        advice = "Give other example_inputs, or choose" if difference.is_blind else "Choose"
        raise ModelError(
            f"The ONNX export of {model.name} does not match it on {samples.basis}: {difference}. "
            + f"{remark} {advice} the backend {model.backend}.".strip()
        )
    return exported, (
        f"It was exported from {model.title} to ONNX, for {_listed(exported.inputs)}. "
        f"The export is within {difference.error:.3%} of the original on {samples.basis}."
    )


def _check_ranges_are_free(exported: OnnxModel, ranges: Mapping[str, ShapeRange]) -> None:
    """A batch that came out fixed may still be rewritten, so only the other axes count."""
    for spec in exported.inputs:
        if allowed := ranges.get(spec.name):
            axes = zip(spec.shape[1:], allowed.smallest[1:], allowed.largest[1:], strict=False)
            if any(size and low != high for size, low, high in axes):
                raise ModelError(
                    f"{exported.name} exports only for {spec}, and not for {allowed}. Give "
                    "example_inputs whose free sizes are above 1, or choose the backend auto."
                )


def _listed(specs: Sequence[TensorSpec]) -> str:
    more = f"; and {len(specs) - _MOST_LISTED} more" if len(specs) > _MOST_LISTED else ""
    return "; ".join(map(str, specs[:_MOST_LISTED])) + more


def _sizes_to_check(original: Runner, samples: Samples, free: FreeAxes) -> list[Shapes]:
    """The sample's, others, and the smallest, where a trace is likeliest to be wrong."""
    sample = next(iter(samples))
    original.run_on_cpu(sample)
    sizes = [shapes_of(sample)]
    if any(free.values()):
        sizes.append(samples.second_run(original, free)[0])
    if (smallest := samples.at_bound(sizes[0], "smallest")) not in sizes:
        with contextlib.suppress(ModelError):  # the original itself may not take them
            original.run_on_cpu(resized(sample, smallest))
            sizes.append(smallest)
    return sizes


def _sizes_to_trace(first: Shapes, second: Shapes | None = None) -> Shapes:
    """PyTorch takes any size of 0 or 1 for a constant, so such sizes are avoided."""
    return {
        name: tuple(
            size if size > 1 else max(size, other)
            for size, other in zip(shape, first[name], strict=True)
        )
        for name, shape in (second or first).items()
    }
