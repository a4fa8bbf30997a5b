"""`cotenant.profile`."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import Unpack

from cotenant.backends.options import (
    Backend,
    LoadOptions,
    Precision,
    ShapeOption,
    ToolKeywords,
)
from cotenant.backends.tensorrt.layers import describe_layers
from cotenant.errors import CotenantError, DeviceError, MissingExtraError, ModelError, UsageError
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.files import files_named
from cotenant.models.loading import resolve
from cotenant.tools.inputs import Request, check_names
from cotenant.tools.profile.fusion import with_parts
from cotenant.tools.profile.labels import model_names, shape_labels
from cotenant.tools.profile.latency import engine_of, measure
from cotenant.tools.profile.layers import time_layers
from cotenant.tools.profile.report import ProfileReport
from cotenant.tools.profile.settings import Settings
from cotenant.tools.profile.trial import Job, Trial
from cotenant.tools.subject import Subject

_LAYER_ITERATIONS = 3, 30  # the least and the most
_LAYER_PASS_SECONDS = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Passes:
    """What is looked at once the latency is known."""

    layers: bool = True
    layer_info: bool = False
    breakdown: bool | None = None  # None times the parts only where a fused layer hides the time
    built_from: Any = None


def profile(
    *models: Any,
    backend: Backend | Sequence[Backend] = "auto",
    precision: Precision | Sequence[Precision] = "fp32",
    shapes: Mapping[str, ShapeOption] | Sequence[Mapping[str, ShapeOption]] | None = None,
    inputs: Any = None,
    layers: bool = True,
    breakdown: bool | None = None,
    built_from: Any = None,
    cuda_graph: bool = False,
    transfers: bool = True,
    warm_up_seconds: float = Settings.warm_up_seconds,
    duration_seconds: float = Settings.duration_seconds,
    iterations: int = Settings.iterations,
    streams: int = 1,
    **options: Unpack[ToolKeywords],
) -> ProfileReport:
    """Measure the latency of each model and then, in a separate pass, its layers.

    Args:
        models: Anything that `load` takes. Several are measured alone, and then together.
        backend: One or several, as is `precision`. Every combination is measured.
        shapes: By input name. A list of such dicts times the models at each in turn.
        inputs: Real inputs: an array, a .npy or .npz file, or a dict of arrays or files.
            The rest are generated.
        breakdown: Time the blocks of the ONNX graph apart, such as attention and feed-forward.
            By default that is done only where one fused TensorRT layer takes much of the time.
        built_from: The ONNX file of an engine, without which its fused layers stay closed.
        transfers: Copy the inputs to the GPU and the outputs back, in every query.
        duration_seconds: The least time to measure for, as `iterations` is the least count.
        streams: How many copies of each model run at once.
        options: device, plugins, trust_code, input_names and output_names, as for `load`.
    """
    settings = Settings(
        warm_up_seconds=warm_up_seconds,
        duration_seconds=duration_seconds,
        iterations=iterations,
        streams=streams,
        cuda_graph=cuda_graph,
        transfers=transfers,
    )
    shared = LoadOptions().updated(options, ToolKeywords)
    ways = combinations(shared, backend, precision)
    several = shapes if isinstance(shapes, Sequence) else [shapes]
    requests = [Request.of(each, inputs) for each in several]
    passes = Passes(layers=layers, breakdown=breakdown, built_from=built_from)
    report = profile_with(models, ways, requests, settings, passes)
    files = files_named([models, built_from, inputs, shared.plugins, shared.calibration])
    return dataclasses.replace(report, inputs=tuple(path.absolute() for path in files))


def combinations(shared: LoadOptions, backends: Any, precisions: Any) -> list[LoadOptions]:
    choices: list[Any] = [[c] if isinstance(c, str) else c for c in (backends, precisions)]
    return [
        dataclasses.replace(shared, backend=backend, precision=precision)
        for backend, precision in itertools.product(*choices)
    ]


def profile_with(
    sources: Sequence[Any],
    ways: Sequence[LoadOptions],
    requests: Sequence[Request],
    settings: Settings,
    passes: Passes,
) -> ProfileReport:
    """Each model is timed in each of the `ways`, for each of the `requests`."""
    if not (sources and ways and requests):
        raise UsageError("Give at least one model, backend, precision and set of shapes.")
    groups = [
        _jobs(sources, ways[0], request, variant, passes.built_from)
        for request, variant in zip(requests, shape_labels(requests), strict=True)
    ]
    trials: list[Trial] = []
    failures = []
    with contextlib.ExitStack() as loaded:
        for options, jobs in itertools.product(ways, groups):
            alone = []
            for job in jobs:
                try:
                    alone.append(Trial(job, options, settings, loaded))
                except (ModelError, DeviceError, MissingExtraError, UsageError) as error:
                    if len(ways) == len(groups) == 1:
                        raise
                    way = ", ".join(filter(None, [options.backend, options.precision, job.variant]))
                    failures.append(f"{job.name} ({way}): {error}")
            if len(alone) > 1:
                for each, times in zip(alone, measure([each.lanes for each in alone]), strict=True):
                    each.profile = dataclasses.replace(each.profile, times_together=times)
            trials += alone
        if not trials:
            raise ModelError(" ".join(failures))
        for trial in trials:
            _look_inside(trial, passes)
    return ProfileReport(tuple(trial.profile for trial in trials), tuple(failures))


def _jobs(
    sources: Sequence[Any], options: LoadOptions, request: Request, variant: str, built_from: Any
) -> list[Job]:
    """Of several models, each takes what has been said of the inputs that it has."""
    is_alone = len(sources) == 1
    subjects = [Subject(each, options, request if is_alone else Request()) for each in sources]
    requests = [request] * len(subjects)
    if request.names and not is_alone:
        needs = [subject.needs(options) for subject in subjects]
        check_names(request, needs)
        requests = [request.only([spec.name for spec in each.specs]) for each in needs]
    origin = None if built_from is None else _origin_of(subjects, built_from, options)
    names = model_names(sources, [subject.name for subject in subjects])
    return [
        Job(name, variant, subject, its_request, origin)
        for name, subject, its_request in zip(names, subjects, requests, strict=True)
    ]


def _origin_of(subjects: Sequence[Subject], built_from: Any, options: LoadOptions) -> OnnxModel:
    engine, *others = subjects
    if others or engine.file or not isinstance(origin := resolve(built_from), OnnxModel):
        raise UsageError("--built-from and built_from= name the ONNX file of one TensorRT engine.")
    needs = engine.needs(options)
    if {spec.name for spec in needs.specs} != {spec.name for spec in origin.inputs}:
        raise UsageError(
            f"{engine.name} was not built from {origin.name}, whose inputs are others. {needs}"
        )
    return origin


def _look_inside(trial: Trial, passes: Passes) -> None:
    found, lane = trial.profile, trial.lanes[0]
    seconds = min(found.settings.duration_seconds, _LAYER_PASS_SECONDS)
    count = int(np.clip(seconds * found.queries_per_second, *_LAYER_ITERATIONS))
    if passes.layer_info and (engine := engine_of(lane.runner)):
        found = dataclasses.replace(found, layer_info=describe_layers(engine))
    if passes.layers:
        try:
            layers, notes = time_layers(lane.runner, lane.inputs, count, trial.source)
            found = dataclasses.replace(found, layers=tuple(layers), layer_iterations=count)
        except CotenantError as error:  # the latency is still worth having
            notes = [f"Its layers could not be timed. {error}"]
        found = found.with_notes(*notes)
    trial.profile = found
    if passes.breakdown is not False:
        trial.profile = with_parts(trial, count, is_asked_for=bool(passes.breakdown))
