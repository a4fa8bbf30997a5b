"""Reads the arrays that users give as files, and writes arrays as JSON."""

import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from cotenant.errors import InputError, SourceError
from cotenant.tensors import Shape, TensorSpec, format_shape
from cotenant.writing import StrPath

ARRAY_FILES = "[!.]*.[nN][pP][yYzZ]"


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def read_arrays(path: StrPath) -> Mapping[str, NDArray[Any]] | NDArray[Any]:
    """The array of a .npy file, or the arrays of a .npz file."""
    try:
        with Path(path).expanduser().open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else dict(found)
    except OSError as error:
        raise _unreadable(path, error) from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SourceError(
            f"{path} is not a whole .npy or .npz file of numbers. Write it with numpy.save, "
            "or give raw values as NAME:FILE."
        ) from error


def read_input(path: StrPath, spec: TensorSpec, shape: Shape) -> NDArray[Any]:
    """A .npy file, or else raw values in the input's own type, as trtexec reads them."""
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise _unreadable(path, error) from None
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return np.asarray(read_arrays(path))
    needed = math.prod(shape) * spec.dtype.itemsize
    if len(content) != needed:
        raise InputError(
            f"{path} has {len(content)} bytes, but {spec.name!r} as {spec.dtype} "
            f"{format_shape(shape)} needs {needed}. Give its shape, or save it with numpy.save."
        )
    return np.frombuffer(content, spec.dtype).reshape(shape)


def _unreadable(path: StrPath, error: OSError) -> SourceError:
    return SourceError(f"Cannot read the input {path}: {error.strerror}. Check the path.")


def json_bytes(value: object) -> bytes:
    """Numbers that are not finite become null, and types that JSON lacks become text."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(value, default=str, option=options)
