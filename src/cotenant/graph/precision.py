"""Rewrites a model to compute in fp16. Its inputs and outputs keep their types.

TensorRT 11 and TensorRT-RTX take precision from the graph alone, so all backends use this.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto

from cotenant.graph.onnx_model import (
    Constants,
    OnnxModel,
    all_graphs,
    allow_plain_weights,
    drop_unused,
    names_read,
    replace_all,
    subgraphs,
)

_Formal = onnx.defs.OpSchema.FormalParameter

_FP16_MAX = float(np.finfo(np.float16).max)
# Sums of many terms overflow or lose small ones.
_KEPT_IN_FP32 = frozenset(
    {"CumSum", "ReduceL2", "ReduceProd", "ReduceSumSquare"}
    | {"GridSample", "RoiAlign"}  # their coordinates would have to share the type of the features
)
_HAVE_SCALES = frozenset({"QuantizeLinear", "DequantizeLinear"})
_ALLOWS_FP16 = "TensorRT may compute any layer of this model in fp16."
# An input with a type of its own that only configures its node, and so may stay in fp32.
_SETTINGS = frozenset({("Dropout", 1), ("Resize", 1)})
HAVE_WEIGHTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


def has_fp16_weights(model: OnnxModel) -> bool:
    weights = (tensor for graph in all_graphs(model.proto.graph) for tensor in graph.initializer)
    return any(tensor.data_type == TensorProto.FLOAT16 for tensor in weights)


def allowing_fp16(model: OnnxModel) -> OnnxModel:
    """The same graph, marked for a TensorRT before 10, which chooses each layer's type itself."""
    proto = model.copy_of_proto()
    proto.doc_string = _ALLOWS_FP16
    return OnnxModel(proto, model.name)


def allows_fp16(model: OnnxModel) -> bool:
    return model.proto.doc_string == _ALLOWS_FP16 or has_fp16_weights(model)


def to_fp16(model: OnnxModel, *, converts_scales: bool = False) -> OnnxModel | None:
    """The model in fp16, or None if nothing in it can be converted.

    A tensor keeps its name and its type; its fp16 twin is named by `fp16_name`. Q/DQ nodes
    keep their exact scales unless `converts_scales`, which takes opset 19.
    """
    proto = model.copy_of_proto()
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    opset = next(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
    float_inputs = {spec.name for spec in model.inputs if spec.dtype == np.float32}
    kept = _KEPT_IN_FP32 if converts_scales else _KEPT_IN_FP32 | _HAVE_SCALES
    converter = _Converter(proto.graph, opset, kept, float_inputs)
    if not converter.convert():
        return None
    allow_plain_weights(proto)
    for graph in all_graphs(proto.graph):
        del graph.value_info[:]
    drop_unused(proto.graph)
    return OnnxModel(proto, model.name)


def fp16_name(name: str) -> str:
    return f"{name}/fp16"


def is_fp16_name(name: str) -> bool:
    return name.endswith(fp16_name(""))


class _Converter:
    """Follows the data from float inputs and weights, so arithmetic on shapes stays exact."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        opset: int,
        kept: frozenset[str],
        data: set[str],
        outer: _Converter | None = None,
    ) -> None:
        self._graph = graph
        self._opset = opset
        self._kept = kept  # the operators that stay in fp32
        self._outer = outer  # of the graph that this one is a branch or a loop body in
        self._constants: Constants = Constants(graph, outer._constants if outer else None)
        self._data = set(data)  # known to be fp32 and to flow from the model's input
        self._own = {value.name for value in (*graph.input, *graph.initializer)}
        self._own.update(name for node in graph.node for name in node.output)
        self._has_twin: set[str] = set()
        self._only_twin: set[str] = set()
        self._nodes: list[onnx.NodeProto] = []

    def convert(self) -> bool:
        """Whether anything was converted."""
        has_converted = False
        for node in self._graph.node:
            inputs, outputs = self._float_positions(node)
            if inputs and self._can_convert(node, inputs):
                self._convert(node, inputs, outputs)
                has_converted = True
            else:
                for graph in subgraphs(node):
                    has_converted |= self._convert_inside(node, graph)
                self._restore(list(names_read(node)))
                self._data.update(node.output[index] for index in outputs)
            self._nodes.append(node)
        self._restore([value.name for value in self._graph.output])
        replace_all(self._graph.node, self._nodes)
        return has_converted

    def _convert_inside(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> bool:
        """What goes into and out of a branch or a loop body keeps its type."""
        # They pair up from the end, since a loop's body starts with its count and condition.
        passed = zip(reversed(node.input), reversed(graph.input), strict=False)
        data = self._data | {value.name for name, value in passed if name in self._data}
        inner = _Converter(graph, self._opset, self._kept, data, self)
        has_converted = inner.convert()
        returned = zip(reversed(node.output), reversed(graph.output), strict=False)
        self._data.update(name for name, value in returned if value.name in inner._data)
        return has_converted

    def _float_positions(self, node: onnx.NodeProto) -> tuple[list[int], list[int]]:
        """The inputs and outputs that must change type together, by the operator's schema.

        ONNX lets some operators mix types, as Pow may, but TensorRT and cuDNN do not.
        """
        if node.domain not in ("", "ai.onnx") or subgraphs(node) or not onnx.defs.has(node.op_type):
            return [], []
        schema = onnx.defs.get_schema(node.op_type, self._opset)
        allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}

        def variables(names: Sequence[str], formals: Sequence[_Formal]) -> dict[int, str]:
            """The type variable at each position that may be fp16. The last may be variadic."""
            types = {
                i: formals[min(i, len(formals) - 1)].type_str for i, n in enumerate(names) if n
            }
            return {i: t for i, t in types.items() if "(float16)" in " ".join(allowed.get(t, ()))}

        inputs = variables(node.input, schema.inputs)
        inputs = {i: each for i, each in inputs.items() if (node.op_type, i) not in _SETTINGS}
        has_weights = node.op_type in HAVE_WEIGHTS | (_HAVE_SCALES - self._kept)
        has_weights = has_weights and self._constants.is_float32(node.input[1])
        if not (has_weights or any(node.input[index] in self._data for index in inputs)):
            return [], []
        known = {
            variable
            for index, variable in inputs.items()
            if node.input[index] in self._data or self._constants.is_float32(node.input[index])
        }
        outputs = {} if node.op_type == "Cast" else variables(node.output, schema.outputs)
        # Any other may be an integer, or follow the input's type unasked, as a sequence does.
        can_change = known >= {*inputs.values(), *outputs.values()}
        return list(inputs) * can_change, [i for i, each in outputs.items() if each in known]

    def _can_convert(self, node: onnx.NodeProto, inputs: list[int]) -> bool:
        constants = (node.input[i] for i in inputs if node.input[i] in self._constants)
        return node.op_type not in self._kept and all(map(self._survives_fp16, constants))

    def _survives_fp16(self, name: str) -> bool:
        sizes = np.abs(self._constants[name])
        largest = sizes[np.isfinite(sizes)].max(initial=0)
        # A lone epsilon that rounds to zero would no longer guard its division.
        return bool(largest <= _FP16_MAX and not (sizes.size == 1 and 0 < largest < 6e-8))

    def _convert(self, node: onnx.NodeProto, inputs: list[int], outputs: list[int]) -> None:
        self._restore([name for index, name in enumerate(node.input) if index not in inputs])
        for index in inputs:
            node.input[index] = self._twin(node.input[index])
        for index in outputs:
            for known in (self._data, self._has_twin, self._only_twin):
                known.add(node.output[index])
            node.output[index] = fp16_name(node.output[index])

    def _twin(self, name: str) -> str:
        if self._outer and name not in self._own:
            return self._outer._twin(name)
        twin = fp16_name(name)
        if name not in self._has_twin:
            self._has_twin.add(name)
            if name in self._constants:
                values = self._constants[name].astype(np.float16)
                self._graph.initializer.append(onnx.numpy_helper.from_array(values, twin))
            else:
                self._cast(name, twin, TensorProto.FLOAT16)
        return twin

    def _restore(self, names: list[str]) -> None:
        for name in names:
            if name in self._only_twin:
                self._only_twin.remove(name)
                self._cast(fp16_name(name), name, TensorProto.FLOAT)

    def _cast(self, source: str, target: str, to: int) -> None:
        self._nodes.append(
            onnx.helper.make_node("Cast", [source], [target], f"{target}/cast", to=to)
        )
