"""Finds the installed TensorRT, and turns its silent failures into errors."""

import collections
import ctypes
import functools
import importlib.util
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from cotenant.device.quiet import never_held
from cotenant.errors import ModelError
from cotenant.extras import install_line, require
from cotenant.locks import ForkAwareLock

log = logging.getLogger(__name__)

T = TypeVar("T")

_start_lock = ForkAwareLock()


class TensorRT:
    """The bindings, with the one logger that TensorRT allows a process."""

    def __init__(self, api: Any) -> None:
        self.api = api
        self.is_rtx = api.__name__ == "tensorrt_rtx"
        self.title = f"TensorRT{'-RTX' * self.is_rtx} {api.__version__}"
        self.version = tuple(int(part) for part in api.__version__.split(".")[:2])
        # From 10 on, tensors keep the types that the graph gives them, int64 too.
        self.is_strongly_typed = self.is_rtx or self.version >= (10, 0)
        self.shares_profiles = self.is_strongly_typed  # before 10, each context needs its own
        if not self.is_rtx and self.version < (8, 5):
            raise ModelError(f"{self.title} is older than 8.5. Run: {install_line('tensorrt')} -U")
        self._errors: collections.deque[str] = collections.deque(maxlen=8)
        self.listeners: list[Callable[[str], None]] = []  # told of every message
        self.logger = _make_logger(api, self._errors, self.listeners)
        self._plugins: dict[Path, ctypes.CDLL] = {}
        api.init_libnvinfer_plugins(self.logger, "")

    def checked(self, result: T | None, failure: str) -> T:
        """Return `result`, unless it is the False or None by which TensorRT reports failure."""
        if result is None or result is False:
            raise ModelError(f"{self.title} {failure}: {self.take_errors() or 'it gave no reason'}")
        return result

    def take_errors(self) -> str:
        """What TensorRT has logged as errors since this was last called."""
        errors = dict.fromkeys(self._errors.copy())
        self._errors.clear()
        return " | ".join(errors)

    def load_plugins(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if path in self._plugins:
                continue
            try:
                # Older plugins register themselves as their library loads.
                library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            except OSError as error:
                raise ModelError(
                    f"The plugin library {path} does not load: {error}. Build it for {self.title}."
                ) from error
            if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
                handle = self.api.get_plugin_registry().load_library(str(path))
                self.checked(handle, f"cannot register the plugins of {path}")
            self._plugins[path] = library


def has_full_tensorrt() -> bool:
    return importlib.util.find_spec("tensorrt") is not None


def tensorrt() -> TensorRT:
    with _start_lock:
        return _start()


@functools.cache
def _start() -> TensorRT:
    only_rtx = importlib.util.find_spec("tensorrt_rtx") and not has_full_tensorrt()
    if only_rtx:
        return TensorRT(require("tensorrt_rtx", extra="tensorrt-rtx"))
    return TensorRT(require("tensorrt", extra="tensorrt"))


def _make_logger(
    api: Any, errors: collections.deque[str], listeners: Sequence[Callable[[str], None]]
) -> Any:
    error_level, warning_level = int(api.ILogger.ERROR), int(api.ILogger.WARNING)

    class Logger(api.ILogger):
        @never_held
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= error_level:
                errors.append(message.strip())
            if int(severity) <= warning_level:
                log.debug("%s", message)
            for listener in listeners:
                listener(message)

    return Logger()
