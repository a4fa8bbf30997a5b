"""Measures the tensors inside a model over many runs, without keeping any of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from cotenant.errors import InputError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.onnx_model import OnnxModel, replace_all
from cotenant.graph.tensor_error import Values

_CLIPPED_SHARE = 1e-5


@dataclass(frozen=True)
class Statistics:
    ranges: Mapping[str, tuple[float, float]]  # the lowest and the highest value to represent
    means: Mapping[str, Values]  # of each channel, for the inputs of convolutions


class Probe:
    """`model` gives a few numbers about each of the tensors, in place of its outputs."""

    def __init__(self, original: OnnxModel, tensors: Sequence[str]) -> None:
        proto, make = original.copy_of_proto(), onnx.helper.make_node
        convolved = {node.input[0] for node in proto.graph.node if node.op_type == "Conv"}
        nodes = []
        for name in tensors:
            nodes.append(make("ReduceMin", [name], [f"{name}/lowest"], keepdims=0))
            nodes.append(make("ReduceMax", [name], [f"{name}/highest"], keepdims=0))
            nodes.append(make("Size", [name], [f"{name}/size"]))
            if name in convolved:
                nodes.append(make("GlobalAveragePool", [name], [f"{name}/means"]))
        proto.graph.node.extend(nodes)
        outputs = [
            onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.INT64, None)
            if node.op_type == "Size"
            else float_value(node.output[0])
            for node in nodes
        ]
        replace_all(proto.graph.output, outputs)
        self.model, self._tensors = OnnxModel(proto, original.name), tensors

    def statistics(self, runs: Sequence[HostTensors]) -> Statistics:
        """A few runs' extremes are clipped in a large tensor, to leave finer steps for the rest."""
        ranges, means = {}, {}
        for name in self._tensors:
            lows, highs, sizes = (
                np.sort([run[f"{name}/{what}"] for run in runs])
                for what in ("lowest", "highest", "size")
            )
            if not np.isfinite([lows, highs]).all():
                raise InputError(
                    f"In {self.model.name}, the calibration makes {name!r} infinite or NaN. "
                    "Check its values."
                )
            clipped = min(int(sizes.sum() * _CLIPPED_SHARE), len(runs) // 2)
            ranges[name] = float(lows[clipped]), float(highs[-1 - clipped])
            if (key := f"{name}/means") in runs[0]:
                means[name] = np.concatenate([run[key] for run in runs]).mean(0).ravel()
        return Statistics(ranges, means)


def float_value(name: str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
