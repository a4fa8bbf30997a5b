"""Exports a PyTorch module to ONNX."""

import ast
import io
from collections.abc import Collection, Mapping
from typing import Any

import onnx
import torch

from cotenant.backends.framework import ONNX_OPSET
from cotenant.backends.torch.module import Calling, Wrapper, users_path
from cotenant.extras import require
from cotenant.graph.agreement import HostTensors
from cotenant.graph.nodes import SCOPES_KEY
from cotenant.graph.onnx_model import all_graphs

_TORCHSCRIPT_OPSET = 17


def export(
    module: Any, calling: Calling, sample: HostTensors, free_axes: Mapping[str, Collection[int]]
) -> onnx.ModelProto:
    """`module` is on the CPU. Its outputs get the names that the torch backend gives them."""
    names, flat = calling.input_names, _Flat(module, calling)

    def arguments() -> tuple[Any, ...]:
        return tuple(torch.tensor(sample[name]) for name in names)

    with torch.no_grad():
        outputs = list(calling(module, dict(zip(names, arguments(), strict=True))))
    if isinstance(module, torch.jit.ScriptModule):  # which torch.export cannot follow
        saved = io.BytesIO()
        torch.onnx.export(
            torch.jit.trace(flat, arguments(), check_trace=False),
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
    program = torch.export.export(flat, arguments(), dynamic_shapes=(free,), strict=False)
    exported = torch.onnx.export(
        program,
        input_names=list(names),
        output_names=outputs,
        opset_version=ONNX_OPSET,
        dynamo=True,
        verbose=False,
    )
    proto = exported.model_proto
    for graph in all_graphs(proto.graph):
        for node in graph.node:
            _keep_users_scopes(node, flat)
    return proto


def _keep_users_scopes(node: onnx.NodeProto, flat: "_Flat") -> None:
    """The exporter's other notes are stack traces and the like, with local paths."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    del node.metadata_props[:]
    if SCOPES_KEY in notes:
        *modules, operator = ast.literal_eval(notes[SCOPES_KEY])
        scopes = [users_path(flat, each) for each in modules]
        node.metadata_props.add(key=SCOPES_KEY, value=repr([*scopes, operator]))


class _Flat(Wrapper):
    """Takes and gives plain tuples, whatever the module inside does."""

    def __init__(self, inner: Any, calling: Calling) -> None:
        super().__init__()
        self.inner, self.calling = inner, calling

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        names = self.calling.input_names
        return tuple(self.calling(self.inner, dict(zip(names, tensors, strict=True))).values())
