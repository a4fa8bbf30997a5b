import tracemalloc

import numpy as np
from hypothesis import given, strategies as st
from support.boxes import iou, to_picture_coordinates

from cotenant.device.selection import choose_device
from cotenant.vision import nms
from cotenant.vision.preprocessing import TRANSFORM, box_regions


def select(device, is_wanted, *, limit=300, iou_threshold=0.5, **arrays):
    with choose_device(device).device.borrowed_stream() as stream, stream:
        candidates = nms.Candidates(**{k: stream.upload(np.asarray(v)) for k, v in arrays.items()})
        options = {"score_threshold": 0.3, "iou_threshold": iou_threshold, "limit": limit}
        kept = stream.fetch(
            nms.select(stream, candidates, stream.upload(np.array(is_wanted)), **options)
        )
    return [rows[rows[:, nms.SCORE] > 0] for rows in kept]


@given(st.integers(0, 2**16), st.sampled_from([1, 7, 1500]), st.sampled_from([3, 300]))
def test_matches_the_textbook_algorithm(device, seed, count, limit):
    random = np.random.default_rng(seed)
    corners = random.integers(0, 60, (2, count, 2))
    boxes = np.concatenate([corners, corners + random.integers(20, 40, corners.shape)], -1)
    scores = random.integers(0, 17, (2, count, 3)) / 16  # coarse, so that there are ties
    objectness = random.integers(0, 5, (2, count)) / 4
    found = select(
        device, [True, False, True], limit=limit, boxes=boxes, scores=scores, objectness=objectness
    )

    for index, kept in enumerate(found):
        best, classes = scores[index].max(1) * objectness[index], scores[index].argmax(1)
        overlaps = (iou(boxes[index], boxes[index]) > 0.5) & (classes[:, None] == classes)
        expected = []
        for row in np.argsort(-best, kind="stable"):
            if best[row] >= 0.3 and classes[row] != 1 and not overlaps[row, expected].any():
                expected.append(row)
        expected = expected[:limit]
        assert kept[:, nms.CANDIDATE].tolist() == expected
        np.testing.assert_array_equal(kept[:, nms.BOX], boxes[index, expected])
        np.testing.assert_array_equal(kept[:, nms.SCORE], best[expected])


def test_given_class_ids_are_filtered_and_need_not_be_suppressed(device):
    (kept,) = select(
        device,
        [False, True],
        iou_threshold=nms.NO_SUPPRESSION,
        boxes=[[[0, 0, 9, 9]] * 5],
        scores=[[[0.5], [0.6], [0.7], [0.8], [np.nan]]],
        class_ids=[[1, 1, 0, 7, 1]],
    )
    assert kept[:, nms.CANDIDATE].tolist() == [1, 0]


@given(st.integers(0, 2**16), st.sampled_from(["stretch", "letterbox", "letterbox-top-left"]))
def test_kept_boxes_are_clipped_to_their_pictures_or_dropped(seed, resize):
    random = np.random.default_rng(seed)
    sizes = random.integers(20, 2000, (3, 2)).astype(np.float32)
    starts = random.integers(0, 500, (3, 2)).astype(np.float32)
    bounds = np.hstack([starts, starts + sizes])
    regions = box_regions(np.arange(3), bounds, (64, 96), resize)
    kept = random.uniform(-20, 120, (3, 40, 7)).astype(np.float32)
    kept[random.random(kept.shape) < 0.05] = random.choice([np.nan, np.inf, -np.inf])
    kept[..., nms.SCORE], kept[..., nms.CLASS_ID] = np.linspace(1, 0.1, 40), np.arange(40)
    kept[0, 25:] = kept[1] = 0
    pictures, ranks, boxes, scores, class_ids, _ = nms.place_in_pictures(
        kept, regions[:, TRANSFORM].copy(), bounds
    )

    with np.errstate(invalid="ignore"):
        corners = to_picture_coordinates(kept[..., nms.BOX].reshape(3, -1, 2), regions)
    expected = corners.clip(bounds[:, None, :2], bounds[:, None, 2:]).reshape(3, 40, 4)
    is_inside = (expected[..., 2:] > expected[..., :2]).all(axis=-1)
    np.testing.assert_array_equal((pictures, ranks), np.nonzero(is_inside))
    np.testing.assert_allclose(boxes, expected[is_inside], atol=1e-3)
    np.testing.assert_array_equal(scores, kept[is_inside, nms.SCORE])
    np.testing.assert_array_equal(class_ids, ranks)


def test_placed_boxes_hold_no_memory_for_the_rows_that_were_unused():
    kept, bounds = np.zeros((8, 10_000, 7), np.float32), np.tile(np.float32([0, 0, 9, 9]), (8, 1))
    kept[:, 0] = 1, 1, 5, 5, 0.9, 0, 0
    transforms = np.tile(np.float32([1, 0, 0, 0, 1, 0]), (8, 1))
    nms.place_in_pictures(kept, transforms, bounds)  # compiles it
    tracemalloc.start()
    placed = nms.place_in_pictures(kept, transforms, bounds)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(placed[0]) == 8
    assert held_bytes < 100_000
