"""`cotenant.compare`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from typing_extensions import Unpack

from cotenant.backends.options import (
    Backend,
    LoadOptions,
    Precision,
    ShapeOption,
    ToolKeywords,
)
from cotenant.errors import InputError
from cotenant.graph.trial_inputs import generated_like
from cotenant.models.model import Model
from cotenant.tools.compare.differences import Comparison
from cotenant.tools.compare.limits import Gate, Limit
from cotenant.tools.compare.samples import Sample, samples_of
from cotenant.tools.compare.side import Side
from cotenant.tools.compare.trial import Trial
from cotenant.tools.inputs import Inputs, Request, choose_inputs
from cotenant.tools.subject import Subject

_ANY_LIKENESS = 1.0  # as a tolerance: the error of outputs that are all zero


def compare(
    model: Any,
    reference: Any = None,
    *,
    backend: Backend = "auto",
    precision: Precision = "fp32",
    reference_device: str | None = None,
    reference_backend: Backend = "auto",
    reference_precision: Precision = "fp32",
    shapes: Mapping[str, ShapeOption] | None = None,
    inputs: Any = None,
    tolerance: Limit = None,
    atol: Limit = None,
    rtol: Limit = None,
    min_cosine: Limit = None,
    min_top1: Limit = None,
    layers: bool = False,
    **options: Unpack[ToolKeywords],
) -> Comparison:
    """Run `model` and `reference` on the same inputs, and measure how far their outputs differ.

    Args:
        model: Anything that `load` takes. Unlike `load`, this runs ONNX that fails in fp16.
        reference: By default, `model` itself.
        reference_device: By default the CPU, unless only a GPU can run the reference.
        inputs: Real inputs: an array, a .npy or .npz file, or a dict of arrays or files.
            A list of those, or a folder of such files, is several sets of inputs.
        tolerance: On each output's error. With no limit at all, it is 0.001, 0.02 with fp16, or
            0.1 with INT8.
            Like the four below, it may be a dict by output name or by a pattern such as "past*".
        atol: Each value may differ by `atol + rtol * abs(reference)`.
        rtol: See `atol`. If only one of the two is given, the other is 0.
        min_cosine: The least cosine between an output and the reference's.
        min_top1: The least share of rows whose highest score is in the same place.
        layers: Compare the tensors inside too, to find those that diverge.
        options: calibration, device, plugins, trust_code, input_names and output_names, as for
            `load`.
    """
    shared = LoadOptions().updated(options, ToolKeywords)
    return compare_with(
        model,
        reference,
        dataclasses.replace(shared, backend=backend, precision=precision),
        dataclasses.replace(
            shared, device="auto", backend=reference_backend, precision=reference_precision
        ),
        dataclasses.replace(Request.of(shapes, None), values=inputs),
        reference_device=reference_device,
        gate=Gate(
            tolerance=tolerance, atol=atol, rtol=rtol, min_cosine=min_cosine, min_top1=min_top1
        ),
        layers=layers,
    )


def compare_with(
    source: Any,
    reference_source: Any,
    options: LoadOptions,
    reference_options: LoadOptions,
    request: Request,
    *,
    reference_device: str | None,
    gate: Gate,
    layers: bool,
) -> Comparison:
    """The request's values may be several sets of inputs."""
    samples = samples_of(request.values)
    request = samples[0].within(request)
    subject = other = Subject(source, options, request)
    options, request = subject.options_for(options), subject.request_for(request)
    if reference_source is not None:
        other = Subject(reference_source, reference_options, request)
        reference_options = other.options_for(reference_options)
    if isinstance(reference_source, Model):
        reference_device = reference_device or reference_options.device
    needs_gpu = other.file is None or reference_options.backend == "tensorrt"
    device = reference_device or ("auto" if needs_gpu else "cpu")
    candidate = Side(subject, options)
    reference_options = dataclasses.replace(reference_options, device=device)
    reference = Side(other, reference_options, is_reference=True)

    quantised = candidate.quantised(request)
    if quantised and quantised.is_judged_by_boxes and other is subject and not gate.has_limits:
        # The boxes have passed. Most raw outputs describe no object, and are free to differ.
        gate = Gate(tolerance=_ANY_LIKENESS)

    # An engine has the narrowest choice of shapes, so it is asked first.
    leader = reference if subject.file and needs_gpu else candidate
    trial = Trial(candidate, reference, leader, gate, layers, stays_loaded=len(samples) > 1)
    if len(samples) > 1:
        return trial.on((each.name, _inputs_of(each, leader, request)) for each in samples)
    if quantised and request.values is None and not (request.ranges or request.shapes):
        request = dataclasses.replace(request, values=quantised.example)
    inputs = choose_inputs(leader.needs, request)
    found = trial.on([("", inputs)])
    is_rounding = other is subject and not any(e.problem for e in found.outputs + found.layers)
    if found.passed or inputs.given or not is_rounding or candidate.placement.precision != "fp16":
        return found
    # As in `load`: for a model that expects values up to 255, those up to 1 exaggerate rounding.
    note = "It failed on generated values up to 1, so these go up to 255."
    inputs = Inputs(generated_like(inputs.arrays, 255), inputs.given, (*inputs.notes, note))
    brighter = trial.on([("", inputs)])
    return brighter if brighter.passed else found


def _inputs_of(sample: Sample, leader: Side, request: Request) -> Inputs:
    try:
        return choose_inputs(leader.needs, sample.within(request))
    except InputError as error:
        raise InputError(f"In {sample.name}: {error}") from None
