"""One side of a comparison."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable

from cotenant.backends.options import (
    ONNX_BACKENDS,
    LoadOptions,
)
from cotenant.graph.agreement import HostTensors, cycled
from cotenant.graph.int8 import Quantised, is_quantised
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import has_fp16_weights, to_fp16
from cotenant.graph.shapes import batch_change, with_shapes
from cotenant.models.int8.rewrite import quantised_for
from cotenant.models.loading import load_with
from cotenant.models.model import Model, Placement
from cotenant.models.rewrite_check import BatchRewriteError, RewriteCheck, run_in_steps
from cotenant.tools.inputs import Inputs, Needs, Request
from cotenant.tools.subject import Subject


class Side:
    """One way of running a model. It stays loaded until it is closed or the shapes change."""

    placement: Placement
    outputs: HostTensors
    _run: Callable[[HostTensors], HostTensors]

    def __init__(
        self, subject: Subject, options: LoadOptions, *, is_reference: bool = False
    ) -> None:
        self.subject, self.options, self._is_reference = subject, options, is_reference
        self.is_rebatched = self.is_calibrated = False
        self.batch_fault = ""  # why `load` would refuse that
        self.graph: OnnxModel | None = None  # as it ran, if it ran from ONNX
        self._loaded = contextlib.ExitStack()
        self._loaded_for: object = None

    @functools.cached_property
    def needs(self) -> Needs:
        return self.subject.needs(self.options)

    def run(self, arrays: HostTensors, origin: Inputs) -> None:
        self._arrays = arrays
        shapes = {
            name: (array.tolist() if name in self.needs.shape_tensors else array.shape)
            for name, array in arrays.items()
        }
        with origin.explaining_failure():
            if shapes != self._loaded_for:
                self.close()
                if self.subject.file and self._runs_from_onnx():
                    self._start_onnx()
                else:
                    self._keep(self.subject.load(self.options, Request(values=arrays))[0])
                self._loaded_for = shapes
            self.outputs = self._run(arrays)

    def quantised(self, request: Request) -> Quantised | None:
        """What its calibration gives, if it is to be calibrated."""
        if self.options.precision != "int8" or not (self.subject.file and self._runs_from_onnx()):
            return None
        _, fitted = self.subject.fitted(self.options, request)
        original = self.subject.as_onnx(fitted)
        return None if is_quantised(original) else quantised_for(original, fitted)

    def close(self) -> None:
        self._loaded_for = None
        self._loaded.close()

    def _keep(self, model: Model) -> None:
        self._run, self.placement = self._loaded.enter_context(model), model.placement

    def run_instead(self, graph: OnnxModel) -> HostTensors:
        with self._load(graph, self._arrays) as model:
            return model(self._arrays)

    def _runs_from_onnx(self) -> bool:
        is_onnx = isinstance(self.subject.file, OnnxModel) and self.options.backend != "torch"
        return is_onnx or self.options.backend in ONNX_BACKENDS

    def _start_onnx(self) -> None:
        """It is rewritten here, because `load` refuses the very faults that are to be shown."""
        arrays, request = self._arrays, Request(values=self._arrays)
        _, fitted = self.subject.fitted(self.options, request)
        original = self.subject.as_onnx(fitted)
        shapes = {name: each.optimal for name, each in fitted.shapes.items()}
        precision: str = self.options.precision
        if quantised := self.quantised(request):
            self._keep(self.subject.load(self.options, request)[0])
            self.graph, self.is_calibrated = with_shapes(quantised.model, shapes), True
            return
        if precision == "auto" and is_quantised(original) and not batch_change(original, shapes):
            # Its placement does not tell whether the rest of it was converted to fp16.
            self._keep(self.subject.load(self.options, request)[0])
            self.graph = with_shapes(original, shapes)
            return
        if precision == "auto":
            with self.subject.load(self.options, request)[0] as model:
                precision = model.placement.precision

        def converted(graph: OnnxModel) -> OnnxModel:
            is_wanted = precision == "fp16" and not has_fp16_weights(graph)
            return (to_fp16(graph) if is_wanted else None) or graph

        reshaped = with_shapes(original, shapes)
        self.graph = converted(reshaped)
        change = batch_change(original, shapes)
        if change and self._is_reference:  # a rewrite on both sides would hide its own faults
            first = cycled(arrays, change[0])
            self._keep(self._load(converted(original), first))
            self._run = functools.partial(run_in_steps, original.name, self._run, step=change[0])
        else:
            self._keep(self._load(self.graph, arrays))
            self.is_rebatched |= bool(change)
        if change and not self._is_reference:
            try:  # the given items may all be alike, which hides mixing
                RewriteCheck(original, fitted.shapes, arrays).reshaped([])
            except BatchRewriteError as error:
                self.batch_fault = str(error)
        if self.graph is not reshaped:
            self.placement = dataclasses.replace(self.placement, precision="fp16")

    def _load(self, graph: OnnxModel, example: HostTensors) -> Model:
        options = dataclasses.replace(self.options, example_inputs=example, precision="fp32")
        return load_with(graph, options.for_export())

    def __str__(self) -> str:
        return f"{self.subject.name} in {self.placement}"
