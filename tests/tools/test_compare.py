import numpy as np
import pytest
from support.graphs import random_weights, write_convolution, write_onnx

import cotenant
from cotenant.tools.compare.comparison import compare


def write_chain(path, scale=1.0, x="x", y="y"):
    text = f"""g (float[N,8] {x}) => (float[N,8] {y}) {{
        [first] a = MatMul({x}, w)
        [second] b = Mul(a, scale)
        [third] {y} = Neg(b)
    }}"""
    return write_onnx(path, text, w=random_weights(8, 8), scale=np.float32(scale))


def test_a_planted_overflow_is_named(command, overflowing, device):
    result = command("compare", overflowing, "--precision=fp16", "--layers", f"--device={device}")
    assert "diverges is 'huge', made by the Mul node 'planted'" in result.out, result
    assert "infinite or NaN" in result.out
    assert result.status == 1


def test_a_sound_model_passes_in_fp16(command, convolution, device):
    flags = "--precision=fp16", "--layers", "--json", f"--device={device}"
    result = command("compare", convolution, *flags)
    assert result.status == 0, result
    found = result.json()
    assert (found["passed"], found["tolerance"], found["first_divergence"]) == (True, 0.02, None)
    assert [each["name"] for each in found["layers"]] == ["features", "active", "pooled", "y"]
    assert 0 < found["outputs"][0]["relative"] < 0.02
    assert found["candidate"].endswith("(fp16)")


def test_two_files_give_the_error_and_its_origin(tmp_path):
    changed, original = write_chain(tmp_path / "a.onnx", 1.1), write_chain(tmp_path / "b.onnx")
    x = random_weights(5, 8, seed=1)
    found = compare(changed, original, device="cpu", inputs=x, layers=True)
    assert found.outputs[0].relative == pytest.approx(0.1, rel=1e-4)
    largest = 0.1 * np.abs(x @ random_weights(8, 8)).max()
    assert found.outputs[0].largest == pytest.approx(largest, rel=1e-4)
    assert (found.passed, found.first_divergence.node) == (False, "second")
    assert compare(changed, original, device="cpu", tolerance=0.11).passed


def test_other_names_are_paired_by_order(tmp_path):
    renamed = write_chain(tmp_path / "a.onnx", x="images", y="scores")
    found = compare(renamed, write_chain(tmp_path / "b.onnx"), device="cpu")
    assert found.passed
    assert "The output 'scores' is taken to be 'y'." in found.notes


def test_another_shape_fails(tmp_path):
    text = "g (float[N,8] x) => (float[8,N] y) { y = Transpose(x) }"
    other = write_onnx(tmp_path / "a.onnx", text)
    found = compare(other, write_chain(tmp_path / "b.onnx"), device="cpu")
    assert (found.passed, found.outputs[0].problem) == (False, "its shape is [8, 1], not [1, 8]")


def test_a_model_against_itself_has_not_passed(convolution):
    for reference in (None, str(convolution)):
        found = compare(convolution, reference, device="cpu")
        assert not found.passed
        assert "Both sides ran alike" in str(found)


def test_an_output_that_one_model_lacks_fails(tmp_path):
    one = write_onnx(tmp_path / "a.onnx", "g (float[8] x) => (float[8] y) { y = Neg(x) }")
    text = "g (float[8] x) => (float[8] y, float[8] z) { y = Neg(x)  z = Exp(x) }"
    two = write_onnx(tmp_path / "b.onnx", text)
    for pair in ((one, two), (two, one)):
        found = compare(*pair, device="cpu")
        assert (found.passed, found.problems) == (
            False,
            ("The outputs ['z'] are in one model only.",),
        )


def test_outputs_that_are_all_nan_have_not_passed(tmp_path):
    text = "g (float[8] x) => (float[8] y) { n = Neg(x)  y = Sqrt(n) }"
    found = compare(*(write_onnx(tmp_path / n, text) for n in ("a.onnx", "b.onnx")), device="cpu")
    assert not found.passed
    assert "is all NaN" in str(found)


def test_a_rewritten_batch_is_compared_with_the_original(tmp_path):
    text = "g (float[1,8] x) => (float[1,8] y) { mean = ReduceMean(x)  y = Sub(x, mean) }"
    mixing = write_onnx(tmp_path / "a.onnx", text)
    assert compare(mixing, device="cpu", shapes={"x": (4, 8)}).outputs[0].relative > 0.01
    found = compare(mixing, device="cpu", inputs=random_weights(1, 8).repeat(4, axis=0))
    assert "cannot be rewritten for 4" in found.problems[0]
    sound = write_convolution(tmp_path / "b.onnx", batch=1)
    assert compare(sound, device="cpu", shapes={"x": (4, 3, 16, 16)}, layers=True).passed


def test_a_mask_that_becomes_minus_infinity_is_no_overflow(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) {
        scores = MatMul(x, w)
        zeros = Sub(x, x)
        hidden = Add(zeros, flags)
        mask = Mul(hidden, low)
        masked = Add(scores, mask)
        y = Softmax(masked)
    }"""
    weights = {"w": random_weights(8, 8), "flags": np.float32([0] * 5 + [1] * 3)}
    path = write_onnx(tmp_path / "m.onnx", text, low=np.float32(-1e9), **weights)
    found = compare(path, device="cpu", precision="fp16", layers=True)
    assert (found.passed, found.first_divergence) == (True, None)


def test_random_operators_are_named(tmp_path):
    text = "g (float[64] x) => (float[64] y) { n = RandomNormalLike(x)  y = Add(x, n) }"
    found = compare(write_onnx(tmp_path / "m.onnx", text), device="cpu", precision="fp16")
    assert "has random operators (RandomNormalLike)" in str(found)


def test_a_tolerance_that_nothing_could_fail_is_refused(convolution):
    with pytest.raises(cotenant.UsageError, match="tolerance is nan"):
        compare(convolution, tolerance=float("nan"))


@pytest.fixture
def shifted(tmp_path):
    """Two models. In the first, `y` has 0.1 more in its second column, and `z` is the same."""
    text = "g (float[N,2] x) => (float[N,2] y, float[N,2] z) { y = Add(x, b)  z = Neg(x) }"
    return [write_onnx(tmp_path / f"{b}.onnx", text, b=np.float32([0, b])) for b in (0.1, 0)]


@pytest.mark.parametrize(
    ("limits", "passes"),
    [
        ({}, False),
        ({"atol": 0.11}, True),
        ({"atol": 0.09}, False),
        ({"atol": 0.05, "rtol": 0.02}, True),
        ({"rtol": 0.02}, False),
        ({"atol": 0.11, "tolerance": 0.001}, False),
        ({"atol": {"y": 0.11, "*": 0}}, True),
        ({"atol": {"z": 0.11}}, False),
        ({"tolerance": {"y*": 0.03}}, True),
        ({"min_cosine": 0.9999}, True),
        ({"min_cosine": 0.99999}, False),
        ({"min_top1": 1}, True),
    ],
)
def test_limits(shifted, limits, passes):
    found = compare(*shifted, device="cpu", inputs=np.float32([[3, 4]]), **limits)
    assert found.passed == passes, str(found)
    assert found.outputs[0].cosine == pytest.approx((9 + 4 * 4.1) / 5 / np.hypot(3, 4.1))


def test_many_inputs_give_the_worst_error_and_the_overall_agreement(shifted, tmp_path, command):
    for name, rows in enumerate([[[3, 4]], [[1, 0.95]], [[9, 1], [1, 9]], [[0, 0]]]):
        np.save(tmp_path / f"{name}.npy", np.float32(rows))
    words = "compare", *shifted, "--device=cpu", "--inputs", tmp_path
    found = command(*words, "--min-top1=1,y:0.6", "--json").json()
    assert (found["passed"], found["samples"], found["outputs"][0]["top1"]) == (True, 4, 0.6)
    result = command(*words, "--min-top1=0.7")
    assert (result.status, "top-1 differs in 2 of 5 rows" in result.out) == (1, True)

    files = [tmp_path / f"{name}.npy" for name in range(3)]
    found = compare(*shifted, device="cpu", inputs=files, layers=True)
    assert found.outputs[0].sample == str(files[1])
    assert found.layers[0].relative == pytest.approx(0.1 / np.hypot(1, 0.95), rel=1e-4)
    with pytest.raises(cotenant.InputError, match=r"In inputs\[1\]: The input 'x' cannot be"):
        compare(*shifted, device="cpu", inputs=[files[0], np.ones((1, 3), np.float32)])


def test_no_limit_excuses_an_overflow(overflowing, tmp_path):
    text = "g (float[64] x) => (float[64] y) { zero = Sub(x, x)  y = Div(x, zero) }"
    infinite = write_onnx(tmp_path / "m.onnx", text)
    for limits in {"atol": 1e9}, {"min_cosine": 0}, {"min_top1": 0}:
        found = compare(infinite, overflowing, device="cpu", **limits)
        assert "infinite or NaN" in found.outputs[0].failures[0]


def test_limits_that_mean_nothing_are_refused(shifted):
    with pytest.raises(cotenant.UsageError, match="logits"):
        compare(*shifted, device="cpu", atol={"logits": 1})
    with pytest.raises(cotenant.UsageError, match="from 0 to 1"):
        compare(*shifted, device="cpu", min_top1=99)


def test_layers_go_on_past_the_first_difference(tmp_path):
    changed, original = write_chain(tmp_path / "a.onnx", 1.1), write_chain(tmp_path / "b.onnx")
    found = compare(changed, original, device="cpu", layers=True)
    assert found.to_dict()["divergences"] == ["b", "y"]
    assert "Neg" in str(found)


def test_lists_with_no_objects_must_share_a_faint_box(tmp_path):
    corners = np.random.default_rng(0).uniform(0, 500, (20, 2))
    rows = np.c_[corners, corners + 50, np.linspace(0.1, 0.01, 20), np.zeros(20)][None]
    text = "g (float[1] x) => (float[1,20,6] y) { z = Sub(x, x) y = Add(rows, z) }"
    reference, same, moved = (
        write_onnx(tmp_path / f"{number}.onnx", text, rows=np.float32(rows + shift))
        for number, shift in enumerate([0, 0, [20, 20, 20, 20, 0, 0]])
    )
    assert compare(same, reference, tolerance=0.02).passed
    assert "finds no objects" in compare(moved, reference, tolerance=0.02).problems[0]
