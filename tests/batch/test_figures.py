"""Keypoints, corners and polygons, as they pass through tables and outputs."""

import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st

from cotenant import Batch, Frame, Objects
from cotenant.data.figures import box_the_corners, carry_figures
from cotenant.sources.blank import Blank
from cotenant.vision.polygons import fill_polygons

BOX = [2, 2, 8, 6]
RECTANGLE = [[2, 2], [8, 2], [8, 6], [2, 6]]
DIAMOND = [[5, 2], [8, 4], [5, 6], [2, 4]]


@pytest.fixture
def batch():
    """One object with every figure, and one with none."""
    frame = Frame(Blank("a", "a"), 0, 0, None, size=(12, 10))
    figures = {
        "keypoints": [[[1.234, 2, 0.56789], [3, 4, 1]]],
        "corners": [DIAMOND],
        "polygons": [[np.array(RECTANGLE, np.float32)]],
    }
    batch = Batch([frame], Objects(frame=[0], box=[BOX], **figures))
    batch.add_objects(box=[BOX], frame=0)
    return batch


def test_figures_have_their_json_forms_after_a_trip_to_another_process(batch):
    (result,) = pickle.loads(pickle.dumps(batch))
    full, plain = result.to_dict()["objects"]
    assert full["keypoints"] == [[1.23, 2, 0.5679], [3, 4, 1]]
    assert (full["corners"], full["polygons"]) == (DIAMOND, [RECTANGLE])
    assert set(plain) == {"id", "box", "score", "label"}


def test_objects_may_have_different_counts_of_keypoints(batch):
    batch.add_objects(box=[BOX], parent=[0], keypoints=np.ones((1, 5, 3)))
    (result,) = batch
    assert [len(each.get("keypoints", ())) for each in result.to_dict()["objects"]] == [2, 0, 5]


def test_masks_cover_the_polygons(batch):
    (result,) = batch
    expected = np.zeros((2, 10, 12), bool)
    expected[0, 2:6, 2:8] = True
    assert result.masks.dtype == bool
    np.testing.assert_array_equal(result.masks, expected)


def test_supervision_gets_every_figure(batch):
    pytest.importorskip("supervision")
    (result,) = batch
    detections = result.to_supervision()
    assert detections.area.tolist() == [24, 0]
    assert detections.data["xyxyxyxy"].tolist() == [DIAMOND, RECTANGLE]
    assert detections.data["keypoints"].shape == (2, 2, 3)


def test_figures_follow_a_box_and_leave_its_earlier_row_alone(batch):
    objects = batch.objects[[0, 0]]
    carry_figures(objects, np.array([1]), np.add([BOX], [10, 20, 10, 20]))
    assert objects["keypoints"][:, 1].tolist() == [[3, 4, 1], [13, 24, 1]]
    assert objects["corners"][:, 0].tolist() == [[5, 2], [15, 22]]
    assert [own[0][0].tolist() for own in objects["polygons"]] == [[2, 2], [12, 22]]


def test_only_a_turned_object_takes_its_box_from_its_corners(batch):
    batch.objects["box"] += 1
    box_the_corners(batch.objects)
    assert batch.objects["box"].tolist() == [BOX, [3, 3, 9, 7]]


@given(st.integers(0, 2**32 - 1))
def test_a_triangle_fills_the_pixels_whose_centres_it_holds(seed):
    triangle = np.random.default_rng(seed).uniform(-10, 40, (3, 2))
    fill_polygons(mask := np.zeros((20, 25), bool), [triangle], origin=(3, 4))
    y, x = np.mgrid[4:24, 3:28] + 0.5
    edges = zip(triangle, np.roll(triangle, 1, axis=0) - triangle, strict=True)
    sides = np.array([dx * (y - y0) - dy * (x - x0) > 0 for (x0, y0), (dx, dy) in edges])
    np.testing.assert_array_equal(mask, sides.all(axis=0) | ~sides.any(axis=0))
