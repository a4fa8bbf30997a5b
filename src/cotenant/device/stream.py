"""What the rest of Cotenant knows of a device: a name, and queues of work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Array(Protocol):
    """A NumPy array on the CPU and a CuPy array on a GPU."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def flags(self) -> Any: ...
    @property
    def data(self) -> Any:
        """On a GPU, `data.ptr` is the address."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, key: Any, /) -> Array: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def __add__(self, other: Any, /) -> Array: ...
    def __sub__(self, other: Any, /) -> Array: ...
    def __mul__(self, other: Any, /) -> Array: ...
    def __truediv__(self, other: Any, /) -> Array: ...
    def astype(self, dtype: DTypeLike, /, *, copy: bool = ...) -> Array: ...
    def reshape(self, shape: Any, /, *more: int) -> Array: ...
    def transpose(self, *axes: int) -> Array: ...
    def ravel(self) -> Array: ...
    def copy(self) -> Array: ...
    def fill(self, value: float, /) -> None: ...
    def max(self, *, axis: int, keepdims: bool = ...) -> Any: ...
    def tolist(self) -> Any: ...


class Device(ABC):
    name: str  # as users write it: "cpu" or "cuda:0"
    # Held to capture a CUDA graph, and to do what would break a capture in another thread.
    exclusive: AbstractContextManager[Any] = nullcontext()

    def __enter__(self) -> Device:
        """Make it current for this thread, as frameworks and users' GPU code expect."""
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:  # noqa: B027
        pass

    def used_bytes(self) -> int:
        """The GPU memory in use, by all processes."""
        return 0

    def own_bytes(self) -> int:
        """The GPU memory that this process uses. Where the driver will not say, that of all."""
        return 0

    def free_bytes(self) -> int:
        """The GPU memory that is free, with what is only kept for later frames."""
        return 0

    def frame_bytes(self) -> int:
        """The GPU memory that decoded frames have taken at most."""
        return 0

    @abstractmethod
    def stream(self, *, urgent: bool = False) -> Stream:
        """A queue of work for one thread at a time. Urgent work overtakes other streams'."""

    def recycle(self, stream: Any) -> None:  # noqa: B027
        """Take back a stream for the next caller of `stream`, with the memory that it has used."""

    def free_idle_memory(self) -> None:  # noqa: B027
        """Free what recycled streams hold. It stalls all work on a GPU."""

    @contextmanager
    def borrowed_stream(self) -> Iterator[Any]:
        stream = self.stream()
        try:
            yield stream
        finally:
            self.recycle(stream)

    def constant(self, array: NDArray[Any]) -> Array:
        """`array` on the device, ready for any stream to read."""
        with self.borrowed_stream() as stream, stream:
            return stream.send(array)


class Stream(ABC):
    """Work that runs in order. All of it must be queued inside `with stream:`."""

    device: Device
    xp: Any  # the array library: numpy or cupy

    @abstractmethod
    def __enter__(self) -> Stream: ...

    @abstractmethod
    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None: ...

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Array:
        """A contiguous array on the device, with the values of `array`."""

    @abstractmethod
    def download(self, array: Array) -> NDArray[Any]:
        """A copy in host memory, valid after `synchronize`. Copy it again to keep it for long."""

    @abstractmethod
    def synchronize(self, *, spin: bool = False) -> None:
        """Wait for the queued work. Spinning returns sooner, but occupies a core."""

    def fence(self) -> Callable[[], None]:
        """A function, to be called once, that waits for the work so far and for none later."""
        return self.synchronize

    @abstractmethod
    def close(self) -> None:
        """Finish the queued work and give back the memory that is no longer referred to."""

    def free_unused(self) -> None:  # noqa: B027
        """Give back the memory that the stream keeps for later arrays. It stalls a GPU."""

    def send(self, array: NDArray[Any]) -> Array:
        """Upload `array` and wait, so that any stream may read it."""
        uploaded = self.upload(array)
        self.synchronize()
        return uploaded

    def fetch(self, array: Array) -> NDArray[Any]:
        """Wait for `array`, and return a copy in ordinary host memory."""
        staged = self.download(array)
        self.synchronize(spin=True)
        return staged.copy()


class Cpu(Device):
    name = "cpu"

    def stream(self, *, urgent: bool = False) -> Stream:
        return CpuStream()


CPU = Cpu()


class CpuStream(Stream):
    """On the CPU, work is done as it is queued."""

    device = CPU
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads  # that one call of a model may use; None leaves it to the backend

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        pass

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def upload(self, array: NDArray[Any]) -> Array:
        return np.asarray(array, order="C")

    def download(self, array: Array) -> NDArray[Any]:
        return np.array(array)

    def fetch(self, array: Array) -> NDArray[Any]:
        return self.download(array)

    def synchronize(self, *, spin: bool = False) -> None:
        pass

    def close(self) -> None:
        pass
