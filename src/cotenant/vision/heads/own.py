"""A head that the user wrote."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cotenant.device.exchange import Tensors
from cotenant.device.stream import CPU, Stream
from cotenant.errors import UsageError, check_choice
from cotenant.vision.heads.head import Head, Signature
from cotenant.vision.nms import Candidates
from cotenant.vision.preprocessing import Preprocessing, Size

_FIGURES = {"keypoints": "keypoints", "angles": "corners", "prototypes": "polygons"}  # by key
_KEYS = ("boxes", "scores", "class_ids", "landmarks", "mask_weights", *_FIGURES)


class OwnHead(Head):
    """Calls `function(outputs, (height, width))`, and checks the dict of arrays that it returns."""

    family = "a head of your own"
    preprocessing = Preprocessing()

    def __init__(self, signature: Signature, function: Callable[..., Any]) -> None:
        self._function = function
        blank: Tensors = {
            name: np.zeros(shape, np.float32) for name, shape in signature.outputs.items()
        }
        with np.errstate(all="ignore"):
            trial = self.decode(blank, signature.input_size, CPU.stream())
        self.class_count = trial.scores.shape[2] if trial.class_ids is None else None
        self.landmark_count = 0 if trial.landmarks is None else trial.landmarks.shape[2]
        given = [key for key in _FIGURES if getattr(trial, key) is not None]
        self.figures = tuple(_FIGURES[key] for key in given)

    @classmethod
    def can_read(cls, signature: Signature) -> bool:
        return True

    def decode(self, outputs: Tensors, size: Size, stream: Stream) -> Candidates:
        returned = self._function(outputs, size)
        if not isinstance(returned, Mapping) or not {"boxes", "scores"} <= returned.keys():
            raise UsageError("A head must return a dict with 'boxes' and 'scores'.")
        for key in returned:
            check_choice("result of a head", key, _KEYS)
        if ("mask_weights" in returned) != ("prototypes" in returned):
            raise UsageError("For masks, a head must return both 'mask_weights' and 'prototypes'.")
        arrays = {key: stream.xp.asarray(array) for key, array in returned.items()}
        shapes = {key: array.shape for key, array in arrays.items()}
        if arrays["scores"].ndim == 2:
            arrays["scores"] = arrays["scores"][..., None]
        # The kernel that reads these trusts their shapes.
        rows = arrays["boxes"].shape[:2]
        channels, height, width = (*shapes.get("prototypes", ())[1:], 0, 0, 0)[:3]
        wanted = {
            "boxes": (*rows, 4),
            "scores": (*rows, 1 if "class_ids" in arrays else max(arrays["scores"].shape[-1], 1)),
            "class_ids": rows,
            "landmarks": (*rows, *shapes.get("landmarks", ())[2:3], 2),
            "keypoints": (*rows, *shapes.get("keypoints", ())[2:3], 3),
            "angles": rows,
            "mask_weights": (*rows, channels),
            "prototypes": (*rows[:1], channels, max(height, 1), max(width, 1)),
        }
        if len(rows) != 2 or any(array.shape != wanted[key] for key, array in arrays.items()):
            raise UsageError(
                f"The head returned the shapes {shapes}. For B pictures of N candidates, return "
                "boxes [B, N, 4]; scores [B, N, classes], or scores and class_ids [B, N]; and "
                "perhaps landmarks [B, N, points, 2], keypoints [B, N, points, 3], angles [B, N], "
                "or mask_weights [B, N, M] with prototypes [B, M, height, width]."
            )
        return Candidates(**arrays)
