"""The weights that an ONNX model keeps in other files."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from cotenant.errors import ModelError


def stored_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body in (proto.graph, *proto.functions):
        yield from _tensors(body)


def external_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return filter(uses_external_data, stored_tensors(proto))


def location_of(tensor: onnx.TensorProto) -> str:
    return {entry.key: entry.value for entry in tensor.external_data}.get("location", "")


def read_external_weights(proto: onnx.ModelProto, path: Path) -> None:
    """ONNX follows no links, since one could make any file of the user's a weight.

    A cache keeps a model and its weights as links into one folder, so those are followed here.
    """
    folders = path.parent.resolve(), path.resolve().parent
    for tensor in external_tensors(proto):
        location = location_of(tensor)
        start = f"{path} keeps its weights in {location!r}, which"
        try:
            real = Path(os.path.realpath(path.parent / location, strict=True))
            folder = next(filter(real.is_relative_to, folders), None)
            if folder is None:
                raise ModelError(
                    f"{start} leads out of the model's folder, to {real}. "
                    f"If you trust that file, copy it into {path.parent}."
                )
            for entry in tensor.external_data:
                if entry.key == "location":
                    entry.value = real.relative_to(folder).as_posix()
            load_external_data_for_tensor(tensor, str(folder))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            cause = str(getattr(error, "strerror", error)).rstrip(".")
            raise ModelError(
                f"{start} cannot be read: {cause}. Put a whole copy of that file beside it."
            ) from error
        tensor.data_location = onnx.TensorProto.DEFAULT  # older versions of ONNX leave these
        del tensor.external_data[:]


def _tensors(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    yield from getattr(body, "initializer", ())
    for attribute in (attribute for node in body.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)
