"""Tells which framework a source belongs to, and opens it. Only then is the framework imported."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cotenant.backends.framework import FrameworkModel, explained, hushed
from cotenant.backends.model_file import SAVED_MODEL_FILE
from cotenant.backends.options import LoadOptions
from cotenant.backends.tensorflow import loader as tensorflow_loader
from cotenant.errors import ModelError
from cotenant.extras import require
from cotenant.zoo.hub import HubName

_TORCH_SUFFIXES = (".pt2", ".pt", ".pth", ".torchscript", ".ts", ".jit", ".ckpt", ".bin", ".pkl")
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
SUFFIXES = (*_TORCH_SUFFIXES, *_KERAS_SUFFIXES, ".pb", ".safetensors")


@dataclass(frozen=True)
class FrameworkFile:
    """A file or folder that is left unread until the options are known."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name


def describes_its_inputs(source: Any) -> bool:
    """False for PyTorch modules, which tell nothing of their inputs until they have had one."""
    if isinstance(source, FrameworkFile):
        return source.path.suffix.lower() not in set(_TORCH_SUFFIXES) - {".pt2"}
    return not (isinstance(source, HubName) or ("torch", "Module") in _ancestry(source))


def _ancestry(source: Any) -> set[tuple[str, str]]:
    return {(base.__module__.split(".")[0], base.__name__) for base in type(source).__mro__}


def open_framework_model(source: Any, options: LoadOptions) -> FrameworkModel:
    if isinstance(source, FrameworkModel):
        return source
    if isinstance(source, FrameworkFile):
        return _read(source.path, options)
    if isinstance(source, HubName):
        return _torch_loader().read_hub_model(source, options)
    kind = type(source).__name__
    ancestry = _ancestry(source)
    # A Keras model on PyTorch is a torch module too, and works as one.
    if ancestry & {("torch", "Module"), ("torch", "ExportedProgram")}:
        from cotenant.backends.torch.model import TorchModel

        with explained(f"Cannot load the {kind}"), hushed("torch", "transformers"):
            if ("torch", "Module") in ancestry:
                return _torch_loader().read_module(source, kind, options)
            return TorchModel.of_program(source, kind)
    if ancestry & {("keras", "Model"), ("tf_keras", "Model")}:
        return tensorflow_loader.of_keras_model(source, options, source.name)
    raise ModelError(
        f"Cannot load a {kind}. Give the path of a model file, a torch.nn.Module or a Keras model."
    )


def _read(path: Path, options: LoadOptions) -> FrameworkModel:
    suffix = path.suffix.lower()
    if path.is_dir() or path.name == SAVED_MODEL_FILE:
        return tensorflow_loader.read_saved_model(path if path.is_dir() else path.parent, options)
    if suffix == ".pb":
        return tensorflow_loader.read_frozen_graph(path, options)
    if suffix in _KERAS_SUFFIXES:
        return tensorflow_loader.read_keras_file(path, options)

    records = _archive_records(path)
    if records & {"archive_format", "serialized_exported_program.json"}:
        options.require_trust(f"{path} is an exported PyTorch program, which is read with pickle")
        return _torch_loader().read_exported_program(path)
    if "constants.pkl" in records:
        options.require_trust(f"{path} is a TorchScript file, which holds code")
        return _torch_loader().read_torchscript(path, options)
    raise ModelError(
        f"{path} is a checkpoint, not a model that can run by itself, and is never unpickled here. "
        "Build the module, load the weights into it and pass the module to cotenant.load; or "
        "export it to ONNX, as `yolo export format=onnx` does for Ultralytics models."
    )


def _archive_records(path: Path) -> set[str]:
    """The names of the files in a PyTorch archive, read without running any of it."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            is_cut_short = file.read(2) == b"PK"
        if is_cut_short or path.suffix.lower() == ".pt2":
            raise ModelError(
                f"{path} is not a whole PyTorch archive. Download or export it again."
            ) from None
        return set()


def _torch_loader() -> Any:
    require("torch", extra="torch")
    from cotenant.backends.torch import loader

    return loader
