"""An ONNX model in memory."""

from __future__ import annotations

import contextlib
import functools
import graphlib
import hashlib
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from cotenant.errors import ModelError
from cotenant.graph import large_models
from cotenant.graph.external_weights import external_tensors, read_external_weights
from cotenant.tensors import TensorSpec

# What follows one of these has shapes that cannot be known in advance.
DATA_DEPENDENT = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})


class OnnxModel:
    """Never changed once made: a rewrite returns another."""

    def __init__(self, proto: onnx.ModelProto, name: str) -> None:
        self.proto = proto
        self.name = name
        weights = {tensor.name for tensor in proto.graph.initializer}
        self.inputs = tuple(self._spec(v) for v in proto.graph.input if v.name not in weights)
        self.outputs = tuple(self._spec(value) for value in proto.graph.output)
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}

    @classmethod
    def read(cls, path: Path) -> OnnxModel:
        try:
            proto = onnx.load(path, format="protobuf", load_external_data=False)
        except Exception as error:  # protobuf's errors have no common base of their own
            raise _not_onnx(path) from error
        if not (proto.graph.output and proto.opset_import):
            raise _not_onnx(path)
        read_external_weights(proto, path)
        sort_nodes(proto.graph)
        return cls(proto, path.name)

    @classmethod
    def copied_from(cls, given: onnx.ModelProto) -> OnnxModel:
        """The caller keeps `given`, and may go on changing it."""
        if not (given.graph.output and given.opset_import):
            raise ModelError("The ModelProto has no outputs or no opset. Give a whole model.")
        if any(external_tensors(given)):
            raise ModelError(
                "The ModelProto lacks the weights that it keeps in other files. "
                "Give the model's path, or read it with load_external_data=True."
            )
        proto = onnx.ModelProto()
        proto.CopyFrom(given)
        sort_nodes(proto.graph)
        return cls(proto, proto.graph.name or "ModelProto")

    @property
    def inputs_with_defaults(self) -> tuple[TensorSpec, ...]:
        """They are not among `inputs`, since some exporters list every weight in this way."""
        graph = self.proto.graph
        weights = {tensor.name for tensor in graph.initializer if self.proto.ir_version >= 4}
        return tuple(self._spec(value) for value in graph.input if value.name in weights)

    def without_defaults(self, names: Collection[str]) -> OnnxModel:
        """The model in which those of `names` that have a default are ordinary inputs."""
        chosen = {spec.name for spec in self.inputs_with_defaults if spec.name in names}
        if not chosen:
            return self
        proto = self.copy_of_proto()
        weights = proto.graph.initializer
        replace_all(weights, [tensor for tensor in weights if tensor.name not in chosen])
        return OnnxModel(proto, self.name)

    @property
    def dimension_names(self) -> dict[str, tuple[str, ...]]:
        """For each input and output. The name of a dimension that has none is empty."""
        return {
            value.name: tuple(dim.dim_param for dim in value.type.tensor_type.shape.dim)
            for value in (*self.proto.graph.input, *self.proto.graph.output)
        }

    def copy_of_proto(self) -> onnx.ModelProto:
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        return copy

    @functools.cached_property
    def is_large(self) -> bool:
        return large_models.is_large(self.proto)

    def serialize(self, weights_file: str = "") -> bytes:
        """A large model is given without its weights, which it says are in `weights_file`."""
        try:
            return self._within_limit(weights_file).SerializeToString()
        except Exception as error:
            raise ModelError(
                f"{self.name} has more than 2 GB inside its nodes or branches. Export it with "
                "its weights as initializers of the main graph."
            ) from error

    def save(self, path: Path) -> None:
        """A large model's weights go in a second file, beside it."""
        weights = large_models.weights_beside(path)
        path.write_bytes(self.serialize(weights.name))
        if self.is_large:
            large_models.write_weights(self.proto, weights)

    @contextlib.contextmanager
    def as_bytes_or_path(self) -> Iterator[bytes | str]:
        """For a runtime to read. A large model is written to a temporary folder."""
        if not self.is_large:
            yield self.serialize()
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            try:
                self.save(path)
            except OSError as error:
                raise ModelError(
                    f"{self.name} is over 2 GB, so it needs a copy in {path.parent.parent}: "
                    f"{error.strerror}. Set TMPDIR to a folder with room for it."
                ) from error
            yield str(path)

    def inferred_graph(self, *, data_prop: bool = False) -> onnx.GraphProto:
        """The graph with the types and shapes that ONNX can infer. It may lack its weights."""
        return onnx.shape_inference.infer_shapes(self._within_limit(), data_prop=data_prop).graph

    def _within_limit(self, weights_file: str = "") -> onnx.ModelProto:
        if self.is_large:
            return large_models.without_weights(self.proto, weights_file)
        return self.proto

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.serialize())
        if self.is_large:
            for tensor in self.proto.graph.initializer:
                digest.update(tensor.raw_data)
        return digest.hexdigest()

    @functools.cached_property
    def has_fixed_shapes(self) -> bool:
        is_declared = all(s.shape and None not in s.shape for s in self.inputs + self.outputs)
        return is_declared and not self.has_data_dependent_nodes

    @property
    def has_data_dependent_nodes(self) -> bool:
        return any(node.op_type in DATA_DEPENDENT for node in self.proto.graph.node)

    @property
    def has_control_flow(self) -> bool:
        return any(node.op_type in {"If", "Loop"} for node in self.proto.graph.node)

    def _spec(self, value: onnx.ValueInfoProto) -> TensorSpec:
        if not value.type.HasField("tensor_type"):
            raise ModelError(
                f"{self.name}: {value.name!r} is a sequence or map. Export it with plain tensors."
            )
        tensor = value.type.tensor_type
        shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return TensorSpec(value.name, dtype, shape, has_rank=tensor.HasField("shape"))


def _not_onnx(path: Path) -> ModelError:
    return ModelError(
        f"{path} is not a whole ONNX model: it is cut short, or is another kind of file. "
        "Download or export it again."
    )


class Constants:
    """The tensors of a graph whose values are written in the file."""

    def __init__(self, graph: onnx.GraphProto, outer: Constants | None = None) -> None:
        self._tensors: dict[str, onnx.TensorProto] = dict(outer._tensors) if outer else {}
        self._tensors.update((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._tensors[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self:  # a weight that is shared
                self._tensors[node.output[0]] = self._tensors[node.input[0]]

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> NDArray[Any]:
        return np.asarray(onnx.numpy_helper.to_array(self._tensors[name]))

    def is_float32(self, name: str) -> bool:
        return name in self and self._tensors[name].data_type == onnx.TensorProto.FLOAT


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph, and then its branches and loop bodies at any depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for each in all_graphs(graph) for node in each.node)


def remark_on_randomness(model: OnnxModel) -> str:
    """A sentence that names the operators which draw random numbers, if there are any."""
    graphs = list(all_graphs(model.proto.graph))
    constants = Constants(model.proto.graph)
    found = set()
    for node in (node for each in (*graphs, *model.proto.functions) for node in each.node):
        if node.op_type == "Dropout" and (training := "".join(node.input[2:])):
            if training not in constants or constants[training].any():
                found.add("Dropout")
        elif node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial"):
            found.add(node.op_type)
    if not found:
        return ""
    names = ", ".join(sorted(found))
    return f"{model.name} has random operators ({names}), so no two runs need agree."


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, with those that its branches and loop bodies read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (value.name for value in graph.output)
        for inner in graph.node:
            yield from names_read(inner)


def replace_all(field: Any, items: list[Any]) -> None:
    """Set a repeated protobuf field."""
    del field[:]
    field.extend(items)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads. ONNX requires that, but some converters forget."""
    producer = {name: index for index, node in enumerate(graph.node) for name in node.output}
    needs = {
        index: {producer[name] for name in names_read(node) if name in producer}
        for index, node in enumerate(graph.node)
    }
    if any(max(earlier, default=-1) > index for index, earlier in needs.items()):
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError:
            raise ModelError(
                f"The graph {graph.name} feeds into itself. Export it again."
            ) from None
        replace_all(graph.node, [graph.node[index] for index in order])


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the nodes and weights that no output depends on."""
    needed = {value.name for value in graph.output}
    kept = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            for inner in subgraphs(node):
                drop_unused(inner)
            needed.update(names_read(node))
            kept.append(node)
    weights = {tensor.name for tensor in graph.initializer}
    replace_all(graph.node, kept[::-1])
    replace_all(graph.initializer, [t for t in graph.initializer if t.name in needed])
    replace_all(graph.input, [value for value in graph.input if value.name not in weights])


def allow_plain_weights(proto: onnx.ModelProto) -> None:
    """Before IR version 4, each weight also had to be listed as an input."""
    proto.ir_version = max(proto.ir_version, 4)
