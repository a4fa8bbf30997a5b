"""Runs an action model on clips, as many at once as it takes."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.backends.options import LoadOptions
from cotenant.device.exchange import Tensors
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU, Array, Device, Stream
from cotenant.errors import ModelError, UsageError
from cotenant.graph import clues
from cotenant.graph.onnx_model import OnnxModel
from cotenant.locks import ForkAwareLock
from cotenant.models.loading import load_with, resolve
from cotenant.models.model import Model, Placement, residency_of
from cotenant.picture_models.choice import ModelChoice
from cotenant.picture_models.clip_inputs import ClipInputs
from cotenant.picture_models.trial import graph_of, scene
from cotenant.runtime.stage import Plan
from cotenant.tensors import ShapeRange, format_shape
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import Preprocessing, Regions, Size, box_regions
from cotenant.vision.warp import warp

_SLOWFAST = Preprocessing(mean=(0.45,) * 3, std=(0.225,) * 3)
_SHORT_SIDE, _LONGEST_SIDE = 256, 1024
_MOST_CLIPS, _MOST_BOXES = 4, 128  # in a call


class Clip(NamedTuple):
    frames: Sequence[Array]  # each [3, height, width] of uint8
    boxes: NDArray[Any]  # in their pixels


class _Loaded(NamedTuple):
    model: Model
    clips: range  # how many a call may have
    boxes: range


class ActionModel:
    def __init__(self, choice: ModelChoice, options: LoadOptions, clip_frames: int | None) -> None:
        if options.precision == "int8":
            raise UsageError(
                "An action model cannot be calibrated for INT8. Give it a precision "
                "of its own, as with --actions-precision auto."
            )
        self._options = options
        self._owned: list[Model] = []
        source = resolve(choice.model)
        if not isinstance(source, OnnxModel | Model):
            source = self._own(source, options)
        self._source: OnnxModel | Model = source
        if isinstance(source, Model):
            self.name, described = residency_of(source).name, residency_of(source).runner
            self.device: Device = described.stream.device
            inputs, self.metadata = described.inputs, described.metadata
        else:
            self.name, self.device = source.name, choose_device(options.device).device
            inputs, self.metadata = source.inputs, source.metadata
        self.inputs = ClipInputs.find(self.name, inputs, clip_frames)
        self.preprocessing = choice.preprocessing(_SLOWFAST, self.metadata)
        self._as_bytes = dataclasses.replace(
            self.preprocessing, pixel_range=255, mean=(0, 0, 0), std=(1, 1, 1)
        )
        self._fixed_size = self.inputs.size(choice.input_size)
        self.notes: list[str] = []
        self.is_building = False
        self._by_size: dict[Size, _Loaded] = {}
        self._lock = ForkAwareLock()

    @property
    def placement(self) -> Placement | None:
        return next((each.model.placement for each in list(self._by_size.values())), None)

    @property
    def gpu_bytes(self) -> int:
        return sum(residency_of(model).gpu_bytes for model in self._owned)

    def size_for(self, width: int, height: int) -> Size:
        scale = min(_SHORT_SIDE / min(width, height), _LONGEST_SIDE / max(width, height))
        rows, columns = (max(int(side * scale + 1e-6), 1) for side in (height, width))
        return self._fixed_size or (rows, columns)

    def region_for(self, picture: Picture, size: Size) -> Regions:
        whole = np.array([[0, 0, picture.layout.width, picture.layout.height]])
        return box_regions(np.zeros(1), whole, size, self.preprocessing.resize)

    def cut(self, picture: Picture, size: Size, stream: Stream) -> Array:
        """A frame of a clip. It stays bytes until it is used, which takes a quarter of the room."""
        out = stream.empty((1, 3, *size), np.uint8)
        region = self.region_for(picture, size)
        warp(stream, [picture], region, self._as_bytes, out, channels_last=False)
        return out[0]

    def prepare(self, plan: Plan) -> NDArray[Any]:
        """Load for the plan's frames, and return the scores [boxes, actions] of a made-up scene."""
        self._plan = plan
        sizes = sorted({self.size_for(*frame_size) for frame_size in plan.frame_sizes})
        frames = (scene(size).transpose(2, 0, 1).astype(np.uint8) for size in sizes)
        return np.concatenate([self.scores([self._still(f)], CPU.stream())[0] for f in frames])

    def last_operators(self) -> Iterable[str]:
        graph = graph_of(self._source)
        return clues.last_operators(graph, graph.outputs[0].name) if graph else ()

    def scores(self, clips: Sequence[Clip], stream: Stream) -> list[NDArray[Any]]:
        """[boxes, actions] for each of these clips, which are of one size and have boxes."""
        _, height, width = clips[0].frames[0].shape
        loaded = self._load((height, width))
        parts = []
        for call in _calls(clips, loaded.clips[-1], loaded.boxes[-1]):
            arrays = self._arrays(call, loaded.clips[0], loaded.boxes[0], stream)
            scores = stream.fetch(next(iter(loaded.model(arrays).values())))
            if scores.shape[:1] != (rows := len(arrays[self.inputs.boxes.name]),):
                raise ModelError(
                    f"{self.name} gives {format_shape(scores.shape)} for {rows} boxes. "
                    "The first output of an action model must have a row for each box."
                )
            parts.append(scores.reshape(rows, -1)[: sum(len(clip.boxes) for clip in call)])
        ends = np.cumsum([len(clip.boxes) for clip in clips])
        return np.split(np.concatenate(parts), ends[:-1])

    def close(self) -> None:
        for model in self._owned:
            model.close()

    def _own(self, source: Any, options: LoadOptions) -> Model:
        self._owned.append(load_with(source, options))
        return self._owned[-1]

    def _load(self, size: Size) -> _Loaded:
        with self._lock:
            if size not in self._by_size:
                self._by_size[size] = self._load_anew(size)
            return self._by_size[size]

    def _load_anew(self, size: Size) -> _Loaded:
        model, names = self._source, (self.inputs.pathways[-1].name, self.inputs.boxes.name)
        most_clips = _MOST_CLIPS if self._plan.batches_vary else 1
        ranges: dict[str, ShapeRange] = self.inputs.ranges(size, most_clips, _MOST_BOXES)
        if isinstance(model, OnnxModel):
            clips, boxes = (ranges[name] for name in names)
            clip = self._example(size)
            clip = clip._replace(boxes=clip.boxes[: boxes.largest[0]])
            example = self._arrays([clip], clips.smallest[0], boxes.smallest[0], CPU.stream())
            options = dataclasses.replace(self._options, shapes=ranges, example_inputs=example)
            model = self._own(model, options)
        else:
            ranges |= residency_of(model).runner.shape_ranges
        counts = (range(ranges[name].smallest[0], ranges[name].largest[0] + 1) for name in names)
        return _Loaded(model, *counts)

    def _example(self, size: Size) -> Clip:
        """A still of a real frame, on the host."""
        assert self._plan.sample
        with self._plan.device.borrowed_stream() as stream, stream:
            return self._still(stream.fetch(self.cut(self._plan.sample, size, stream)))

    def _still(self, frame: NDArray[Any]) -> Clip:
        """With boxes of our own, since random ones would name clips that are absent."""
        sides = np.tile(frame.shape[:0:-1], 2)
        boxes = np.array([[0.3, 0.2, 0.6, 0.9], [0.1, 0.1, 0.3, 0.6]]) * sides
        return Clip([frame] * self.inputs.clip_frames, boxes)

    def _arrays(
        self, clips: Sequence[Clip], least_clips: int, least_boxes: int, stream: Stream
    ) -> Tensors:
        rows = np.array([(index, *box) for index, clip in enumerate(clips) for box in clip.boxes])
        rows = np.pad(rows, ((0, max(least_boxes - len(rows), 0)), (0, 0)), "edge")
        arrays = {self.inputs.boxes.name: stream.upload(rows.astype(self.inputs.boxes.dtype))}
        padded = [*clips, *[clips[-1]] * (least_clips - len(clips))]
        scale, bias = stream.upload(self.preprocessing.scale_and_bias.reshape(2, 3, 1, 1, 1))
        for spec in self.inputs.pathways:
            chosen = self.inputs.frames_of(spec)
            frames = stream.xp.stack([clip.frames[index] for clip in padded for index in chosen])
            pixels = frames.reshape(len(padded), -1, *frames.shape[1:]).transpose(0, 2, 1, 3, 4)
            arrays[spec.name] = stream.xp.ascontiguousarray(pixels * scale + bias, spec.dtype)
        return arrays


def _calls(clips: Sequence[Clip], most_clips: int, most_boxes: int) -> Iterator[list[Clip]]:
    """The clips in order, within the limits of a call. One with too many boxes is repeated."""
    call: list[Clip] = []
    for frames, boxes in clips:
        for start in range(0, len(boxes), most_boxes):
            part = Clip(frames, boxes[start : start + most_boxes])
            box_count = sum(len(each.boxes) for each in (*call, part))
            if len(call) == most_clips or box_count > most_boxes:
                yield call
                call = []
            call.append(part)
    yield call
