"""Calibrates a model on the CPU, and finds how many of its layers can bear INT8."""

import bisect
import contextlib
import functools
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.device.stream import CPU
from cotenant.errors import InputError, ModelError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.int8 import Quantised, Quantiser, Target
from cotenant.graph.onnx_model import OnnxModel, remark_on_randomness
from cotenant.graph.precision import has_fp16_weights, to_fp16
from cotenant.graph.statistics import Probe, Statistics
from cotenant.graph.tiny_weights import without_tiny_weights
from cotenant.models.int8.samples import LEAST_GROUPS, Calibration, Sample, digest_of, evenly

log = logging.getLogger(__name__)

_CHECKED_EVERY = 3  # one group in so many is kept from the calibration, for the check
_MOST_OUTPUT_BYTES = 512 << 20  # of the original's outputs, which are kept to compare with
_MOST_BLOCKS = 24  # runs of layers, each of which costs a trial
_RANKING_SAMPLES, _TUNING_SAMPLES = 8, 32
# Shares of the tolerance. The search aims lower than the check, and lower again if that fails.
_AIMS = (0.8, 0.5, 0.25)
OTHER_PRECISION = "Choose the precision auto, fp16 or fp32"


class _Case(NamedTuple):
    sample: Sample
    expected: HostTensors


class _Simulator(CpuRunner):
    """Rounds where the Q/DQ nodes say, as TensorRT does, and not as the CPU's kernels would."""

    def session_options(self) -> Any:
        options = super().session_options()
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        return options


def runner_on_cpu(model: OnnxModel, target: Target) -> CpuRunner:
    kind = CpuRunner if target == "cpu" else _Simulator
    return kind(without_tiny_weights(model), CPU.stream())


def calibrate(original: OnnxModel, calibration: Calibration, target: Target) -> Quantised:
    """The model with as many layers in INT8 as pass the check, or else `ModelError`."""
    name, origin, tolerance = original.name, calibration.origin, calibration.tolerance
    if original.is_large:
        raise ModelError(f"{name} is past the limit of 2 GB for INT8. {OTHER_PRECISION}.")
    quantiser = Quantiser(original, target)
    if not quantiser.layers:
        advice = "Export it in fp32" if has_fp16_weights(original) else OTHER_PRECISION
        raise ModelError(
            f"{name} has no convolution or dense layer with fp32 weights, so nothing in it can "
            f"be converted to INT8. {advice}."
        )
    log.info("Calibrating %s for INT8 on %s. This is done once.", name, origin)
    seen, unseen = _cases(original, calibration)
    statistics = _statistics(quantiser, seen)
    search = _Search(quantiser, statistics, seen, target)
    what = "boxes" if calibration.is_judged_by_boxes else "outputs"
    for aim in _AIMS:
        layers = search.most_layers_within(aim * tolerance)
        model = quantiser.quantise(layers, statistics)
        if (error := _error(model, unseen, target)) <= tolerance:
            break
    else:
        raise ModelError(
            f"{name} fails the INT8 check on {origin}: even with only {len(layers)} of its "
            f"{len(quantiser.layers)} layers in INT8, its {what} differ by {error:.1%}, and the "
            f"limit is {tolerance:.0%}. {remark_on_randomness(original) or OTHER_PRECISION}."
        )
    beside = ""
    if target != "cpu" and (halved := to_fp16(original)):
        with contextlib.suppress(ModelError):  # the CPU cannot run every graph in fp16
            beside = f", and fp16's by {_error(halved, unseen, target):.1%}"
    note = (
        f"{len(layers)} of its {len(quantiser.layers)} layers are in INT8, calibrated on {origin}. "
        f"On the third of those that was kept for the check, INT8's {what} differ from fp32's by "
        f"{error:.1%}{beside}."
    )
    return Quantised(model, note, _telling(unseen)[0].sample.inputs, calibration.is_judged_by_boxes)


class _Search:
    def __init__(
        self, quantiser: Quantiser, statistics: Statistics, cases: Sequence[_Case], target: Target
    ) -> None:
        self._quantiser, self._statistics, self._target = quantiser, statistics, target
        self._cases = evenly(_telling(cases), _TUNING_SAMPLES)
        self._errors: dict[frozenset[str], float] = {}

    def most_layers_within(self, limit: float) -> list[str]:
        """If none are within the limit, the least sensitive block."""
        if self._error_with(self._quantiser.layers) <= limit:
            return self._quantiser.layers

        def first(count: int) -> list[str]:
            return [layer for block in self._blocks[:count] for layer in block]

        counts = range(1, len(self._blocks))
        passing = bisect.bisect(counts, limit, key=lambda count: self._error_with(first(count)))
        return first(max(passing, 1))

    @functools.cached_property
    def _blocks(self) -> list[list[str]]:
        """Runs of layers, from the least sensitive to the most.

        Layers go by runs because each change between float and INT8 takes time too.
        """
        layers, cases = self._quantiser.layers, evenly(self._cases, _RANKING_SAMPLES)
        size = math.ceil(len(layers) / _MOST_BLOCKS)
        blocks = [layers[start : start + size] for start in range(0, len(layers), size)]
        return sorted(blocks, key=lambda block: self._trial(block, cases))

    def _error_with(self, layers: list[str]) -> float:
        if (key := frozenset(layers)) not in self._errors:
            self._errors[key] = self._trial(layers, self._cases)
        return self._errors[key]

    def _trial(self, layers: list[str], cases: Sequence[_Case]) -> float:
        error = _error(self._quantiser.quantise(layers, self._statistics), cases, self._target)
        log.debug(
            "%d layers from %s on, in INT8, cost %.1f%%.", len(layers), layers[0], 100 * error
        )
        return error


def _cases(original: OnnxModel, calibration: Calibration) -> tuple[list[_Case], list[_Case]]:
    """Those to calibrate on, and those to check on."""
    name, origin = original.name, calibration.origin
    # A repeat would be checked on after it had been calibrated on.
    groups = list(
        {digest_of(s.inputs for s in group): group for group in calibration.groups}.values()
    )
    if len(groups) < LEAST_GROUPS:
        raise InputError(
            f"INT8 needs at least {LEAST_GROUPS} different inputs to calibrate and check on, and "
            f"{name} got {len(groups)} from {origin}. Give a calibration that shows what it is for."
        )
    run = runner_on_cpu(original, "cpu").run_on_cpu
    group_bytes = sum(a.nbytes for a in run(groups[0][0].inputs).values()) * len(groups[0])
    groups = evenly(groups, max(_MOST_OUTPUT_BYTES // max(group_bytes, 1), LEAST_GROUPS))
    seen: list[_Case] = []
    unseen: list[_Case] = []
    for index, group in enumerate(groups):
        part = unseen if index % _CHECKED_EVERY == 1 else seen
        part += [_Case(sample, run(sample.inputs)) for sample in group]
    if not (_telling(seen) and _telling(unseen)):
        raise InputError(
            f"{name} finds too little in {origin} for INT8 to be checked. "
            "Give a calibration that shows what it is for."
        )
    return seen, unseen


def _telling(cases: Sequence[_Case]) -> list[_Case]:
    """Those in which the original gives something to compare with."""
    return [case for case in cases if case.sample.loss(case.expected, case.expected).total]


def _statistics(quantiser: Quantiser, cases: Sequence[_Case]) -> Statistics:
    probe = Probe(quantiser.model, quantiser.tensors)
    run = runner_on_cpu(probe.model, "cpu").run_on_cpu
    return probe.statistics([run(case.sample.inputs) for case in cases])


def _error(model: OnnxModel, cases: Sequence[_Case], target: Target) -> float:
    run = runner_on_cpu(model, target).run_on_cpu
    losses = [sample.loss(run(sample.inputs), expected) for sample, expected in cases]
    return sum(loss.lost for loss in losses) / sum(loss.total for loss in losses)
