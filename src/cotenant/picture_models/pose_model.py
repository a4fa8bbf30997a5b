"""A top-down pose model, which gives heat maps or SimCC's scores for the crop of each object."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Stream
from cotenant.errors import ModelError, UsageError, check_choice
from cotenant.picture_models.choice import ModelChoice
from cotenant.picture_models.conventions import BGR_BYTES, FOR_CROPS, unknown_preprocessing
from cotenant.picture_models.crop_model import crop_batches
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.input_size import shapes_at
from cotenant.picture_models.trial import Trial
from cotenant.runtime.stage import Plan, Setup
from cotenant.tensors import Shape
from cotenant.vision.heads import is_detector
from cotenant.vision.heads.head import Signature
from cotenant.vision.picture import Picture
from cotenant.vision.poses import keypoints_at_peaks, pose_regions
from cotenant.vision.preprocessing import IMAGENET, Preprocessing, Size

PoseActivation = Literal["auto", "none", "sigmoid"]

_USUAL_SIZE = (256, 192)
_STRIDES = (1, 2, 4, 8)  # of heat maps; a backbone's features are coarser
_MOST_KEYPOINTS = 256  # a whole body has 133
_LARGEST_HEAT = 2.0  # heat maps are trained to run from 0 to 1


@dataclass(kw_only=True)
class PoseChoice(ModelChoice):
    crop_scale: float = 1.25  # how many times as large as its box a crop is
    activation: PoseActivation = "auto"  # what turns the height of a peak into a score
    output: str | None = None  # for a model with several heat maps

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("activation", self.activation, get_args(PoseActivation))
        if not 0 < self.crop_scale <= 4:
            raise UsageError(f"crop_scale must be above 0 and at most 4, not {self.crop_scale}.")
        if self.resize not in (None, "letterbox", "stretch"):
            raise UsageError(
                "A pose model's crop is widened to the shape of its input, which is letterbox, "
                f"or else stretched. Give one of those, not {self.resize}."
            )


class PoseModel:
    def __init__(self, choice: PoseChoice, setup: Setup) -> None:
        options = choice.load_options(setup.options)
        self.model = model = ImageModel(choice.model, options, choice.input_size)
        self._choice, self._size = choice, model.fixed_size or _USUAL_SIZE
        trial = Trial(model.source, model.input, self._size)
        shapes = shapes_at(model, self._size, "pose")
        signature = trial.signature(shapes, model.outputs, model.metadata)
        if is_detector(signature):
            raise ModelError(
                f"{model.name} is a detector, and not a top-down pose model. A YOLO pose model "
                "finds its own objects, so give it as --detector."
            )
        self._simcc = None if choice.output else _simcc_outputs(shapes, self._size)
        if self._simcc:
            self.point_count = shapes[self._simcc[0]][1]
        else:
            self._heat_maps, self._axes = self._find_heat_maps(signature)
            self.point_count = shapes[self._heat_maps][self._axes[1]]
        model.preprocessing = self._choose_preprocessing(trial)
        if not self._simcc and choice.activation == "auto":
            self._check_heat_maps(trial)

    def __str__(self) -> str:
        kind, (height, width) = "SimCC" if self._simcc else "heat maps", self._size
        return (
            f"{self.model.name}: {self.point_count} keypoints by {kind}; {height} by {width}; "
            f"{self.model.preprocessing}"
        )

    def prepare(self, plan: Plan) -> None:
        self.model.prepare(plan, self._size, crop_batches(plan))
        if plan.sample:  # compiles kernels
            box = np.array([[0, 0, 1, 1]], np.float32)
            self.keypoints([plan.sample], np.zeros(1, np.intp), box, None)

    def keypoints(
        self,
        pictures: Sequence[Picture],
        indices: NDArray[np.intp],
        boxes: NDArray[np.float32],
        corners: NDArray[np.float32] | None,
    ) -> NDArray[np.float32]:
        """[boxes, points, 3], for at least one box. Each is in the picture with its index."""
        regions = pose_regions(
            indices,
            boxes,
            corners,
            np.array([(each.layout.width, each.layout.height) for each in pictures])[indices],
            self._size,
            crop_scale=self._choice.crop_scale,
            keeps_shape=self.model.preprocessing.resize != "stretch",
        )
        across, down = self.model.map(pictures, regions, self._size, self._profiles)
        keypoints = keypoints_at_peaks(across, down, regions, *self._size)
        if not np.isfinite(keypoints).all():
            raise ModelError(
                f"{self.model.name} gives values that are not numbers, as an overflow in fp16 "
                "causes. Give --pose-precision fp32."
            )
        heights = keypoints[..., 2]
        if self._simcc and _are_logarithms(across[0]):
            heights[:] = np.exp(heights)
        is_logit = self._choice.activation == "sigmoid"
        heights[:] = np.tanh(heights / 2) / 2 + 0.5 if is_logit else heights.clip(0, 1)
        return keypoints

    def _profiles(self, outputs: Tensors, stream: Stream) -> Sequence[Array]:
        """For each keypoint, a score for each place across and each place down, as SimCC gives."""
        if self._simcc:
            profiles = [outputs[name] for name in self._simcc]
        else:
            maps = outputs[self._heat_maps].transpose(*self._axes)
            profiles = [maps.max(axis=2), maps.max(axis=3)]
        return [stream.xp.ascontiguousarray(each, np.float32) for each in profiles]

    def _find_heat_maps(self, signature: Signature) -> tuple[str, tuple[int, ...]]:
        """The output, and the order of axes that makes it [N, points, height, width]."""
        (height, width), found = self._size, {}
        grids = [(height // stride, width // stride) for stride in _STRIDES]
        for name, shape in signature.outputs.items():
            for axes in ((0, 3, 1, 2), (0, 1, 2, 3)) if len(shape) == 4 else ():
                _, points, *grid = (shape[axis] for axis in axes)
                if tuple(grid) in grids and points <= _MOST_KEYPOINTS:
                    found[name] = axes
        if not found:
            raise ModelError(
                f"{self.model.name} is not a top-down pose model: it gives {signature}, and "
                "neither a heat map for each keypoint nor SimCC's two outputs."
            )
        if len(found) > 1 and not self._choice.output:
            raise UsageError(
                f"Several outputs of {self.model.name} could be its heat maps: "
                f"{', '.join(found)}. Name one with --pose-output; in Python, Pose(output=...)."
            )
        name = self._choice.output or next(iter(found))
        check_choice("output", name, found)
        return name, found[name]

    def _choose_preprocessing(self, trial: Trial) -> Preprocessing:
        model, choice = self.model, self._choice
        usual = BGR_BYTES if model.input.spec.dtype == np.uint8 else IMAGENET
        if choice.pixel_range and choice.mean is None:  # then that is all that is done to them
            usual = Preprocessing(color=usual.color)
        usual = dataclasses.replace(usual, resize="letterbox", padding=0)
        preprocessing = choice.preprocessing(usual, model.metadata)
        if not choice.knows_pixels(model.metadata) and trial.suits(preprocessing) is False:
            cause = f"{model.name} was not trained on {preprocessing}, as its graph shows."
            raise unknown_preprocessing(cause, "pose", FOR_CROPS, trial)
        return preprocessing

    def _check_heat_maps(self, trial: Trial) -> None:
        """A model that labels each pixel has the same shape, but gives logits or a softmax."""
        preprocessing = self.model.preprocessing
        is_too_small_to_tell = trial.graph is not None and trial.suits(preprocessing) is None
        if is_too_small_to_tell or not (outputs := trial.outputs(preprocessing)):
            return
        maps = outputs[self._heat_maps].transpose(self._axes)
        if abs(maps).max() > _LARGEST_HEAT or np.allclose(maps.sum(axis=1), 1, atol=0.01):
            raise UsageError(
                f"The maps of {self.model.name} are not like heat maps, which are near 0 away "
                "from a keypoint, so it may be a segmentation model. If it is a pose model, give "
                "--pose-activation sigmoid for logits, or else --pose-activation none."
            )


def _simcc_outputs(shapes: dict[str, Shape], size: Size) -> tuple[str, str] | None:
    """The names of those for x and for y. Each has the same number of places for a pixel."""
    names = [name for name, shape in shapes.items() if len(shape) == 3]
    if len(names) != 2:
        return None
    first, second = sorted(names, key=_names_y)
    for across, down in (first, second), (second, first):
        (_, points, columns), (_, other_points, rows) = shapes[across], shapes[down]
        is_in_scale = columns * size[0] == rows * size[1] and 2 * columns >= size[1]
        if is_in_scale and points == other_points <= _MOST_KEYPOINTS:
            return across, down
    return None


def _are_logarithms(profiles: NDArray[np.float32]) -> bool:
    """Of probabilities, as a log-softmax gives them."""
    return bool(profiles.max() <= 0 and np.allclose(np.exp(profiles).sum(axis=1), 1, atol=0.05))


def _names_y(output: str) -> bool:
    """As simcc_y, predY and y_logits do. For a square input, nothing else tells y from x."""
    return bool(re.search(r"(?<![a-z])y(?![a-z])|y$", output.lower()))
