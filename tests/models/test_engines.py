import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python
from support.graphs import random_weights, write_convolution

import cotenant
from cotenant.backends.tensorrt.builder import BuildRefusedError, EngineRecipe
from cotenant.backends.tensorrt.engine_file import EngineFile
from cotenant.backends.tensorrt.from_onnx import first_range
from cotenant.backends.tensorrt.library import has_full_tensorrt
from cotenant.cache import CacheEntry
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.graph.onnx_model import OnnxModel


def with_header(plan, metadata):
    header = json.dumps(metadata).encode()
    return len(header).to_bytes(4, "little") + header + plan


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An ONNX file and its plan. TensorRT-RTX builds without a GPU."""
    device = choose_device("auto").device
    if device is CPU or not has_full_tensorrt():
        pytest.importorskip("tensorrt_rtx")
    path = write_convolution(tmp_path_factory.mktemp("engine") / "m.onnx")
    model = OnnxModel.read(path)
    with device:
        return path, EngineRecipe(model, {"x": first_range(model.inputs[0])}).build()


@pytest.mark.parametrize("metadata", [{}, {"names": {"0": "cat"}}])
def test_the_header_is_told_from_the_plan(built, tmp_path, metadata):
    (tmp_path / "m.engine").write_bytes(with_header(built[1], metadata) if metadata else built[1])
    assert EngineFile.read(tmp_path / "m.engine") == EngineFile(built[1], metadata)


def test_a_refusal_names_the_operators(built, data):
    with pytest.raises(BuildRefusedError, match="DynamicQuantizeLinear"):
        EngineRecipe(OnnxModel.read(data / "models/yolov8n_int8.onnx")).build()


@pytest.mark.gpu
def test_an_engine_file_runs_within_its_profile(built, tmp_path):
    (tmp_path / "m.plan").write_bytes(with_header(built[1], {"batch": 1}))
    model, x = cotenant.load(tmp_path / "m.plan"), random_weights(5, 3, 16, 16)
    expected = cotenant.load(built[0], device="cpu")(x)["y"]
    np.testing.assert_allclose(model(x)["y"], expected, rtol=2e-3)
    with pytest.raises(cotenant.InputError, match=r"to \[32, 3, 16, 16\]"):
        model(random_weights(33, 3, 16, 16))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "spoil",
    [lambda plan: plan[: len(plan) // 2], lambda plan: b"ftrt" + plan[4:]],
    ids=["truncated", "from the other TensorRT"],
)
def test_an_engine_that_cannot_load_carries_what_tensorrt_said(built, tmp_path, spoil):
    (tmp_path / "m.trt").write_bytes(spoil(built[1]))
    with pytest.raises(cotenant.ModelError, match=r"m\.trt.*Load the ONNX.*TensorRT said: \S"):
        cotenant.load(tmp_path / "m.trt")


@pytest.mark.gpu
def test_an_engine_is_built_once_and_again_if_damaged(built, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("COTENANT_CACHE", str(tmp_path))
    caplog.set_level("INFO", "cotenant")
    for expected_builds in (1, 1):
        cotenant.load(built[0], backend="tensorrt")
        assert caplog.text.count("engine for m.onnx.") == expected_builds
    (entry,) = (path for path in (tmp_path / "engines").iterdir() if not path.suffix)
    entry.write_bytes(entry.read_bytes()[:-9])
    assert cotenant.load(built[0], backend="tensorrt")(random_weights(1, 3, 16, 16))["y"].any()
    assert caplog.text.count("engine for m.onnx.") == 2


def test_a_damaged_cache_entry_is_made_again(tmp_path):
    entry = CacheEntry(tmp_path / "entry")
    assert entry.read_or_make(lambda: b"first") == entry.read_or_make(lambda: b"unused") == b"first"
    entry.path.write_bytes(entry.path.read_bytes().replace(b"first", b"fir5t"))
    assert entry.read_or_make(lambda: b"second") == b"second"


def test_processes_that_race_make_an_entry_once(tmp_path):
    code = f"""
import os, pathlib, time
from cotenant.backends.tensorrt.library import has_full_tensorrt
from cotenant.device.selection import choose_device
from cotenant.device.stream import CPU
from cotenant.cache import CacheEntry
entry = CacheEntry(pathlib.Path({str(tmp_path / "new" / "entry")!r}))
print(entry.read_or_make(lambda: time.sleep(0.5) or b"%d" % os.getpid()))
"""
    with ThreadPoolExecutor() as pool:
        (printed,) = {done.stdout for done in pool.map(run_python, ["-c"] * 3, [code] * 3)}
    assert printed.startswith("b'")
