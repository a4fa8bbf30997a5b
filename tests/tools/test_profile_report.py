"""What a profile says: the model's own names, branches and loops, and several runs in one table."""

import shutil

import numpy as np
import pytest
from support.graphs import random_weights, write_onnx

from cotenant import profile

QUICK = {"warm_up_seconds": 0, "duration_seconds": 0}
BRIEF = ("--warmUp=0", "--duration=0", "--device=cpu")
# As in a merged decoder, the nodes of the two branches have the same names.
BRANCHING = """g (float[256,256] x, bool c) => (float[256,256] y) {
    [choice] y = If(c) <
        then_branch = a () => (float[256,256] p) { [mix] h = MatMul(x, x)  [end] p = Tanh(h) },
        else_branch = b () => (float[256,256] q) { [mix] h = Gemm(x, x)  [end] q = Softmax(h) }>
}"""


@pytest.mark.parametrize(
    ("condition", "branch", "operators"),
    [(True, "then_branch", ["MatMul", "Tanh"]), (False, "else_branch", ["Gemm", "Softmax"])],
)
def test_the_branch_that_ran_is_named_and_listed(tmp_path, device, condition, branch, operators):
    path, inputs = write_onnx(tmp_path / "m.onnx", BRANCHING), {"c": np.array(condition)}
    report = profile(path, inputs=inputs, backend="onnxruntime", device=device, **QUICK)
    (choice,) = (layer for layer in report.profiles[0].layers if layer.operator == "If")
    assert (choice.name, choice.ran) == ("choice", {branch: 1})
    inner = [(layer.name, layer.operator, layer.inside) for layer in choice.inner if layer.nodes]
    assert inner == [
        (n, o, f"choice/{branch}") for n, o in zip(["mix", "end"], operators, strict=True)
    ]
    assert sum(layer.total_ms for layer in choice.inner) <= choice.total_ms
    assert f"The If node choice ran its {branch}, and takes" in str(report)
    assert "If takes" not in report.profiles[0].limit
    assert "were generated" not in str(report)


def test_a_loop_lists_its_body_and_the_branches_in_it(tmp_path):
    text = """g (float[8,8] x) => (float[8,8] y) {
        [repeat] y = Loop(five, yes, x) <
        body = b (int64 i, bool go, float[8,8] h) => (bool on, float[8,8] n) {
            on = Identity(go)
            early = Less(i, two)
            [choice] n = If(early) <
                then_branch = t () => (float[8,8] p) { p = MatMul(h, h) },
                else_branch = e () => (float[8,8] q) { q = Tanh(h) }>
        }>
    }"""
    constants = {"five": np.int64(5), "two": np.int64(2), "yes": np.array(True)}
    report = profile(write_onnx(tmp_path / "m.onnx", text, **constants), device="cpu", **QUICK)
    (loop,) = report.to_dict()["profiles"][0]["layers"]
    (choice,) = (layer for layer in loop["inner"] if layer["operator"] == "If")
    assert (loop["ran"], choice["ran"]) == ({"body": 5}, {"then_branch": 2, "else_branch": 3})
    assert [layer["name"] for layer in choice["inner"]] == ["p", "q"]
    assert "ran its then_branch 2 times and its else_branch 3 times" in str(report)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_fused_layers_have_the_names_of_the_models_nodes(tmp_path, device, precision):
    text = """g (float[1,16,8,8] x) => (float[1,4] y) {
        [stem] a = Conv<pads=[1,1,1,1]>(x, w)  [active] b = Relu(a)
        [branch] c = Conv<pads=[1,1,1,1]>(b, v)  [skip] d = Add(c, b)  [joined] e = Relu(d)
        [pool] f = GlobalAveragePool(e)  [flat] g = Flatten(f)
        [head] h = MatMul(g, m)  [bias] y = Add(h, shift)
    }"""
    weights = {"w": random_weights(16, 16, 3, 3), "v": random_weights(16, 16, 3, 3, seed=1)}
    weights |= {"m": random_weights(16, 4), "shift": random_weights(4)}
    options = {"backend": "onnxruntime", "device": device, "precision": precision}
    (found,) = profile(
        write_onnx(tmp_path / "m.onnx", text, **weights), **options, **QUICK
    ).profiles
    holder = {node: layer.name for layer in found.layers for node in layer.nodes}
    assert [holder[name] for name in ("stem", "branch", "head")] == ["stem", "branch", "head"]
    assert holder["active"] in ("stem", "active")
    assert holder["skip"] in ("branch", "skip")
    assert holder["bias"] in ("head", "bias")
    assert all(layer.nodes or "added by ONNX Runtime" in layer.name for layer in found.layers)


def test_models_with_one_file_name_are_told_apart(convolution, tmp_path):
    paths = [tmp_path / version / "onnx" / "model.onnx" for version in ("old", "new")]
    for path in paths:
        path.parent.mkdir(parents=True)
        shutil.copy(convolution, path)
    report = profile(*paths, convolution, convolution, layers=False, device="cpu", **QUICK)
    assert [each.name for each in report.profiles] == [
        *("old/onnx/model.onnx", "new/onnx/model.onnx"),
        *("convolution.onnx #1", "convolution.onnx #2"),
    ]


def test_outputs_whose_size_follows_generated_values_are_pointed_out(tmp_path):
    text = """g (float[6] durations) => (float[N] sound) {
        total = ReduceSum<keepdims=0>(durations)  sound = Range(zero, total, one)
    }"""
    path = write_onnx(tmp_path / "voice.onnx", text, zero=np.float32(0), one=np.float32(1))
    made_up = profile(path, device="cpu", **QUICK)
    real = profile(path, inputs=np.full(6, 100, np.float32), device="cpu", **QUICK)
    assert "Generated inputs: durations" in str(made_up)
    assert "depends on the values of durations, which were generated" in str(made_up)
    assert "Real inputs: durations: float32 [6]\nOutputs: sound: float32 [600]\n\n" in str(real)
    assert real.to_dict()["profiles"][0]["outputs"][0]["shape"] == [600]


def test_the_answer_comes_first(convolution):
    heading, speed, limit, *_ = str(profile(convolution, device="cpu", **QUICK)).splitlines()
    assert heading == "convolution.onnx: onnxruntime on cpu (fp32)"
    assert speed.startswith("A query takes")
    assert limit.startswith("The CPU's compute limits it")


def test_a_list_of_shapes_gives_a_run_for_each(convolution):
    shapes = [{"x": (batch, 3, 16, 16)} for batch in (1, 8)]
    report = profile(convolution, shapes=shapes, layers=False, device="cpu", **QUICK)
    found = [(each.variant, each.outputs["y"].shape, each.slowdown) for each in report.profiles]
    assert found == [("x: 1x3x16x16", (1, 4), None), ("x: 8x3x16x16", (8, 4), None)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--shapes=x:24,size:2x12", "--shapes=x:24,size:4x6", "--shapes=size:3x8"],
            "'x' 2 shapes",
        ),
        (["--shapes=size:2x12", "--shapes=size:4x6", "--exportTimes=t.json"], "one model"),
        (["--shapes=size:2x12,size:4x6"], "names 'size' twice"),
    ],
)
def test_sets_of_shapes_that_make_no_sense_are_refused(command, reshaping, flags, message):
    result = command("profile", reshaping, *flags, *BRIEF)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_guess_at_many_caches_is_mentioned_once(decoder):
    text = str(profile(decoder, layers=False, device="cpu", **QUICK))
    assert text.count("is a guess") == 1
    assert "Note: past.0.key and 5 more: float32 [1, 2, ?, 8] has free dimensions" in text


def test_a_shape_tensor_is_pointed_out_only_if_its_values_were_not_given(tmp_path):
    text = "g (float[8] x, int64[1] size) => (float[N] y) { y = Tile(x, size) }"
    path = write_onnx(tmp_path / "m.onnx", text)
    assert "the values of size" in str(profile(path, device="cpu", **QUICK))
    assert "the values of" not in str(profile(path, shapes={"size": [3]}, device="cpu", **QUICK))


def test_three_lengths_of_a_cache_make_one_table(command, decoder, device):
    lengths = 0, 64, 447
    flags = [f"--shapes=past*:1x2x{length}x8" for length in lengths]
    where = f"--device={device}", "--backend=onnxruntime", "--no-layers"
    result = command("profile", decoder, *flags, "--breakdown", *BRIEF, *where)
    assert result.status == 0, result.err
    header, *rows = (line.split()[:3] for line in result.out.partition("\n\n")[0].splitlines())
    assert header == ["Model", "shapes", "backend"]
    assert rows == [["decoder.onnx", "past*:", f"1x2x{length}x8"] for length in lengths]
    for length in lengths:
        assert f"present.0.key and 5 more: float32 [1, 2, {length + 1}, 8]" in result.out
    assert result.out.count("layers.*.self_attn") == 3


def test_a_quantised_file_is_called_int8(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) {
        small = QuantizeLinear(x, scale)  rounded = DequantizeLinear(small, scale)
        weights = DequantizeLinear(w, scale)  y = MatMul(rounded, weights)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text, scale=np.float32(0.1), w=np.ones((8, 8), np.int8))
    assert str(profile(path, device="cpu", **QUICK)).startswith("m.onnx: onnxruntime on cpu (int8)")
