"""A detector that looks at overlapping tiles of each picture, as well as at the whole."""

import numpy as np

from cotenant.data.objects import Column, Objects
from cotenant.errors import InputError
from cotenant.picture_models.detector_model import Areas, Detector, DetectorModel, Rule
from cotenant.picture_models.seams import merged
from cotenant.runtime.stage import Plan, Setup
from cotenant.tracking.checks import MAX_DETECTIONS
from cotenant.vision.picture import Picture
from cotenant.vision.tiles import tile_boxes

_MOST_TILES_IN_A_CALL = 64
_HIGHEST_IOU_THRESHOLD = 0.7  # a model that needs no suppression still needs it between tiles


def detector_for(choice: Detector, setup: Setup) -> DetectorModel:
    return (DetectorModel if choice.tile_size is None else TiledDetectorModel)(choice, setup)


class TiledDetectorModel(DetectorModel):
    def prepare(self, plan: Plan) -> None:
        per_frame = max((len(self._tiles(*size)) for size in plan.frame_sizes), default=1)
        most = min(per_frame * plan.frames_per_batch, _MOST_TILES_IN_A_CALL)
        fewest = min(per_frame, _MOST_TILES_IN_A_CALL // 4) if most > per_frame else most
        self.prepare_for_areas(plan, sorted({most, fewest}, reverse=True))
        example = Objects(frame=[0, 0], box=[[0, 0, 1, 1]] * 2)
        merged(example, example["box"][:1], _HIGHEST_IOU_THRESHOLD)  # compiles it

    def detect(
        self, pictures: list[Picture], rule: Rule, limit: int | None, areas: Areas | None = None
    ) -> Objects:
        assert areas is None
        tiles = [self._tiles(each.layout.width, each.layout.height) for each in pictures]
        counts = list(map(len, tiles))
        areas = Areas(np.repeat(np.arange(len(pictures)), counts), np.concatenate(tiles))
        found = super().detect(pictures, rule, limit and MAX_DETECTIONS, areas)
        firsts = np.cumsum([0, *counts])
        offsets, parts = found["frame"].searchsorted(firsts).tolist(), []
        for position, own_tiles in enumerate(tiles):
            part = found[offsets[position] : offsets[position + 1]]
            part = self._merged(
                part.with_frames(part["frame"] - firsts[position]), own_tiles, limit
            )
            parts.append(part.with_frames(np.full(len(part), position)))
        return Objects.joined(parts)

    def _tiles(self, width: int, height: int) -> Column:
        """They have the shape of the model's input, so that none of it is padding."""
        assert self._choice.tile_size
        scale = self._choice.tile_size / max(self._area_size)
        rows, columns = (max(round(side * scale), 1) for side in self._area_size)
        return tile_boxes((width, height), (rows, columns), self._choice.tile_overlap)

    def _merged(self, found: Objects, tiles: Column, limit: int | None) -> Objects:
        if len(found) and len(tiles) > 1:
            found = merged(found, tiles, min(self._iou_threshold, _HIGHEST_IOU_THRESHOLD))
        if limit is None and len(found) > MAX_DETECTIONS:
            raise InputError(
                f"A frame's tiles hold over {MAX_DETECTIONS:,} objects, which is the limit. "
                "Raise --detector-score-threshold, or keep the best with --detector-max-objects."
            )
        return found[:limit] if limit else found
