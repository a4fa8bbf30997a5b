"""A model that reads a line of text from each crop, and was trained with CTC."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from cotenant.device.exchange import Tensors
from cotenant.device.stream import Array, Stream
from cotenant.errors import InputError, ModelError, UsageError, check_choice
from cotenant.graph import clues
from cotenant.picture_models.choice import ModelChoice
from cotenant.picture_models.conventions import BGR_BYTES, FOR_CROPS, unknown_preprocessing
from cotenant.picture_models.image_model import ImageModel
from cotenant.picture_models.trial import Trial
from cotenant.runtime.stage import Plan, Setup
from cotenant.tensors import Shape
from cotenant.vision import ctc
from cotenant.vision.alphabet import (
    AlphabetOption,
    Blank,
    allowed_classes,
    can_name,
    characters_by_class,
    stated_alphabet,
)
from cotenant.vision.heads import is_detector
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import Preprocessing, Size, box_regions
from cotenant.vision.scores import Scoring
from cotenant.vision.turned_boxes import set_upright

# PaddleOCR, CRNN, EasyOCR and LPRNet all take pixels from -1 to 1.
_USUAL = Preprocessing(color="bgr", mean=(0.5,) * 3, std=(0.5,) * 3)
_PADDLE_INPUT = "x"
_USUAL_HEIGHTS, _USUAL_WIDTH = (48, 32, 64), 320
_PADDED_FROM = 6  # times its height; a reader with a narrower input is trained on stretched text
# A free width is one of these multiples of the usual one, since each loads the model again.
_WIDENINGS = (1, 2, 4, 8)
_MOST_SQUEEZE = 1.2
_FEWEST_BLANKS = 1 / 3  # of the steps, for a picture with no text


@dataclass(kw_only=True)
class TextChoice(ModelChoice):
    alphabet: AlphabetOption | None = None  # a file or a list; None is the model's own
    characters: str | None = None  # the only ones to read, such as "A-Z0-9"
    blank: Blank = "auto"  # which class it is
    output: str | None = None  # for a model with several

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("place of the blank", self.blank, get_args(Blank))
        if self.characters is not None and not (self.characters and type(self.characters) is str):
            raise UsageError(f"characters must be text such as 'A-Z0-9', not {self.characters!r}.")


class TextModel:
    def __init__(self, choice: TextChoice, setup: Setup) -> None:
        self.model = model = ImageModel(
            choice.model, choice.load_options(setup.options), choice.input_size
        )
        self._has_free_width = not (model.fixed_size or model.input.sides[1])
        self._size, shapes = self._find_size()
        trial = Trial(model.source, model.input, self._size)
        entries, class_count = self._find_output(choice, shapes, trial)
        model.preprocessing = self._choose_preprocessing(choice, trial)
        self._scoring = Scoring.choose(
            model.name,
            "auto",
            for_logits="softmax",
            last_operators=clues.last_operators(trial.graph, self._output) if trial.graph else (),
            trials=(self._as_steps(each)[0] for each in [trial.outputs(_USUAL)] if each),
        )
        self._blank = self._find_blank(trial) if choice.blank == "auto" else choice.blank
        self._characters = characters_by_class(
            entries, class_count, self._blank, may_lack_space=self._may_lack_space(choice)
        )
        self._allowed = None
        if choice.characters:
            allowed = allowed_classes(self._characters, choice.characters)
            self._characters = [self._characters[number] for number in allowed]
            self._allowed = model.device.constant(np.array(allowed, np.int32))

    def __str__(self) -> str:
        size = "{} by {}".format(*self._size) + " or wider" * self._has_free_width
        grey = ", in grey" * (self.model.input.channels == 1)
        return (
            f"{self.model.name}: {size}{grey}; {self.model.preprocessing}; "
            f"{len(self._characters) - 1} characters, with the blank {self._blank}"
        )

    def prepare(self, plan: Plan, batches: Sequence[int]) -> None:
        self.model.prepare(plan, self._size, batches)
        if plan.sample:  # compiles kernels
            self.read([plan.sample], np.zeros(1, np.intp), np.array([[0, 0, 1, 1]], np.float32))

    def read(
        self,
        pictures: Sequence[Picture],
        indices: NDArray[Any],
        boxes: NDArray[np.float32],
        corners: NDArray[np.float32] | None = None,
    ) -> list[ctc.Reading]:
        """What is written in each box of the picture with that index, or in its corners."""
        readings: dict[int, ctc.Reading] = {}
        widths = self._widths_for(boxes, corners)
        for width in set(widths.tolist()):
            group, size = np.flatnonzero(widths == width), (self._size[0], width)
            resize = self.model.preprocessing.resize
            regions = box_regions(indices[group], boxes[group], size, resize)
            if corners is not None:
                set_upright(regions, corners[group], size, resize)
            classes, probabilities = self.model.map(pictures, regions, size, self._best_of_steps)
            spelled = ctc.spelled(classes, self._checked(probabilities), self._characters)
            readings.update(zip(group.tolist(), spelled, strict=True))
        return [readings[position] for position in range(len(boxes))]

    def _widths_for(self, boxes: NDArray[Any], corners: NDArray[Any] | None) -> NDArray[Any]:
        height, width = self._size
        widths = width * np.array(_WIDENINGS if self._has_free_width else (1,))
        across, down = np.maximum(boxes[:, 2:] - boxes[:, :2], 1).T
        ratios = across / down
        if corners is not None:  # a turned line lies along its longer side
            sides = np.maximum(np.linalg.norm(corners[:, 1:3] - corners[:, :2], axis=2), 1)
            ratios = np.where(np.isnan(sides[:, 0]), ratios, sides.max(axis=1) / sides.min(axis=1))
        return widths[np.searchsorted(widths[:-1] * _MOST_SQUEEZE, height * ratios)]

    def _best_of_steps(self, outputs: Tensors, stream: Stream) -> list[Array]:
        are_logits = self._scoring.activation == "softmax"
        steps = self._as_steps(outputs)
        return ctc.best_of_steps(stream, steps, self._allowed, are_logits=are_logits)

    def _checked(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        if not np.isfinite(probabilities).all():
            raise ModelError(
                f"{self.model.name} gives scores that are not numbers, as an overflow in fp16 "
                "causes. Give --text-precision fp32."
            )
        return probabilities

    def _as_steps(self, outputs: Mapping[str, Any]) -> Any:
        """The output as [N, steps, classes]."""
        scores = outputs[self._output].transpose(self._axes)
        return scores.reshape(scores.shape[:3])

    def _find_size(self) -> tuple[Size, dict[str, Shape]]:
        """With the shapes of the outputs. A model that declares no height may run at only one."""
        model, (height, width) = self.model, self.model.fixed_size or self.model.input.sides
        failure = None
        for size in [(height or each, width or _USUAL_WIDTH) for each in _USUAL_HEIGHTS]:
            try:
                return size, model.output_shapes(size)
            except (InputError, ModelError) as error:
                failure = error
        raise ModelError(
            f"{model.name} does not run on crops of {size[0]} by {size[1]}. If it reads text, "
            "give the size that it was trained on with --text-input-size HxW."
        ) from failure

    def _find_output(
        self, choice: TextChoice, shapes: dict[str, Shape], trial: Trial
    ) -> tuple[list[str], int]:
        """Set the output and the order of its axes. Return the alphabet and the class count."""
        model, batch = self.model, self.model.input.fixed_batch or 1
        signature = trial.signature(shapes, model.outputs, model.metadata)
        layouts = {name: _layouts(shape, batch) for name, shape in shapes.items()}
        names = [name for name in shapes if layouts[name] and name not in signature.integer_outputs]
        if is_detector(signature) or not names or self._size[0] > self._size[1]:
            raise ModelError(
                f"{model.name} is not a CTC reader, which takes a line of text that is wider than "
                "it is high, and gives scores as [batch, steps, classes] in some order. It takes "
                f"{model.input.spec}, and gives {signature}."
            )
        if choice.output:
            check_choice("output", choice.output, names)
            names = [choice.output]
        entries = stated_alphabet(choice.alphabet, model.metadata, model.name)
        for name in names:
            if fitting := [a for a in layouts[name] if can_name(entries, shapes[name][a[2]])]:
                self._output, self._axes = name, _likeliest(fitting, name, trial)
                return entries, shapes[name][self._axes[2]]
        raise UsageError(
            f"The alphabet has {len(entries)} characters, which does not fit {model.name}: it "
            f"gives {signature}. Give the one that it was trained with, with --text-alphabet FILE."
        )

    def _may_lack_space(self, choice: TextChoice) -> bool:
        """PaddleOCR's alphabets do. In another, a character may have been lost anywhere."""
        return choice.alphabet is None or self.model.input.spec.name == _PADDLE_INPUT

    def _choose_preprocessing(self, choice: TextChoice, trial: Trial) -> Preprocessing:
        model, (height, width) = self.model, self._size
        takes_bytes = model.input.spec.dtype == np.uint8
        is_keras = model.input.channels_last and not takes_bytes
        # A range that is given without a mean is all that is done to the pixels.
        is_plain = takes_bytes or is_keras or (choice.pixel_range and choice.mean is None)
        is_plain = is_plain or trial.normalises(BGR_BYTES)
        is_padded = self._has_free_width or width >= _PADDED_FROM * height
        usual = dataclasses.replace(
            BGR_BYTES if is_plain and "mean" not in model.metadata else _USUAL,
            resize="pad-right" if is_padded else "stretch",
            padding=127.5,
        )
        preprocessing = choice.preprocessing(usual, model.metadata)
        if choice.knows_pixels(model.metadata):
            return preprocessing
        if is_keras and not (trial.normalises(preprocessing) or trial.ignores_pixels()):
            cause = f"Nothing in {model.name} shows the range of its pixels."
        elif trial.suits(preprocessing) is False:
            cause = f"{model.name} was not trained on {preprocessing}, as its graph shows."
        else:
            return preprocessing
        raise unknown_preprocessing(cause, "text", FOR_CROPS, trial)

    def _find_blank(self, trial: Trial) -> Blank:
        """It is the class that the model gives for a picture with nothing on it."""
        first = last = 0.0
        for level in (0, 128, 255):
            if outputs := trial.outputs_for_plain(level, self.model.preprocessing):
                scores = self._as_steps(outputs)[0]
                best = scores.argmax(axis=1)
                first = max(first, float(np.mean(best == 0)))
                last = max(last, float(np.mean(best == scores.shape[1] - 1)))
        if max(first, last) >= _FEWEST_BLANKS or (first != last and trial.ignores_pixels()):
            return "first" if first >= last else "last"
        raise UsageError(
            f"A trial run does not show which class of {self.model.name} is the blank, so it may "
            "not be a CTC reader. If it is one, give --text-blank first or --text-blank last."
        )


def _layouts(shape: Shape, batch: int) -> list[tuple[int, ...]]:
    """The orders of axes that may make [N, steps, classes] of an output, the likelier first."""
    layouts: list[tuple[int, ...]] = []
    for batch_axis in (axis for axis, length in enumerate(shape[:2]) if length == batch):
        others = [axis for axis in range(len(shape)) if axis != batch_axis]
        long, spare = [a for a in others if shape[a] > 1], [a for a in others if shape[a] == 1]
        if len(long) == 2:
            layouts += [(batch_axis, *long, *spare), (batch_axis, *reversed(long), *spare)]
    return layouts


def _likeliest(layouts: list[tuple[int, ...]], output: str, trial: Trial) -> tuple[int, ...]:
    """For when there are as many steps as classes, or as items in a batch.

    In the right order, the items of a trial are alike, and a plain picture gives mostly blanks.
    """
    if len(layouts) == 1:
        return layouts[0]
    scene, plain = trial.outputs(_USUAL), trial.outputs_for_plain(0, _USUAL)
    if not (scene and plain):
        return layouts[0]

    def merit(axes: tuple[int, ...]) -> tuple[bool, bool]:
        items, scores = scene[output].transpose(axes), plain[output].transpose(axes)
        best = scores.argmax(axis=2)
        blanks = max(np.mean(best == 0), np.mean(best == scores.shape[2] - 1))
        return np.allclose(items, items[0], rtol=0.01, atol=1e-5), bool(blanks > 0.5)

    return max(layouts, key=merit)
