import numpy as np
import pytest
from hypothesis import given, strategies as st

from cotenant.outputs.coco_results import category_ids, run_lengths
from cotenant.vision.labels import COCO_80, COCO_91
from cotenant.vision.polygons import fill_polygons


@given(st.integers(0, 2**32 - 1), st.integers(0, 3), st.sampled_from([30, 3000]))
def test_masks_are_encoded_as_pycocotools_encodes_them(seed, count, reach):
    encode = pytest.importorskip("pycocotools.mask").encode
    polygons = list(np.random.default_rng(seed).uniform(-reach, reach + 70, (count, 5, 2)))
    fill_polygons(mask := np.zeros((50, 70), bool), polygons)
    expected = encode(np.asfortranarray(mask, np.uint8))
    assert run_lengths(polygons, 70, 50) == expected | {"counts": expected["counts"].decode()}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (COCO_80, {"person": 1, "stop sign": 13, "toothbrush": 90}),
        (COCO_91, {"person": 1, "stop sign": 13, "toothbrush": 90}),
        ([name.replace("tv", "tvmonitor") for name in COCO_80], {"tvmonitor": 72}),
        (["helmet", "person", "dog"], {"helmet": 1, "person": 2, "dog": 3}),
    ],
)
def test_only_a_model_of_cocos_classes_gets_cocos_ids(labels, expected):
    assert expected.items() <= category_ids(labels).items()
