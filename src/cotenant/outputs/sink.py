"""The contract of an output."""

from abc import ABC, abstractmethod

from cotenant.pipeline.result import FrameResult


class Sink(ABC):
    """It touches its target only at the first result, so a run that fails early loses nothing."""

    name: str

    @abstractmethod
    def write(self, result: FrameResult) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Called when a live source's results have been written, and its next may never come."""

    @abstractmethod
    def close(self) -> None: ...
