"""Run TensorRT, ONNX Runtime, PyTorch and TensorFlow models together on one GPU.

The names in `__all__` are the whole public interface. Submodules may change in any release.
"""

from cotenant.standard_library import StandardImports

with StandardImports():
    import contextlib
    import importlib
    from typing import TYPE_CHECKING

    # Python refuses this once the main thread has ended, and Numba imports it, through SciPy.
    with contextlib.suppress(RuntimeError):
        importlib.import_module("concurrent.futures.thread")

if TYPE_CHECKING:
    from cotenant.cluster.cluster import Cluster as Cluster
    from cotenant.data.batch import Batch as Batch
    from cotenant.data.event import Event as Event
    from cotenant.data.frame import Frame as Frame
    from cotenant.data.objects import Objects as Objects
    from cotenant.data.reader import Reader as Reader
    from cotenant.data.result import FrameResult as FrameResult
    from cotenant.data.source import Source as Source
    from cotenant.errors import (
        CotenantError as CotenantError,
        DeviceError as DeviceError,
        InputError as InputError,
        ModelError as ModelError,
        OutputError as OutputError,
        SourceError as SourceError,
        UsageError as UsageError,
    )
    from cotenant.models.model import Model as Model, Placement as Placement
    from cotenant.models.steps import Steps as Steps
    from cotenant.picture_models.detector_model import Detector as Detector
    from cotenant.pipeline.pipeline import Pipeline as Pipeline
    from cotenant.pipeline.run import Run as Run
    from cotenant.runtime.sink import RunView as RunView, Sink as Sink
    from cotenant.runtime.stage import Plan as Plan, Setup as Setup, Stage as Stage
    from cotenant.runtime.summary import Summary as Summary
    from cotenant.sources.feed import FrameFeed as FrameFeed
    from cotenant.stages.actions import Actions as Actions
    from cotenant.stages.classifier import Classifier as Classifier
    from cotenant.stages.detect import Detect as Detect
    from cotenant.stages.embedder import Embedder as Embedder
    from cotenant.stages.features import Features as Features
    from cotenant.stages.function import Function as Function
    from cotenant.stages.pose import Pose as Pose
    from cotenant.stages.redact import Redact as Redact
    from cotenant.stages.text import Text as Text
    from cotenant.tensors import TensorSpec as TensorSpec
    from cotenant.tools.build import Build as Build, build as build
    from cotenant.tools.compare.comparison import compare as compare
    from cotenant.tools.compare.differences import Comparison as Comparison
    from cotenant.tools.inspect import Inspection as Inspection, inspect as inspect
    from cotenant.tools.load import load as load
    from cotenant.tools.profile.profiler import profile as profile
    from cotenant.tools.profile.report import ProfileReport as ProfileReport
    from cotenant.tools.profile.results import Profile as Profile
    from cotenant.tools.timers import Timers as Timers
    from cotenant.tracking.tracker import Tracker as Tracker, Tracks as Tracks

__version__ = "0.1.0"

# Imported on first use, so that `import cotenant` needs only the standard library.
_HOMES = {
    "Actions": "stages.actions",
    "Batch": "data.batch",
    "Build": "tools.build",
    "Classifier": "stages.classifier",
    "Cluster": "cluster.cluster",
    "Comparison": "tools.compare.differences",
    "CotenantError": "errors",
    "Detect": "stages.detect",
    "Detector": "picture_models.detector_model",
    "DeviceError": "errors",
    "Embedder": "stages.embedder",
    "Event": "data.event",
    "Features": "stages.features",
    "Frame": "data.frame",
    "FrameFeed": "sources.feed",
    "FrameResult": "data.result",
    "Function": "stages.function",
    "InputError": "errors",
    "Inspection": "tools.inspect",
    "Model": "models.model",
    "ModelError": "errors",
    "Objects": "data.objects",
    "OutputError": "errors",
    "Pipeline": "pipeline.pipeline",
    "Placement": "models.model",
    "Plan": "runtime.stage",
    "Pose": "stages.pose",
    "Profile": "tools.profile.results",
    "ProfileReport": "tools.profile.report",
    "Reader": "data.reader",
    "Redact": "stages.redact",
    "Run": "pipeline.run",
    "RunView": "runtime.sink",
    "Setup": "runtime.stage",
    "Sink": "runtime.sink",
    "Source": "data.source",
    "SourceError": "errors",
    "Stage": "runtime.stage",
    "Steps": "models.steps",
    "Summary": "runtime.summary",
    "TensorSpec": "tensors",
    "Text": "stages.text",
    "Timers": "tools.timers",
    "Tracker": "tracking.tracker",
    "Tracks": "tracking.tracker",
    "UsageError": "errors",
    "build": "tools.build",
    "compare": "tools.compare.comparison",
    "inspect": "tools.inspect",
    "load": "tools.load",
    "profile": "tools.profile.profiler",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cotenant' has no attribute {name!r}")
    return getattr(importlib.import_module(f"cotenant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
