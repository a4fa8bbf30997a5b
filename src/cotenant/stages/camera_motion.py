"""Finds how the camera moved into each frame, for the tracker."""

import numpy as np
from numpy.typing import NDArray

from cotenant.data.batch import Batch
from cotenant.runtime.stage import PICTURE, Stage
from cotenant.tracking.camera_motion import THUMBNAIL_WIDTH, estimate_camera_motion
from cotenant.vision.picture import Picture
from cotenant.vision.preprocessing import box_regions
from cotenant.vision.warp import AS_IT_IS, warp

# The warp reads four pixels for each of its own. Averaging a finer cut keeps out the aliasing.
_FINER = 2
_GREEN = 1  # most of luma


class CameraMotionStage(Stage):
    name = "camera"
    reads, writes = (PICTURE,), ()

    def process(self, batch: Batch) -> None:
        batch.camera_motions = np.tile(np.eye(2, 3), (len(batch.frames), 1, 1))
        pictures = [frame.read_picture() for frame in batch.frames]
        for position, current in enumerate(self._thumbnails(pictures)):
            frame, layout = batch.frames[position], pictures[position].layout
            previous = batch.state.get(frame.source)
            if not frame.is_predicted:  # the tracks stay where they were last detected
                batch.state[frame.source] = current.copy()
            if previous is not None and previous.shape == current.shape:
                batch.camera_motions[position] = estimate_camera_motion(
                    previous, current, frame_size=(layout.width, layout.height)
                )

    def _thumbnails(self, pictures: list[Picture]) -> list[NDArray[np.float32]]:
        thumbnails = []
        with pictures[0].device.borrowed_stream() as stream, stream:
            for picture in pictures:
                width, height = picture.layout.width, picture.layout.height
                scale = THUMBNAIL_WIDTH / max(width, height)
                rows, columns = (max(round(side * scale), 1) * _FINER for side in (height, width))
                region = box_regions(
                    np.zeros(1), np.array([[0, 0, width, height]]), (rows, columns)
                )
                cut = stream.empty((1, 3, rows, columns), np.float32)
                warp(stream, [picture], region, AS_IT_IS, cut, channels_last=False)
                strips = cut[0, _GREEN, 0::_FINER] + cut[0, _GREEN, 1::_FINER]
                thumbnails.append(stream.download(strips[:, 0::_FINER] + strips[:, 1::_FINER]))
            stream.synchronize()
        return thumbnails
