"""The inputs that a model is calibrated on, and how its outputs for them are judged."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from cotenant.graph.agreement import HostTensors, largest_difference
from cotenant.graph.tensor_error import INT8, non_finite_fault

Item = TypeVar("Item")

LEAST_GROUPS, MOST_GROUPS = 8, 48
# Of the boxes' loss. It is less than that of outputs, since tracks break where boxes flicker.
BOX_TOLERANCE = 0.05


class Loss(NamedTuple):
    """Of all that there was to get right in a sample, how much was lost."""

    lost: float
    total: float


Judge = Callable[[HostTensors, HostTensors], Loss]  # of the actual and the expected outputs


def output_loss(actual: HostTensors, expected: HostTensors) -> Loss:
    """The error of the worst output, as it is measured for any other rewrite."""
    difference = largest_difference(actual, expected, INT8)
    return Loss(0, 0) if difference.is_blind else Loss(min(difference.error, 1), 1)


@dataclass(frozen=True)
class Sample:
    inputs: HostTensors  # for one call of the original model
    judge: Judge = output_loss

    def loss(self, actual: HostTensors, expected: HostTensors) -> Loss:
        for name, array in expected.items():
            if np.isfinite(array).all() and non_finite_fault(actual[name], array):
                return Loss(math.inf, 1)
        return self.judge(actual, expected)


@dataclass(frozen=True)
class Calibration:
    # The samples of a group, such as the crops of one frame, are alike, and so are never parted
    # into those that calibrate and those that check.
    groups: Sequence[Sequence[Sample]]
    origin: str  # such as "48 frames of door.mp4"
    is_judged_by_boxes: bool = False

    @property
    def tolerance(self) -> float:
        return BOX_TOLERANCE if self.is_judged_by_boxes else INT8.tolerance


def digest_of(calls: Iterable[HostTensors]) -> str:
    digest = hashlib.sha256()
    for array in (array for inputs in calls for array in inputs.values()):
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """Up to `most` of the items, from all parts of the sequence."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
