"""Stands in for a model that is to run in INT8, and records what its stage feeds it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.backends.onnxruntime.runner import start_onnxruntime
from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.device.exchange import Tensors
from cotenant.device.stream import CPU, Array, Stream
from cotenant.graph.agreement import HostTensors, cycled
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.tensor_error import INT8
from cotenant.models.int8.samples import BOX_TOLERANCE, Calibration, Loss, Sample, output_loss
from cotenant.models.int8.store import StoredCalibration, target_of
from cotenant.picture_models.picture_input import PictureInput
from cotenant.vision.box_loss import box_loss
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import Regions, Size

Cut = Callable[[Sequence[Picture], Regions, Array, Stream], None]
# Queues work on a model's outputs, and returns the arrays to bring to the host.
Finish = Callable[[Tensors, Stream], Sequence[Array]]

_PIXELS_KEPT = 1 << 17  # of each frame's regions, but always one region
_MOST_REGIONS_KEPT = 4


class Rehearsal:
    """It runs in fp32 on the CPU, so that later stages get the objects that they would get."""

    def __init__(
        self, model: OnnxModel, options: LoadOptions, picture: PictureInput, cut: Cut
    ) -> None:
        self._finds_boxes = self._has_figures = False
        self._model, self._target, self._input, self._cut = model, target_of(options), picture, cut
        self._groups: list[list[Sample]] = []
        self._random = np.random.default_rng(0)

    def judge_by_boxes(self, *, has_figures: bool) -> None:
        """For a detector, whose `finish` gives the kept boxes first.

        Keypoints, angles and masks do not show in those, so with any the outputs count too.
        """
        self._finds_boxes, self._has_figures = True, has_figures

    def stored(self, identity: object) -> StoredCalibration:
        return StoredCalibration(self._model, self._target, identity)

    def forget(self) -> None:
        self._groups = []

    def calibration(self, origin: str) -> Calibration:
        return Calibration(self._groups, origin, self._finds_boxes)

    def map(
        self, pictures: Sequence[Picture], regions: Regions, size: Size, finish: Finish
    ) -> list[NDArray[Any]]:
        """As `ImageModel.map`. The regions of one call are one group of samples."""
        count = min(max(_PIXELS_KEPT // (size[0] * size[1]), 1), _MOST_REGIONS_KEPT)
        kept = self._random.permutation(len(regions))[:count]
        judge = functools.partial(self._loss_of_boxes, finish)
        group, parts = [], []
        for index in range(len(regions)):
            inputs = self._input.blank(1, size)
            self._cut(pictures, regions[[index]], inputs[self._input.spec.name], CPU.stream())
            inputs = cycled(inputs, self._input.fixed_batch or 1)
            parts.append([each[:1] for each in _finished(finish, self._runner.run_on_cpu(inputs))])
            if index in kept:
                group.append(Sample(inputs, judge) if self._finds_boxes else Sample(inputs))
        self._groups.append(group)
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def _loss_of_boxes(self, finish: Finish, actual: HostTensors, expected: HostTensors) -> Loss:
        lost, total = box_loss(*(_finished(finish, each)[0][0] for each in (actual, expected)))
        if self._has_figures:
            of_tolerance = output_loss(actual, expected).lost / INT8.tolerance
            lost = max(lost, total * of_tolerance * BOX_TOLERANCE)
        return Loss(lost, total)

    @functools.cached_property
    def _runner(self) -> Runner:
        return start_onnxruntime(self._model, CPU.stream())


def _finished(finish: Finish, outputs: HostTensors) -> list[NDArray[Any]]:
    """It works on copies, since a head may decode in place."""
    copies: Tensors = {name: array.copy() for name, array in outputs.items()}
    return [np.asarray(array) for array in finish(copies, CPU.stream())]
