"""The driver's decoder objects, which are kept for reuse.

Making or destroying one synchronizes the device: it stalls every other stream for tens of
milliseconds, and would spoil a graph capture.
"""

import ctypes
import threading
from dataclasses import dataclass
from typing import Any

from cotenant.decoding.nvdec.library import create, nvcuvid
from cotenant.device.gpu import Gpu

_MAX_IDLE = 2  # that are kept once a source needs another kind

_idle: list["HardwareDecoder"] = []  # oldest first
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class HardwareDecoder:
    gpu: Gpu
    settings: bytes
    handle: int

    @classmethod
    def take(cls, gpu: Gpu, settings: Any) -> "HardwareDecoder":
        wanted = gpu, settings.tobytes()
        with _lock:
            for decoder in _idle:
                if (decoder.gpu, decoder.settings) == wanted:
                    _idle.remove(decoder)
                    return decoder
        destroy_idle_decoders(keep=_MAX_IDLE)  # now, since making one stalls the others anyway
        with gpu.exclusive:
            return cls(*wanted, create(nvcuvid().cuvidCreateDecoder, settings))

    def give_back(self) -> None:
        with _lock:
            _idle.append(self)


def destroy_idle_decoders(keep: int = 0) -> None:
    with _lock:
        surplus = _idle[: max(len(_idle) - keep, 0)]
        del _idle[: len(surplus)]
    for decoder in surplus:
        with decoder.gpu, decoder.gpu.exclusive:
            nvcuvid().cuvidDestroyDecoder(ctypes.c_void_p(decoder.handle))
