"""Runs the inputs of several calls as one batch, and divides the outputs between them."""

import itertools
from collections.abc import Sequence

import numpy as np

from cotenant.backends.cuda_graph import GraphRunner
from cotenant.backends.runner import Runner
from cotenant.device.cuda_stream import CudaStream
from cotenant.device.exchange import Tensors
from cotenant.errors import ModelError
from cotenant.models.model import Residency


class SharedBatches:
    def __init__(self, residency: Residency) -> None:
        self._residency = residency
        self.sizes: Sequence[int] = ()  # rising; those that have a CUDA graph, and are filled up to

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        """The calls' arrays are all in host memory or all on the model's GPU, and so are these."""
        ends = list(itertools.accumulate(len(next(iter(call.values()))) for call in calls))
        count, is_on_host = ends[-1], isinstance(next(iter(calls[0].values())), np.ndarray)
        with self._residency.locked() as runner, runner.stream as stream:
            has_graphs = isinstance(runner, GraphRunner) and runner.is_capturable
            size = next((each for each in self.sizes if has_graphs and each >= count), count)
            joined = _joined(calls, size, runner)
            outputs = self._residency.run_checked(joined)
            for name, array in outputs.items():
                if array.shape[:1] != (size,):
                    cause = f"its output {name!r} does not have a row for each input's"
                    raise refusal(self._residency, cause)
            if is_on_host:
                outputs = {name: stream.download(a[:count]) for name, a in outputs.items()}
                stream.synchronize(spin=True)
            # Copies, since a view would let one caller reach the rows of the others.
            spans = itertools.starmap(slice, itertools.pairwise([0, *ends]))
            divided = [{name: a[rows].copy() for name, a in outputs.items()} for rows in spans]
            if not is_on_host:
                stream.synchronize(spin=True)
        return divided


def _joined(calls: Sequence[Tensors], size: int, runner: Runner) -> Tensors:
    """Filled up to `size` rows. Only the callers' own rows cross to a GPU."""
    stream, parts = runner.stream, {name: [call[name] for call in calls] for name in calls[0]}
    if not isinstance(stream, CudaStream):
        return calls[0] if len(calls) == 1 else {n: np.concatenate(p) for n, p in parts.items()}  # type: ignore[arg-type]
    shapes = {name: (size, *first.shape[1:]) for name, first in calls[0].items()}
    # A graph's own arrays save a copy. Their spare rows hold earlier calls', and go to nobody.
    joined = runner.inputs_of_graph(shapes) if isinstance(runner, GraphRunner) else None
    if joined is None:
        joined = {name: stream.empty(shapes[name], each.dtype) for name, each in calls[0].items()}
        for array in joined.values():
            array.fill(0)
    for name, each in parts.items():
        stream.gather(joined[name], each)
    return joined


def refusal(residency: Residency, cause: str) -> ModelError:
    return ModelError(f"{residency.name} cannot be used with max_batch, since {cause}.")
