"""Carries the files that a pipeline's options name to workers that share no disk with us."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import site
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cotenant.cache import private_folder, write_private
from cotenant.errors import ModelError, UsageError
from cotenant.models.files import weight_files
from cotenant.models.model import Model

_NAMES = ("labels", "alphabet")  # a file of them, or a list of the names themselves
# Other text, such as the device "cpu", is no path even if a file has that name.
_FILE_OPTIONS = frozenset(
    {"detector", "embedder", "model", "darknet_cfg", "plugins", "head", "function", *_NAMES}
    | {"calibration"}
)


@dataclass(frozen=True)
class Parcel:
    """A file or folder, with the files beside it that it needs."""

    name: str  # may end in ":FUNCTION"
    contents: dict[str, bytes]  # by path from the parent folder

    def unpack(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.contents.items()):
            digest.update(os.fsencode(name) + hashlib.sha256(content).digest())
        folder = private_folder("shipped") / digest.hexdigest()[:32]
        for name, content in self.contents.items():
            write_private(folder / name, content)
        return str(folder / self.name)


def packed(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _mapped(name, value, _pack) for name, value in options.items()}


def unpacked(options: dict[str, Any]) -> dict[str, Any]:
    def unpack(_: str, value: Any) -> Any:
        return value.unpack() if isinstance(value, Parcel) else value

    return {name: _mapped(name, value, unpack) for name, value in options.items()}


def send_code_of(stages: Iterable[object], ray: Any) -> None:
    """A stage from a module of the user's travels with its code, which a worker cannot import."""
    installed = tuple(site.getsitepackages())
    for name in {base.__module__ for stage in stages for base in type(stage).__mro__}:
        package = name.partition(".")[0]
        is_everywhere = package == "cotenant" or package in sys.stdlib_module_names
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not (is_everywhere or file.startswith(installed)):
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])


def _mapped(name: str, value: Any, change: Callable[[str, Any], Any]) -> Any:
    if type(value) in (list, tuple):
        if name in _NAMES:  # or the character "." would be taken for a folder
            return value
        return type(value)(_mapped(name, each, change) for each in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, Parcel | type):
        fields = (each.name for each in dataclasses.fields(value) if each.init)
        changed = {each: _mapped(each, getattr(value, each), change) for each in fields}
        return dataclasses.replace(value, **changed)
    return change(name, value)


def _pack(option: str, value: Any) -> Any:
    if isinstance(value, Model):
        raise UsageError("A loaded model belongs to this process's GPU. Give a cluster its path.")
    if not (isinstance(value, os.PathLike) or (isinstance(value, str) and option in _FILE_OPTIONS)):
        return value
    text = os.fspath(value)
    for stem in (text, text.rpartition(":")[0]):
        if stem and (path := Path(stem).expanduser()).exists():
            path = path.resolve() if path.is_dir() else path
            return Parcel(path.name + text.removeprefix(stem), _contents(path))
    return value  # a name on a hub, or a mistake that the worker will explain


def _contents(path: Path) -> dict[str, bytes]:
    files = path.rglob("*") if path.is_dir() else [path, *_weight_files(path)]
    try:
        return {f.relative_to(path.parent).as_posix(): f.read_bytes() for f in files if f.is_file()}
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _weight_files(path: Path) -> set[Path]:
    names = weight_files(path) if path.suffix.lower() == ".onnx" else set()
    # As ONNX itself does, we refuse to be led out of the model's folder.
    inside = (name for name in map(Path, names) if not (name.is_absolute() or ".." in name.parts))
    return {path.parent / name for name in inside}
