"""Builds engines from ONNX, once."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

from cotenant.backends.options import LoadOptions
from cotenant.backends.tensorrt.library import TensorRT, tensorrt
from cotenant.backends.tensorrt.timings import kept_timings
from cotenant.cache import CacheEntry
from cotenant.device.gpu import Gpu
from cotenant.errors import ModelError
from cotenant.graph.old_parser import (
    MISREAD_BEFORE_10,
    for_old_parser,
    is_statistic_name,
    misread_operators,
)
from cotenant.graph.onnx_model import OnnxModel, all_nodes
from cotenant.graph.precision import allows_fp16, is_fp16_name
from cotenant.tensors import ShapeRange

log = logging.getLogger(__name__)

_PROGRESS_EVERY_SECONDS = 10
_LONG_BUILD_SECONDS = 60
_COMPUTING_LAYERS = ("CONVOLUTION", "ACTIVATION", "ELEMENTWISE", "POOLING", "SCALE")
_STATISTICS_LAYERS = ("REDUCE", "ELEMENTWISE", "UNARY")


class BuildRefusedError(ModelError):
    """TensorRT cannot build this graph. `operators` are those that it named, if any."""

    def __init__(self, message: str, operators: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.operators = operators


@dataclass(frozen=True)
class EngineRecipe:
    """All that an engine is built from. Its precision is that of the graph."""

    model: OnnxModel
    shape_ranges: Mapping[str, ShapeRange] = field(default_factory=dict)
    # For inputs whose values, not shapes, decide a shape inside the model.
    value_ranges: Mapping[str, ShapeRange] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    workspace_bytes: int | None = None
    optimization_level: int | None = None
    detailed_layer_info: bool = False
    context_count: int = 1  # that are to run it at once
    network_name: str = ""
    may_build: bool = True
    is_for_graph: bool = False

    @classmethod
    def of(
        cls,
        model: OnnxModel,
        ranges: Mapping[str, ShapeRange],
        options: LoadOptions,
        values: Mapping[str, ShapeRange] | None = None,
    ) -> "EngineRecipe":
        recipe = cls(model, ranges, values or {}, options.plugins, options.workspace_bytes)
        return replace(
            recipe,
            context_count=options.graph_count,
            may_build=options.may_build,
            is_for_graph=options.cuda_graph,
        )

    def cache_entry(self, gpu: Gpu, kind: str = "engines") -> CacheEntry:
        settings = {**vars(self), "model": self.model.digest}
        del settings["may_build"], settings["is_for_graph"]
        del settings["network_name"]  # no named engine is cached
        if self.context_count == 1:
            del settings["context_count"]
        plugin_versions = [path.stat().st_mtime_ns for path in self.plugins]
        machine = tensorrt().title, gpu.product, gpu.compute_capability
        return CacheEntry.keyed(kind, settings, plugin_versions, machine)

    def build(self, gpu: Gpu | None = None) -> bytes:
        """Only TensorRT-RTX needs no GPU, since it times no kernels."""
        library = tensorrt()
        library.load_plugins(self.plugins)
        library.take_errors()
        builder = library.checked(library.api.Builder(library.logger), "cannot make a builder")
        network, _parser = parse(library, builder, self.model)  # the parser owns the weights
        network.name = self.network_name or network.name
        config = self._configure(library, builder, network)
        timings = (
            kept_timings(config, gpu) if gpu and not library.is_rtx else contextlib.nullcontext()
        )
        with timings, _progress(f"Building a {library.title} engine for {self.model.name}"):
            plan = builder.build_serialized_network(network, config)
            if plan is None and not library.is_strongly_typed and _relaxed(library.api, config):
                plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise BuildRefusedError(
                f"{library.title} cannot build {self.model.name}: {library.take_errors()}"
            )
        return bytes(plan)

    def _configure(self, library: TensorRT, builder: Any, network: Any) -> Any:
        api = library.api
        config = library.checked(builder.create_builder_config(), "cannot make a build config")
        config.clear_flag(api.BuilderFlag.TF32)
        if not library.is_strongly_typed:
            _configure_version_8(api, config, network, self.model)
        if self.workspace_bytes is not None:
            config.set_memory_pool_limit(api.MemoryPoolType.WORKSPACE, self.workspace_bytes)
        if self.optimization_level is not None:
            config.builder_optimization_level = self.optimization_level
        if self.detailed_layer_info:
            config.profiling_verbosity = api.ProfilingVerbosity.DETAILED

        for _ in range(1 if library.shares_profiles else self.context_count):
            profile = builder.create_optimization_profile()
            for tensor in map(network.get_input, range(network.num_inputs)):
                if tensor.is_shape_tensor:
                    self._set_range(profile.set_shape_input, tensor.name, self.value_ranges)
                elif -1 in tuple(tensor.shape):
                    self._set_range(profile.set_shape, tensor.name, self.shape_ranges)
            library.checked(config.add_optimization_profile(profile) >= 0, "refuses these shapes")
        return config

    def _set_range(self, setter: Any, name: str, ranges: Mapping[str, ShapeRange]) -> None:
        if name not in ranges:
            raise BuildRefusedError(
                f"TensorRT needs to know what to expect for the input {name!r} of "
                f"{self.model.name}. Give shapes or example inputs."
            )
        setter(name, ranges[name].smallest, ranges[name].optimal, ranges[name].largest)


def _configure_version_8(api: Any, config: Any, network: Any, model: OnnxModel) -> None:
    """It must be told of the types that the graph has."""
    flags, nodes = api.BuilderFlag, all_nodes(model.proto.graph)
    is_quantised = any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in nodes)
    if is_quantised:
        config.set_flag(flags.INT8)
    if allows_fp16(model):
        config.set_flag(flags.FP16)
        # Unless it must obey, it also compiles and times each of these layers in every fp32
        # layout. It cannot obey beside Q/DQ nodes.
        config.set_flag(
            flags.PREFER_PRECISION_CONSTRAINTS if is_quantised else flags.OBEY_PRECISION_CONSTRAINTS
        )
        for layer in network:
            if layer.type.name in _COMPUTING_LAYERS and is_fp16_name(layer.get_output(0).name):
                layer.precision = api.float16
                layer.set_output_type(0, api.float16)
            if layer.type.name in _STATISTICS_LAYERS and is_statistic_name(
                layer.get_output(0).name
            ):
                layer.precision = api.float32
                layer.set_output_type(0, api.float32)


def _relaxed(api: Any, config: Any) -> bool:
    """Let a layer that has no kernel in its type take another. False if they already could."""
    was_strict = config.get_flag(api.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    config.clear_flag(api.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    config.set_flag(api.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    return was_strict


def parse(library: TensorRT, builder: Any, model: OnnxModel) -> tuple[Any, Any]:
    """The network and its parser. Raises `BuildRefusedError` for what the parser lacks."""
    if not library.is_strongly_typed:
        is_oldest = library.version < (8, 6)
        model = for_old_parser(model) if is_oldest else model
        misread = misread_operators(model)
        if misread := misread if is_oldest else misread & MISREAD_BEFORE_10:
            raise BuildRefusedError(
                f"{library.title} refuses {', '.join(sorted(misread))} in {model.name}: it would "
                "ignore a setting or a computed axis. Upgrade TensorRT, or export at opset 15.",
                misread,
            )
    flags = library.api.NetworkDefinitionCreationFlag
    flag = flags.STRONGLY_TYPED if library.is_strongly_typed else flags.EXPLICIT_BATCH
    network = library.checked(builder.create_network(1 << int(flag)), "cannot make a network")
    parser = library.api.OnnxParser(network, library.logger)
    with model.as_bytes_or_path() as source:
        if parser.parse(source) if isinstance(source, bytes) else parser.parse_from_file(source):
            return network, parser
    library.take_errors()
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    nodes = model.proto.graph.node
    operators = frozenset(nodes[e.node()].op_type for e in errors if 0 <= e.node() < len(nodes))
    cause = errors[0].desc().strip() if errors else "it gave no reason"
    if "plugin" in cause.lower() or not all(map(onnx.defs.has, operators)):
        cause = f"{cause.rstrip('.')}. Load a plugin's library with plugins=[...]"
    refused = f"{', '.join(sorted(operators))} in " if operators else ""
    raise BuildRefusedError(f"{library.title} refuses {refused}{model.name}: {cause}", operators)


@contextlib.contextmanager
def _progress(activity: str) -> Iterator[None]:
    """Report the time spent, since TensorRT's own steps say little about the time left."""
    done = threading.Event()
    started = time.monotonic()

    def report() -> None:
        while not done.wait(_PROGRESS_EVERY_SECONDS):
            seconds = time.monotonic() - started
            # Warnings are seen even by a program that has not set up logging.
            level = logging.WARNING if seconds > _LONG_BUILD_SECONDS else logging.INFO
            log.log(level, "%s: %.0f s so far.", activity, seconds)

    log.info("%s.", activity)
    threading.Thread(target=report, name="cotenant-build-progress", daemon=True).start()
    try:
        yield
    finally:
        done.set()
