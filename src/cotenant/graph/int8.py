"""Rewrites a model's convolutions and dense layers to compute in INT8, as Q/DQ nodes."""

import contextlib
import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from cotenant.errors import ModelError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.onnx_model import (
    Constants,
    OnnxModel,
    all_nodes,
    allow_plain_weights,
    drop_unused,
    replace_all,
    sort_nodes,
)
from cotenant.graph.precision import to_fp16
from cotenant.graph.statistics import Statistics, float_value
from cotenant.graph.tensor_error import Values

# TensorRT takes only symmetric ranges and a float bias. The CPU's integer kernels need each
# layer's bias and output quantised too, and would otherwise compute in float.
Target = Literal["tensorrt", "cpu"]

_LAYERS = ("Conv", "Gemm", "MatMul")
_CLAMPS = ("Relu", "Clip")
_QUANTISED = frozenset({"DequantizeLinear", "ConvInteger", "MatMulInteger", "QLinearConv"})
_PER_CHANNEL_OPSET = 13
_FP16_SCALES_OPSET = 19
_LEVELS, _REDUCED_LEVELS = 127, 64  # of a weight, on each side of zero
_LEAST_RANGE = 2.5e-4  # so that the scale of a dead channel is still above zero in fp16


@dataclass(frozen=True)
class Quantised:
    """A model that has been calibrated and checked."""

    model: OnnxModel
    note: str
    example: HostTensors  # real inputs that the calibration did not see
    is_judged_by_boxes: bool


def is_quantised(model: OnnxModel) -> bool:
    return any(node.op_type in _QUANTISED for node in all_nodes(model.proto.graph))


class Quantiser:
    """Makes copies of one model, each with some of its layers in INT8."""

    def __init__(self, original: OnnxModel, target: Target) -> None:
        self._target = target
        self.model = _at_opset(original, _PER_CHANNEL_OPSET)
        graph = self.model.proto.graph
        layers = _name_layers(graph)
        self._weights = Constants(graph)
        self.layers = [node.name for node in layers]  # in the order in which they run
        # On the CPU, the range of a layer's output does the work of a clamp that follows it.
        made_by = {node.output[0]: node.name for node in layers if target == "cpu"}
        clamps = [n for n in graph.node if n.op_type in _CLAMPS and n.input[0] in made_by]
        self._clamps = {made_by[node.input[0]]: node.name for node in clamps}
        inputs = [node.input[0] for node in layers]
        self.tensors = list(dict.fromkeys([*inputs, *made_by, *(n.output[0] for n in clamps)]))

    def quantise(self, layers: Collection[str], statistics: Statistics) -> OnnxModel:
        from onnxruntime.quantization import QDQQuantizer, QuantType, calibrate, quant_utils

        proto, is_for_cpu = self.model.copy_of_proto(), self._target == "cpu"
        for node in proto.graph.node:
            if node.op_type == "Conv" and node.name in layers:
                levels = _REDUCED_LEVELS if is_for_cpu else _LEVELS
                _correct_bias(
                    proto.graph, node, self._weights, statistics.means[node.input[0]], levels
                )
        # It asks shape inference only for these types, which are known.
        replace_all(proto.graph.value_info, list(map(float_value, self.tensors)))
        quant_utils.add_infer_metadata(proto)
        extremes = {name: tuple(map(np.float32, statistics.ranges[name])) for name in self.tensors}
        with _without_root_logging():
            proto = QDQQuantizer(
                proto,
                per_channel=True,
                reduce_range=is_for_cpu,  # with all 8 bits, sums saturate on a CPU without VNNI
                weight_qType=QuantType.QInt8,
                activation_qType=QuantType.QUInt8 if is_for_cpu else QuantType.QInt8,
                tensors_range=calibrate.TensorsData(calibrate.CalibrationMethod.MinMax, extremes),
                nodes_to_quantize=[*layers, *filter(None, map(self._clamps.get, layers))],
                nodes_to_exclude=[],
                op_types_to_quantize=[*_LAYERS, *_CLAMPS],
                extra_options={
                    "ActivationSymmetric": not is_for_cpu,
                    "QuantizeBias": is_for_cpu,
                    "AddQDQPairToWeight": not is_for_cpu,
                    "DedicatedQDQPair": not is_for_cpu,
                    "OpTypesToExcludeOutputQuantization": [] if is_for_cpu else list(_LAYERS),
                    "MinimumRealRange": _LEAST_RANGE,
                },
            ).quantize_model()
        self._restore_names(proto.graph)
        replace_all(proto.metadata_props, list(self.model.proto.metadata_props))
        del proto.graph.value_info[:]
        sort_nodes(proto.graph)
        drop_unused(proto.graph)
        return OnnxModel(proto, self.model.name)

    def _restore_names(self, graph: onnx.GraphProto) -> None:
        """A layer whose clamp was removed has taken the name of values that it does not give."""
        own = {node.name: node.output[0] for node in self.model.proto.graph.node}
        left = {node.name: node.output[0] for node in graph.node}
        names = {left[each]: own[each] for each, clamp in self._clamps.items() if clamp not in left}
        for node in graph.node:
            for tensors in node.input, node.output:
                tensors[:] = [names.get(name, name) for name in tensors]


def with_rest_in_fp16(quantised: OnnxModel) -> OnnxModel | None:
    """The scales are converted too, since a cast would part a layer from its Q/DQ nodes."""
    return to_fp16(_at_opset(quantised, _FP16_SCALES_OPSET), converts_scales=True)


def _at_opset(model: OnnxModel, least: int) -> OnnxModel:
    """A copy, which nobody else has seen yet."""
    proto = model.copy_of_proto()
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    allow_plain_weights(proto)
    drop_unused(proto.graph)
    opset = next(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
    if opset < least:
        try:
            proto = onnx.version_converter.convert_version(proto, least)
        except Exception as error:  # its exception types share no base
            raise ModelError(
                f"{model.name} cannot be converted from opset {opset} to {least}, which INT8 "
                f"needs: {error}. Export it with a later opset."
            ) from error
        # The converter annotates the outputs anew, with sizes that would not follow the batch.
        replace_all(proto.graph.output, list(model.proto.graph.output))
    del proto.graph.value_info[:]
    return OnnxModel(proto, model.name)


def _name_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layers that can be quantised. Each gets a unique name, and weights of its own."""
    constants, names = Constants(graph), set()
    for index, node in enumerate(graph.node):
        if not node.name or node.name in names:
            node.name = f"{node.op_type}/{index}"
        names.add(node.name)
        if _is_layer(node, constants):
            for position, name in enumerate(node.input[1:], 1):
                node.input[position] = own = f"{node.name}/weights/{position}"
                graph.initializer.append(onnx.numpy_helper.from_array(constants[name], own))
    drop_unused(graph)
    constants = Constants(graph)
    return [node for node in graph.node if _is_layer(node, constants)]


def _is_layer(node: onnx.NodeProto, constants: Constants) -> bool:
    if node.op_type not in _LAYERS or node.input[0] in constants:
        return False
    has_weights = all(map(constants.is_float32, node.input[1:]))
    return has_weights and (node.op_type != "MatMul" or constants[node.input[1]].ndim == 2)


def _correct_bias(
    graph: onnx.GraphProto, conv: onnx.NodeProto, constants: Constants, means: Values, levels: int
) -> None:
    """Take from the bias what the rounding of the weights adds on average.

    Otherwise it shifts the scores of every frame the same way.
    """
    weights = constants[conv.input[1]]
    weights = weights.reshape(*weights.shape[:2], -1)
    steps = np.maximum(np.abs(weights).max((1, 2), keepdims=True), _LEAST_RANGE / 2) / levels
    errors = (np.rint(weights / steps) * steps - weights).sum(2)
    by_group = means.reshape(-1, errors.shape[1])
    shifts = (errors * by_group.repeat(len(errors) // len(by_group), axis=0)).sum(1)
    bias = constants[conv.input[2]] if len(conv.input) > 2 else 0
    conv.input[2:] = [name := f"{conv.name}/corrected bias"]
    graph.initializer.append(onnx.numpy_helper.from_array((bias - shifts).astype(np.float32), name))


@contextlib.contextmanager
def _without_root_logging() -> Iterator[None]:
    """The quantiser logs to the root logger, which would set up logging for the whole program."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
