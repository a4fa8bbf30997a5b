"""Reads from the names of an engine's layers which ONNX nodes each of them holds."""

import re
from collections.abc import Sequence

import onnx

from cotenant.graph.nodes import title_of, working_nodes

# TensorRT 8 compiles a stretch of the graph as one layer, and names only its first and last node.
_STRETCH = re.compile(r"\{ForeignNode\[(?:.*\.\.\.)?(?P<last>.*)\]\}")
# Other layers list their nodes, as in "conv + PWN(sigmoid, mul)" or "q+k_myl0_3".
_SEPARATORS = re.compile(r" ?\+ ?| \|\| |, |PWN\(|\)|_myl\d+_\d+$")


def is_stretch(layer: str) -> bool:
    return bool(_STRETCH.fullmatch(layer))


def nodes_of_layers(layers: Sequence[str], graph: onnx.GraphProto) -> dict[str, tuple[str, ...]]:
    """A stretch gets the nodes up to its last that no other layer names."""
    nodes = working_nodes(graph)
    index_of = {node.name: index for index, node in enumerate(nodes) if node.name}
    # The compiler of TensorRT 10 may write an underscore for each dot.
    index_of = {name.replace(".", "_"): index for name, index in index_of.items()} | index_of

    def named_in(text: str) -> set[int]:
        return {index_of[word] for word in (text, *_SEPARATORS.split(text)) if word in index_of}

    held: dict[str, set[int]] = {}
    ends = {}
    for layer in layers:
        if stretch := _STRETCH.fullmatch(layer):
            ends[layer] = max(named_in(stretch["last"]), default=len(nodes))
        elif not layer.startswith("Reformatting"):
            held[layer] = named_in(layer)
    left = set(range(len(nodes))).difference(*held.values())
    for number, layer in enumerate(sorted(ends, key=ends.__getitem__), 1):
        # TensorRT orders the nodes in its own way, so the last stretch gets all that are left.
        held[layer] = {index for index in left if index <= ends[layer] or number == len(ends)}
        left -= held[layer]
    return {
        layer: tuple(title_of(nodes[index]) for index in sorted(indices))
        for layer, indices in held.items()
    }
