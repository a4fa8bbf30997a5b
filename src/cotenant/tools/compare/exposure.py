"""Turns the tensors inside an ONNX model into outputs, so that they can be compared."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto

from cotenant.graph.onnx_model import OnnxModel, names_read
from cotenant.graph.precision import fp16_name

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def data_tensors(model: OnnxModel) -> dict[str, tuple[onnx.NodeProto, int]]:
    """The float tensors that the inputs' values flow into, in order, with node and type."""
    types, flowing = _types(model), {spec.name for spec in model.inputs}
    found: dict[str, tuple[onnx.NodeProto, int]] = {}
    for node in model.proto.graph.node:
        if node.op_type not in ("Shape", "Size") and flowing.intersection(names_read(node)):
            flowing.update(filter(None, node.output))
            found |= {
                name: (node, types[name]) for name in node.output if types.get(name) in _FLOATS
            }
    return found


def exposed(model: OnnxModel, wanted: Mapping[str, int]) -> tuple[OnnxModel, dict[str, str]]:
    """The model with those `wanted` tensors that it makes as outputs, and the outputs' names.

    The types in `wanted` serve where the model's own cannot be inferred, as after a plugin.
    """
    types, proto = _types(model), model.copy_of_proto()
    made = {name for node in proto.graph.node for name in node.output}
    present = {spec.name for spec in model.outputs}
    names = {}
    for name, usual_type in wanted.items():
        # A tensor that is cast back to fp32 at once may never be rounded at all.
        output = fp16_name(name) if fp16_name(name) in made else name
        if output in made:
            names[name] = output
            if output not in present:
                kind = types.get(output, usual_type) if output == name else TensorProto.FLOAT16
                proto.graph.output.append(onnx.helper.make_tensor_value_info(output, kind, None))
    return OnnxModel(proto, model.name), names


def _types(model: OnnxModel) -> dict[str, int]:
    graph = model.inferred_graph()
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    return {name: kind for name, kind in types.items() if kind}
