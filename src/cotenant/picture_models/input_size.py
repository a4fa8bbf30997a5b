"""Explains why a model of any input size does not run at the one that it was given."""

import contextlib

from cotenant.errors import InputError, ModelError, UsageError
from cotenant.picture_models.image_model import ImageModel
from cotenant.tensors import Shape
from cotenant.vision.preprocessing import Size

_STRIDES = (32, 64, 128)  # a network that joins levels of detail needs a multiple of its largest


def shapes_at(model: ImageModel, size: Size, role: str) -> dict[str, Shape]:
    """The shapes of the outputs for an input of `size`. `role` is how the model's flags begin."""
    try:
        return model.output_shapes(size)
    except (InputError, ModelError) as error:
        if model.input.size(None):
            raise
        cause, flag = f"{model.name} does not run at {size[0]}x{size[1]}", f"--{role}-input-size"
        for stride in _STRIDES:
            height, width = (-(-side // stride) * stride for side in size)
            with contextlib.suppress(InputError, ModelError):
                model.output_shapes((height, width))
                raise UsageError(
                    f"{cause}: its height and width must be multiples of {stride}. "
                    f"Give {flag} {height}x{width}."
                ) from error
        raise ModelError(
            f"{cause}. Give the size that it was trained on, with {flag} HxW."
        ) from error
