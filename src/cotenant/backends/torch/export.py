"""Exports a PyTorch module to ONNX."""

import io
from collections.abc import Collection, Mapping
from typing import Any

import onnx
import torch

from cotenant.backends.framework import ONNX_OPSET
from cotenant.backends.torch.module import Calling
from cotenant.extras import require
from cotenant.graph.agreement import HostTensors

_TORCHSCRIPT_OPSET = 17


def export(
    module: Any, calling: Calling, sample: HostTensors, free_axes: Mapping[str, Collection[int]]
) -> onnx.ModelProto:
    """`module` is on the CPU. Its outputs get the names that the torch backend gives them."""
    names = calling.input_names

    def arguments() -> tuple[Any, ...]:
        return tuple(torch.tensor(sample[name]) for name in names)

    with torch.no_grad():
        outputs = list(calling(module, dict(zip(names, arguments(), strict=True))))
    if isinstance(module, torch.jit.ScriptModule):  # which torch.export cannot follow
        saved = io.BytesIO()
        torch.onnx.export(
            torch.jit.trace(_Flat(module, calling), arguments(), check_trace=False),
            arguments(),
            saved,
            input_names=list(names),
            output_names=outputs,
            opset_version=_TORCHSCRIPT_OPSET,
            dynamic_axes={name: list(free_axes[name]) for name in names},
            dynamo=False,
        )
        return onnx.load_model_from_string(saved.getvalue())

    require("onnxscript", extra="torch")
    free = tuple(dict.fromkeys(free_axes[name], torch.export.Dim.AUTO) for name in names)
    program = torch.export.export(
        _Flat(module, calling), arguments(), dynamic_shapes=(free,), strict=False
    )
    exported = torch.onnx.export(
        program,
        input_names=list(names),
        output_names=outputs,
        opset_version=ONNX_OPSET,
        dynamo=True,
        verbose=False,
    )
    return exported.model_proto


class _Flat(torch.nn.Module):
    """Takes and gives plain tuples, whatever the module inside does."""

    def __init__(self, inner: Any, calling: Calling) -> None:
        super().__init__()
        self.inner, self.calling = inner, calling

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        names = self.calling.input_names
        return tuple(self.calling(self.inner, dict(zip(names, tensors, strict=True))).values())
