"""What PyTorch and TensorFlow models have in common before they are placed."""

import contextlib
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from cotenant.backends.runner import Runner
from cotenant.device.gpu import Gpu
from cotenant.device.stream import Stream
from cotenant.errors import CotenantError, ModelError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.onnx_model import OnnxModel
from cotenant.locks import ForkAwareLock
from cotenant.tensors import Shape, TensorSpec, name_inputs

ONNX_OPSET = 18
_LONGEST_CAUSE = 600  # characters; a framework's message may hold a whole graph
_hushing = ForkAwareLock()  # or two threads would each restore the other's settings


class FrameworkModel(ABC):
    """A model that its own framework can run, or convert to ONNX."""

    backend: str
    title: str  # the framework and its version
    part: str | None = None  # of a model that generates text

    def __init__(self, name: str, inputs: tuple[TensorSpec, ...]) -> None:
        self.name = name
        self.inputs = inputs  # an empty shape means that even the rank is unknown
        self.outputs: tuple[TensorSpec, ...] = ()  # empty if only running the model can tell
        self.usual_shapes: Mapping[str, Shape] = {}  # sizes to try where dimensions are free
        self.dimension_names: Mapping[str, tuple[str, ...]] = {}  # empty for a fixed dimension
        self.metadata: dict[str, str] = {}

    def name_example(self, given: Any) -> Mapping[str, Any]:
        """The arrays in `example_inputs`, by input name."""
        if isinstance(given, tuple | list) and len(given) == len(self.inputs):
            given = {spec.name: array for spec, array in zip(self.inputs, given, strict=True)}
        return name_inputs(self.inputs, given)

    def held_by(self, runner: Runner) -> "FrameworkModel":
        """The model to keep for as long as `runner` lives. It refers to nothing of the user's."""
        return self

    def can_trip_the_gpu(self) -> bool:
        """Whether an input of a size that it does not take could end all use of the GPU."""
        return False

    @abstractmethod
    def why_not_on(self, gpu: Gpu) -> str | None:
        """What keeps the framework from using `gpu`, if anything does."""

    @abstractmethod
    def start(self, stream: Stream, *, fp16: bool = False) -> Runner:
        """In fp16, the inputs and outputs keep their types."""

    @abstractmethod
    def to_onnx(self, sample: HostTensors, free_axes: Mapping[str, Collection[int]]) -> OnnxModel:
        """Convert, unchecked. Axes other than `free_axes` may be fixed at the size in `sample`."""


def failure(what: str, error: Exception, fix: str = "") -> ModelError:
    cause = " ".join(str(error).split())[:_LONGEST_CAUSE].rstrip(".") or type(error).__name__
    return ModelError(f"{what}: {cause}. {fix}".rstrip())


@contextlib.contextmanager
def explained(what: str, fix: str = "") -> Iterator[None]:
    """Frameworks run users' code, so they raise errors of any type."""
    try:
        yield
    except CotenantError:
        raise
    except Exception as error:
        raise failure(what, error, fix) from error


@contextlib.contextmanager
def hushed(*packages: str) -> Iterator[None]:
    """Hold back the warnings and logs of a step whose result we check ourselves."""
    with _hushing, warnings.catch_warnings(), contextlib.ExitStack() as restore:
        warnings.simplefilter("ignore")
        known = [
            name for name in list(logging.root.manager.loggerDict) if name.startswith(packages)
        ]
        for logger in map(logging.getLogger, {*packages, *known}):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
