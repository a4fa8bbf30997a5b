"""Makes a model of each distinct block of a graph, with the inputs that the block really gets."""

import itertools
import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from cotenant.backends.onnxruntime.tensor_values import values_of
from cotenant.graph.agreement import HostTensors
from cotenant.graph.blocks import Block, blocks_of
from cotenant.graph.branches import branch_for, with_branches_taken
from cotenant.graph.nodes import is_heavy, module_of, title_of
from cotenant.graph.onnx_model import OnnxModel, allow_plain_weights, names_read


@dataclass(frozen=True)
class Cutting:
    """The first of some blocks that differ only in the values of their weights."""

    model: OnnxModel
    inputs: HostTensors
    blocks: Sequence[Block]  # all that it stands for

    @property
    def kind(self) -> str:
        return self.blocks[0].kind

    @property
    def place(self) -> str:
        """Where its blocks are in the model, such as "layers.*.self_attn"."""
        first, *others = (_place_of(block) for block in self.blocks)
        if not others:
            return first
        split = [re.split(r"(\d+)", place) for place in (first, *others)]
        if any(pieces[::2] != split[0][::2] for pieces in split):
            return f"{first}, and others"
        return "".join(same[0] if len(set(same)) == 1 else "*" for same in zip(*split, strict=True))


def without_branches(model: OnnxModel, inputs: HostTensors) -> tuple[OnnxModel, dict[str, str]]:
    """The graph that runs on these inputs, and the branch that each `If` with heavy work takes."""
    taken: dict[str, str] = {}
    while choices := [n for n in model.proto.graph.node if n.op_type == "If" and is_heavy(n)]:
        values = values_of(model, inputs, [node.input[0] for node in choices])
        conditions = {name: bool(value.item()) for name, value in values.items()}
        taken |= {title_of(node): branch_for(conditions[node.input[0]]) for node in choices}
        model = with_branches_taken(model, conditions)
    return model, taken


def cut(model: OnnxModel, inputs: HostTensors) -> list[Cutting]:
    """The whole model is run once on the CPU, to learn what passes between its blocks."""
    graph = model.proto.graph
    blocks = blocks_of(graph)
    outermost = {name for node in graph.node for name in node.output}
    outermost.update(inputs, (tensor.name for tensor in graph.initializer))
    reads = [_read_from_outside(block, outermost) for block in blocks]
    wanted = {name for names in reads for name in names} | {each.name for each in graph.output}
    values = values_of(model, inputs, wanted)
    changing = {name for block in blocks for node in block.nodes for name in node.output}
    changing.update(inputs)

    alike: dict[Hashable, list[int]] = {}
    for index, (block, names) in enumerate(zip(blocks, reads, strict=True)):
        alike.setdefault(_form(block, names, values, changing), []).append(index)
    cuttings = []
    for indices in alike.values():
        block, names = blocks[indices[0]], reads[indices[0]]
        given = {name: values[name] for name in names if name in changing}
        weights = {name: values[name] for name in names if name not in changing}
        made = (name for node in block.nodes for name in node.output)
        results = {name: values[name] for name in made if name in wanted}
        if results:  # an exporter may leave nodes that nothing reads
            part = _as_model(block, model, given, weights, results)
            cuttings.append(Cutting(part, given, [blocks[index] for index in indices]))
    return cuttings


def behind_a_switch(cutting: Cutting) -> Cutting:
    """With a `Where` before its smallest input of floats, which passes that input on as it is."""
    sizes = {n: a.size for n, a in cutting.inputs.items() if a.dtype.kind == "f" and a.size}
    if not sizes:
        return cutting
    name = min(sizes, key=sizes.__getitem__)
    proto, given, switch = cutting.model.copy_of_proto(), f"{name}/given", f"{name}/switch"
    inputs = {given if each == name else each: array for each, array in cutting.inputs.items()}
    inputs[switch] = np.ones(inputs[given].shape, bool)
    del proto.graph.input[:]
    proto.graph.input.extend(_value_like(each, array) for each, array in inputs.items())
    blank = onnx.numpy_helper.from_array(np.zeros((), inputs[given].dtype), f"{name}/blank")
    proto.graph.initializer.append(blank)
    proto.graph.node.insert(0, onnx.helper.make_node("Where", [switch, given, blank.name], [name]))
    return Cutting(OnnxModel(proto, cutting.model.name), inputs, cutting.blocks)


def _read_from_outside(block: Block, outermost: Collection[str]) -> list[str]:
    made = {name for node in block.nodes for name in node.output}
    read = dict.fromkeys(name for node in block.nodes for name in names_read(node))
    return [name for name in read if name in outermost and name not in made]


def _form(
    block: Block, reads: Sequence[str], values: HostTensors, changing: Collection[str]
) -> Hashable:
    """All that decides a block's time. It leaves out the names, and the values of weights."""
    known: dict[str, Hashable] = {}
    numbers = itertools.count()
    for name in reads:
        value = values[name]
        if name in changing:
            known[name] = next(numbers), value.dtype, value.shape
        else:
            is_sizes = value.dtype == "int64"  # or axes, or indices
            known[name] = value.dtype, value.shape, value.tobytes() if is_sizes else None
    steps = []
    for node in block.nodes:
        attributes = tuple(each.SerializeToString() for each in node.attribute)
        steps.append((node.op_type, attributes, tuple(map(known.get, node.input))))
        known.update(zip(node.output, numbers, strict=False))
    return tuple(steps)


def _as_model(
    block: Block, whole: OnnxModel, inputs: HostTensors, weights: HostTensors, results: HostTensors
) -> OnnxModel:
    def declared(arrays: HostTensors) -> list[onnx.ValueInfoProto]:
        return [_value_like(name, array) for name, array in arrays.items()]

    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    proto = onnx.helper.make_model(
        onnx.helper.make_graph(block.nodes, "part", declared(inputs), declared(results), tensors),
        ir_version=whole.proto.ir_version,
        opset_imports=whole.proto.opset_import,
        functions=whole.proto.functions,
    )
    allow_plain_weights(proto)
    return OnnxModel(proto, f"the {block.kind} of {whole.name}")


def _value_like(name: str, array: NDArray[Any]) -> onnx.ValueInfoProto:
    """Runtimes disagree on what a stated size of 0 means, so such a dimension is left free."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, [size or None for size in array.shape])


def _place_of(block: Block) -> str:
    """The module that holds its heavy nodes, or else their own names."""
    nodes = list(filter(is_heavy, block.nodes)) or block.nodes
    paths = [module.split(".") for module in map(module_of, nodes) if module]
    if not paths:
        return " to ".join(dict.fromkeys([title_of(nodes[0]), title_of(nodes[-1])]))
    levels = zip(*paths, strict=False)
    shared = [names[0] for names in itertools.takewhile(lambda n: len(set(n)) == 1, levels)]
    if shared and not shared[-1].isdecimal():
        return ".".join(shared)
    # A layer's number alone does not say which of its blocks is meant.
    children = dict.fromkeys(path[len(shared)] for path in paths if len(path) > len(shared))
    return ".".join(filter(None, [*shared, ", ".join(children)]))
