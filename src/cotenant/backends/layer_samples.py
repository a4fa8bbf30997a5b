"""What a backend's profiler has seen."""

from dataclasses import dataclass, field


@dataclass
class LayerSamples:
    name: str
    operator: str
    times_ms: list[float]  # in each iteration
    nodes: tuple[str, ...] = ()  # those of the ONNX model that it holds
    module: str = ""  # that it was exported from, unless its name says so
    # For each branch or loop body that ran: its layers, and how often it ran in an iteration.
    inner: dict[str, "Samples"] = field(default_factory=dict)
    passes: dict[str, float] = field(default_factory=dict)


class Samples:
    def __init__(self, iterations: int) -> None:
        self._iterations = iterations
        self.layers: dict[str, LayerSamples] = {}  # by the backend's name for each
        self.note = ""

    def add(self, iteration: int, name: str, operator: str, ms: float) -> None:
        if name not in self.layers:
            self.layers[name] = LayerSamples(name, operator, [0.0] * self._iterations)
        self.layers[name].times_ms[iteration] += ms
