"""Learns about a model by showing it a made-up scene, so that no source sways the result."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cotenant.backends.onnxruntime.runner import start_onnxruntime
from cotenant.device.stream import CPU
from cotenant.errors import InputError, ModelError
from cotenant.graph import clues
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.model import Model, residency_of
from cotenant.picture_models.picture_input import PictureInput
from cotenant.vision.heads.head import Signature
from cotenant.vision.preprocessing import BYTES, Preprocessing, Size

Arrays = dict[str, NDArray[Any]]

# Training keeps a first layer's outputs near 1: their deviation is from 0.19 to 3.4 in twelve
# public models. Pixels of the wrong range make it 58 or 255 times as large, or as small.
_USUAL_SPREADS = (0.03, 30.0)
_LARGEST_NORMALISED = 16.0
_BORDER = 3  # of a first layer's cells, which may see its padding


def scene(size: Size) -> NDArray[np.float32]:
    """[height, width, 3] from 0 to 255: patches of all sizes, with a photograph's contrast."""
    random = np.random.default_rng(0)
    pixels = np.full((*size, 3), 114, np.float32)
    for share in np.geomspace(0.5, 0.02, 300):
        y, x = (random.random(2) * size).astype(int)
        down, across = (share * random.uniform(0.2, 0.6, 2) * size).astype(int) + 1
        colour = random.uniform(30, 225) + random.uniform(-30, 30, 3)
        pixels[max(y - down, 0) : y + down, max(x - across, 0) : x + across] = colour
    return pixels


def graph_of(source: OnnxModel | Model) -> OnnxModel | None:
    return source if isinstance(source, OnnxModel) else residency_of(source).onnx


class Trial:
    """A graph is run on the CPU. Nothing is loaded or run until it is asked for."""

    def __init__(self, source: OnnxModel | Model, picture: PictureInput, size: Size) -> None:
        self._source, self.picture, self._size = source, picture, size
        self.graph, self._batch = graph_of(source), picture.fixed_batch or 1
        if isinstance(source, Model):
            allowed = residency_of(source).runner.shape_ranges.get(picture.spec.name)
            self._batch = allowed.smallest[0] if allowed else self._batch
        self._outputs: dict[bytes, Arrays | None] = {}

    def signature(self, shapes: Any, specs: Any, metadata: Any) -> Signature:
        """Of a model that may be a detector, whose outputs have these shapes and `specs`."""
        return Signature(
            self._size,
            shapes,
            metadata,
            [spec.name for spec in (self.picture.spec, *self.picture.others)],
            [spec.name for spec in specs if spec.dtype.kind in "iu"],
            {node.op_type for node in self.graph.proto.graph.node} if self.graph else (),
            self,
        )

    def outputs(self, preprocessing: Preprocessing) -> Arrays | None:
        """None if the model cannot be run so, as a graph with a TensorRT plugin cannot."""
        key = preprocessing.scale_and_bias.tobytes()
        if key not in self._outputs:
            self._outputs[key] = self._run(self._whole, preprocessing)
        return self._outputs[key]

    def outputs_for_plain(self, level: float, preprocessing: Preprocessing) -> Arrays | None:
        """Likewise, for a picture of one grey from 0 to 255."""
        return self._run(self._whole, preprocessing, np.full((*self._size, 3), level))

    def suits(self, preprocessing: Preprocessing) -> bool | None:
        """Whether the model can have been trained on such values. None if nothing shows it."""
        if self.picture.spec.dtype == np.uint8:
            scale, bias = preprocessing.scale_and_bias.reshape(2, 3)
            return bool((scale > 0.5).all() and (bias > -1).all())
        if (outputs := self._run(self._first_layer, preprocessing)) is None:
            return None
        (maps,) = outputs.values()
        if maps.ndim != 4:
            return None
        channels = min((1, 3), key=lambda axis: maps.shape[axis] in self._scaled_sides)
        maps = np.moveaxis(maps, channels, 1)
        if min(maps.shape[2:]) > 4 * _BORDER:  # padding gives even a flat picture an edge
            maps = maps[..., _BORDER:-_BORDER, _BORDER:-_BORDER]
        spread = np.median(maps.std(axis=(0, 2, 3)))
        return bool(_USUAL_SPREADS[0] < spread < _USUAL_SPREADS[1]) if spread else None

    def ignores_pixels(self) -> bool:
        """Whether it gives just the same whatever it is fed, as a stand-in in a test does."""
        first, second = self.outputs(Preprocessing()), self.outputs(BYTES)
        return bool(first and second and all(np.array_equal(first[n], second[n]) for n in first))

    def normalises(self, preprocessing: Preprocessing) -> bool:
        """Whether the graph itself brings such pixels near zero before its first convolution."""
        start = _runner(self.graph and clues.before_first_convolution(self.graph))
        outputs = self._run(start, preprocessing)
        return bool(outputs and abs(*outputs.values()).max() < _LARGEST_NORMALISED)

    @property
    def _scaled_sides(self) -> set[int]:
        return {-(-side // stride) for side in self._size for stride in (1, 2, 4)}

    @functools.cached_property
    def _whole(self) -> Callable[[Any], Any] | None:
        return self._source if isinstance(self._source, Model) else _runner(self._source)

    @functools.cached_property
    def _first_layer(self) -> Callable[[Any], Any] | None:
        return _runner(self.graph and clues.first_layer(self.graph))

    def _run(
        self,
        run: Callable[[Any], Any] | None,
        preprocessing: Preprocessing,
        picture: NDArray[Any] | None = None,
    ) -> Arrays | None:
        if run is None:
            return None
        scale, bias = preprocessing.scale_and_bias.reshape(2, 3)
        picture = scene(self._size) if picture is None else picture
        pixels = (picture * scale + bias)[..., : self.picture.channels]
        inputs = self.picture.blank(self._batch, self._size)
        inputs[self.picture.spec.name][:] = (
            pixels if self.picture.channels_last else pixels.transpose(2, 0, 1)
        )
        try:
            return {name: np.asarray(array, np.float32) for name, array in run(inputs).items()}
        except (InputError, ModelError):
            return None


def _runner(graph: OnnxModel | None) -> Callable[[Any], Any] | None:
    try:
        return start_onnxruntime(graph, CPU.stream()).run if graph else None
    except ModelError:
        return None
