"""A model of any kind that a tool is to work on, loaded for the inputs that it will be given."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cotenant.backends.framework import FrameworkModel
from cotenant.backends.options import ONNX_BACKENDS, LoadOptions
from cotenant.errors import UsageError
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.framework_export import export_checked
from cotenant.models.framework_sources import open_framework_model
from cotenant.models.loading import load_with, resolve
from cotenant.models.model import Model, residency_of
from cotenant.tensors import ShapeRange
from cotenant.tools.array_files import is_path
from cotenant.tools.calibration import with_calibration
from cotenant.tools.inputs import Inputs, Needs, Request, choose_inputs
from cotenant.tools.loaded_models import options_of, request_of, source_of
from cotenant.tools.needs import needs_of_file, needs_of_runner


class Subject:
    def __init__(self, source: Any, options: LoadOptions, request: Request) -> None:
        self._given = source
        self._loaded = source if isinstance(source, Model) else None
        if self._loaded:
            source = source_of(self._loaded)
        self._source = resolve(source)
        # An engine tells nothing until it is loaded.
        self.file: OnnxModel | FrameworkModel | None = None
        if isinstance(self._source, OnnxModel):
            self.file = self._source = self._source.without_defaults(request.names)
        elif not isinstance(self._source, Path):
            # A module's inputs are whichever of its parameters the user names.
            example = request.values if isinstance(request.values, Mapping) else None
            options = dataclasses.replace(options, example_inputs=example)
            self.file = open_framework_model(self._source, options)
        self.name: str = (self.file or self._source).name
        self.export_note = ""
        self._exported: OnnxModel | None = None

    def is_same_as(self, other: "Subject") -> bool:
        """Whether both are one object or one file. A copy is another."""
        ours, theirs = self._given, other._given
        if is_path(ours) and is_path(theirs):
            return Path(ours).resolve() == Path(theirs).resolve()
        return ours is theirs

    def options_for(self, asked: LoadOptions) -> LoadOptions:
        return options_of(self._loaded, asked) if self._loaded else asked

    def request_for(self, asked: Request) -> Request:
        return request_of(self._loaded, asked) if self._loaded else asked

    def needs(self, options: LoadOptions) -> Needs:
        if self.file:
            return needs_of_file(self.file)
        if self._loaded:
            return needs_of_model(self._loaded)
        with load_with(self._source, options) as model:
            return needs_of_model(model)

    def load(self, options: LoadOptions, request: Request) -> tuple[Model, Inputs]:
        if not self.file:
            model = load_with(self._source, options)
            return model, choose_inputs(needs_of_model(model), request)
        inputs, options = self.fitted(options, request)
        source: Any = self.file
        if options.backend in ONNX_BACKENDS:
            source = self.as_onnx(options)
            options = options.for_export()
        elif options.backend == "torch" and isinstance(self._given, str):
            source = self._given  # a name on the hub may stand for ONNX or for PyTorch
        with inputs.explaining_failure():
            return load_with(source, options), inputs

    def fitted(self, options: LoadOptions, request: Request) -> tuple[Inputs, LoadOptions]:
        """The inputs, and options that make the model take them."""
        needs = needs_of_file(self._readable())
        inputs = choose_inputs(needs, request)
        request = request.for_inputs(inputs.arrays)
        shapes = {
            spec.name: request.ranges.get(spec.name) or ShapeRange.exactly(shape)
            for spec in needs.specs
            if spec.name not in needs.shape_tensors
            and (shape := inputs.arrays[spec.name].shape)
            and (shape != spec.shape or spec.name in request.ranges)
        }
        example = inputs.arrays if inputs.given or needs.shape_tensors else None
        options = dataclasses.replace(options, shapes=shapes, example_inputs=example)
        return inputs, with_calibration(options)

    def as_onnx(self, options: LoadOptions) -> OnnxModel:
        """A PyTorch or TensorFlow model is exported and checked, once. `options` are fitted."""
        file = self._readable()
        if isinstance(file, OnnxModel):
            return file
        if self._exported is None:
            export = export_checked(file, options)
            self._exported, self.export_note = export.model, export.note
        return self._exported

    def _readable(self) -> OnnxModel | FrameworkModel:
        if self.file is None:
            raise UsageError(f"{self.name} is a built engine. Give the model that it came from.")
        return self.file


def needs_of_model(model: Model) -> Needs:
    residency = residency_of(model)
    with residency.locked() as runner, runner.stream:
        return needs_of_runner(residency.name, runner)
