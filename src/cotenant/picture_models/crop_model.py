"""A model that gives a vector for the crop of each object."""

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.data.batch import Batch
from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Stream
from cotenant.errors import InputError, ModelError, UsageError, check_choice
from cotenant.graph import clues
from cotenant.picture_models.choice import ModelChoice
from cotenant.picture_models.conventions import (
    BGR_BYTES,
    FOR_CROPS,
    FOR_ULTRALYTICS_CLASSIFIERS,
    unknown_preprocessing,
)
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.trial import Trial
from cotenant.runtime.stage import Plan, Setup
from cotenant.tensors import Shape
from cotenant.vision.alignment import ARCFACE, ARCFACE_SIZE, face_regions
from cotenant.vision.heads import is_detector
from cotenant.vision.labels import literal
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import IMAGENET, Preprocessing, Size, box_regions
from cotenant.vision.turned_boxes import set_upright

# The larger batch of crops for batches of up to so many frames, at about 8 objects a frame.
_CROPS_BY_FRAMES = ((2, 16), (8, 64), (32, 128), (math.inf, 256))
_ROLES = {"embedder": "an embedder", "features": "an embedder", "classifier": "a classifier"}
_READER_HINT = "A model that reads text goes with --text, or cotenant.Text."
_FEWEST_CHARACTERS = 5  # of a plate, for a reader that has an output for each


@dataclass(kw_only=True)
class CropChoice(ModelChoice):
    align_faces: bool | None = None  # None aligns for a model of ArcFace's size
    output: str | None = None  # for a model with several


class CropModel:
    def __init__(self, choice: CropChoice, setup: Setup, usual_size: Size, role: str) -> None:
        """`role` is how its flags begin."""
        model = ImageModel(choice.model, choice.load_options(setup.options), choice.input_size)
        has_faces = setup.has_faces
        if choice.align_faces and not has_faces:
            raise UsageError(
                f"Faces cannot be aligned for {model.name}: the detector does not give five "
                "landmarks. Use one that does, such as SCRFD or YuNet."
            )
        self.model = model
        if exported_size := literal(model.metadata, "imgsz"):
            usual_size = tuple(exported_size)
        self._size = model.fixed_size or (ARCFACE_SIZE if choice.align_faces else usual_size)
        is_arcface = has_faces and self._size == ARCFACE_SIZE
        self._aligns = is_arcface if choice.align_faces is None else choice.align_faces

        trial = self.trial()
        self.output, self.length = self._choose_output(choice, role, trial)
        model.preprocessing = self._choose_preprocessing(choice, role, trial)
        if role == "classifier" and _has_several_answers(trial, self.output, model.preprocessing):
            raise ModelError(
                f"{model.name} is not a classifier: its output {self.output} holds several "
                "answers, such as one for each character of a plate. Give it as --features, "
                "and choose among its scores in a stage of your own."
            )

    def trial(self) -> Trial:
        return Trial(self.model.source, self.model.input, self._size)

    def __str__(self) -> str:
        size = "{} by {}".format(*self._size) + ", faces aligned" * self._aligns
        return f"{self.model.name}: {size}; {self.model.preprocessing}"

    def prepare(self, plan: Plan) -> None:
        self.model.prepare(plan, self._size, crop_batches(plan))

    def vectors(self, batch: Batch, rows: NDArray[Any]) -> NDArray[Any]:
        """[rows, length], for at least one row, and only rows of frames that have pictures."""
        pictures, frames = pictures_of(batch, rows)
        landmarks, resize = batch.objects.get("landmarks"), self.model.preprocessing.resize
        regions = box_regions(frames, batch.objects["box"][rows], self._size, resize)
        if (corners := batch.objects.get("corners")) is not None:
            set_upright(regions, corners[rows], self._size, resize)
        if self._aligns and landmarks is not None:
            is_face = np.isfinite(landmarks[rows]).all(axis=(1, 2))
            regions[is_face] = face_regions(frames[is_face], landmarks[rows[is_face]], self._size)
        (vectors,) = self.model.map(pictures, regions, self._size, self._pick_output)
        return vectors.reshape(len(rows), -1)

    def _pick_output(self, outputs: Tensors, stream: Stream) -> list[Array]:
        return [outputs[self.output]]

    def _output_shapes(self, role: str) -> dict[str, Shape]:
        try:
            return self.model.output_shapes(self._size)
        except (InputError, ModelError) as error:
            if self.model.input.size(None):
                raise
            height, width = self._size
            raise ModelError(
                f"{self.model.name} does not run on crops of {height} by {width}. If it is "
                f"{_ROLES[role]}, give the size that it was trained on with --{role}-input-size "
                f"HxW. {_READER_HINT}"
            ) from error

    def _choose_output(self, choice: CropChoice, role: str, trial: Trial) -> tuple[str, int]:
        model, kind = self.model, _ROLES[role]
        shapes, batch = self._output_shapes(role), model.input.fixed_batch or 1
        signature = trial.signature(shapes, model.outputs, model.metadata)
        vectors = [n for n, s in shapes.items() if _is_vector(s, batch)]
        if not choice.output:
            # Class numbers are no scores, though a quantised model has only integers to give.
            vectors = [name for name in vectors if name not in signature.integer_outputs] or vectors
            if is_detector(signature) or (trial.graph and clues.suppresses_boxes(trial.graph)):
                raise ModelError(
                    f"{model.name} is not {kind}, but a detector: it gives {signature}. "
                    f"Name {kind}, or none."
                )
        if not vectors:
            raise ModelError(
                f"{model.name} is not {kind}: it gives {signature}, and no vector for each "
                f"picture. Name {kind}, or none. {_READER_HINT}"
            )
        is_alike = len(vectors) >= _FEWEST_CHARACTERS and len({shapes[n] for n in vectors}) == 1
        if role == "classifier" and is_alike and not choice.output:
            raise ModelError(
                f"{model.name} is not a classifier: it gives several answers ({signature}), such "
                "as one for each character of a plate. To use one, give --classifier-output NAME."
            )
        usual = "logit|prob|score" if role == "classifier" else "feat|embed|pool"
        name = choice.output or next((n for n in vectors if re.search(usual, n)), vectors[0])
        check_choice("output", name, vectors)
        return name, max(shapes[name][1:])

    def _choose_preprocessing(self, choice: CropChoice, role: str, trial: Trial) -> Preprocessing:
        model, metadata = self.model, self.model.metadata
        takes_bytes = model.input.spec.dtype == np.uint8
        is_tensorflow = takes_bytes or (model.input.channels_last and not self._aligns)
        usual = ARCFACE if self._aligns else IMAGENET
        is_described = "mean" in metadata or metadata.get("task") == "classify"
        is_grey = model.input.channels == 1
        has_no_convention = (is_tensorflow or is_grey) and not is_described
        preprocessing = choice.preprocessing(BGR_BYTES if has_no_convention else usual, metadata)
        if has_no_convention:
            # The order of colours hardly matters to an embedder, which compares like with like.
            knows_range = choice.pixel_range or takes_bytes or trial.normalises(preprocessing)
            missing = ["range of its pixels"] * (not knows_range)
            if role == "classifier" and not (choice.color or is_grey):
                missing.append("order of its colours")
            if missing and not trial.ignores_pixels():
                cause = f"Nothing in {model.name} shows the {' or the '.join(missing)}."
                raise unknown_preprocessing(cause, role, FOR_CROPS, trial)
        if choice.knows_pixels(metadata):
            return preprocessing
        if not (is_described or choice.mean) and self._seems_ultralytics(trial):
            cause = f"{model.name} seems to be a classifier of Ultralytics' without its metadata."
            raise unknown_preprocessing(cause, role, FOR_ULTRALYTICS_CLASSIFIERS, trial)
        if trial.suits(preprocessing) is False:
            cause = f"{model.name} was not trained on {preprocessing}, as its graph shows."
            raise unknown_preprocessing(cause, role, FOR_CROPS, trial)
        return preprocessing

    def _seems_ultralytics(self, trial: Trial) -> bool:
        """By its names and its softmax. YOLOv5's has those names too, but logits and timm's way."""
        if (self.model.input.spec.name, self.output) != ("images", "output0"):
            return False
        weights = trial.graph.proto.graph.initializer if trial.graph else ()
        if trial.graph and not any(re.match(r"model\.\d+\.linear", each.name) for each in weights):
            return False
        outputs = trial.outputs(IMAGENET)
        return bool(outputs and math.isclose(outputs[self.output][0].sum(), 1, abs_tol=0.01))


def pictures_of(batch: Batch, rows: NDArray[Any]) -> tuple[list[Picture], NDArray[np.intp]]:
    """The pictures that a batch has, and the index of each row's among them."""
    frames = batch.objects["frame"][rows]
    pictures = [frame.picture for frame in batch.frames if frame.picture]
    if len(pictures) < len(batch):
        frames = np.cumsum([bool(frame.picture) for frame in batch.frames])[frames] - 1
    return pictures, frames


def boxes_inside(batch: Batch, rows: NDArray[Any]) -> NDArray[np.float32]:
    """The part of each row's box that is in its frame, which a tracked box may reach out of."""
    sizes = np.array([frame.size * 2 for frame in batch.frames], np.float32).reshape(-1, 4)
    return batch.objects["box"][rows].clip(0, sizes[batch.objects["frame"][rows]])


def _is_vector(shape: Shape, batch: int) -> bool:
    """A reader may have its steps where the batch should be."""
    return len(shape) > 1 and shape[0] == batch and math.prod(shape[1:]) == max(shape[1:])


def _has_several_answers(trial: Trial, output: str, preprocessing: Preprocessing) -> bool:
    """Whether the output is several softmaxes end to end, such as one for each character."""
    last = itertools.islice(clues.last_operators(trial.graph, output), 2) if trial.graph else ()
    if "Softmax" not in last or not (outputs := trial.outputs(preprocessing)):
        return False
    total = float(outputs[output][0].sum())
    return total > 1.5 and math.isclose(total, round(total), abs_tol=0.01)


def crop_batches(plan: Plan) -> tuple[int, int]:
    most = next(size for frames, size in _CROPS_BY_FRAMES if plan.frames_per_batch <= frames)
    return most, max(most // 4, 16)
