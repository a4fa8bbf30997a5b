"""`build` with an output named `*.onnx`, which keeps the checked export and builds no engine."""

import dataclasses
import tempfile
from pathlib import Path

from cotenant.backends.options import LoadOptions
from cotenant.errors import OutputError, UsageError
from cotenant.graph import large_models
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.rewrite_check import RewriteCheck
from cotenant.tools.inputs import Request
from cotenant.tools.subject import Subject
from cotenant.writing import write_whole


def checked_onnx(
    subject: Subject, options: LoadOptions, request: Request
) -> tuple[OnnxModel, list[str]]:
    """The model and notes on it. Unlike an engine, it keeps free what was given no shape."""
    if options.precision != "fp32":
        raise UsageError(
            f"An ONNX file is kept in the model's own precision. Leave {options.precision} out "
            "here, and ask for it when you load the file or build an engine from it."
        )
    inputs, options = subject.fitted(options, request)
    ranges = request.for_inputs(inputs.arrays).ranges
    ranges = {name: each for name, each in ranges.items() if name in options.shapes}
    model = subject.as_onnx(dataclasses.replace(options, shapes=ranges))
    notes = [subject.export_note] if subject.export_note else []
    return RewriteCheck(model, ranges, options.example_inputs).reshaped(notes), notes


def write_onnx(model: OnnxModel, out: Path) -> int:
    """Returns the bytes written, in one file or two."""
    weights = large_models.weights_beside(out)
    if model.is_large:
        try:
            with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
                large_models.write_weights(model.proto, Path(scratch, "draft"))
                Path(scratch, "draft").replace(weights)
        except OSError as error:
            raise OutputError(
                f"Cannot write {weights}: {error.strerror}. Choose another place."
            ) from None
    content = model.serialize(weights.name)
    write_whole(out, content)
    return len(content) + (weights.stat().st_size if model.is_large else 0)
