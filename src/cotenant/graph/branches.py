"""Replaces an `If` with one of its branches."""

from collections.abc import Mapping

import onnx

from cotenant.graph.onnx_model import OnnxModel, all_graphs, drop_unused, replace_all


def branch_for(condition: bool) -> str:
    return "then_branch" if condition else "else_branch"


def with_branches_taken(model: OnnxModel, conditions: Mapping[str, bool]) -> OnnxModel:
    """Each outermost `If` that reads one of `conditions` gives way to the branch that it takes."""
    proto = model.copy_of_proto()
    graph, nodes = proto.graph, []
    for node in graph.node:
        if node.op_type != "If" or node.input[0] not in conditions:
            nodes.append(node)
            continue
        wanted = branch_for(conditions[node.input[0]])
        branch = next(attribute.g for attribute in node.attribute if attribute.name == wanted)
        # The branches of two nodes may use the same names, which one graph cannot.
        _rename_tensors(branch, prefix=f"{node.output[0]}/")
        graph.initializer.extend(branch.initializer)
        nodes += branch.node
        for inner, outer in zip(branch.output, node.output, strict=True):
            nodes.append(onnx.helper.make_node("Identity", [inner.name], [outer]))
    replace_all(graph.node, nodes)
    drop_unused(graph)
    return OnnxModel(proto, model.name)


def _rename_tensors(branch: onnx.GraphProto, prefix: str) -> None:
    own = {name for node in branch.node for name in node.output if name}
    own.update(tensor.name for tensor in branch.initializer)

    def renamed(name: str) -> str:
        return prefix + name if name in own else name

    for graph in all_graphs(branch):
        for named in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            named.name = renamed(named.name)
        for node in graph.node:
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))
