"""A model that gives a vector for the crop of each object."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Stream
from cotenant.errors import ModelError, UsageError, check_choice
from cotenant.pipeline import choices
from cotenant.pipeline.batch import Batch, Plan
from cotenant.pipeline.image_model import ImageModel
from cotenant.pipeline.stage_choices import Classifier, ObjectChoice
from cotenant.tensors import format_shape
from cotenant.vision.alignment import ARCFACE, ARCFACE_SIZE, face_regions
from cotenant.vision.preprocessing import IMAGENET, Preprocessing, Size, box_regions

# The larger batch of crops for batches of up to so many frames, at about 8 objects a frame.
_CROPS_BY_FRAMES = ((2, 16), (8, 64), (32, 128), (math.inf, 256))
_TENSORFLOW_STYLE = Preprocessing(color="bgr", pixel_range=255)


class CropModel:
    def __init__(
        self,
        model: ImageModel,
        choice: choices.Embedder | ObjectChoice,
        usual_size: Size,
        *,
        has_faces: bool,
    ) -> None:
        """`has_faces` is whether objects come with five landmarks."""
        if choice.align_faces and not has_faces:
            raise UsageError(
                f"Faces cannot be aligned for {model.name}: the detector does not give five "
                "landmarks. Use one that does, such as SCRFD or YuNet."
            )
        self._model = model
        self._size = model.fixed_size or (ARCFACE_SIZE if choice.align_faces else usual_size)
        is_arcface = has_faces and self._size == ARCFACE_SIZE
        self._aligns = is_arcface if choice.align_faces is None else choice.align_faces

        usual = ARCFACE if self._aligns else IMAGENET
        if model.input.spec.dtype == np.uint8 or (model.input.channels_last and not self._aligns):
            usual = _TENSORFLOW_STYLE
        model.preprocessing = choices.preprocessing(choice, usual, model.metadata)
        self._output, self.length = self._choose_output(choice)

    def __str__(self) -> str:
        size = "{} by {}".format(*self._size) + ", faces aligned" * self._aligns
        return f"{self._model.name}: {size}; {self._model.preprocessing}"

    def prepare(self, plan: Plan) -> None:
        self._model.prepare(plan, self._size, crop_batches(plan))
        Batch([]).frame_of_each_object()  # compiles it

    def vectors(self, batch: Batch, rows: NDArray[Any]) -> NDArray[Any]:
        """[rows, length], for at least one row of the batch's objects."""
        frames, objects = batch.frame_of_each_object()[rows], batch.objects
        if self._aligns and objects.landmarks is not None:
            regions = face_regions(frames, objects.landmarks[rows], self._size)
        else:
            resize = self._model.preprocessing.resize
            regions = box_regions(frames, objects.boxes[rows], self._size, resize)
        (vectors,) = self._model.map(batch.pictures, regions, self._size, self._pick_output)
        return vectors.reshape(len(rows), -1)

    def _pick_output(self, outputs: Tensors, stream: Stream) -> list[Array]:
        return [outputs[self._output]]

    def _choose_output(self, choice: choices.Embedder | ObjectChoice) -> tuple[str, int]:
        shapes = self._model.output_shapes(self._size)
        vectors = [n for n, s in shapes.items() if len(s) > 1 and math.prod(s[1:]) == max(s[1:])]
        is_classifier = isinstance(choice, Classifier)
        if not vectors:
            described = ", ".join(f"{n} {format_shape(shape)}" for n, shape in shapes.items())
            kind = "a classifier" if is_classifier else "an embedder"
            raise ModelError(
                f"{self._model.name} is not {kind}: it gives {described}, and no vector for each "
                f"picture. Name {kind}, or none."
            )
        usual = "logit|prob|score" if is_classifier else "feat|embed|pool"
        name = choice.output or next((n for n in vectors if re.search(usual, n)), vectors[0])
        check_choice("output", name, vectors)
        return name, max(shapes[name][1:])


def crop_batches(plan: Plan) -> tuple[int, int]:
    most = next(size for frames, size in _CROPS_BY_FRAMES if plan.frames_per_batch <= frames)
    return most, max(most // 4, 16)
