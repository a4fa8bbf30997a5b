"""Chooses the backend and precision of an ONNX model, and says why."""

import dataclasses
import functools
from collections.abc import Mapping

from cotenant.backends.onnxruntime.runner import start_onnxruntime
from cotenant.backends.options import LoadOptions
from cotenant.backends.runner import Runner
from cotenant.backends.tensorrt.builder import BuildRefusedError, EngineRecipe
from cotenant.backends.tensorrt.from_onnx import GrowingEngineRunner, first_range
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.exchange import to_host
from cotenant.device.stream import CPU, CpuStream, Stream
from cotenant.errors import MissingExtraError, ModelError, UsageError
from cotenant.graph.agreement import HostTensors
from cotenant.graph.int8 import is_quantised
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import has_fp16_weights, to_fp16
from cotenant.models.int8.rewrite import Int8Rewrite, Start
from cotenant.models.precision import (
    ALREADY_QUANTISED,
    check_fp16,
    closed_if_refused,
    precision_of,
    try_fp16,
)
from cotenant.models.rewrite_check import RewriteCheck
from cotenant.models.split_placement import start_split
from cotenant.tensors import ShapeRange, check_input_names, name_inputs


def start_onnx(model: OnnxModel, options: LoadOptions, stream: Stream) -> Runner:
    """Start the fastest backend that works. It is on the CPU if the GPU fails and may be left."""
    return _OnnxPlacer(model, options).start(stream)


class _OnnxPlacer:
    def __init__(self, original: OnnxModel, options: LoadOptions) -> None:
        if options.backend not in ("auto", "tensorrt", "onnxruntime"):
            raise UsageError(
                f"The {options.backend} backend cannot run the ONNX model {original.name}. "
                "Choose tensorrt, onnxruntime or auto."
            )
        named = options.example_inputs if isinstance(options.example_inputs, Mapping) else {}
        original = original.without_defaults({*options.shapes, *named})
        check_input_names(original.inputs, options.shapes)
        self._options = options
        self._example: HostTensors | None = None
        if options.example_inputs is not None:
            self._example = to_host(name_inputs(original.inputs, options.example_inputs))
        self._check = RewriteCheck(original, options.shapes, self._example)
        self._notes: list[str] = []
        self._model = self._check.reshaped(self._notes)
        self._int8: Int8Rewrite | None = None
        if options.precision == "int8" and is_quantised(original):
            self._notes.append(ALREADY_QUANTISED)
        elif options.precision == "int8":
            self._int8 = Int8Rewrite(self._check, options)

    def start(self, stream: Stream) -> Runner:
        *preferred, last = self._candidates(stream)
        for title, start, where in preferred:
            try:
                return self._start_in_best_precision(start, where)
            except (ModelError, MissingExtraError) as error:
                self._notes.append(f"{title} was passed over: {str(error).rstrip('.')}.")
        try:
            return self._start_in_best_precision(*last[1:])
        except ModelError as error:
            if not preferred:
                raise
            raise ModelError(" ".join([str(error), *self._notes])) from error

    def _candidates(self, stream: Stream) -> list[tuple[str, Start, Stream]]:
        backend = self._options.backend
        candidates: list[tuple[str, Start, Stream]] = []
        if stream.device is not CPU and backend != "onnxruntime":
            candidates.append(("TensorRT", self._start_tensorrt, stream))
        if backend != "tensorrt":
            candidates.append(("ONNX Runtime on the GPU", start_onnxruntime, stream))
            if stream.device is not CPU and self._options.device == "auto":
                on_cpu = CpuStream(self._options.threads)
                candidates.append(("ONNX Runtime on the CPU", start_onnxruntime, on_cpu))
        return candidates

    def _start_in_best_precision(self, start: Start, stream: Stream) -> Runner:
        notes, halve = list(self._notes), functools.partial(self._start_in_fp16, start, stream)
        with stream:
            is_for_gpu = stream.device is not CPU
            runner = try_fp16(self._options.precision, halve, notes, is_for_gpu=is_for_gpu)
            if self._int8:
                runner = self._start_in_int8(self._int8, start, stream)
            if runner is None:
                runner = start(self._model, stream)
                runner.precision = precision_of(self._model)
        runner.notes[:0] = notes
        runner.shape_ranges = {n: r for n, r in self._options.shapes.items() if not r.is_exact}
        return runner

    def _start_in_fp16(self, start: Start, stream: Stream) -> Runner | None:
        """None if the file is in fp16 already, or has nothing to convert."""
        converted = None if has_fp16_weights(self._model) else to_fp16(self._model)
        if converted is None:
            return None
        with closed_if_refused(start(converted, stream)) as runner:
            note = check_fp16(converted.name, self._check.differences(runner), self._check.basis)
        runner.precision = precision_of(self._model, is_halved=True)
        runner.notes.append(note)
        return runner

    def _start_in_int8(self, int8: Int8Rewrite, start: Start, stream: Stream) -> Runner:
        is_tensorrt, start_rival = start == self._start_tensorrt, start
        if is_tensorrt and not tensorrt().is_strongly_typed:
            # Before version 10, an fp16 engine takes too many minutes to build only to time it.
            start_rival = functools.partial(self._start_tensorrt, only_if_cached=True)
        return int8.start(start, start_rival, stream, is_tensorrt=is_tensorrt)

    def _start_tensorrt(
        self, model: OnnxModel, stream: Stream, *, only_if_cached: bool = False
    ) -> Runner:
        assert isinstance(stream, CudaStream)
        title = tensorrt().title
        limits, example = self._options.shapes, self._example or {}
        ranges, values = {}, {}
        for spec in model.inputs:
            sample = example.get(spec.name)
            if sample is not None and spec.dtype.kind == "i" and sample.ndim <= 1:
                values[spec.name] = ShapeRange.exactly(sample.ravel().tolist())
            if None not in spec.shape:
                continue
            if spec.name in limits:
                ranges[spec.name] = limits[spec.name]
            elif sample is not None or None not in spec.shape[1:]:
                ranges[spec.name] = first_range(spec, None if sample is None else sample.shape)
            elif self._options.backend == "auto":
                raise ModelError(f"it must know the sizes of {spec}; give shapes or example_inputs")
        runner: Runner
        recipe = EngineRecipe.of(model, ranges, self._options, values)
        if only_if_cached:
            recipe = dataclasses.replace(recipe, may_build=False)
        try:
            runner = GrowingEngineRunner(recipe, limits, stream)
        except BuildRefusedError as refusal:
            if self._options.backend != "auto":
                raise
            try:
                runner = start_split(model, refusal.operators, self._check, self._options, stream)
            except ModelError as error:
                raise ModelError(f"{refusal}. A split was given up because {error}") from error
        runner.notes.append(f"It uses {title}.")
        return runner
