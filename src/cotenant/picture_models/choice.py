"""A stage's model, with what the user says of it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from cotenant.backends.options import Backend, LoadOptions, Precision
from cotenant.errors import UsageError
from cotenant.vision.labels import literal
from cotenant.vision.preprocessing import Color, Preprocessing, Resize, Size
from cotenant.writing import StrPath


@dataclass
class ModelChoice:
    """None leaves an option to the pipeline, or to what is usual for the model's family."""

    model: Any
    _: KW_ONLY
    device: str | None = None
    backend: Backend | None = None
    precision: Precision | None = None
    trust_code: bool | None = None
    plugins: Sequence[StrPath] | None = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    input_size: Size | None = None  # height and width, for a model that takes any
    color: Color | None = None
    pixel_range: float | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    resize: Resize | None = None

    def __post_init__(self) -> None:
        size = self.input_size
        if size is not None and not (len(size) == 2 and min(size) > 0 and max(size) <= 8192):
            raise UsageError(f"An input size is a height and a width from 1 to 8192, not {size}.")

    def load_options(self, defaults: LoadOptions) -> LoadOptions:
        return defaults.updated(self._given(LoadOptions))

    def preprocessing(self, usual: Preprocessing, metadata: Mapping[str, Any]) -> Preprocessing:
        """The user's word goes before the model's own, and that before what is usual."""
        if metadata.get("task") == "classify":
            is_square = len(set(literal(metadata, "imgsz") or ())) < 2
            usual = Preprocessing(resize="center-crop" if is_square else "stretch")
        own = {key: literal(metadata, key) for key in ("mean", "std") if key in metadata}
        stated = own | self._given(Preprocessing)
        for key in stated.keys() & {"mean", "std"}:
            if np.size(stated[key]) == 1:  # as a grey model has it
                stated[key] = tuple(np.repeat(stated[key], 3).tolist())
        return dataclasses.replace(usual, **stated)

    def knows_pixels(self, metadata: Mapping[str, Any]) -> bool:
        """Whether the user or the model has said what values it takes."""
        return self.pixel_range is not None or "mean" in metadata

    def _given(self, options: Any) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name, None) for each in dataclasses.fields(options)}
        return {name: value for name, value in values.items() if value is not None}
