"""Rewrites a model for the ONNX parser of TensorRT 8.5, which lacks parts of opsets 15 to 18.

Only that parser should read the result, since its reductions have the form of opset 17.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from cotenant.graph.onnx_model import (
    Constants,
    OnnxModel,
    all_graphs,
    all_nodes,
    replace_all,
    subgraphs,
)

_STATISTIC = "/statistic"  # ends the name of each tensor that must be computed in fp32
# The settings that the parser does not look for, each with the value that it takes for granted.
_IGNORED: dict[str, dict[str, Any]] = {
    "Resize": {"antialias": 0, "axes": None, "keep_aspect_ratio_policy": b"stretch"},
    "ScatterElements": {"reduction": b"none"},
    "ScatterND": {"reduction": b"none"},
    "Split": {"num_outputs": None},  # it makes equal parts, and drops what is left over
}
MISREAD_BEFORE_10 = frozenset({"ScatterElements", "ScatterND"})  # by the parsers after 8.5 too


def for_old_parser(model: OnnxModel) -> OnnxModel:
    """With plain nodes for what it lacks, and with what it reads only from attributes there."""
    nodes = all_nodes(model.proto.graph)
    needs = (
        _is_layer_norm,
        _takes_axes_as_input,
        _is_part_of_shape,
        _lacks_kernel_shape,
        _counts_its_parts,
    )
    if not any(need(node) for node in nodes for need in needs):
        return model
    types = {}
    for graph in all_graphs(model.inferred_graph()):
        for value in (*graph.input, *graph.value_info, *graph.output):
            types[value.name] = value.type.tensor_type
        for weight in graph.initializer:
            described = onnx.helper.make_tensor_type_proto(weight.data_type, weight.dims)
            types[weight.name] = described.tensor_type
    proto = model.copy_of_proto()
    _rewrite(proto.graph, types, None)
    return OnnxModel(proto, model.name)


def misread_operators(rewritten: OnnxModel) -> frozenset[str]:
    """Those that the parser would take, and get wrong. It would reduce over every axis, say."""
    nodes = all_nodes(rewritten.proto.graph)
    return frozenset(
        node.op_type for node in nodes if _takes_axes_as_input(node) or _has_ignored(node)
    )


def is_statistic_name(name: str) -> bool:
    return name.endswith(_STATISTIC)


def _is_layer_norm(node: onnx.NodeProto) -> bool:
    """Only training reads the second and third outputs, so a node that has them is left."""
    return node.op_type == "LayerNormalization" and not any(node.output[1:])


def _takes_axes_as_input(node: onnx.NodeProto) -> bool:
    """ReduceSum has done so since opset 13, which the parser knows."""
    is_reduction = node.op_type.startswith("Reduce") and node.op_type != "ReduceSum"
    return is_reduction and any(node.input[1:])


def _is_part_of_shape(node: onnx.NodeProto) -> bool:
    return node.op_type == "Shape" and bool(node.attribute)


def _lacks_kernel_shape(node: onnx.NodeProto) -> bool:
    """The parser takes it from weights only if they are constant, and not from a Q/DQ node."""
    return node.op_type in ("Conv", "ConvTranspose") and "kernel_shape" not in _settings(node)


def _counts_its_parts(node: onnx.NodeProto) -> bool:
    return node.op_type == "Split" and "num_outputs" in _settings(node)


def _has_ignored(node: onnx.NodeProto) -> bool:
    if node.op_type == "Pad":
        return any(node.input[3:])  # its axes
    usual = _IGNORED.get(node.op_type, {})
    return any(_settings(node).get(name, value) != value for name, value in usual.items())


def _settings(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def _rewrite(
    graph: onnx.GraphProto, types: dict[str, onnx.TypeProto.Tensor], outer: Constants | None
) -> None:
    constants = Constants(graph, outer)
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        for inner in subgraphs(node):
            _rewrite(inner, types, constants)
        if _takes_axes_as_input(node) and node.input[1] in constants:
            axes = constants[node.input.pop()].ravel().tolist()
            if axes:
                node.attribute.append(onnx.helper.make_attribute("axes", axes))
        if _lacks_kernel_shape(node):
            sides = _sizes(types, node.input[1])[2:]
            if sides and all(sides):
                node.attribute.append(onnx.helper.make_attribute("kernel_shape", sides))
        if _counts_its_parts(node) and _divides_evenly(node, _sizes(types, node.input[0])):
            replace_all(node.attribute, [a for a in node.attribute if a.name != "num_outputs"])
        if _is_part_of_shape(node):
            nodes += _sliced_shape(node)
        else:
            nodes += _spelled_out(node, types) if _is_layer_norm(node) else [node]
    replace_all(graph.node, nodes)


def _sizes(types: dict[str, onnx.TypeProto.Tensor], name: str) -> list[int]:
    """With 0 for a size that is not known, and empty if the rank is not."""
    return [each.dim_value for each in types.get(name, onnx.TypeProto.Tensor()).shape.dim]


def _divides_evenly(split: onnx.NodeProto, sizes: list[int]) -> bool:
    length = sizes[_settings(split).get("axis", 0)] if sizes else 0
    return length > 0 and length % len(split.output) == 0


def _sliced_shape(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The parser would ignore `start` and `end`, and give the whole shape."""
    make, result = onnx.helper.make_node, node.output[0]
    ends = {"start": 0, "end": np.iinfo(np.int32).max} | _settings(node)
    nodes = [make("Shape", node.input, [f"{result}/whole"])]
    for name in "start", "end":
        value = onnx.numpy_helper.from_array(np.array([ends[name]], np.int64))
        nodes.append(make("Constant", [], [f"{result}/{name}"], value=value))
    return [*nodes, make("Slice", [each.output[0] for each in nodes], [result], node.name)]


def _spelled_out(
    node: onnx.NodeProto, types: dict[str, onnx.TypeProto.Tensor]
) -> list[onnx.NodeProto]:
    """The node itself, for the parser to refuse, if its type or its axes cannot be known."""
    settings = _settings(node)
    data, scale, bias = (*node.input, "")[:3]
    data_type, scale_type = (types.get(name, onnx.TypeProto.Tensor()) for name in (data, scale))
    element_type, axis = data_type.elem_type or scale_type.elem_type, settings.get("axis", -1)
    axes = list(range(axis, 0 if axis < 0 else len(data_type.shape.dim)))
    if not (element_type and axes):
        return [node]
    result = node.output[0]
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, inputs: list[str], step: str, **attributes: Any) -> str:
        name = f"{result}/{step}"
        nodes.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    # In fp16, the square of a deviation above 256 would overflow.
    values = add("Cast", [data], "values", to=TensorProto.FLOAT)
    mean = add("ReduceMean", [values], f"mean{_STATISTIC}", axes=axes)
    centred = add("Sub", [values, mean], f"centred{_STATISTIC}")
    squares = add("Mul", [centred, centred], f"squares{_STATISTIC}")
    variance = add("ReduceMean", [squares], f"variance{_STATISTIC}", axes=axes)
    small = onnx.numpy_helper.from_array(np.array([settings.get("epsilon", 1e-5)], np.float32))
    epsilon = add("Constant", [], "epsilon", value=small)
    guarded = add("Add", [variance, epsilon], f"guarded{_STATISTIC}")
    deviation = add("Sqrt", [guarded], f"deviation{_STATISTIC}")
    normalised = add("Div", [centred, deviation], f"normalised{_STATISTIC}")
    narrowed = add("Cast", [normalised], "narrowed", to=element_type)
    scaled = add("Mul", [narrowed, scale], "scaled")
    if bias:
        add("Add", [scaled, bias], "shifted")
    nodes[-1].output[0], nodes[-1].name = result, node.name or nodes[-1].name
    return nodes
