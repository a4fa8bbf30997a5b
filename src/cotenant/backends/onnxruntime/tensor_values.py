"""The values of any of a model's tensors, from one run on the CPU."""

from collections.abc import Iterable

import numpy as np
import onnx

from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.device.stream import CPU
from cotenant.errors import ModelError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.onnx_model import Constants, OnnxModel


def values_of(model: OnnxModel, inputs: HostTensors, names: Iterable[str]) -> HostTensors:
    constants = Constants(model.proto.graph)
    found, to_compute = {}, []
    for name in sorted(set(names)):
        if name in inputs:
            found[name] = inputs[name]
        elif name in constants:
            found[name] = constants[name]
        else:
            to_compute.append(name)
    return found | _computed(model, inputs, to_compute) if to_compute else found


def _computed(model: OnnxModel, inputs: HostTensors, names: list[str]) -> HostTensors:
    exposed = OnnxModel(model.copy_of_proto(), model.name)
    # ONNX Runtime works out the types, which an `OnnxModel` would want to be told beforehand.
    present = {spec.name for spec in model.outputs}
    added = (onnx.ValueInfoProto(name=name) for name in names if name not in present)
    exposed.proto.graph.output.extend(added)
    session = CpuRunner(exposed, CPU.stream()).session
    try:
        values = session.run(names, {spec.name: inputs[spec.name] for spec in model.inputs})
    except Exception as error:  # its exception types share no base
        raise ModelError(f"ONNX Runtime failed to run {model.name}: {error}") from error
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, np.ndarray):
            raise ModelError(f"{name!r} of {model.name} is a sequence or a map, not a tensor.")
    return dict(zip(names, values, strict=True))
