"""Finds a model's blocks, such as an attention or a feed-forward, from its wiring alone.

The trunk is the path through the graph that has the most heavy nodes. It is cut wherever no skip
connection passes round it, so a residual block stays whole. Names play no part, since many files
have none that mean anything.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from cotenant.graph.nodes import (
    ATTENTIONS,
    CONVOLUTIONS,
    PRODUCTS,
    RECURRENCES,
    is_heavy,
    working_nodes,
)
from cotenant.graph.onnx_model import names_read

# A skip past more heavy nodes than this serves distant blocks, as a mask does, and is cut too.
_LONGEST_RESIDUAL = 8


@dataclass(frozen=True)
class Block:
    kind: str
    nodes: Sequence[onnx.NodeProto]  # in running order


def blocks_of(graph: onnx.GraphProto) -> list[Block]:
    """Each working node is in exactly one of them."""
    nodes = working_nodes(graph)
    if not nodes:
        return []
    producer = {name: index for index, node in enumerate(nodes) for name in node.output}
    sources = [{producer[name] for name in names_read(n) if name in producer} for n in nodes]
    heavy = [is_heavy(node) for node in nodes]
    trunk = _trunk(sources, heavy)
    inputs = {value.name for value in graph.input} - {each.name for each in graph.initializer}
    fed = inputs.intersection(names_read(nodes[trunk[0]]))
    starters = {index for index, node in enumerate(nodes) if not fed.isdisjoint(names_read(node))}
    stretches = _with_light_ones_joined(_stretches(trunk, sources, heavy, starters), heavy)
    members: list[list[onnx.NodeProto]] = [[] for _ in stretches]
    for node, place in zip(nodes, _places(stretches, sources), strict=True):
        members[place].append(node)
    return [Block(_kind(each, place, len(members)), each) for place, each in enumerate(members)]


def _trunk(sources: Sequence[set[int]], heavy: Sequence[bool]) -> list[int]:
    """Here and below, a node is its index, and its `sources` are the nodes that it reads."""
    lengths: list[tuple[int, int]] = []  # of the best path to each node: heavy nodes, and all
    for earlier, is_one in zip(sources, heavy, strict=True):
        heavy_count, count = max((lengths[each] for each in earlier), default=(0, 0))
        lengths.append((heavy_count + is_one, count + 1))
    path = [max(range(len(sources)), key=lengths.__getitem__)]
    while earlier := sources[path[-1]]:
        path.append(max(sorted(earlier), key=lengths.__getitem__))
    return path[::-1]


def _stretches(
    trunk: Sequence[int], sources: Sequence[set[int]], heavy: Sequence[bool], starters: set[int]
) -> list[list[int]]:
    """The trunk, cut wherever it can be. `starters` read the input that the trunk starts from."""
    step_of = {index: step for step, index in enumerate(trunk)}
    heavy_before = [0, *itertools.accumulate(heavy[index] for index in trunk)]
    # A skip is known by the step before which it leaves the trunk, and by its own first node.
    skips_into: list[set[tuple[int, int]]] = []
    last_return: dict[tuple[int, int], int] = {}
    for index, earlier in enumerate(sources):
        skips = {(0, index)} if index in starters else set()
        for each in earlier:
            skips |= {(step_of[each] + 1, index)} if each in step_of else skips_into[each]
        if index in step_of:
            last_return.update(dict.fromkeys(skips, step_of[index]))
        skips_into.append(skips)
    bypassed = {
        step
        for (start, _), end in last_return.items()
        if heavy_before[end] - heavy_before[start] <= _LONGEST_RESIDUAL
        for step in range(start + 1, end + 1)
    }
    cuts = [step for step in range(len(trunk) + 1) if step not in bypassed]
    return [list(trunk[start:end]) for start, end in itertools.pairwise(cuts)]


def _with_light_ones_joined(stretches: list[list[int]], heavy: Sequence[bool]) -> list[list[int]]:
    """A norm or an activation joins a neighbour, in such a way that like blocks stay alike."""

    def is_lone_heavy_node(stretch: Sequence[int]) -> bool:
        return len(stretch) == 1 and heavy[stretch[0]]

    joined: list[list[int]] = []
    light: list[int] = []
    follows_lone_node = False
    for stretch in stretches:
        if not any(heavy[index] for index in stretch):
            light += stretch
            continue
        if is_lone_heavy_node(stretch) and not follows_lone_node:
            joined.append(light + stretch)  # as the last norm joins the output projection
        elif joined:
            joined[-1] += light
            joined.append(list(stretch))
        else:
            joined += filter(None, [light, list(stretch)])  # an embedding stands alone
        light, follows_lone_node = [], is_lone_heavy_node(stretch)
    return [*joined[:-1], joined[-1] + light] if joined else [light]


def _places(stretches: Sequence[Sequence[int]], sources: Sequence[set[int]]) -> list[int]:
    """The block of each node. One that is off the trunk goes with the nodes that read it."""
    places = {index: place for place, stretch in enumerate(stretches) for index in stretch}
    wanted_in: list[set[int]] = [set() for _ in sources]
    for index in reversed(range(len(sources))):
        if index not in places and (wanted := wanted_in[index]):
            # A mask serves many blocks. In one of them, it would make that one unlike the rest.
            places[index] = min(wanted) if len(wanted) == 1 else 0
        if index in places:
            for each in sources[index]:
                wanted_in[each].add(places[index])
    for index, earlier in enumerate(sources):  # what is left leads only to another output
        places.setdefault(index, max((places[each] for each in earlier), default=0))
    return [places[index] for index in range(len(sources))]


def _kind(nodes: Sequence[onnx.NodeProto], place: int, block_count: int) -> str:
    operators = [node.op_type for node in nodes]
    products = [step for step, operator in enumerate(operators) if operator in PRODUCTS]
    between_products = operators[products[0] : products[-1]] if products else []
    if "Softmax" in between_products or not ATTENTIONS.isdisjoint(operators):
        return "attention"
    if not CONVOLUTIONS.isdisjoint(operators):
        return "convolution"
    if not RECURRENCES.isdisjoint(operators):
        return "recurrence"
    if place == 0 and any(operator.startswith("Gather") for operator in operators):
        return "embedding"
    if len(products) > 1:
        return "feed-forward"
    if products:
        return "output projection" if place == block_count - 1 else "linear"
    return "loop" if "Loop" in operators or "Scan" in operators else "other"
