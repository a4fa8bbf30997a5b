"""Cuts a graph into parts that take turns between TensorRT and ONNX Runtime."""

from collections.abc import Set
from dataclasses import dataclass

import onnx

from cotenant.errors import ModelError
from cotenant.graph.onnx_model import (
    DATA_DEPENDENT,
    OnnxModel,
    allow_plain_weights,
    drop_unused,
    names_read,
)
from cotenant.graph.precision import HAVE_WEIGHTS


@dataclass(frozen=True)
class Part:
    model: OnnxModel
    is_for_tensorrt: bool
    node_indices: frozenset[int]  # in the whole graph


def split(model: OnnxModel, refused: Set[int]) -> list[Part]:
    """As few parts as there can be, in running order, with the `refused` nodes not for TensorRT."""
    nodes = model.proto.graph.node
    refused = set(refused)
    while True:
        turns = _turns(model, refused)
        # An engine with no heavy work would cost a build and a launch, and gain nothing.
        idle = [
            indices
            for turn, indices in turns.items()
            if turn % 2 == 0 and not any(nodes[each].op_type in HAVE_WEIGHTS for each in indices)
        ]
        if not idle:
            break
        refused.update(*idle)
    types = _value_types(model)
    return [
        Part(_extract(model, turns, turn, types), turn % 2 == 0, frozenset(turns[turn]))
        for turn in sorted(turns)
    ]


def _turns(model: OnnxModel, refused: Set[int]) -> dict[int, list[int]]:
    """Each node takes the earliest turn that it can. Even turns are TensorRT's.

    Nodes that do not depend on the inputs take none: each part that needs them has a copy.
    """
    ready_at = dict.fromkeys((spec.name for spec in model.inputs), 0)
    unsized: set[str] = set()
    turns: dict[int, list[int]] = {}
    for index, node in enumerate(model.proto.graph.node):
        read = [name for name in names_read(node) if name in ready_at]
        if not read:
            continue
        is_unsized = node.op_type in DATA_DEPENDENT or not unsized.isdisjoint(read)
        if is_unsized:
            unsized.update(node.output)
        turn = max(ready_at[name] for name in read)
        turn += turn % 2 != (is_unsized or index in refused)
        ready_at.update(dict.fromkeys(filter(None, node.output), turn))
        turns.setdefault(turn, []).append(index)
    return turns


def _value_types(model: OnnxModel) -> dict[str, onnx.ValueInfoProto]:
    graph = model.inferred_graph(data_prop=True)
    values = (*graph.value_info, *graph.input, *graph.output)
    return {value.name: value for value in values if value.type.tensor_type.elem_type}


def _extract(
    model: OnnxModel, turns: dict[int, list[int]], turn: int, types: dict[str, onnx.ValueInfoProto]
) -> OnnxModel:
    whole = model.proto.graph
    theirs = {index for other, indices in turns.items() if other != turn for index in indices}
    ours = [whole.node[index] for index in turns[turn]]
    outside = {name for index in theirs for name in whole.node[index].output}
    outside.update(spec.name for spec in model.inputs)
    needed = {name for index in theirs for name in names_read(whole.node[index])}
    needed.update(spec.name for spec in model.outputs)
    inputs = dict.fromkeys(name for node in ours for name in names_read(node) if name in outside)
    outputs = [name for node in ours for name in node.output if name in needed]
    if untyped := [name for name in (*inputs, *outputs) if name not in types]:
        raise ModelError(f"it cannot be cut at {untyped[0]!r}, whose type is unknown")

    graph = onnx.helper.make_graph(
        [node for index, node in enumerate(whole.node) if index not in theirs],
        whole.name,
        [types[name] for name in inputs],
        [types[name] for name in outputs],
        whole.initializer,
    )
    drop_unused(graph)
    proto = onnx.helper.make_model(
        graph,
        ir_version=model.proto.ir_version,
        opset_imports=model.proto.opset_import,
        functions=model.proto.functions,
    )
    allow_plain_weights(proto)
    return OnnxModel(proto, f"part of {model.name}")
