"""Decides whether to look inside a model's fused layers, and has its parts timed if so."""

import dataclasses
from collections.abc import Sequence

from cotenant.backends.options import LoadOptions
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.backends.tensorrt.origins import is_stretch
from cotenant.errors import CotenantError, ModelError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.int8 import is_quantised
from cotenant.graph.nodes import is_heavy, title_of
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import to_fp16
from cotenant.graph.shapes import batch_change, with_shapes
from cotenant.models.model import residency_of
from cotenant.tables import shortened
from cotenant.tools.profile.cutting import Cutting, behind_a_switch, cut, without_branches
from cotenant.tools.profile.layers import Layer, graph_of
from cotenant.tools.profile.parts import Breakdown, time_parts
from cotenant.tools.profile.results import Profile
from cotenant.tools.profile.trial import Trial

_HIDING_PERCENT = 25  # of the layers' time, in one fused layer
_MOST_UNASKED_BUILDS = 8


def with_parts(trial: Trial, rounds: int, *, is_asked_for: bool) -> Profile:
    """Unless they are asked for, the parts are timed only where a fused layer hides the time."""
    found = trial.profile
    hider = _hiding_layer(found.layers)
    if not (is_asked_for or hider or _hides_branches(trial)):
        return found
    try:
        model = _graph_that_runs(trial)
        is_wanted = is_asked_for or (hider and _is_worth_opening(hider, model))
        inputs = _typed_for(model, trial.inputs.arrays)
        model, taken = without_branches(model, inputs)
        found = found.with_notes(*_branch_notes(taken, found.layers))
        if not is_wanted:
            return found
        cuttings = cut(model, inputs)
        if sum(len(each.blocks) for each in cuttings) < 2:
            return found.with_notes("Its graph is one block, so it has no parts to time.")
        if len(cuttings) > _MOST_UNASKED_BUILDS and not is_asked_for:
            return found.with_notes(
                f"To see inside its fused layers takes {len(cuttings)} more engines. "
                "Ask for that with --breakdown or breakdown=True."
            )
        return dataclasses.replace(found, breakdown=_timed(cuttings, trial, rounds))
    except CotenantError as error:  # the rest is still worth having
        return found.with_notes(f"Its parts could not be timed. {error}")


def _timed(cuttings: Sequence[Cutting], trial: Trial, rounds: int) -> Breakdown:
    placement = trial.profile.placement
    # The graph has its precision already. A part of a split model goes wherever it can.
    options = LoadOptions(device=placement.device, plugins=trial.options.plugins)
    options = options.updated({"backend": "auto" if placement.pieces else placement.backend})
    if _hiding_layer(trial.profile.layers) and not tensorrt().is_strongly_typed:
        # TensorRT 8 leaves parts unfused, and so slower. It fuses some of them round a `Where`.
        cuttings = list(map(behind_a_switch, cuttings))
    # The whole is loaded again, since the layer pass has left a profiler on the first.
    whole, inputs = trial.subject.load(trial.options, trial.request)
    with whole:
        runner, warm_up_seconds = residency_of(whole).runner, trial.profile.settings.warm_up_seconds
        return time_parts(
            cuttings, runner, inputs.arrays, options, rounds=rounds, warm_up_seconds=warm_up_seconds
        )


def _hiding_layer(layers: Sequence[Layer]) -> Layer | None:
    stretches = (each for each in layers if each.backend == "tensorrt" and is_stretch(each.name))
    slowest = max(stretches, key=lambda layer: layer.percent, default=None)
    return slowest if slowest and slowest.percent >= _HIDING_PERCENT else None


def _hides_branches(trial: Trial) -> bool:
    """TensorRT's profiler does not say which branch ran."""
    is_engine = any(layer.backend == "tensorrt" for layer in trial.profile.layers)
    return is_engine and isinstance(trial.source, OnnxModel) and trial.source.has_control_flow


def _is_worth_opening(layer: Layer, model: OnnxModel) -> bool:
    """With one heavy node, there is no doubt where its time goes."""
    held = set(layer.nodes)
    heavy = [node for node in model.proto.graph.node if title_of(node) in held and is_heavy(node)]
    return len(heavy) > 1 or any(node.op_type == "If" for node in heavy)


def _graph_that_runs(trial: Trial) -> OnnxModel:
    if given := graph_of(trial.lanes[0].runner):
        return given
    if (model := trial.source) is None:
        raise ModelError(
            "An engine does not hold its graph. Name the ONNX file that it was built from, with "
            "--built-from or built_from=."
        )
    if not isinstance(model, OnnxModel):
        raise ModelError("That takes an ONNX graph. Choose the backend tensorrt or onnxruntime.")
    if trial.options.precision == "int8" and not is_quantised(model):
        raise ModelError(
            "Its graph in INT8 is not at hand. Profile the ONNX file in one backend, without "
            "--saveEngine or the builder's flags."
        )
    # An engine file or a split model keeps no whole graph, so the changes are made once more.
    shapes = {name: array.shape for name, array in trial.inputs.arrays.items()}
    if batch_change(model, shapes):
        model = with_shapes(model, shapes)
    is_halved = "fp16" in (trial.options.precision, trial.profile.placement.precision)
    return (is_halved and to_fp16(model)) or model


def _typed_for(model: OnnxModel, inputs: HostTensors) -> HostTensors:
    return {spec.name: inputs[spec.name].astype(spec.dtype, copy=False) for spec in model.inputs}


def _branch_notes(taken: dict[str, str], layers: Sequence[Layer]) -> list[str]:
    reported = {layer.name for layer in layers if layer.ran}
    return [
        f"On these inputs, the If node {shortened(name)} runs its {branch}."
        for name, branch in taken.items()
        if name not in reported
    ]
