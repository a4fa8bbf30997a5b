"""Runs both sides of a comparison on each set of inputs, and sums up how they differ."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from cotenant.errors import InputError, ModelError, UsageError
from cotenant.graph.agreement import output_errors, why_blind, worst_of
from cotenant.graph.onnx_model import remark_on_randomness
from cotenant.graph.tensor_error import EXACT, FP16, INT8, Rounding, whole_error
from cotenant.tools.compare.differences import Comparison, TensorError
from cotenant.tools.compare.exposure import data_tensors, exposed
from cotenant.tools.compare.limits import Gate
from cotenant.tools.compare.output_tally import OutputTally
from cotenant.tools.compare.side import Side
from cotenant.tools.inputs import Inputs


@dataclasses.dataclass(frozen=True)
class Trial:
    candidate: Side
    reference: Side
    leader: Side  # the one of the two that the inputs are named for
    gate: Gate
    compares_layers: bool
    stays_loaded: bool  # otherwise the two are never in memory together

    def on(self, samples: Iterable[tuple[str, Inputs]]) -> Comparison:
        candidate, reference = self.candidate, self.reference
        tallies: dict[str, OutputTally] = {}
        notes: list[str] = []
        blindness, worst_error = [], -1.0
        with contextlib.closing(candidate), contextlib.closing(reference):
            for sample, inputs in samples:
                pairs = self._run(inputs, notes)
                error, why = self._tally(tallies, pairs, sample)
                blindness.append(why_blind(reference.outputs) or why)
                if error > worst_error:
                    worst_error, worst_sample, worst_inputs = error, sample, inputs
            if self.compares_layers and len(blindness) > 1:
                self._run(worst_inputs, notes)
                notes.append(f"The layers are compared on {worst_sample}, which differs most.")
        problems = list(_problems(candidate, reference, pairs))
        if all(blindness):
            problems.append(f"In the reference {blindness[0]}. Give other inputs.")
        elif blind := list(filter(None, blindness)):
            notes.append(f"In the reference, on {len(blind)} of the sets of inputs, {blind[0]}.")
        notes += [side.placement.reason for side in self._sides_in_int8]
        graphs = filter(None, [candidate.graph, reference.graph])
        notes += filter(None, map(remark_on_randomness, graphs))
        if str(candidate.placement) == "onnxruntime on cpu (fp16)" and not self.compares_layers:
            notes.append(
                "On the CPU, most fp16 arithmetic is done in fp32. Compare the layers too."
            )
        return Comparison(
            candidate=str(candidate),
            reference=str(reference),
            tolerance=self._tolerance,
            outputs=tuple(tally.result() for tally in tallies.values()),
            problems=tuple(problems),
            layers=_compare_layers(candidate, reference) if self.compares_layers else (),
            notes=tuple(dict.fromkeys(notes)),
            samples=len(blindness),
        )

    def _run(self, inputs: Inputs, notes: list[str]) -> dict[str, str]:
        """Returns the reference's name for each of the candidate's outputs."""
        candidate, reference = self.candidate, self.reference
        follower = reference if self.leader is candidate else candidate
        names = [spec.name for spec in follower.needs.specs]
        input_names, input_notes = _matched("input", names, inputs.arrays)
        if len(input_names) < len(names):
            raise InputError(
                f"The two models take other inputs: {names} and {list(inputs.arrays)}."
            )
        renamed = {name: inputs.arrays[theirs] for name, theirs in input_names.items()}
        for side, arrays in (self.leader, inputs.arrays), (follower, renamed):
            side.run(arrays, inputs)
            if not self.stays_loaded:
                side.close()

        pairs, output_notes = _matched("output", candidate.outputs, reference.outputs)
        if not pairs:
            found = f"{list(candidate.outputs)} and {list(reference.outputs)}"
            raise ModelError(f"The two models have no output in common: {found}. Name them alike.")
        notes += [*input_notes, *output_notes, *inputs.notes]
        if len(inputs.given) < len(inputs.arrays):
            notes.append(
                "Generated inputs can exaggerate rounding, or hide an overflow. Try real ones."
            )
        return pairs

    def _tally(
        self, tallies: dict[str, OutputTally], pairs: Mapping[str, str], sample: str
    ) -> tuple[float, str]:
        """Add the last run. Return its largest error, and why it proves nothing, if that is so."""
        actual, limits = self.candidate.outputs, self.gate.limits(self.candidate.outputs)
        expected = {name: self.reference.outputs[theirs] for name, theirs in pairs.items()}
        roundings = {name: self._rounding(limits[name].tolerance) for name in pairs}
        overall = self._rounding(self.gate.tolerance)
        errors = {r: output_errors(actual, expected, r) for r in {overall, *roundings.values()}}
        for name, rounding in roundings.items():
            tally = tallies.setdefault(name, OutputTally(name, limits[name], self._tolerance))
            tally.add(errors[rounding][name], actual[name], expected[name], sample)
        largest = max(errors[rounding][name].size for name, rounding in roundings.items())
        worst = worst_of(errors[overall], actual, expected, overall)
        return largest, worst.what if worst.is_blind else ""

    def _rounding(self, tolerance: float | None) -> Rounding:
        ours, theirs = self.candidate.placement, self.reference.placement
        # On the CPU, two quantised files round alike, so any difference is their own.
        round_alike = str(ours) == str(theirs) and ours.device == "cpu"
        is_calibrated = self.candidate.is_calibrated or self.reference.is_calibrated
        if self._sides_in_int8 and (is_calibrated or not round_alike):
            return INT8
        is_exact = {ours.precision, theirs.precision} <= {"fp32", "int8"}
        # One who allows as much as fp16 needs expects coarse rounding.
        return EXACT if is_exact and (tolerance or 0) < FP16.tolerance else FP16

    @property
    def _sides_in_int8(self) -> list[Side]:
        return [s for s in (self.candidate, self.reference) if s.placement.precision == "int8"]

    @property
    def _tolerance(self) -> float:
        given = self.gate.tolerance
        return self._rounding(None).tolerance if given is None else given


def _problems(candidate: Side, reference: Side, pairs: Mapping[str, str]) -> Iterator[str]:
    unpaired = [name for name in candidate.outputs if name not in pairs]
    unpaired += [name for name in reference.outputs if name not in pairs.values()]
    if unpaired:
        yield f"The outputs {unpaired} are in one model only."
    if candidate.batch_fault:
        yield candidate.batch_fault
    is_same = candidate.subject.is_same_as(reference.subject) and not candidate.is_rebatched
    if is_same and str(candidate.placement) == str(reference.placement):
        yield (
            "Both sides ran alike, so nothing was checked. "
            "Choose another backend, device, precision or file."
        )


def _compare_layers(candidate: Side, reference: Side) -> tuple[TensorError, ...]:
    if not (candidate.graph and reference.graph):
        raise UsageError(
            f"Layers are compared through ONNX, and {reference if candidate.graph else candidate} "
            "does not run from it. Give the ONNX file, or the backend onnxruntime or tensorrt."
        )
    tensors = data_tensors(reference.graph)
    ours, our_names = exposed(candidate.graph, {name: kind for name, (_, kind) in tensors.items()})
    theirs, their_names = exposed(reference.graph, {name: tensors[name][1] for name in our_names})
    if not our_names:
        raise ModelError("The two models name no tensor alike, so only outputs can be compared.")
    actual, expected = candidate.run_instead(ours), reference.run_instead(theirs)
    return tuple(
        dataclasses.replace(
            TensorError.of(name, whole_error(*sides), *sides),
            node=tensors[name][0].name,
            operator=tensors[name][0].op_type,
        )
        for name, output in our_names.items()
        for sides in [(actual[output], expected[their_names[name]])]
    )


def _matched(
    kind: str, ours: Collection[str], theirs: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Pair by name, and the rest by order if they are as many. The notes say what was done."""
    pairs = {name: name for name in ours if name in theirs}
    left, right = ([name for name in names if name not in pairs] for names in (ours, theirs))
    if len(left) != len(right):
        return pairs, []
    by_order = dict(zip(left, right, strict=True))
    return pairs | by_order, [
        f"The {kind} {a!r} is taken to be {b!r}." for a, b in by_order.items()
    ]
