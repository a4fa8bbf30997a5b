"""The measure of all checks, on planted faults and on sound rewrites."""

import numpy as np
import pytest
from support.fp16 import emulated

import cotenant
from cotenant.graph.agreement import largest_difference
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import to_fp16
from cotenant.graph.tensor_error import EXACT, FP16, INT8
from cotenant.graph.trial_inputs import generated_scene, trial_differences
from cotenant.models.precision import check_fp16

random = np.random.default_rng(0)
OBJECT_CELLS = slice(100, 2000, 100)


def changed(array, where, change):
    array = array.copy()
    array[where] = change(array[where])
    return array


def grid():
    """As YOLOv8 gives it: centre and size, then the scores of 20 classes, for 2100 cells."""
    table = random.uniform(0, 1e-4, (1, 24, 2100))
    table[:, :2], table[:, 2:4] = (
        random.uniform(0, 640, (2, 2100)),
        random.uniform(20, 60, (2, 2100)),
    )
    table[0, 4, 100:800:100] = 0.9
    return table.astype(np.float32)


def raw_grid():
    """As YOLOX gives it: offsets, the chance of an object, then 20 classes, for 2100 cells."""
    own = np.random.default_rng(1)
    table = own.uniform(0, 0.2, (1, 2100, 25))
    table[..., :4], table[..., 4] = own.normal(0.5, 1, (2100, 4)), 1e-4
    table[0, OBJECT_CELLS, 4:6] = 0.9
    return table.astype(np.float32)


def listed():
    """Corners, score and class of 100 boxes, the best first. Five are objects, and the rest tie."""
    corners = random.uniform(0, 500, (100, 2))
    scores = [0.9, 0.8, 0.8, 0.7, 0.6] + [0.001] * 95
    columns = corners, corners + 60, scores, random.integers(0, 5, 100)
    return np.column_stack(columns).astype(np.float32)[None]


def in_columns(rows):
    return {"labels": rows[..., 5].astype(int), "boxes": rows[..., :4], "scores": rows[..., 4]}


GRID, LIST, OTHER_LIST = grid(), listed(), listed()
RAW = raw_grid()
LOGITS = changed(random.normal(0, 3, (1, 50)).astype(np.float32), (0, 7), lambda _: -1e9)
IDS = random.integers(49_000, 51_000, (1, 200))
SWAPPED = LIST[:, [0, 2, 1, *range(3, 100)]]
OTHER_TIES = np.concatenate([LIST[:, :5], OTHER_LIST[:, 5:]], axis=1)
QUERIES = {
    "logits": changed(random.normal(-6, 1, (1, 100, 9)), np.s_[0, :5, 2], lambda _: 3),
    "boxes": random.uniform(0.1, 0.5, (1, 100, 4)),
}
MAP = random.integers(0, 9, (1, 100, 100))
FAINT = changed(LIST, np.s_[..., 4], lambda s: s / 8)
POSES = np.concatenate([GRID[:, :5], GRID[:, :2].repeat(17, 1) + 5], axis=1)
CLASSES = random.dirichlet(np.ones(1000), 3).astype(np.float32)
REPEATED, FALLING = CLASSES[[0, 0, 0]], CLASSES[np.argsort(-CLASSES[:, 4])]

FAULTS = {
    "scores zeroed": (changed(GRID, np.s_[:, 4:], np.zeros_like), GRID),
    "scores halved": (changed(GRID, np.s_[:, 4:], lambda s: s / 2), GRID),
    "classes swapped": (changed(GRID, np.s_[:, 4:6], lambda s: s[:, ::-1]), GRID),
    "one object lost": (changed(GRID, (0, 4, 100), np.zeros_like), GRID),
    "one object moved": (changed(GRID, (0, 0, 100), lambda x: x + 20), GRID),
    "one keypoint moved": (changed(POSES, (0, 5, 100), lambda x: x + 20), POSES),
    "a raw grid's classes zeroed": (changed(RAW, np.s_[..., 5:], np.zeros_like), RAW),
    "a raw grid's offsets a tenth off": (changed(RAW, np.s_[..., :4], lambda o: o * 1.1), RAW),
    "a raw grid's objects moved": (changed(RAW, np.s_[0, OBJECT_CELLS, :2], lambda o: o + 1), RAW),
    "a raw grid's object lost": (changed(RAW, (0, 100, 4), np.zeros_like), RAW),
    "a raw grid's object added": (changed(RAW, (0, 101, 4), lambda _: 0.9), RAW),
    "a raw grid's empty cell overflowed": (changed(RAW, (0, 5, 0), lambda _: np.inf), RAW),
    "other classes for a repeated item": (CLASSES, REPEATED),
    "items swapped whose scores happen to fall": (FALLING[::-1], FALLING),
    "negated beside a mask": (np.where(LOGITS < -1e8, LOGITS, -LOGITS), LOGITS),
    "negated beside an outlier": (np.where(LOGITS < -1e8, -LOGITS, LOGITS), -LOGITS),
    "a mask lifted": (np.maximum(LOGITS, -5), LOGITS),
    "an overflow": (np.float32([-np.inf, -3e4]), np.float32([-9e4, -3e4])),
    "ids off by 7": (IDS + 7, IDS),
    "one id off": (changed(IDS, (0, 3), lambda i: i + 1), IDS),
    "ids in floats": (np.float32(IDS + 7), np.float32(IDS)),
    "a label map shifted": (np.roll(MAP, 1), MAP),
    "a lone score beside a box": (
        np.float32([[9.5, 80, 300, 400, 0.1]]),
        np.float32([[9.5, 80, 300, 400, 0.9]]),
    ),
    "a listed box moved": (changed(LIST, np.s_[0, 3, :4], lambda b: b + 20), LIST),
    "a listed class changed": (changed(LIST, (0, 3, 5), lambda c: c + 1), LIST),
    "a box listed twice": (changed(LIST, (0, 5), lambda _: LIST[0, 0]), LIST),
    "a list cut short": (LIST[0, :4], LIST[0, :5]),
    "an empty list": (LIST[0, :0], LIST[0, :5]),
    "boxes apart from their scores": (
        in_columns(LIST) | {"boxes": LIST[:, ::-1, :4]},
        in_columns(LIST),
    ),
    "queries apart from their boxes": (QUERIES | {"boxes": QUERIES["boxes"][:, ::-1]}, QUERIES),
    "an output missing": ({"a": LOGITS}, {"a": LOGITS, "b": LOGITS}),
    "all NaN": (LOGITS * np.nan, LOGITS * np.nan),
    "empty": (LIST[0, :0], LIST[0, :0]),
    "faint boxes moved": (changed(FAINT, np.s_[..., :4], lambda b: b + 20), FAINT),
    "faint boxes of other classes": (changed(FAINT, np.s_[..., 5], lambda c: c + 1), FAINT),
    "padding of -1": (np.full((1, 20, 6), -1.0),) * 2,
    "only padding": (in_columns(LIST * 0), in_columns(LIST * 0)),
}
SOUND = {
    "a mask at minus infinity": (np.where(LOGITS < -1e8, -np.inf, LOGITS), LOGITS),
    "equal ids": (IDS, IDS),
    "the class 0": (np.array([0]), np.array([0])),
    "a scalar": (np.array(2.5000001), np.array(2.5)),
    "tied boxes swapped": (SWAPPED, LIST),
    "other ties at the end": (OTHER_TIES, LIST),
    "the same in columns": (in_columns(OTHER_TIES[:, ::-1]), in_columns(LIST)),
    "faint boxes swapped": (FAINT[:, [0, 2, 1, *range(3, 100)]], FAINT),
    "queries reordered": ({name: array[:, ::-1] for name, array in QUERIES.items()}, QUERIES),
}
SOUND_IN_FP16 = {
    "rounded": (GRID.astype(np.float16), GRID),
    "a raw grid's empty cells moved": (np.where(RAW[..., 4:5] < 0.01, RAW * 1.03, RAW), RAW),
    "faint scores lost": (np.where(GRID < 5e-4, 0, GRID), GRID),
    "a box at the threshold": (LIST[0, :5], changed(LIST[0, :6], (5, 4), lambda _: 0.251)),
    "close calls in a label map": (changed(MAP, np.s_[0, 0, :20], lambda m: m + 1), MAP),
}


def passes(pair, rounding):
    actual, expected = (side if isinstance(side, dict) else {"y": side} for side in pair)
    return largest_difference(actual, expected, rounding).error <= rounding.tolerance


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails(name):
    assert not passes(FAULTS[name], EXACT)
    assert not passes(FAULTS[name], FP16)


@pytest.mark.parametrize("name", ["scores zeroed", "scores halved", "one object lost"])
def test_a_gross_fault_fails_even_in_int8(name):
    assert not passes(FAULTS[name], INT8)


def test_a_part_that_is_lost_fails_even_in_int8():
    raw = np.random.default_rng(0).normal(0, 1, (1, 500, 5))
    raw[..., 4] = np.where(np.arange(500) % 100, 1e-4, 0.9)
    assert not passes((changed(raw, np.s_[..., 4], np.zeros_like), raw), INT8)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_rewrite_passes(name):
    assert passes(SOUND[name], EXACT)
    assert passes(SOUND[name], FP16)


@pytest.mark.parametrize("name", SOUND_IN_FP16)
def test_only_fp16_may_round(name):
    assert not passes(SOUND_IN_FP16[name], EXACT)
    assert passes(SOUND_IN_FP16[name], FP16)


def check_on_a_dim_frame(rows_for, fault=lambda rows: rows):
    """Of a detector whose list depends only on the brightest value in its input."""

    def difference_on(sample):
        rows = rows_for(sample["x"].max())
        return largest_difference({"y": fault(rows)}, {"y": rows})

    frame = {"x": np.linspace(0, 0.1, 64, dtype=np.float32)[None]}
    return check_fp16("m", trial_differences(frame, difference_on), "a frame")


@pytest.mark.parametrize("nothing", [FAINT, changed(LIST, np.s_[..., 4], lambda s: s / 1000)])
def test_a_frame_with_no_objects_does_not_end_the_check(nothing):
    def rows_for(peak):
        return LIST if peak > 0.5 else nothing

    assert "fp16 is within" in check_on_a_dim_frame(rows_for)
    with pytest.raises(cotenant.ModelError, match="fails the fp16 check"):
        check_on_a_dim_frame(
            rows_for, lambda rows: changed(rows, np.s_[..., 4], lambda s: s.clip(0, 0.2))
        )


def test_a_detector_that_finds_no_objects_in_its_own_range_keeps_fp16():
    overflowing = changed(LIST, (0, 0, 0), lambda _: 7e4)
    assert "fp16 is within" in check_on_a_dim_frame(
        lambda peak: overflowing if peak > 1 else FAINT,
        lambda rows: np.where(rows > 65504, np.inf, rows),
    )


@pytest.mark.parametrize("seed", range(4))
def test_rounding_passes_and_a_sign_fails_whatever_the_shape_and_scale(seed):
    random = np.random.default_rng(seed)
    for _ in range(100):
        shape = random.choice([1, 2, 4, 6, 7, 30], random.integers(0, 4))
        scale = 10 ** random.uniform(-2, 3)
        values = random.choice([random.normal, random.uniform])(0, scale, shape)
        values = np.asarray(values, np.float32)
        assert passes((values * np.float32(1 + 1e-6), values), EXACT), (shape, scale)
        assert passes((values.astype(np.float16), values), FP16), (shape, scale)
        assert not passes((-values, values), FP16), (shape, scale)


@pytest.mark.parametrize(
    ("name", "size", "scale"),
    [("yolox_nano", (416, 416), 1), ("osnet_x0_25_msmt17", (256, 128), 64)],
)
def test_the_main_models_pass_with_every_node_rounded(data, name, size, scale):
    original = OnnxModel.read(data / "models" / f"{name}.onnx")
    pixels = np.tile(generated_scene(), (2, 1, 1))[: size[0], : size[1]]
    x = pixels.transpose(2, 0, 1)[None].astype(np.float32) / scale
    actual, expected = (
        cotenant.load(model, device="cpu")(x) for model in (emulated(to_fp16(original)), original)
    )
    assert 0.002 < largest_difference(actual, expected).error < FP16.tolerance
