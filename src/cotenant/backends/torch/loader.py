"""Reads PyTorch files, and timm and transformers models from the hub."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cotenant.backends.framework import explained, hushed
from cotenant.backends.options import LoadOptions
from cotenant.backends.torch.model import TorchModel
from cotenant.backends.torch.parts import can_generate, needs_decoder_input, part_of, whole_model
from cotenant.errors import ModelError
from cotenant.extras import require
from cotenant.tensors import TensorSpec
from cotenant.zoo.hub import HubName

# These end their logits with a class for "no object". Later detectors score each class alone.
_SOFTMAX_DETECTORS = frozenset({"detr", "table-transformer", "yolos"})
_USUAL_SIZE = (224, 224)
_AGAIN = "Export it again, with this version of PyTorch."


def read_exported_program(path: Path) -> TorchModel:
    with explained(f"PyTorch cannot read {path}", _AGAIN), hushed("torch"), path.open("rb") as file:
        return TorchModel.of_program(torch.export.load(file), path.name)


def read_torchscript(path: Path, options: LoadOptions) -> TorchModel:
    extras = {"config.txt": b""}  # where Ultralytics keeps class names and the input size
    with explained(f"PyTorch cannot read {path}", _AGAIN), hushed("torch"):
        module = torch.jit.load(path, map_location="cpu", _extra_files=extras)
        model = TorchModel.of_module(module, path.name, options.example_inputs)
    with contextlib.suppress(ValueError, AttributeError):
        model.metadata = {k: str(v) for k, v in json.loads(extras["config.txt"]).items()}
    return model


def read_module(module: Any, name: str, options: LoadOptions) -> TorchModel:
    if options.part and can_generate(module):
        return part_of(module, name, options.part)
    if options.example_inputs is None and needs_decoder_input(module):
        return whole_model(module, name)
    return TorchModel.of_module(module, name, options.example_inputs)


def read_hub_model(name: HubName, options: LoadOptions) -> TorchModel:
    with explained(f"Cannot load {name}"), hushed("huggingface_hub", "timm", "transformers"):
        config = json.loads(name.download("config.json").read_bytes())
        if "architecture" in config:
            return _from_timm(name, options)
        return _from_transformers(name, config, options)


def _from_timm(name: HubName, options: LoadOptions) -> TorchModel:
    timm = require("timm", extra="huggingface")
    if not options.trust_code:
        try:
            name.download("model.safetensors")  # which timm then prefers to a pickle
        except ModelError as error:
            raise ModelError(f"{error} Pickled weights need trust_code=True.") from error
    classifier = timm.create_model(f"hf-hub:{name.repository}", pretrained=True)
    config = classifier.pretrained_cfg
    model = TorchModel.of_module(_FeaturesAndLogits(classifier), str(name), None)
    channels, *size = config["input_size"]
    model.metadata = {"mean": repr(tuple(config["mean"])), "std": repr(tuple(config["std"]))}
    if labels := config.get("label_names"):
        model.metadata |= {"names": repr(dict(enumerate(labels)))}
    _declare_images(model, channels, size, is_fixed=config.get("fixed_input_size", False))
    return model


class _FeaturesAndLogits(torch.nn.Module):
    """Makes a timm classifier serve as an embedder too."""

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixel_values: Any) -> dict[str, Any]:
        maps = self.classifier.forward_features(pixel_values)
        outputs = {"features": self.classifier.forward_head(maps, pre_logits=True)}
        if self.classifier.num_classes:
            outputs["logits"] = self.classifier.forward_head(maps)
        return outputs


def _from_transformers(name: HubName, config: Any, options: LoadOptions) -> TorchModel:
    transformers = require("transformers", extra="huggingface")
    architecture = (config.get("architectures") or ["AutoModel"])[0]
    is_detector = architecture.endswith("ForObjectDetection")
    if "auto_map" in config and not hasattr(transformers, architecture):
        options.require_trust(f"{name} is defined by Python code in its repository")
    generic = "AutoModelForObjectDetection" if is_detector else "AutoModel"
    kind = getattr(transformers, architecture, getattr(transformers, generic))
    with _without_progress_bars(transformers):
        try:
            module = kind.from_pretrained(
                name.repository,
                use_safetensors=None if options.trust_code else True,
                trust_remote_code=options.trust_code,
            )
        except OSError as error:
            if "use_safetensors" in str(error):
                options.require_trust(f"{name} has no safetensors, and its weights are pickled")
            raise
    model = read_module(module.float(), str(name), options)
    if is_detector or architecture.endswith("Classification"):  # others have placeholders
        model.metadata = {"names": repr(dict(sorted(module.config.id2label.items())))}
    if [spec.name for spec in model.inputs] == ["pixel_values"] and not options.part:
        processor = transformers.AutoImageProcessor.from_pretrained(
            name.repository, trust_remote_code=options.trust_code
        )
        _describe_images(model, processor, getattr(module.config, "num_channels", 3))
    if is_detector:
        is_softmax = module.config.model_type in _SOFTMAX_DETECTORS
        model.metadata |= {"family": "detr" if is_softmax else "rf-detr"}
        model.calling = dataclasses.replace(model.calling, kept_outputs=("logits", "pred_boxes"))
    return model


def _describe_images(model: TorchModel, processor: Any, channels: int) -> None:
    mean, std = np.zeros(channels), np.ones(channels)
    if getattr(processor, "do_normalize", False):
        mean, std = mean + processor.image_mean, std * processor.image_std
    # Our scale is 0 to 1, whatever the processor multiplies pixels by.
    is_rescaled = getattr(processor, "do_rescale", True)
    top = 255 * (getattr(processor, "rescale_factor", 1 / 255) if is_rescaled else 1)
    model.metadata |= {
        "mean": repr(tuple((mean / top).round(8).tolist())),
        "std": repr(tuple((std / top).round(8).tolist())),
    }
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    edges = "shortest_edge", "longest_edge"
    model.metadata |= {edge: repr(size.get(edge)) for edge in edges if size.get(edge)}
    fixed = [size.get("height"), size.get("width")]
    _declare_images(model, channels, fixed if all(fixed) else _USUAL_SIZE, is_fixed=all(fixed))


def _declare_images(model: TorchModel, channels: int, size: Any, *, is_fixed: bool) -> None:
    shape = (None, channels, *(size if is_fixed else (None, None)))
    model.inputs = (TensorSpec("pixel_values", np.dtype(np.float32), shape),)
    model.usual_shapes = {"pixel_values": (1, channels, *size)}
    if is_fixed:
        model.metadata |= {"imgsz": repr(list(size))}


@contextlib.contextmanager
def _without_progress_bars(transformers: Any) -> Iterator[None]:
    """It draws one even to read weights that are already here."""
    switches = transformers.utils.logging
    with contextlib.ExitStack() as restore:
        if switches.is_progress_bar_enabled():
            switches.disable_progress_bar()
            restore.callback(switches.enable_progress_bar)
        yield
