"""Replays another runner's launches as one CUDA graph."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from cotenant.backends.runner import Runner
from cotenant.device.cuda_stream import CaptureError, CudaStream
from cotenant.device.exchange import Tensors
from cotenant.tensors import Shape


class _Graph(NamedTuple):
    runner: Runner
    inputs: Tensors
    replay: Callable[[], None]
    outputs: Tensors


class GraphRunner(Runner):
    """Captures at the first call with each shape, and keeps the graphs that were used last."""

    stream: CudaStream

    def __init__(self, inner: Runner, graph_count: int = 1) -> None:
        super().__init__(inner.stream)
        self.inner = inner
        self.backend, self.precision, self.pieces = inner.backend, inner.precision, inner.pieces
        self.inputs, self.outputs, self.metadata = inner.inputs, inner.outputs, inner.metadata
        self.shape_ranges, self.notes = inner.shape_ranges, inner.notes
        self.is_capturable = True
        self._graph_count = graph_count
        self._graphs: dict[object, _Graph] = {}  # by shapes, the latest last
        self._runners = [inner]  # a graph freezes its runner's state, so each has its own

    def run(self, inputs: Tensors) -> Tensors:
        if not self.is_capturable:
            return self.inner.run(inputs)
        shapes = tuple(inputs[spec.name].shape for spec in self.inputs)
        graph = self._graphs.pop(shapes, None)
        if graph is None:
            try:
                graph = self._capture(inputs)
            except CaptureError as error:
                self.is_capturable, self.fixed_inputs = False, {}
                self.notes.append(f"It runs without a CUDA graph: {error}.")
                return self.inner.run(inputs)
        self._graphs[shapes], self.fixed_inputs = graph, graph.inputs
        self._copy(inputs, graph.inputs)
        graph.replay()
        return graph.outputs

    def inputs_of_graph(self, shapes: Mapping[str, Shape]) -> Tensors | None:
        """The arrays that the graph for these shapes reads, if there is one."""
        graph = self._graphs.get(tuple(shapes[spec.name] for spec in self.inputs))
        return graph.inputs if graph and self.is_capturable else None

    def can_keep(self, count: int) -> bool:
        """Whether that many shapes can have their graphs at once."""
        while len(self._runners) < min(count, self._graph_count) and (twin := self.inner.twin()):
            self._runners.append(twin)
        return len(self._runners) >= count

    def close(self) -> None:
        self._graphs, self.fixed_inputs = {}, {}
        for runner in reversed(self._runners):
            runner.close()

    def _capture(self, inputs: Tensors) -> _Graph:
        runner = self._free_runner()
        fixed = {name: self.stream.empty(a.shape, a.dtype) for name, a in inputs.items()}
        self._copy(inputs, fixed)
        return _Graph(runner, fixed, *runner.capture(fixed))

    def _free_runner(self) -> Runner:
        busy = [graph.runner for graph in self._graphs.values()]
        self.can_keep(len(busy) + 1)
        idle = [runner for runner in self._runners if runner not in busy]
        return idle[0] if idle else self._graphs.pop(next(iter(self._graphs))).runner

    def _copy(self, inputs: Tensors, fixed: Tensors) -> None:
        for name, array in inputs.items():
            if array is not fixed[name]:
                self.stream.copy(fixed[name].data.ptr, array.data.ptr, array.nbytes)
