"""Fixes a model's input shapes, and gives a model with a fixed batch another."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from numpy.typing import NDArray

from cotenant.errors import InputError
from cotenant.graph.onnx_model import (
    Constants,
    OnnxModel,
    allow_plain_weights,
    drop_unused,
    sort_nodes,
)
from cotenant.tensors import Shape, format_shape

# The operators that spell out a whole output shape, and the input that holds it.
_SHAPE_INPUT = {"Reshape": 1, "Resize": 3}


def batch_change(model: OnnxModel, shapes: Mapping[str, Shape]) -> tuple[int, int] | None:
    """The fixed batch and the one that `shapes` ask for, if they differ."""
    change = None
    for spec in model.inputs:
        shape = shapes.get(spec.name)
        if shape is None or spec.fits(shape):
            continue
        if not (shape and spec.shape and spec.shape[0] and spec.fits((spec.shape[0], *shape[1:]))):
            raise InputError(
                f"{model.name} takes {spec}, so it cannot be given {format_shape(shape)}. "
                "Only free dimensions and the batch can be chosen."
            )
        change = spec.shape[0], shape[0]
    return change


def with_shapes(model: OnnxModel, shapes: Mapping[str, Shape]) -> OnnxModel:
    """A change of a fixed batch is a guess at what the exporter meant, so check the result."""
    if all(shapes.get(spec.name, spec.shape) == spec.shape for spec in model.inputs):
        return model
    change = batch_change(model, shapes)
    proto = model.copy_of_proto()
    graph = proto.graph
    for value in graph.input:
        dims = value.type.tensor_type.shape.dim  # there are none if the rank is unknown
        for axis, size in enumerate(shapes.get(value.name, ())):
            dim = dims[axis] if axis < len(dims) else dims.add()
            if size:  # runtimes disagree on what a stated size of 0 means, so that stays free
                dim.dim_value = size
    for value in graph.output:
        dims = value.type.tensor_type.shape.dim
        if change and dims and dims[0].dim_value == change[0]:
            dims[0].dim_value = change[1]
    if change:
        for node, shape in _shapes_with_batch(graph, model, change[0]):
            shape[0] = change[1]
            node.input[_SHAPE_INPUT[node.op_type]] = _constant(graph, node, "shape", shape)
        _look_up_within_items(graph, change[0])
        _tidy(proto)
    return OnnxModel(proto, model.name)


def with_free_batch(model: OnnxModel, fixed: int) -> OnnxModel:
    """The model for any batch in place of `fixed`. This too is a guess, so check the result."""
    proto = model.copy_of_proto()
    graph = proto.graph
    names = {spec.name for spec in model.inputs + model.outputs}
    for value in (*graph.input, *graph.output):
        dims = value.type.tensor_type.shape.dim
        if value.name in names and dims and dims[0].dim_value == fixed:
            dims[0].dim_param = "batch"
    batched = next(spec.name for spec in model.inputs if spec.shape[:1] == (fixed,))
    inferred = model.inferred_graph()
    batch_first = {
        value.name
        for value in (*inferred.input, *inferred.value_info)
        if [dim.dim_value for dim in value.type.tensor_type.shape.dim[:1]] == [fixed]
    }
    for node, shape in _shapes_with_batch(graph, model, fixed):
        # A constant is best, since ONNX Runtime computes shapes on the CPU.
        if node.op_type == "Reshape" and (-1 not in shape or node.input[0] in batch_first):
            shape[0] = 0 if -1 in shape else -1
            del node.attribute[:]  # allowzero, with which 0 would not mean "as in the input"
            source = _constant(graph, node, "shape", shape)
        else:
            source = _shape_at_run_time(graph, node, batched, shape[1:])
        node.input[_SHAPE_INPUT[node.op_type]] = source
    _look_up_within_items(graph, fixed)
    _tidy(proto)
    return OnnxModel(proto, model.name)


def _shapes_with_batch(
    graph: onnx.GraphProto, model: OnnxModel, batch: int
) -> Iterator[tuple[onnx.NodeProto, NDArray[np.int64]]]:
    """The nodes whose constant output shape starts with `batch`, with a copy of that shape."""
    constants = Constants(graph)
    from_input = {spec.name for spec in model.inputs}
    for node in list(graph.node):
        # What is computed from a shape has no batch axis, though it depends on the input.
        if node.op_type == "Shape" or from_input.isdisjoint(node.input):
            continue
        from_input.update(node.output)
        position = _SHAPE_INPUT.get(node.op_type, len(node.input))
        if position >= len(node.input) or node.input[0] not in from_input:
            continue
        if node.input[position] in constants:
            shape = constants[node.input[position]].copy()
            if shape.size and shape[0] == batch:
                yield node, shape


def _look_up_within_items(graph: onnx.GraphProto, batch: int) -> None:
    """Mend `table[items, rows]`, with which YOLOv10 and YOLO26 pick the best of their candidates.

    PyTorch exports it as a lookup in the tables of all items laid end to end. With a batch of one,
    the offset of each item is lost, so that every item would get the rows of the first.
    """
    makers = {name: node for node in graph.node for name in node.output}
    for node in list(graph.node) if batch == 1 else ():
        flatten = makers.get(node.input[0]) if node.op_type == "Gather" else None
        if (
            flatten is None
            or flatten.op_type != "Flatten"
            or (_axis(flatten), _axis(node)) != (2, 0)
        ):
            continue
        ranking = makers.get(flatten.input[0])
        while ranking and ranking.op_type in ("Unsqueeze", "Expand", "Reshape"):
            ranking = makers.get(ranking.input[0])
        if ranking and ranking.op_type == "TopK":  # so the table has one column
            rows = f"{node.output[0]}/rebatched/rows"
            shape = _constant(graph, node, "rows", np.array([0, -1, 1], np.int64))
            graph.node.append(onnx.helper.make_node("Reshape", [node.input[1], shape], [rows]))
            inputs = [flatten.input[0], rows]
            node.CopyFrom(onnx.helper.make_node("GatherElements", inputs, node.output, axis=1))


def _axis(node: onnx.NodeProto) -> int:
    return next((each.i for each in node.attribute if each.name == "axis"), 0)


def _shape_at_run_time(
    graph: onnx.GraphProto, node: onnx.NodeProto, batched: str, rest: NDArray[np.int64]
) -> str:
    """The name of a new tensor that holds the batch of the input `batched`, and then `rest`."""
    whole, batch, shape = (f"{node.output[0]}/rebatched/{part}" for part in ("of", "size", "shape"))
    first = _constant(graph, node, "axis", np.zeros(1, np.int64))
    make = onnx.helper.make_node
    graph.node.append(make("Shape", [batched], [whole]))
    graph.node.append(make("Gather", [whole, first], [batch]))
    graph.node.append(
        make("Concat", [batch, _constant(graph, node, "rest", rest)], [shape], axis=0)
    )
    return shape


def _constant(
    graph: onnx.GraphProto, node: onnx.NodeProto, role: str, values: NDArray[np.int64]
) -> str:
    """Under a new name, since the old constant may be shared with a node that keeps it."""
    name = f"{node.output[0]}/{role}/{len(graph.initializer)}"
    graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return name


def _tidy(proto: onnx.ModelProto) -> None:
    allow_plain_weights(proto)
    del proto.graph.value_info[:]
    sort_nodes(proto.graph)
    drop_unused(proto.graph)
