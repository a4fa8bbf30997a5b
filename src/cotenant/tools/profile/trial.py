"""One model that is loaded for profiling, and its latency when it runs alone."""

import contextlib
import logging
from dataclasses import dataclass

from cotenant.backends.options import ONNX_BACKENDS, LoadOptions
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.graph.onnx_model import OnnxModel
from cotenant.tensors import TensorSpec
from cotenant.tools.inputs import Inputs, Request
from cotenant.tools.needs import inputs_that_decide_sizes, needs_of_file
from cotenant.tools.profile.labels import first_and_count
from cotenant.tools.profile.latency import Lane, measure
from cotenant.tools.profile.results import Profile
from cotenant.tools.profile.settings import Settings
from cotenant.tools.subject import Subject

log = logging.getLogger(__name__)

_UNSTEADY = 0.025  # the coefficient of variation at which trtexec warns too


@dataclass(frozen=True)
class Job:
    """A model, and what has been said of its inputs."""

    name: str
    variant: str  # the shapes that set it apart from the other jobs with this model
    subject: Subject
    request: Request
    built_from: OnnxModel | None  # for an engine


class Trial:
    """It stays loaded until `loaded` is closed. Later passes add to its `profile`."""

    def __init__(
        self, job: Job, options: LoadOptions, settings: Settings, loaded: contextlib.ExitStack
    ) -> None:
        options = job.subject.options_for(options)
        self.subject, self.options = job.subject, options
        self.request = job.subject.request_for(job.request)
        self.source = job.built_from or job.subject.file
        device = choose_device(options.device).device
        used_before = device.own_bytes()
        self.lanes: list[Lane] = []
        for _ in range(settings.streams):
            model, inputs = self.subject.load(options, self.request)
            loaded.enter_context(model)
            with inputs.explaining_failure():
                self.lanes.append(Lane(model, inputs.arrays, settings))
            loaded.callback(self.lanes[-1].close)
        self.inputs: Inputs = inputs
        lane = self.lanes[0]
        gpu_bytes = 0 if lane.stream.device is CPU else max(device.own_bytes() - used_before, 0)
        log.info("Timing %s in %s.", job.name, model.placement)
        (times,) = measure([self.lanes])
        self.profile = Profile(
            name=job.name,
            variant=job.variant,
            placement=model.placement,
            settings=lane.settings,
            inputs=tuple(TensorSpec(name, a.dtype, a.shape) for name, a in inputs.arrays.items()),
            generated_inputs=tuple(name for name in inputs.arrays if name not in inputs.given),
            gpu_bytes=gpu_bytes,
            notes=(*inputs.notes, *lane.notes),
            times=times,
            outputs=lane.outputs,
        )
        self.profile = self.profile.with_notes(*self._notes_on_model(), *self._notes_on_times())

    def _notes_on_model(self) -> list[str]:
        notes = []
        if self.subject.export_note and self.options.backend in ONNX_BACKENDS:
            notes.append(self.subject.export_note)
        if not self.source and self.options.precision != "fp32":
            notes.append("A precision has no meaning for an engine, which keeps its own.")
        if isinstance(self.source, OnnxModel):
            shaped = self.request.for_inputs(self.inputs.arrays).names
            # The shape that is given for a shape tensor is its values.
            stated = self.inputs.given | (needs_of_file(self.source).shape_tensors.keys() & shaped)
            if names := [n for n in inputs_that_decide_sizes(self.source) if n not in stated]:
                notes.append(
                    f"How much work it does depends on the values of {first_and_count(names)}, "
                    "which were generated. Check the outputs' shapes, or give real inputs."
                )
        return notes

    def _notes_on_times(self) -> list[str]:
        if len(self.lanes) > 1:
            return ["The streams hold each other up, so go by throughput rather than latency."]
        compute = self.profile.times.of("compute")
        variation = compute.std() / compute.mean()
        if self.lanes[0].stream.device is not CPU and variation > _UNSTEADY:
            return [f"Compute time varies by {variation:.0%}: use the median."]
        return []
