"""What a node is called, and which nodes do a model's real work."""

import re
from collections.abc import Sequence

import onnx

from cotenant.graph.onnx_model import names_read, subgraphs

ATTENTIONS = frozenset({"Attention", "GroupQueryAttention", "MultiHeadAttention"})
CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "ConvTranspose", "FusedConv", "QLinearConv"})
PRODUCTS = frozenset(
    {"Einsum", "FusedMatMul", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits", "QLinearMatMul"}
)
RECURRENCES = frozenset({"GRU", "LSTM", "RNN"})
_HEAVY = ATTENTIONS | CONVOLUTIONS | PRODUCTS | RECURRENCES
SCOPES_KEY = "pkg.torch.onnx.name_scopes"  # like "['', 'layers.0', 'layers.0.fc1', 'linear']"


def title_of(node: onnx.NodeProto) -> str:
    """A node without a name is known by its result."""
    return node.name or next(filter(None, node.output), node.op_type)


def module_of(node: onnx.NodeProto) -> str:
    """The module that it was exported from, such as "layers.0.fc1". It is empty if unknown."""
    for entry in getattr(node, "metadata_props", ()):  # older versions of ONNX have none
        if entry.key == SCOPES_KEY and len(scopes := re.findall("'([^']*)'", entry.value)) > 1:
            return scopes[-2]
    return node.name.rpartition("/")[0].strip("/").replace("/", ".")


def is_heavy(node: onnx.NodeProto) -> bool:
    """Whether it multiplies matrices or convolves, itself or in a branch or a loop's body."""
    inner = (each for graph in subgraphs(node) for each in graph.node)
    return node.op_type in _HEAVY or any(map(is_heavy, inner))


def working_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """All but those whose results follow from the weights and the inputs' shapes alone."""
    settled = {tensor.name for tensor in graph.initializer}
    working = []
    for node in graph.node:
        is_settled = node.op_type in ("Shape", "Size") or settled.issuperset(names_read(node))
        # A backend takes these to say which type the next node computes in, and keeps them.
        if is_settled and node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            settled.update(node.output)
        else:
            working.append(node)
    return working


def principal(nodes: Sequence[onnx.NodeProto]) -> onnx.NodeProto:
    """Of nodes that were fused, the one to call them by."""
    return next(filter(is_heavy, nodes), nodes[-1])
