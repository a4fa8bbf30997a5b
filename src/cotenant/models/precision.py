"""The one policy for precision: when fp16 is tried, what it must pass, and what if it fails."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from cotenant.backends.options import Precision
from cotenant.backends.runner import Runner
from cotenant.errors import ModelError
from cotenant.graph.agreement import Difference
from cotenant.graph.int8 import is_quantised
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import has_fp16_weights
from cotenant.graph.tensor_error import FP16

Halved = TypeVar("Halved")

ALREADY_QUANTISED = "It is quantised already, so it runs as it is, with no calibration."


def precision_of(original: OnnxModel, *, is_halved: bool = False) -> str:
    """A quantised model is called int8, whatever type its other layers compute in."""
    if is_quantised(original):
        return "int8"
    return "fp16" if is_halved or has_fp16_weights(original) else "fp32"


def try_fp16(
    precision: Precision, halve: Callable[[], Halved | None], notes: list[str], *, is_for_gpu: bool
) -> Halved | None:
    """What `halve` makes and checks, or None if the model is to stay as it is.

    "auto" tries fp16 only for a GPU, and falls back with a note. "fp16" never falls back.
    """
    if precision in ("fp32", "int8") or (precision == "auto" and not is_for_gpu):
        return None
    try:
        halved = halve()
    except ModelError as error:
        cause = str(error).rstrip(".")
        if precision == "fp16":
            raise ModelError(f"{cause}. Choose the precision fp32 or auto.") from error
        notes.append(f"It stays in fp32, since fp16 was given up: {cause}.")
        return None
    if halved is None:
        notes.append("It has no fp32 arithmetic that can be converted to fp16.")
    return halved


def check_fp16(name: str, differences: Iterable[Difference], basis: str) -> str:
    """Raise unless fp16 is near enough to fp32, and return a sentence that says how near."""
    difference = least_difference(differences, FP16.tolerance)
    if difference.error > FP16.tolerance:
        advice = "`cotenant compare --precision fp16 --layers` shows where."
        if difference.is_blind:
            advice = "Give example_inputs on which it has something to say."
        raise ModelError(
            f"{name} fails the fp16 check on {basis}: {difference}. {difference.remark or advice}"
        )
    note = f"fp16 is within {difference.error:.2%} of fp32 on {basis}. {difference.remark}"
    return note.strip()


def least_difference(differences: Iterable[Difference], tolerance: float) -> Difference:
    """Of the differences on several samples, which are computed only as far as needed.

    No file tells whether a model expects values up to 1 or up to 255, and the wrong range
    exaggerates rounding. So without an example, both are tried and the better counts.
    """
    seen = []
    for difference in differences:
        seen.append(difference)
        if difference.error <= tolerance or difference.is_broken:
            break
    return min(seen, key=lambda each: (each.is_blind, each.error))


@contextlib.contextmanager
def closed_if_refused(runner: Runner) -> Iterator[Runner]:
    try:
        yield runner
    except ModelError:
        runner.close()
        raise
