"""An ONNX model with inputs that have defaults, which a call may set."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from cotenant.backends.options import LoadOptions
from cotenant.graph.onnx_model import Constants, OnnxModel
from cotenant.models.model import Model, Residency
from cotenant.tensors import name_inputs

Load = Callable[[OnnxModel, LoadOptions], Model]


class ModelWithDefaults(Model):
    """Backends fold a default into their kernels, so the model is loaded again without it."""

    def __init__(self, residency: Residency, onnx: OnnxModel, load: Load) -> None:
        super().__init__(residency)
        required = {spec.name for spec in self.inputs}
        self._optional = {spec.name for spec in onnx.inputs_with_defaults} - required
        self._load = load
        self._by_names: dict[frozenset[str], Model] = {}  # by the defaults that a call sets

    def __call__(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping) or self._optional.isdisjoint(inputs):
            return super().__call__(inputs)
        names = frozenset(self._optional.intersection(inputs))
        with self._residency.locked():
            if names not in self._by_names:
                self._by_names[names] = self._load_taking(names)
            model = self._by_names[names]
        return model(inputs)

    def close(self) -> None:
        super().close()
        for model in self._by_names.values():
            model.close()

    def _load_taking(self, names: frozenset[str]) -> Model:
        onnx, options = self._residency.onnx, self._residency.options
        assert onnx
        example = options.example_inputs
        if example is not None:
            defaults = Constants(onnx.proto.graph)
            example = {**name_inputs(self.inputs, example), **{n: defaults[n] for n in names}}
        options = dataclasses.replace(options, device=self.placement.device, example_inputs=example)
        return self._load(onnx.without_defaults(names), options)
