"""Reads the calibration that is given for one model, outside a pipeline."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cotenant.backends.options import LoadOptions
from cotenant.device.exchange import to_host
from cotenant.errors import InputError, UsageError
from cotenant.graph.agreement import HostTensors, cycled
from cotenant.graph.int8 import Quantised
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.int8.samples import MOST_GROUPS, Calibration, Sample, digest_of, evenly
from cotenant.models.int8.store import StoredCalibration, target_of
from cotenant.tensors import check_arrays, name_inputs
from cotenant.tools.array_files import ARRAY_FILES, is_path, read_arrays

_TRTEXEC_TABLE = b"TRT-"
_MOST_ITEMS, _INPUT_BYTES = 192, 32 << 20  # small inputs are cheap, so more of them are used


def with_calibration(options: LoadOptions) -> LoadOptions:
    """The options that calibrate the model once it is ONNX, if they ask for INT8."""
    if options.precision != "int8" or options.calibration is None:
        return options
    return dataclasses.replace(options, quantised=functools.partial(_quantise, options))


def check_calibration_is_used(options: LoadOptions) -> None:
    if options.calibration is not None and options.precision != "int8":
        raise UsageError("A calibration is only for the precision int8. Choose that, or omit it.")


def _quantise(options: LoadOptions, original: OnnxModel) -> Quantised:
    given = options.calibration
    parts = list(given) if isinstance(given, list | tuple) else [given]
    sets_by_part = list(map(_sets_of_inputs, parts))
    if parts and not any(sets_by_part):
        from cotenant.tools.picture_calibration import quantise_on_pictures  # it needs a decoder

        return quantise_on_pictures(original, options)
    if not all(sets_by_part):
        raise UsageError("A calibration is either pictures or arrays. Give only one of the kinds.")
    sets = evenly([each for part in sets_by_part for each in part], MOST_GROUPS)
    items = [item for each in sets for item in _items(original, each, len(sets))]
    calibration = Calibration([[Sample(item)] for item in items], f"{len(items)} given inputs")
    stored = StoredCalibration(original, target_of(options), digest_of(items))
    return stored.read_or_make(calibration)


def _sets_of_inputs(given: Any) -> list[Any]:
    """Arrays, or their files. There are none if `given` names pictures."""
    if not is_path(given):
        return [given] if isinstance(given, Mapping) or hasattr(given, "shape") else []
    path = Path(given).expanduser()
    if path.is_dir():
        return sorted(path.glob(ARRAY_FILES))
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_TRTEXEC_TABLE)) == _TRTEXEC_TABLE:
                raise UsageError(
                    f"{given} is a table from TensorRT's own calibrators, which it has given up. "
                    "Give the video, the images or the arrays that the table was made from."
                )
    return [path] if path.match(ARRAY_FILES) else []


def _items(model: OnnxModel, given: Any, set_count: int) -> Iterator[HostTensors]:
    """This set's share of the calls, each with the model's own batch. Only they are copied."""
    arrays = _arrays(model, read_arrays(given) if is_path(given) else given)
    lengths = {len(array) if array.ndim else None for array in arrays.values()}
    batches = {spec.shape[0] if spec.shape else None for spec in model.inputs}
    length = lengths.pop() if len(lengths) == len(batches) == 1 else None
    if length is None:  # its inputs have no batch in common
        yield _typed(model, arrays)
        return
    batch = batches.pop() or 1
    item_bytes = batch * sum(array[:1].nbytes for array in arrays.values())
    most = min(max(_INPUT_BYTES // max(item_bytes, 1), MOST_GROUPS), _MOST_ITEMS)
    for start in evenly(range(0, length, batch), max(most // set_count, 1)):
        item = {name: array[start : start + batch] for name, array in arrays.items()}
        yield _typed(model, cycled(item, batch))


def _arrays(model: OnnxModel, given: Any) -> HostTensors:
    """One item may come without its batch axis."""
    arrays = to_host(name_inputs(model.inputs, given))
    for spec in model.inputs:
        if arrays[spec.name].ndim == len(spec.shape) - 1:
            arrays[spec.name] = arrays[spec.name][None]
    return arrays


def _typed(model: OnnxModel, arrays: HostTensors) -> HostTensors:
    """float64 will do for float32, but bytes will not: they have yet to be pre-processed."""
    typed: Any = dict(arrays)
    for spec in model.inputs:
        if arrays[spec.name].dtype.kind == spec.dtype.kind:
            typed[spec.name] = arrays[spec.name].astype(spec.dtype, order="C")
    try:
        check_arrays(model.inputs, typed, {})
    except InputError as error:
        raise InputError(f"The calibration must be arrays that the model takes. {error}") from None
    for name, array in typed.items():
        if np.isnan(array).any():
            raise InputError(f"The calibration has NaN in {name!r}. Check its values.")
    return typed
