"""A model may declare a free batch, and yet answer for only the first few of its pictures."""

import itertools
from collections.abc import Mapping
from typing import Any

import onnx

from cotenant.graph import clues
from cotenant.graph.large_models import without_weights
from cotenant.graph.onnx_model import OnnxModel
from cotenant.picture_models.picture_input import PictureInput
from cotenant.vision.heads.head import CHOOSING_OPERATORS
from cotenant.vision.labels import literal


def true_batch(
    graph: OnnxModel | None, metadata: Mapping[str, Any], picture: PictureInput
) -> int | None:
    """The most pictures that one call may have. None if the declared batch is the true one."""
    if picture.fixed_batch:
        return None
    if graph is not None:
        return _unrolled_turns(graph) or (1 if _keeps_batch_of_one(graph) else None)
    export = literal(metadata, "args")  # which is all that an engine shows of such a loop
    return export.get("batch") if isinstance(export, dict) and export.get("nms") else None


def _unrolled_turns(graph: OnnxModel) -> int:
    """A traced loop that suppresses boxes picture by picture, as Ultralytics' `nms=True` has.

    Each turn writes one picture's boxes into an array of zeros, and later pictures get none.
    """
    if CHOOSING_OPERATORS.isdisjoint(node.op_type for node in graph.proto.graph.node):
        return 0
    operators = (op for op in clues.last_operators(graph, graph.outputs[0].name) if op != "Slice")
    runs = [(op, len(list(run))) for op, run in itertools.groupby(operators)][:2]
    return runs[0][1] if [op for op, _ in runs] == ["ScatterND", "ConstantOfShape"] else 0


def _keeps_batch_of_one(graph: OnnxModel) -> bool:
    """Freeing the input of an export leaves the 1 that its reshapes were traced with."""
    proto = without_weights(graph.proto, "")
    del proto.graph.value_info[:]
    for value in proto.graph.output:
        value.type.tensor_type.ClearField("shape")
    inferred = onnx.shape_inference.infer_shapes(proto).graph
    shapes = [value.type.tensor_type.shape.dim for value in inferred.output]
    return any(len(shape) > 1 and shape[0].dim_value == 1 for shape in shapes)
