"""Asks the driver's management library how much of a card's memory is this process's own."""

import ctypes
import os
from ctypes import byref, c_uint, c_ulonglong, c_void_p

_MOST_PROCESSES = 512
_NOT_KNOWN = 2**64 - 1


class _Process(ctypes.Structure):
    _fields_ = (("id", c_uint), ("bytes", c_ulonglong), ("instances", c_uint * 2))


class OwnMemory:
    def __init__(self, pci_bus_id: str) -> None:
        """Raises `OSError` where it cannot be told: on a Jetson, Windows and in some containers."""
        self._library, self._card = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.encode(), byref(self._card))
        self.read()

    def read(self) -> int:
        count, processes = c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
        self._call("nvmlDeviceGetComputeRunningProcesses_v2", self._card, byref(count), processes)
        for process in processes[: count.value]:
            if process.id == os.getpid() and process.bytes != _NOT_KNOWN:
                return process.bytes
        raise OSError("NVML does not list this process")

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name, None)
        if function is None or function(*arguments):
            raise OSError(f"{name} failed")
