"""`cotenant.load`. It is up here because a calibration may take a video and a pipeline's stages."""

from typing import Any

from typing_extensions import Unpack

from cotenant.backends.options import LoadKeywords, LoadOptions
from cotenant.models.loading import load_for_many_callers, load_with
from cotenant.models.model import Model
from cotenant.tools.calibration import check_calibration_is_used, with_calibration


def load(model: Any, *, max_batch: int | None = None, **options: Unpack[LoadKeywords]) -> Model:
    """Load an ONNX, TensorRT, PyTorch or TensorFlow model.

    Args:
        model: A path, "hf:OWNER/REPO", "hf:OWNER/REPO/FILE.onnx", an onnx.ModelProto, a
            torch.nn.Module or a Keras model. The last three are copied, and left as they were.
        max_batch: Let calls that arrive together share a batch of up to this many rows.

    Keyword Args:
        device: "auto", "cpu", "cuda" or "cuda:N". Only "auto" may end up on the CPU unasked.
        backend: "auto" takes the fastest that works for ONNX, and otherwise the model's own
            framework. "tensorrt" and "onnxruntime" export a model, and check the export.
        precision: "fp32" by default. "fp16" is checked, and "auto" keeps it only if it passes.
            "int8" is calibrated and checked, and is never chosen unasked.
        calibration: For "int8": a video, a folder of images, or arrays that the model takes.
        part: "encoder" or "decoder", of a transformers model that generates text.
        shapes: By input name or by a pattern, one shape or the smallest, optimal and largest.
        example_inputs: Real inputs, to check rewrites with and to size an engine by.
        plugins: Shared libraries of TensorRT plugins.
        cuda_graph: Replay the model's launches as one graph, which helps small models most.
        threads: How many threads one call may use, in ONNX Runtime on the CPU.
        trust_code: Allow a file that runs code, or is unpickled, as it is read.
        input_names: The tensors of a frozen TensorFlow graph to feed, if not its placeholders.
        output_names: The tensors of a TensorFlow model to return, if not all of its results.
    """
    checked = with_calibration(LoadOptions().updated(options))
    check_calibration_is_used(checked)
    if max_batch is None:
        return load_with(model, checked)
    return load_for_many_callers(model, checked, max_batch)
