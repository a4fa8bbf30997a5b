"""Turned boxes, masks and their outlines, against plain ways of working them out."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support.boxes import to_picture_coordinates

from cotenant.device.selection import choose_device
from cotenant.vision import masks, nms
from cotenant.vision.outlines import trace_outlines
from cotenant.vision.polygons import fill_polygons
from cotenant.vision.preprocessing import box_regions
from cotenant.vision.turned_boxes import corners_of, set_upright, shared_area

seeds = st.integers(0, 2**32 - 1)


def random_boxes(random, count):
    centres, sizes = random.uniform(40, 80, (count, 2)), random.uniform(5, 50, (count, 2))
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)
    angles = np.where(
        random.random(count) < 0.3,
        random.choice([0, np.pi / 2, 1], count),
        random.uniform(-1, 3, count),
    )
    return boxes, angles.astype(np.float32)


def filled(polygons, shape):
    fill_polygons(mask := np.zeros(shape, bool), polygons)
    return mask


@given(seeds)
def test_turned_boxes_share_the_pixels_that_both_cover(seed):
    boxes, angles = random_boxes(np.random.default_rng(seed), 2)
    one, other = (filled([each * 8], (960, 960)) for each in corners_of(boxes, angles))
    area = shared_area(boxes[0], angles[0], boxes[1], angles[1])
    assert area == pytest.approx((one & other).sum() / 64, rel=0.02, abs=4)
    whole = np.prod(boxes[0, 2:] - boxes[0, :2])
    assert shared_area(boxes[0], angles[0], boxes[0], angles[0]) == pytest.approx(whole, rel=1e-4)


@settings(max_examples=10)
@given(seeds)
def test_turned_boxes_suppress_by_their_own_overlap(device, seed):
    random = np.random.default_rng(seed)
    (boxes, angles), scores = random_boxes(random, 60), np.linspace(0.9, 0.5, 60, dtype=np.float32)
    with choose_device(device).device.borrowed_stream() as stream, stream:
        arrays = [stream.upload(each[None]) for each in (boxes, scores[:, None], angles)]
        found = nms.Candidates(*arrays[:2], angles=arrays[2])
        options = {"score_threshold": 0.3, "iou_threshold": 0.3, "limit": 60}
        on_device = nms.select(stream, found, stream.upload(np.ones(1, bool)), **options)
        kept, own = (
            stream.fetch(on_device)[0],
            stream.fetch(nms.gather(stream, arrays[0], on_device)),
        )
    areas, expected = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), []
    for row in range(60):
        both = np.array(
            [shared_area(boxes[row], angles[row], boxes[n], angles[n]) for n in expected]
        )
        if not (both > 0.3 * (areas[row] + areas[expected] - both)).any():
            expected.append(row)
    assert kept[kept[:, nms.SCORE] > 0, nms.CANDIDATE].tolist() == expected
    np.testing.assert_array_equal(kept[: len(expected), nms.ANGLE], angles[expected])
    np.testing.assert_array_equal(own[0, : len(expected)], boxes[expected])


@given(st.floats(-80, 80), st.integers(0, 3), st.sampled_from([(16, 64), (64, 16)]))
def test_a_crop_stands_a_turned_box_upright_whichever_corner_comes_first(degrees, first, size):
    height, width = size
    box = np.float32([[100, 100, 100 + width * 2, 100 + height * 2]])
    corners = corners_of(box, np.radians([degrees]).astype(np.float32))
    regions = box_regions(np.zeros(1), box, size)
    set_upright(regions, np.roll(corners, first, axis=1), size, "stretch")
    of_input = np.array([[[0, 0], [width, 0], [width, height], [0, height]]])
    np.testing.assert_allclose(to_picture_coordinates(of_input, regions), corners, atol=0.01)


@given(seeds, st.floats(0, 1))
def test_outlines_hold_just_the_samples_above_zero_with_any_holes_and_islands(seed, share):
    is_inside = np.zeros((14, 17), bool)
    is_inside[1:-1, 1:-1] = np.random.default_rng(seed).random((12, 15)) < share
    samples = np.where(is_inside, 100, -100).astype(np.int16).reshape(1, -1)
    span = np.float32([[0.5, 0.5, 16.5, 13.5]])  # so that the samples are the centres of pixels
    grids = np.int32([[0, samples.size, 14, 17]])
    (polygons,) = trace_outlines(samples, np.zeros(1, np.intp), grids, span, span)
    np.testing.assert_array_equal(filled(polygons, is_inside.shape), is_inside)


@settings(max_examples=5)
@given(seeds)
def test_masks_are_sampled_from_the_weighted_prototypes(device, seed):
    random = np.random.default_rng(seed)
    ys, xs = np.indices((30, 50)) * 4 + 2  # the centres of the cells, in pixels of the input
    prototypes = np.tile(np.float32([xs, ys, np.ones_like(xs)]), (2, 1, 1, 1))
    prototypes[1] *= -1
    weights = random.uniform(-0.1, 0.1, (2, 4, 3)).astype(np.float32)
    kept = np.zeros((2, 4, nms.ANGLE + 1), np.float32)
    kept[:, :3, :5] = [[10, 20, 30, 110, 1], [-9, -9, 900, 900, 1], [50.5, 7, 181, 9, 1]]
    kept[1, 2] = 0
    with choose_device(device).device.borrowed_stream() as stream, stream:
        arrays = map(stream.upload, (kept, weights, prototypes))
        grids, samples = map(stream.fetch, masks.sample_masks(stream, *arrays, (120, 200), 4000))
    assert grids[..., masks.END].tolist() == [[625, 2206, 3056, 0], [625, 2206, 0, 0]]
    for picture, rank in zip(*np.nonzero(kept[..., nms.SCORE]), strict=True):
        first, end, rows, columns = grids[picture, rank]
        x1, y1, x2, y2 = kept[picture, rank, :4].clip(0, (200, 120) * 2)
        x, y = np.linspace(x1, x2, columns).clip(2, 198), np.linspace(y1, y2, rows).clip(2, 118)
        a, b, c = weights[picture, rank] * (1 - 2 * picture)
        expected = a * x + b * y[:, None] + c
        np.testing.assert_allclose(samples[picture, first:end] / 256, expected.ravel(), atol=0.01)
