import cv2
import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.boxes import to_picture_coordinates

from cotenant.device.selection import choose_device
from cotenant.vision.picture import BT601, BT709, Layout, Picture, Plane
from cotenant.vision.preprocessing import (
    IMAGENET,
    WINDOW,
    Preprocessing,
    box_regions,
)
from cotenant.vision.warp import warp

RAW = Preprocessing(pixel_range=255)
sides = st.integers(1, 90)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def cut(device, data, layout, size, preprocessing=RAW, *, box=None, dtype=np.float32, last=True):
    box = np.array([box or (0, 0, layout.width, layout.height)])
    regions = box_regions(np.zeros(1), box, size, preprocessing.resize)
    with choose_device(device).device.borrowed_stream() as stream, stream:
        out = stream.empty((1, *size, 3) if last else (1, 3, *size), dtype)
        picture = Picture(stream.upload(data.ravel()), layout)
        warp(stream, [picture], regions, preprocessing, out, channels_last=last)
        return stream.fetch(out)[0]


@given(sides, sides, sides, sides)
def test_resizing_matches_opencv(device, height, width, new_height, new_width):
    image = noise(height, width)
    actual = cut(device, image, Layout.packed_rgb(width, height), (new_height, new_width))
    expected = cv2.resize(image.astype(np.float32), (new_width, new_height))
    np.testing.assert_allclose(actual, expected, atol=0.05)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 2e-3)])
def test_a_crop_is_normalised_into_planes(device, dtype, tolerance):
    image = noise(40, 60)
    layout = Layout.packed_rgb(60, 40)
    actual = cut(
        device, image, layout, (20, 10), IMAGENET, box=(5, 7, 15, 27), dtype=dtype, last=False
    )
    expected = (image[7:27, 5:15] / 255 - IMAGENET.mean) / IMAGENET.std
    np.testing.assert_allclose(actual, expected.transpose(2, 0, 1), atol=tolerance)


@pytest.mark.parametrize(("resize", "top"), [("letterbox", 10), ("letterbox-top-left", 0)])
def test_letterbox_pads_with_grey(device, resize, top):
    image = noise(20, 40)
    preprocessing = Preprocessing(color="bgr", pixel_range=255, resize=resize)
    actual = cut(device, image, Layout.packed_rgb(40, 20), (40, 40), preprocessing, dtype=np.uint8)
    expected = np.full((40, 40, 3), 114)
    expected[top : top + 20] = image[..., ::-1]
    np.testing.assert_array_equal(actual, expected)


@given(sides, sides, st.integers(0, 3))
def test_a_turned_layout_reads_as_rot90(device, height, width, turns):
    image = noise(height, width)
    layout = Layout.packed_rgb(width, height).turned(turns)
    actual = cut(device, image, layout, (layout.height, layout.width), dtype=np.uint8)
    np.testing.assert_array_equal(actual, np.rot90(image, turns))


@given(sides, sides, st.sampled_from([0.5, 1, 4 / 3]), st.integers(0, 3))
def test_a_layout_can_be_widened_turned_and_mirrored(device, height, width, factor, turns):
    image = noise(height, width)
    widened = Layout.packed_rgb(width, height).widened(factor)
    layout = widened.turned(turns).mirrored()
    actual = cut(device, image, layout, (layout.height, layout.width))
    expected = cv2.resize(image.astype(np.float32), (widened.width, height))
    np.testing.assert_allclose(actual, np.rot90(expected, turns)[:, ::-1], atol=0.05)


@pytest.mark.parametrize(
    ("shares", "is_full_range", "red"),
    [(BT601, False, (81, 90, 240)), (BT709, False, (63, 102, 240)), (BT601, True, (76, 85, 255))],
)
def test_the_standards_codes_for_red_give_red(device, shares, is_full_range, red):
    planes = tuple(Plane(index, 3, 3) for index in range(3))
    layout = Layout(1, 1, planes, luma_shares=shares, is_full_range=is_full_range)
    actual = cut(device, np.array(red, np.uint8), layout, (1, 1))
    np.testing.assert_allclose(actual.ravel(), (255, 0, 0), atol=1.5)


@given(sides, sides, sides, sides, st.sampled_from(["stretch", "letterbox", "letterbox-top-left"]))
def test_the_window_maps_back_to_the_box(height, width, new_height, new_width, resize):
    box = np.array([[3, 5, 3 + width, 5 + height]])
    regions = box_regions(np.zeros(1), box, (new_height, new_width), resize)
    corners = to_picture_coordinates(regions[:, WINDOW].reshape(1, 2, 2), regions)
    np.testing.assert_allclose(corners.reshape(1, 4), box, atol=1e-3)
    assert (regions[0, WINDOW][2:] <= (new_width, new_height)).all()
