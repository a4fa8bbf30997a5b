"""Protobuf cannot serialise over 2 GB, so a larger model's weights are kept apart."""

import math
from pathlib import Path
from typing import Any

import onnx

from cotenant.graph.external_weights import stored_tensors

MOST_BYTES = 2**31 - 2**26  # of weights, which leaves room for the graph
_SMALLEST_APART = 1024  # values; shape inference reads the smaller tensors
_ALIGNMENT_BYTES = 2**16  # so that ONNX Runtime can map each weight rather than read it


def is_large(proto: onnx.ModelProto) -> bool:
    return sum(map(_size_bytes, stored_tensors(proto))) > MOST_BYTES


def without_weights(proto: onnx.ModelProto, location: str = "") -> onnx.ModelProto:
    """A copy that says that its larger weights are in the file `location`."""
    graph = onnx.GraphProto(**_fields(proto.graph, without="initializer"))
    offset = 0
    for tensor in proto.graph.initializer:
        if not is_kept_apart(tensor):
            graph.initializer.append(tensor)
            continue
        length = len(tensor.raw_data)
        entry = graph.initializer.add(
            name=tensor.name, data_type=tensor.data_type, dims=tensor.dims
        )
        entry.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": length}.items():
            entry.external_data.add(key=key, value=str(value))
        offset += length + -length % _ALIGNMENT_BYTES
    return onnx.ModelProto(**_fields(proto, without="graph"), graph=graph)


def is_kept_apart(tensor: onnx.TensorProto) -> bool:
    return tensor.HasField("raw_data") and math.prod(tensor.dims) >= _SMALLEST_APART


def write_weights(proto: onnx.ModelProto, path: Path) -> None:
    """The file that `without_weights` refers to."""
    with path.open("wb") as file:
        for tensor in filter(is_kept_apart, proto.graph.initializer):
            file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
            file.write(tensor.raw_data)


def weights_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _size_bytes(tensor: onnx.TensorProto) -> int:
    if tensor.data_type == onnx.TensorProto.UNDEFINED:  # an attribute that is no tensor
        return 0
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _fields(message: Any, *, without: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != without}
