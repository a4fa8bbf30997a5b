"""Which input of a model takes the picture, and in what form."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cotenant.errors import ModelError, UsageError
from cotenant.graph.agreement import HostTensors
from cotenant.tensors import Shape, TensorSpec
from cotenant.vision.heads.head import side_input
from cotenant.vision.preprocessing import Size
from cotenant.vision.warp import CUDA_TYPES


@dataclass(frozen=True)
class PictureInput:
    spec: TensorSpec
    channels_last: bool
    others: tuple[TensorSpec, ...]

    @classmethod
    def find(cls, model_name: str, inputs: Sequence[TensorSpec]) -> "PictureInput":
        for channels, spec in itertools.product((3, 1), inputs):
            is_picture = len(spec.shape) == 4 and channels in (spec.shape[1], spec.shape[3])
            others = tuple(each for each in inputs if each is not spec)
            are_known = all(side_input(each, (1, 1)) is not None for each in others)
            if is_picture and spec.dtype.name in CUDA_TYPES and are_known:
                return cls(spec, spec.shape[1] != channels, others)
        raise ModelError(
            f"{model_name} takes {'; '.join(map(str, inputs)) or 'unknown inputs'}, but a pipeline "
            "needs one batch of pictures, [N, 3, H, W] or [N, H, W, 3] of "
            f"{', '.join(CUDA_TYPES)}. Grey ones have 1 in place of 3."
        )

    @property
    def fixed_batch(self) -> int | None:
        return self.spec.shape[0]

    @property
    def channels(self) -> int:
        return 1 if self.spec.shape[3 if self.channels_last else 1] == 1 else 3

    @property
    def sides(self) -> tuple[int | None, int | None]:
        """The height and the width, each None if the model leaves it open."""
        height, width = self.spec.shape[1:3] if self.channels_last else self.spec.shape[2:]
        return height, width

    def size(self, given: Size | None) -> Size | None:
        """The height and width that the model or the user has fixed, if either has."""
        if given and not self.spec.fits(self.shape(self.fixed_batch or 1, given)):
            raise UsageError(f"The model takes {self.spec}, so its input size cannot be {given}.")
        height, width = self.sides
        if given:
            return given[0], given[1]
        return (height, width) if height and width else None

    def shape(self, batch: int, size: Size) -> Shape:
        return (
            (batch, *size, self.channels) if self.channels_last else (batch, self.channels, *size)
        )

    def blank(self, batch: int, size: Size) -> HostTensors:
        """Every input of the model, with the pictures black."""
        inputs = {self.spec.name: np.zeros(self.shape(batch, size), self.spec.dtype)}
        for spec in self.others:
            inputs[spec.name] = np.stack([np.asarray(side_input(spec, size))] * batch)
        return inputs
