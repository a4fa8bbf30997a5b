"""What a graph shows of how its model is to be fed and read."""

from collections.abc import Iterator

import onnx

from cotenant.graph.onnx_model import Constants, OnnxModel, drop_unused

_CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "FusedConv", "QLinearConv"})
_LAYERS = _CONVOLUTIONS | {"Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"}
_FEWEST_LAYERS = 4
_ACTIVATIONS = frozenset(
    {"Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu"}
    | {"Relu", "Selu", "Sigmoid", "Softplus", "Tanh"}
)
_KEEP_VALUES = frozenset(
    {"Cast", "DequantizeLinear", "Dropout", "Flatten", "Identity", "QuantizeLinear", "Reshape"}
    | {"Squeeze", "Transpose", "Unsqueeze"}
)


def suppresses_boxes(model: OnnxModel) -> bool:
    return any(_is_suppression(node) for node in model.proto.graph.node)


def first_layer(model: OnnxModel) -> OnnxModel | None:
    """The graph up to the activation that follows its first convolution, without that.

    None for a graph of so few layers that it was hardly trained, and so shows nothing.
    """
    if sum(node.op_type in _LAYERS for node in model.proto.graph.node) < _FEWEST_LAYERS:
        return None
    convolved: set[str] = set()
    for node in model.proto.graph.node:
        if node.op_type in _ACTIVATIONS and node.input[0] in convolved:
            return _up_to(model, node.input[0])
        if node.op_type in _CONVOLUTIONS or convolved.intersection(node.input):
            convolved.update(node.output)
    return None


def before_first_convolution(model: OnnxModel) -> OnnxModel | None:
    """The part of the graph that prepares its picture, which may be no part at all."""
    nodes = (node for node in model.proto.graph.node if node.op_type in _CONVOLUTIONS)
    return next((_up_to(model, node.input[0]) for node in nodes), None)


def last_operators(model: OnnxModel, output: str) -> Iterator[str]:
    """Those that make an output, from the last one back, less any that only move values."""
    graph = model.proto.graph
    constants, makers = Constants(graph), {n: node for node in graph.node for n in node.output}
    while node := makers.get(output):
        if node.op_type not in _KEEP_VALUES:
            yield node.op_type
        output = next((name for name in node.input if name not in constants), "")


def class_count(model: OnnxModel) -> int | None:
    """Among how many classes a detector chooses, if it gives only the number of its choice."""
    graph = model.proto.graph
    constants, ranks = Constants(graph), _top_k_indices(graph)
    for node in reversed(graph.node):
        # The best of all pairs of a box and a class, parted again by division.
        if node.op_type in ("Div", "Mod") and node.input[0] in ranks and node.input[1] in constants:
            return int(constants[node.input[1]].max())
        if node.op_type == "ArgMax":
            axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
            return _length(model, node.input[0], axis)
        if _is_suppression(node):
            count = _length(model, node.input[1], 1 if node.op_type == "NonMaxSuppression" else 2)
            if count != 1:  # or else the class was chosen before
                return count
    return None


def _is_suppression(node: onnx.NodeProto) -> bool:
    return node.op_type == "NonMaxSuppression" or "NMS" in node.op_type


def _top_k_indices(graph: onnx.GraphProto) -> set[str]:
    names: set[str] = set()
    for node in graph.node:
        if node.op_type == "TopK":
            names.add(node.output[1])
        elif node.op_type in _KEEP_VALUES and node.input[0] in names:
            names.add(node.output[0])
    return names


def _length(model: OnnxModel, name: str, axis: int) -> int | None:
    dims = _up_to(model, name).inferred_graph(data_prop=True).output[0].type.tensor_type.shape.dim
    return (dims[axis].dim_value or None) if -len(dims) <= axis < len(dims) else None


def _up_to(model: OnnxModel, name: str) -> OnnxModel:
    """With the one output `name`, as float32."""
    proto, output = model.copy_of_proto(), f"{name}/as_float"
    kind = onnx.TensorProto.FLOAT
    proto.graph.node.append(onnx.helper.make_node("Cast", [name], [output], to=kind))
    del proto.graph.output[:]
    proto.graph.output.append(onnx.helper.make_tensor_value_info(output, kind, None))
    drop_unused(proto.graph)
    return OnnxModel(proto, model.name)
