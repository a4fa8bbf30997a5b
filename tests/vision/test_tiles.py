"""Tiles, and the merging of what is found in them."""

import json

import av
import numpy as np
import pytest
from PIL import Image
from support.squares import write_detector

import cotenant
from cotenant.cli import main
from cotenant.errors import UsageError
from cotenant.picture_models.seams import merged
from cotenant.vision.tiles import tile_boxes

THREE = np.array([[0, 0, 350, 200], [0, 0, 200, 200], [150, 0, 350, 200]], np.float32)


def in_order(boxes):
    return boxes[np.lexsort(boxes.round().T)]


def ious(a, b):
    shared = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared, areas = shared.clip(0).prod(2), [(e[:, 2:] - e[:, :2]).prod(1) for e in (a, b)]
    return shared / (areas[0][:, None] + areas[1] - shared)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_frame_and_overlap_enough(seed):
    random = np.random.default_rng(seed)
    width, height, rows, columns = random.integers([500, 500, 200, 200], [3000, 3000, 499, 499])
    overlap = random.uniform(0, 0.5)
    whole, *tiles = tile_boxes((width, height), (rows, columns), overlap)
    assert whole.tolist() == [0, 0, width, height]
    for axis, side in enumerate([columns, rows]):
        starts, ends = np.unique(np.array(tiles)[:, axis::2], axis=0).T
        assert (starts[0], ends[-1]) == (0, whole[2 + axis])
        assert (ends - starts == side).all()
        assert (ends[:-1] - starts[1:] >= overlap * side - 1).all()


def test_a_small_frame_has_no_tiles_and_too_many_are_refused():
    assert tile_boxes((640, 480), (640, 640), 0.25).tolist() == [[0, 0, 640, 480]]
    with pytest.raises(UsageError, match="Raise the detector's tile_size"):
        tile_boxes((3840, 2160), (64, 64), 0.25)


@pytest.mark.parametrize("options", [{"tile_size": 3}, {"tile_size": True}, {"tile_overlap": 25}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        cotenant.Detector(**options)


@pytest.mark.parametrize("seed", range(30))
def test_objects_of_any_size_come_out_once_and_whole(seed):
    """Each tile reports what it shows of each object, and the whole frame misses half of them."""
    random, tiles = np.random.default_rng(seed), tile_boxes((1000, 600), (200, 200), 0.25)
    corners = random.uniform(0, (950, 550), (60, 2))
    ends = np.minimum(corners + np.exp(random.uniform(2.5, 6, (60, 2))), (1000, 600))
    boxes = np.hstack([corners, ends])
    boxes = boxes[~np.tril(ious(boxes, boxes) > 0, -1).any(axis=1)]
    cut = np.clip(boxes, np.tile(tiles[:, None, :2], 2), np.tile(tiles[:, None, 2:], 2))
    is_shown = (cut[..., 2:] > cut[..., :2]).all(axis=2)
    is_shown[0, ::2] = False
    scores = random.uniform(0.3, 1, is_shown.sum())
    found = cotenant.Objects(frame=is_shown.nonzero()[0], box=cut[is_shown], score=scores)
    objects = merged(found, tiles, 0.45)
    np.testing.assert_allclose(in_order(objects["box"]), in_order(boxes), atol=0.01)
    assert (np.diff(objects["score"]) <= 0).all()


def test_neighbours_and_other_classes_stay_apart():
    boxes = [[155, 20, 180, 90], [165, 20, 190, 90], [155, 20, 180, 90]]
    found = cotenant.Objects(frame=[1, 1, 1, 2, 2, 2], box=boxes * 2, class_id=[0, 0, 1] * 2)
    assert sorted(merged(found, THREE, 0.45)["box"].tolist()) == sorted(boxes)


def test_a_piece_that_the_next_tile_does_not_bear_out_is_dropped():
    found = cotenant.Objects(frame=[1], box=[[180, 20, 200, 90]])
    assert not len(merged(found, THREE, 0.45))


def test_pieces_bring_their_masks_keypoints_and_corners():
    boxes = np.array([[100, 50, 200, 90], [150, 50, 260, 90]])
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    keypoints = [[[110, 60, 0.9], [200, 60, 0.1]], [[150, 60, 0.2], [250, 60, 0.8]]]
    figures = {"corners": corners, "keypoints": keypoints, "polygons": [[c] for c in corners]}
    whole = merged(cotenant.Objects(frame=[1, 2], box=boxes, **figures), THREE, 0.45)
    assert whole["box"].tolist() == [[100, 50, 260, 90]]
    assert whole["corners"].tolist() == [[[100, 50], [260, 50], [260, 90], [100, 90]]]
    assert whole["keypoints"][0, :, 0].tolist() == [110, 250]
    np.testing.assert_array_equal(whole["polygons"][0], corners)


def test_slanting_neighbours_stay_apart_though_their_upright_boxes_overlap():
    one = np.array([[160, 20], [190, 50], [187, 53], [157, 23]])
    corners = np.array([one, one, one + np.array([3, -3])])
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    found = cotenant.Objects(frame=[0, 1, 2], box=boxes, corners=corners, score=[0.9, 0.9, 0.8])
    np.testing.assert_array_equal(merged(found, THREE, 0.45)["corners"], corners[1:])


def squares_at(size, centres):
    picture = np.zeros((size[1], size[0], 3), np.uint8)
    for x, y in centres:
        picture[y - 4 : y + 4, x - 4 : x + 4] = 255
    return picture


def tiled_detector(folder, **options):
    model = write_detector(folder / "squares.onnx")
    return cotenant.Detector(model, backend="onnxruntime", precision="fp32", **options)


def test_pictures_of_several_sizes_share_a_batch(tmp_path, device):
    wanted = [[(20, 20), (104, 56), (300, 140)], [(300, 40)], [(30, 30)]]
    pictures = list(map(squares_at, [(352, 160), (400, 64), (64, 64)], wanted))
    detector = tiled_detector(tmp_path, tile_size=64)
    with cotenant.Pipeline(detector, tracker=None, device=device, batch_size=4) as pipeline:
        results = pipeline(pictures)
    for result, centres in zip(results, wanted, strict=True):
        # This detector's box is a fifth of what it is shown, so the whole picture's is large.
        in_tiles = result.boxes[result.boxes[:, 2] - result.boxes[:, 0] < 14]
        found = in_tiles.reshape(-1, 2, 2).mean(axis=1)
        distances = np.linalg.norm(found[:, None] - centres, axis=2)
        assert (distances < 2).sum(axis=0).tolist() == [1] * len(centres)


@pytest.mark.parametrize("option", ["--detector-tile-size=64", "--pipeline=site.toml"])
def test_they_are_set_by_flag_or_file_and_max_objects_is_for_the_frame(
    tmp_path, monkeypatch, option
):
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path / "squares.onnx")
    Image.fromarray(squares_at((352, 160), [(20, 20), (180, 80), (320, 140)])).save("a.png")
    (tmp_path / "site.toml").write_text("[detector]\ntile_size = 64\ntile_overlap = 0.3")
    options = ["--detector=squares.onnx", "--detector-max-objects=2", "--device=cpu", option]
    assert main(["detect", "a.png", *options, "--out=a.jsonl"]) == 0
    assert len(json.loads((tmp_path / "a.jsonl").read_text())["objects"]) == 2


def test_people_of_four_frames_are_found_once_in_a_4k_picture(data, device):
    with av.open(data / "video" / "MOT17-09.mp4") as container:
        frames = zip(range(61), container.decode(video=0), strict=False)
        four = [frame.to_ndarray(format="rgb24") for index, frame in frames if index % 20 == 0]

    def people(pictures, **options):
        detector = cotenant.Detector(
            data / "models/yolox_nano.onnx", score_threshold=0.5, **options
        )
        settings = {"classes": ["person"], "device": device, "backend": "onnxruntime"}
        with cotenant.Pipeline(detector, tracker=None, precision="fp32", **settings) as pipeline:
            return pipeline(pictures)

    shifts = [(x, y, x, y) for y in (0, 1080) for x in (0, 1920)]
    alone = np.concatenate([r.boxes + shift for r, shift in zip(people(four), shifts, strict=True)])
    result = people(np.vstack([np.hstack(four[:2]), np.hstack(four[2:])]), tile_size=1920)
    matches = (ious(alone, result.boxes) >= 0.5).sum(axis=1)
    assert (matches > 0).mean() >= 0.95
    assert matches.max() == 1
