import json

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.graphs import random_weights, write_convolution, write_onnx

import cotenant
from cotenant.backends.onnxruntime.layers import record_in_child
from cotenant.backends.onnxruntime.runner import CpuRunner
from cotenant.backends.split import SplitRunner
from cotenant.device.stream import CPU
from cotenant.graph.onnx_model import OnnxModel
from cotenant.models.model import residency_of
from cotenant.tools.profile.layers import time_layers
from cotenant.tools.profile.profiler import profile
from cotenant.tools.profile.times import Statistics

QUICK = {"warm_up_seconds": 0, "duration_seconds": 0, "device": "cpu"}
BRIEF = ("--warmUp=0", "--duration=0", "--device=cpu")


def test_statistics_follow_trtexec():
    found = Statistics.of(np.arange(200.0, 0, -1))
    assert found == Statistics(min=1, mean=100.5, median=100.5, p90=180, p95=190, p99=198, max=200)


@given(st.lists(st.floats(0, 1e6), min_size=1))
def test_percentiles_are_ordered_samples(values):
    found = Statistics.of(np.array(values))
    assert found.min <= found.median <= found.p90 <= found.p95 <= found.p99 <= found.max
    assert {found.p90, found.p95, found.p99} <= set(values)


def test_warm_up_duration_and_iterations_are_kept(convolution):
    options = {"device": "cpu", "layers": False}
    (counted,) = profile(convolution, iterations=37, **QUICK).profiles
    (timed,) = profile(convolution, warm_up_seconds=0.05, duration_seconds=0.1, **options).profiles
    assert len(counted.times) == 37
    assert timed.times.spans_ms.min() >= 50
    assert np.ptp(timed.times.spans_ms) >= 100
    assert not timed.layers


def test_the_heavy_node_is_the_slowest_layer(tmp_path):
    text = """g (float[256,1024] x) => (float[1,1] y) {
        [heavy] product = MatMul(x, w)
        [light] y = ReduceMax(product)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text, w=random_weights(1024, 1024))
    (found,) = profile(path, **QUICK).profiles
    assert [(each.name, each.operator) for each in found.layers] == [
        ("heavy", "MatMul"),
        ("light", "ReduceMax"),
    ]
    assert sum(each.percent for each in found.layers) == pytest.approx(100)
    assert "MatMul takes" in found.limit


def test_a_branch_is_counted_once(tmp_path):
    text = """g (float[256,256] x, bool c) => (float[256,256] y) {
        [choice] y = If(c) <
            then_branch = a () => (float[256,256] p) { p = MatMul(x, x) },
            else_branch = b () => (float[256,256] q) { q = Gemm(x, x) }>
    }"""
    (found,) = profile(write_onnx(tmp_path / "m.onnx", text), **QUICK).profiles
    assert [each.name for each in found.layers] == ["choice"]


def test_each_piece_of_a_split_model_is_covered(tmp_path):
    texts = (
        "g (float[4] x) => (float[4] h) { [first] h = Relu(x) }",
        "g (float[4] x, float[4] h) => (float[4] y) { [second] y = Add(x, h) }",
    )
    stream = CPU.stream()
    models = [OnnxModel.read(write_onnx(tmp_path / "piece.onnx", text)) for text in texts]
    split = SplitRunner(models[1], [CpuRunner(model, stream) for model in models])
    layers, _ = time_layers(split, {"x": np.ones(4, np.float32)}, 3, None)
    assert [(each.piece, each.name) for each in layers] == [(0, "first"), (1, "second")]


def test_the_child_process_writes_a_profile(convolution, tmp_path):
    with cotenant.load(convolution, device="cpu") as model:
        inputs = {"x": np.ones((2, 3, 16, 16), np.float32)}
        record_in_child(residency_of(model).runner, inputs, tmp_path, 3)
    events = json.loads(next(tmp_path.glob("profile*.json")).read_bytes())
    assert sum(event["name"] == "model_run" for event in events) == 5


def test_exports_have_the_shapes_of_trtexec(command, convolution, tmp_path):
    names = "Times", "Profile", "LayerInfo", "Output"
    flags = [f"--export{name}={tmp_path / name}" for name in names]
    assert command("profile", f"--onnx={convolution}", *flags, *BRIEF).status == 0
    times, layers, info, outputs = (json.loads((tmp_path / name).read_bytes()) for name in names)

    assert len(times) == 10
    assert " ".join(times[0]) == (
        "startEnqMs endEnqMs startH2dMs endH2dMs startComputeMs endComputeMs "
        "startD2hMs endD2hMs h2dMs computeMs d2hMs latencyMs"
    )
    for query in times:
        assert query["computeMs"] == query["endComputeMs"] - query["startComputeMs"] > 0
        assert query["latencyMs"] == query["h2dMs"] + query["computeMs"] + query["d2hMs"]
    header, first, *_ = layers
    assert list(header) == ["count"]
    assert list(first) == ["name", "timeMs", "averageMs", "medianMs", "percentage"]
    assert first["timeMs"] == pytest.approx(first["averageMs"] * header["count"])
    assert info == {"Layers": [each["name"] for each in layers[1:]], "Bindings": ["x", "y"]}
    assert [(o["name"], o["dimensions"], len(o["values"])) for o in outputs] == [("y", "1x4", 4)]


def test_flags_without_meaning_get_a_note(command, convolution):
    flags = (
        "--useCudaGraph",
        "--separateProfileRun",
        "--noDataTransfers",
        "--memPoolSize=workspace:1G",
    )
    result = command("profile", convolution, *flags, "--noTF32", *BRIEF)
    assert "A CUDA graph has no meaning on the CPU" in result.out
    assert "CUDA graph off" in result.out
    assert "the builder's flags apply only" in result.err
    assert "--noTF32 changes nothing" in result.err


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--int4"], 2, "lacks trtexec's --int4. Use --int8"),
        (["--useDLACore=0"], 2, "lacks trtexec's --useDLACore"),
        (["--useCudaGraph", "--noCudaGraph"], 2, "not allowed with"),
        (["--duration=nan"], 2, "The duration is nan"),
        (["--infStreams=100000"], 2, "Give 1 to 64"),
        (["--backend=onnx"], 2, "Unknown backend 'onnx'"),
        (["--precision=fp32,fp16", "--exportTimes=t.json"], 2, "for one model"),
        ([f"--html={__file__}/p.html"], 1, "Cannot write"),
    ],
)
def test_bad_flags_are_refused_by_name(command, convolution, flags, status, message):
    result = command("profile", convolution, *BRIEF, *flags)
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def test_several_models_run_alone_and_then_together(command, convolution, reshaping):
    result = command("profile", convolution, reshaping, "--shapes=size:4x6", "--json", *BRIEF)
    first, second = result.json()["profiles"]
    assert (first["name"], second["name"]) == ("convolution.onnx", "reshaping.onnx")
    for each in first, second:
        alone, together = (x["milliseconds"]["latency"]["median"] for x in (each, each["together"]))
        assert each["together"]["slowdown"] == pytest.approx(together / alone)
        assert each["together"]["queries"] >= 10


def test_several_ways_give_one_table_and_name_what_failed(command, convolution):
    result = command(
        "profile", convolution, "--precision=fp32,fp16", "--backend=auto,torch", *BRIEF
    )
    rows = [line.split()[:4] for line in result.out.splitlines()[1:3]]
    assert rows == [["convolution.onnx", "onnxruntime", "cpu", each] for each in ("fp32", "fp16")]
    assert "Not run: convolution.onnx (torch, fp16): The torch backend cannot" in result.out
    assert result.status == 1


def test_streams_pool_their_queries(convolution):
    (found,) = profile(convolution, streams=3, iterations=20, **QUICK).profiles
    assert len(found.times) >= 60


def test_a_fixed_batch_is_rewritten(tmp_path):
    path = write_convolution(tmp_path / "m.onnx", batch=1)
    (found,) = profile(path, shapes={"x": (4, 3, 16, 16)}, **QUICK).profiles
    assert found.outputs["y"].shape == (4, 4)
