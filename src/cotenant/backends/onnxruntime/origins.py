"""Traces each node of ONNX Runtime's optimised graph back to the nodes that the model has.

A fused node has a name of ONNX Runtime's making, but it still writes a tensor of the model's.
It stands for the node that wrote that tensor, and for all before it that no other stands for.
"""

import collections
import re

import onnx

from cotenant.graph.nodes import working_nodes
from cotenant.graph.onnx_model import names_read

# A node that was moved to the CPU's blocked layout renames its tensor, and is named after it.
_BLOCKED = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")
_WIDENED = "InsertedPrecisionFreeCast_"  # before a tensor of fp16 that the CPU computes in fp32
_ONLY_MOVE_DATA = ("ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost")


class Origins:
    """For one graph: the model's own, a branch or a loop's body."""

    def __init__(self, original: onnx.GraphProto, optimised: onnx.GraphProto) -> None:
        self._original = list(original.node)
        self._producer = {name: i for i, node in enumerate(original.node) for name in node.output}
        self._named = {node.name: index for index, node in enumerate(original.node) if node.name}
        self._readers = collections.defaultdict(list)
        for index, node in enumerate(original.node):
            for name in names_read(node):
                self._readers[name].append(index)
        self._working = {name for node in working_nodes(original) for name in node.output}
        self.optimised = {node.name: node for node in optimised.node}
        ends: dict[str, list[int]] = {}
        claimed: set[int] = set()
        for node in optimised.node:
            ends[node.name] = [index for index in self._ends_of(node) if index not in claimed]
            claimed.update(ends[node.name])
        self._held = {name: self._claim(indices, claimed) for name, indices in ends.items()}

    def nodes_of(self, name: str) -> list[onnx.NodeProto]:
        """It is empty for a node that ONNX Runtime has added."""
        return [self._original[index] for index in self._held.get(name, ())]

    def inside(self, name: str) -> dict[str, "Origins"]:
        """For each branch or body of the node, by the name of its attribute."""
        if name not in self.optimised:
            return {}
        theirs = {a.name: a.g for a in self.optimised[name].attribute if a.HasField("g")}
        ours = {a.name: a.g for n in self.nodes_of(name) for a in n.attribute if a.HasField("g")}
        return {key: Origins(ours.get(key, graph), graph) for key, graph in theirs.items()}

    def _ends_of(self, node: onnx.NodeProto) -> list[int]:
        """The model's nodes whose results it gives."""
        if node.op_type in _ONLY_MOVE_DATA or (node.op_type == "Cast" and _WIDENED in node.name):
            return []
        written = [name.removeprefix(_WIDENED) for name in node.output if name]
        if ends := [self._producer[name] for name in written if name in self._producer]:
            return ends
        if (tensor := _BLOCKED.sub("", node.name).removeprefix(_WIDENED)) in self._producer:
            return [self._with_what_follows(self._producer[tensor], node)]
        # Some fusions add their own name to that of a node, as in "mul/QuickGeluFusion/".
        name = node.name
        while name and name not in self._named:
            name = name.rpartition("/")[0]
        return [self._with_what_follows(self._named[name], node)] if name else []

    def _with_what_follows(self, end: int, fused: onnx.NodeProto) -> int:
        """A convolution or a product may take in a sum and an activation after it is named."""
        has_sum = (fused.op_type, len(fused.input)) in (("Conv", 4), ("Gemm", 3))
        taken_in = ["Add"] if has_sum and self._original[end].op_type != "Gemm" else []
        taken_in += [a.s.decode() for a in fused.attribute if a.name == "activation"]
        for operator in taken_in:
            readers = self._readers[self._original[end].output[0]]
            if len(readers) == 1 and self._original[readers[0]].op_type == operator:
                end = readers[0]
        return end

    def _claim(self, ends: list[int], claimed: set[int]) -> list[int]:
        held, waiting = set(ends), list(ends)
        while waiting:
            for name in self._working.intersection(self._original[waiting.pop()].input):
                if (earlier := self._producer[name]) not in claimed:
                    claimed.add(earlier)
                    held.add(earlier)
                    waiting.append(earlier)
        return sorted(held)
