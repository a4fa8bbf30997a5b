"""Cutting a model into parts, and seeing inside TensorRT's fused layers with them."""

import contextlib
import dataclasses
import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st
from support.decoders import write_decoder
from support.frameworks import library
from support.graphs import random_weights, write_onnx

import cotenant
from cotenant.backends.onnxruntime.tensor_values import values_of
from cotenant.backends.options import LoadOptions
from cotenant.backends.tensorrt.builder import EngineRecipe
from cotenant.backends.tensorrt.library import tensorrt
from cotenant.backends.tensorrt.origins import nodes_of_layers
from cotenant.graph.blocks import blocks_of
from cotenant.graph.nodes import title_of, working_nodes
from cotenant.graph.onnx_model import OnnxModel
from cotenant.tools.inputs import Request, choose_inputs
from cotenant.tools.needs import needs_of_file
from cotenant.tools.profile import content
from cotenant.tools.profile.cutting import behind_a_switch, cut
from cotenant.tools.profile.fusion import with_parts
from cotenant.tools.profile.layers import Layer
from cotenant.tools.profile.parts import Breakdown, Part
from cotenant.tools.profile.settings import Settings
from cotenant.tools.profile.trial import Job, Trial
from cotenant.tools.subject import Subject

QUICK = {"warm_up_seconds": 0, "duration_seconds": 0}
BRIEF = ("--warmUp=0", "--duration=0")
DECODER_PARTS = [
    ("embedding", "embed", 1),
    ("attention", "layers.*.self_attn", 3),
    ("attention", "layers.*.encoder_attn", 3),
    ("feed-forward", "layers.*.fc1, fc2", 3),
    ("output projection", "proj_out", 1),
]
WHOLE_STRETCH = "{ForeignNode[w1.../proj_out/MatMul]}"


def read_with_inputs(path):
    model = OnnxModel.read(path)
    return model, choose_inputs(needs_of_file(model), Request()).arrays


def summary(parts):
    return [(part.kind, part.place, part.count) for part in parts]


def test_each_distinct_block_of_a_decoder_is_timed_once(decoder):
    (found,) = cotenant.profile(decoder, breakdown=True, device="cpu", **QUICK).profiles
    parts = found.breakdown.parts
    assert summary(parts) == DECODER_PARTS
    assert sum(part.percent for part in parts) == pytest.approx(100)
    graph = onnx.load(decoder).graph
    held = sorted(name for part in parts for name in part.nodes)
    assert held == sorted(node.name for node in working_nodes(graph))
    assert "cut into 11 blocks. Each of the 5 distinct ones" in found.breakdown.method
    assert "of the parts' time" in found.limit


def test_a_file_without_names_is_cut_in_the_same_places(tmp_path):
    cuttings = cut(*read_with_inputs(write_decoder(tmp_path / "m.onnx", has_names=False)))
    found = [(each.kind, len(each.blocks)) for each in cuttings]
    assert found == [(kind, count) for kind, _, count in DECODER_PARTS]


@pytest.mark.parametrize("change", [lambda cutting: cutting, behind_a_switch])
def test_each_part_computes_what_the_whole_does_there(decoder, change):
    model, inputs = read_with_inputs(decoder)
    for cutting in map(change, cut(model, inputs)):
        with cotenant.load(cutting.model.proto, device="cpu") as part:
            outputs = part(cutting.inputs)
        for name, expected in values_of(model, inputs, outputs).items():
            np.testing.assert_allclose(outputs[name], expected, atol=1e-5)


def test_tensorrt_builds_a_part(decoder):
    library("tensorrt_rtx")
    if not tensorrt().is_rtx:
        pytest.skip("only TensorRT-RTX builds without a GPU")
    attention = cut(*read_with_inputs(decoder))[1]
    assert EngineRecipe(attention.model).build()


def test_blocks_of_other_sizes_are_not_taken_for_one(tmp_path):
    text = """g (float[2,8] x) => (float[2,4] y) {
        a = MatMul(x, square)  b = Relu(a)  c = MatMul(b, other)  d = Relu(c)
        e = MatMul(d, narrow)  y = Relu(e)
    }"""
    weights = {"square": random_weights(8, 8), "other": random_weights(8, 8, seed=1)}
    path = write_onnx(tmp_path / "m.onnx", text, narrow=random_weights(8, 4), **weights)
    found = [(each.kind, len(each.blocks)) for each in cut(*read_with_inputs(path))]
    assert found == [("linear", 2), ("output projection", 1)]


def test_a_mask_that_all_blocks_share_leaves_them_alike(tmp_path):
    block = """q{0} = MatMul(h{0}, w)  m{0} = Add(q{0}, mask)  s{0} = Softmax(m{0})
        v{0} = MatMul(s{0}, w)  h{1} = Add(h{0}, v{0})"""
    text = f"""g (int64[8] ids) => (float[8,8] h6) {{
        h0 = Gather(w, ids)  padding = Cast<to=1>(ids)  mask = Neg(padding)
        {" ".join(block.format(number, number + 1) for number in range(6))}
    }}"""
    cuttings = cut(*read_with_inputs(write_onnx(tmp_path / "m.onnx", text, w=random_weights(8, 8))))
    assert [(c.kind, len(c.blocks)) for c in cuttings] == [("embedding", 1), ("attention", 6)]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["MatMul", "Add"]), *[st.integers(0, 5)] * 2), min_size=1)
)
def test_every_node_of_any_graph_is_in_one_block(steps):
    tensors, nodes = ["w", "x", "y"], []
    for operator, *distances in steps:
        inputs = [tensors[-1 - distance % len(tensors)] for distance in distances]
        tensors.append(f"t{len(nodes)}")
        nodes.append(onnx.helper.make_node(operator, inputs, tensors[-1:]))
    inputs = [onnx.ValueInfoProto(name=name) for name in "xy"]
    graph = onnx.helper.make_graph(nodes, "g", inputs, [], [onnx.TensorProto(name="w")])
    blocks = blocks_of(graph)
    assert all(block.nodes for block in blocks)
    held = sorted(title_of(node) for block in blocks for node in block.nodes)
    assert held == sorted(map(title_of, working_nodes(graph)))


@pytest.mark.parametrize("is_first", [True, False])
def test_only_the_branch_that_runs_is_cut(tmp_path, is_first):
    text = """g (float[4,4] x, bool first) => (float[4,4] y) {
        [choice] z = If(first) <
            then_branch = a () => (float[4,4] p) { [a1] h = MatMul(x, w)  [a2] p = MatMul(h, x) },
            else_branch = b () => (float[4,4] p) { [b1] h = MatMul(x, w)  [b2] p = MatMul(h, w) }>
        [last] y = MatMul(z, w)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text, w=random_weights(4, 4))
    options = {"inputs": {"first": np.array(is_first)}, "breakdown": True, "layers": False}
    (found,) = cotenant.profile(path, device="cpu", **options, **QUICK).profiles
    held = {name for part in found.breakdown.parts for name in part.nodes}
    assert held & {"a1", "a2", "b1", "b2"} == ({"a1", "a2"} if is_first else {"b1", "b2"})
    assert f"choice runs its {'then' if is_first else 'else'}_branch" in " ".join(found.notes)


def test_a_model_in_fp16_is_cut_as_it_runs(decoder):
    options = {"precision": "fp16", "breakdown": True, "layers": False, "device": "cpu"}
    (found,) = cotenant.profile(decoder, **options, **QUICK).profiles
    assert {part.kind for part in found.breakdown.parts} == {kind for kind, *_ in DECODER_PARTS}


def test_parts_that_do_not_add_up_are_called_a_guide():
    parts = (Part("attention", "", 1, 1.3, 100, ()),)
    assert "130% of the 1.000 ms" in Breakdown(parts, 1.0, "").verdict
    assert "only a guide" in Breakdown(parts, 1.0, "").verdict
    assert "only a guide" not in Breakdown(parts, 1.2, "").verdict


def test_the_names_of_layers_say_which_nodes_they_hold(tmp_path):
    text = """g (float[4,4] x) => (float[4,4] y) {
        [conv] a = MatMul(x, x)  [relu] b = Relu(a)  [sigmoid] c = Sigmoid(b)  [mul] d = Mul(b, c)
        [mean] e = Neg(d)  [soft] f = Softmax(e)  ["l.0/q"] g = MatMul(f, f)  [k] h = MatMul(g, g)
        [size] s = Shape(h)  [view] i = Reshape(h, s)  [end] y = Neg(i)
    }"""
    expected = {
        "conv + relu": ("conv", "relu"),
        "PWN(PWN(sigmoid), mul)": ("sigmoid", "mul"),
        "{ForeignNode[(Unnamed Layer* 3) [Shuffle]...soft]}": ("mean", "soft"),
        "l_0/q+k_myl0_3": ("l.0/q", "k"),
        "{ForeignNode[weight...k + view]}": ("view", "end"),
    }
    layers = [*expected, "Reformatting CopyNode for Input Tensor 0 to conv + relu"]
    graph = onnx.load(write_onnx(tmp_path / "m.onnx", text)).graph
    assert nodes_of_layers(layers, graph) == expected


@pytest.mark.parametrize(("percent", "is_opened"), [(100, True), (10, False)])
def test_parts_are_timed_unasked_where_a_fused_layer_hides_the_time(decoder, percent, is_opened):
    """The layer has the name that TensorRT 8.5 would give it, and the rest runs on the CPU."""
    options = LoadOptions(device="cpu")
    job = Job("decoder", "", Subject(decoder, options, Request()), Request(), None)
    with contextlib.ExitStack() as loaded:
        trial = Trial(job, options, Settings(**QUICK), loaded)
        nodes = nodes_of_layers([WHOLE_STRETCH], trial.source.proto.graph)[WHOLE_STRETCH]
        layer = Layer(WHOLE_STRETCH, "", "tensorrt", 0, 3, 1, 1, percent, nodes)
        trial.profile = dataclasses.replace(trial.profile, layers=(layer,))
        found = with_parts(trial, 3, is_asked_for=False)
    assert bool(found.breakdown) == is_opened
    assert f"it holds {len(nodes)} ONNX nodes, from /embed/" in content.remarks(found)[0]


def test_the_parts_leave_the_export_of_trtexec_as_it_is(command, decoder, tmp_path):
    export = tmp_path / "profile.json"
    result = command(
        "profile", decoder, "--breakdown", f"--exportProfile={export}", "--device=cpu", *BRIEF
    )
    assert "layers.*.encoder_attn" in result.out
    assert "Method: The ONNX graph was cut" in result.out
    _, *rows = json.loads(export.read_bytes())
    assert {" ".join(row) for row in rows} == {"name timeMs averageMs medianMs percentage"}
    assert sum(row["percentage"] for row in rows) == pytest.approx(100)


def test_built_from_is_for_an_engine(command, decoder):
    result = command("profile", decoder, f"--built-from={decoder}", "--device=cpu", *BRIEF)
    assert (result.status, "one TensorRT engine" in result.err) == (2, True)


@pytest.mark.gpu
def test_an_engine_is_opened_with_the_file_that_it_was_built_from(command, tmp_path):
    text = """g (float[64,64] x) => (float[64,64] y) {
        [up] a = MatMul(x, w)  [act] b = Relu(a)  [again] c = MatMul(b, v)  [end] y = Relu(c)
    }"""
    weights = {"w": random_weights(64, 64), "v": random_weights(64, 64, seed=1)}
    path = write_onnx(tmp_path / "m.onnx", text, **weights)
    flags = "--breakdown", "--json", "--device=cuda", *BRIEF
    result = command("profile", path, f"--saveEngine={tmp_path / 'm.engine'}", *flags)
    (found,) = result.json()["profiles"]
    assert found["breakdown"], found["notes"]
    assert [part["nodes"] for part in found["breakdown"]["parts"]] == [
        ["up", "act", "again", "end"]
    ]
    assert found["breakdown"]["method"].endswith("in a CUDA graph.")
    (closed,) = command("profile", tmp_path / "m.engine", *flags).json()["profiles"]
    assert "--built-from" in " ".join(closed["notes"])
