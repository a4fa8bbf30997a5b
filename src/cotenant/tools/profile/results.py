"""The measurements of one model, in one backend and precision."""

import collections
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cotenant.graph.agreement import HostTensors
from cotenant.models.model import Placement
from cotenant.tables import printable, shortened
from cotenant.tensors import TensorSpec
from cotenant.tools.profile.layers import Layer, slowest_first
from cotenant.tools.profile.parts import Breakdown
from cotenant.tools.profile.settings import Settings
from cotenant.tools.profile.times import Statistics, Times

_LAUNCH_BOUND = 0.8  # of the compute time, spent in enqueueing; trtexec warns at the same point


@dataclass(frozen=True, kw_only=True)
class Profile:
    """One model, in one backend and precision."""

    name: str
    variant: str = ""  # of a model that was timed at several shapes, which of them this is
    placement: Placement
    settings: Settings  # those in force, which may be fewer than were asked for
    inputs: tuple[TensorSpec, ...]
    generated_inputs: tuple[str, ...] = ()  # the names of those whose values were made up
    gpu_bytes: int
    notes: tuple[str, ...]
    layers: tuple[Layer, ...] = ()
    layer_iterations: int = 0
    breakdown: Breakdown | None = None  # if its parts were timed
    times: Times = field(repr=False)
    times_together: Times | None = field(default=None, repr=False)
    outputs: HostTensors = field(repr=False, compare=False)
    layer_info: str | None = field(default=None, repr=False)

    def with_notes(self, *notes: str) -> "Profile":
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    @property
    def output_specs(self) -> tuple[TensorSpec, ...]:
        """With the shapes that the outputs really had."""
        return tuple(TensorSpec(name, a.dtype, a.shape) for name, a in self.outputs.items())

    @property
    def queries_per_second(self) -> float:
        return self.times.queries_per_second

    @property
    def milliseconds(self) -> Mapping[str, Statistics]:
        """For "latency", "enqueue", "copy_in", "compute" and "copy_out"."""
        return self.times.statistics()

    @property
    def slowdown(self) -> float | None:
        """The median latency beside the other models, over that alone."""
        if self.times_together is None:
            return None
        together = self.times_together.statistics()["latency"]
        return together.median / self.milliseconds["latency"].median

    @property
    def limit(self) -> str:
        """What limits the model, in a sentence."""
        median = {phase: each.median for phase, each in self.milliseconds.items()}
        compute = median["compute"]
        if self.placement.device == "cpu":
            return f"The CPU's compute limits it{self._heaviest()}."
        copy_ms, what = max((median["copy_in"], "inputs"), (median["copy_out"], "outputs"))
        if copy_ms >= compute:
            return (
                f"Copying its {what} limits it: {copy_ms:.3f} ms against {compute:.3f} ms of "
                "compute. Keep them on the GPU, or make them smaller."
            )
        if median["enqueue"] > _LAUNCH_BOUND * compute:
            return (
                f"The host limits it: enqueueing takes {median['enqueue']:.3f} ms of the "
                f"{compute:.3f} ms of compute, so the GPU may be waiting. Try a larger batch"
                + ("." if self.settings.cuda_graph else ", or a CUDA graph.")
            )
        return f"The GPU's compute limits it{self._heaviest()}."

    def _heaviest(self) -> str:
        shares: dict[str, float] = collections.defaultdict(float)
        if self.breakdown:
            for part in self.breakdown.parts:
                shares[part.kind] += part.percent
        else:
            for layer in slowest_first(self.layers):
                shares[layer.operator or layer.name] += layer.percent
        if not shares:
            return ""
        name = max(shares, key=shares.__getitem__)
        whose = "parts'" if self.breakdown else "layers'"
        return f", and {printable(shortened(name))} takes {shares[name]:.0f}% of the {whose} time"

    def to_dict(self) -> dict[str, Any]:
        def measured(times: Times) -> dict[str, Any]:
            return {
                "queries": len(times),
                "queries_per_second": times.queries_per_second,
                "milliseconds": {k: dataclasses.asdict(v) for k, v in times.statistics().items()},
            }

        together = self.times_together
        return {
            "name": self.name,
            "variant": self.variant,
            "placement": dataclasses.asdict(self.placement),
            "settings": dataclasses.asdict(self.settings),
            "inputs": [spec.to_dict() for spec in self.inputs],
            "generated_inputs": list(self.generated_inputs),
            "outputs": [spec.to_dict() for spec in self.output_specs],
            **measured(self.times),
            "together": together and {**measured(together), "slowdown": self.slowdown},
            "gpu_bytes": self.gpu_bytes,
            "limit": self.limit,
            "notes": list(self.notes),
            "layer_iterations": self.layer_iterations,
            "layers": [dataclasses.asdict(layer) for layer in self.layers],
            "breakdown": self.breakdown and self.breakdown.to_dict(),
        }
