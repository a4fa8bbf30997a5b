import itertools
import json

import numpy as np
import pytest
from support.graphs import write_onnx
from support.slowfast import slowfast_inputs, write_small_slowfast

from cotenant.backends.tensorrt.library import has_full_tensorrt, tensorrt
from cotenant.tools.build import build
from cotenant.tools.compare.comparison import compare
from cotenant.tools.inspect import inspect
from cotenant.tools.profile.profiler import profile

pytestmark = pytest.mark.gpu

QUICK = {"warm_up_seconds": 0.02, "duration_seconds": 0.05, "device": "cuda"}
BRIEF = ("--warmUp=20", "--duration=0.05", "--json")
SWITCHES = ("--noDataTransfers", "--useCudaGraph", "--separateProfileRun")


@pytest.fixture(scope="module")
def engine(convolution, tmp_path_factory):
    shapes = {"x": [(batch, 3, 16, 16) for batch in (1, 4, 8)]}
    return build(convolution, tmp_path_factory.mktemp("built") / "m.engine", shapes=shapes).path


@pytest.mark.parametrize("chosen", [*itertools.product([False, True], repeat=3)], ids=str)
def test_every_combination_of_switches_gives_latency_and_layers(command, engine, tmp_path, chosen):
    flags = [f"--exportProfile={tmp_path / 'p.json'}", *itertools.compress(SWITCHES, chosen)]
    result = command("profile", f"--loadEngine={engine}", *flags, "--verbose", *BRIEF)
    assert result.status == 0, result.err
    (found,) = result.json()["profiles"]
    medians = {name: each["median"] for name, each in found["milliseconds"].items()}
    assert found["inputs"][0]["shape"] == [4, 3, 16, 16]
    assert medians["latency"] >= medians["compute"] > 0
    assert (medians["copy_in"] == 0, medians["copy_out"] == 0) == (chosen[0], chosen[0])
    assert found["settings"]["cuda_graph"] == chosen[1], found["notes"]
    assert len(json.loads((tmp_path / "p.json").read_bytes())) > 1


def test_an_engine_is_inspected_compared_and_kept_to_its_profile(command, engine, convolution):
    found = inspect(engine)
    assert found.shape_ranges["x"].optimal == (4, 3, 16, 16), found
    assert inspect(convolution).placement.backend == found.placement.backend == "tensorrt"
    assert compare(engine, convolution).passed
    refused = command("profile", engine, "--shapes=x:9x3x16x16")
    assert "within [1, 3, 16, 16] to [8, 3, 16, 16]" in refused.err


def test_streams_and_models_run_together(engine):
    report = profile(engine, engine, streams=2, cuda_graph=True, **QUICK)
    for each in report.profiles:
        assert each.slowdown > 0
        on_device = each.times_together.spans_ms[:, 1:].reshape(-1, 6)
        assert (np.diff(on_device) > -1e-3).all(), on_device[:4]


def test_shape_tensors_run_without_a_graph(reshaping, tmp_path):
    shapes = {"size": [(2, 3), (4, 6), (8, 12)]}
    engine = build(reshaping, tmp_path / "m.engine", shapes=shapes).path
    untold = {} if tensorrt().is_strongly_typed else {"size": (4, 6)}
    (found,) = profile(engine, cuda_graph=True, shapes=untold, **QUICK).profiles
    assert found.outputs["y"].shape == (4, 6)
    assert "without a CUDA graph: it has shape tensors" in " ".join(found.notes)


def test_onnx_runtime_times_kernels_and_not_launches(tmp_path):
    text = """g (float[4096,4096] x) => (float[4096,4096] y) {
        [heavy] product = MatMul(x, x)
        [light] y = Relu(product)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text)
    options = {"backend": "onnxruntime", "cuda_graph": True, "transfers": False}
    (found,) = profile(path, **options, **QUICK).profiles
    assert [each.name for each in found.layers] == ["heavy", "light"], found.notes
    assert found.layers[0].median_ms > found.milliseconds["compute"].min / 2, str(found)


@pytest.mark.skipif(has_full_tensorrt(), reason="only TensorRT-RTX lacks RoiAlign")
def test_a_split_model_has_layers_in_each_piece(tmp_path, monkeypatch):
    times = itertools.cycle([1, 2])  # so small a model is split only by luck
    monkeypatch.setattr("cotenant.models.split_placement._best_ms", lambda *_: next(times))
    path = write_small_slowfast(tmp_path / "m.onnx", depth=2)
    (found,) = profile(path, inputs=slowfast_inputs(3), **QUICK).profiles
    covered = dict.fromkeys((each.piece, each.backend) for each in found.layers)
    expected = [(index, each.backend) for index, each in enumerate(found.placement.pieces)]
    assert list(covered) == expected, str(found.notes) + found.placement.reason
    assert found.layers


def test_the_layer_info_is_the_inspectors(command, engine, tmp_path):
    result = command("profile", engine, f"--exportLayerInfo={tmp_path / 'i.json'}", *BRIEF)
    assert result.status == 0, result.err
    assert json.loads((tmp_path / "i.json").read_bytes())["Layers"]
