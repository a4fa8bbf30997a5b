"""Keeps calibrated models in the cache."""

import io

import numpy as np
import onnx

from cotenant.backends.options import LoadOptions
from cotenant.cache import CacheEntry
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.graph.int8 import Quantised, Target
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.int8.samples import Calibration
from cotenant.models.int8.search import calibrate

_METHOD_VERSION = 4  # raise it when the same calibration would give another model


def target_of(options: LoadOptions) -> Target:
    is_on_cpu = options.backend != "tensorrt" and choose_device(options.device).device is CPU
    return "cpu" if is_on_cpu else "tensorrt"


class StoredCalibration:
    """`identity` stands for the calibration, so that it need not be read to be recognised."""

    def __init__(self, original: OnnxModel, target: Target, identity: object) -> None:
        self._original, self._target = original, target
        self._entry = CacheEntry.keyed("int8", _METHOD_VERSION, original.digest, target, identity)

    def read(self) -> Quantised | None:
        content = self._entry.read()
        return None if content is None else self._unpacked(content)

    def read_or_make(self, calibration: Calibration) -> Quantised:
        def make() -> bytes:
            return _packed(calibrate(self._original, calibration, self._target))

        return self._unpacked(self._entry.read_or_make(make))

    def _unpacked(self, content: bytes) -> Quantised:
        stored = np.load(io.BytesIO(content), allow_pickle=False)
        model = OnnxModel(onnx.load_from_string(stored["model"].tobytes()), self._original.name)
        example = {spec.name: stored[f"arr_{at}"] for at, spec in enumerate(model.inputs)}
        return Quantised(model, str(stored["note"]), example, bool(stored["is_judged_by_boxes"]))


def _packed(quantised: Quantised) -> bytes:
    np.savez(
        file := io.BytesIO(),
        *(quantised.example[spec.name] for spec in quantised.model.inputs),
        model=np.frombuffer(quantised.model.serialize(), np.uint8),
        note=quantised.note,
        is_judged_by_boxes=quantised.is_judged_by_boxes,
    )
    return file.getvalue()
