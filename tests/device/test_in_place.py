"""A call that is like the last one works on the caller's own memory, with the same results."""

import numpy as np
import pytest
from support import run_python
from support.frameworks import library
from support.graphs import write_onnx

import cotenant
from cotenant.models.model import residency_of

pytestmark = pytest.mark.gpu

TEXT = "g (float[N,5] x) => (float[N,5] y, float[N,5] z) { y = Neg(x) z = Relu(x) }"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_onnx(tmp_path_factory.mktemp("in_place") / "m.onnx", TEXT)


@pytest.fixture(scope="module", params=["tensorrt", "onnxruntime", "torch"])
def model(request, path):
    if request.param != "torch":
        return cotenant.load(path, backend=request.param, device="cuda")

    class Module(library("torch").nn.Module):
        def forward(self, x):
            return {"y": -x, "z": x.relu()}

    return cotenant.load(Module(), device="cuda", example_inputs=np.ones((2, 5), np.float32))


def test_any_mix_of_calls_gives_outputs_that_stay_right(model):
    import cupy
    import torch

    def strided(x):
        return torch.tensor(x.T.copy()).cuda().T

    kinds = [lambda x: torch.tensor(x).cuda(), cupy.asarray, np.asarray, strided]
    random, calls = np.random.default_rng(0), []
    for _ in range(200):
        x = random.normal(size=(random.choice([4, 4, 4, 4, 2, 0]), 5)).astype(np.float32)
        given = kinds[random.integers(len(kinds))](x)
        calls.append((x, type(given), model(given)))
    for x, kind, outputs in calls:
        assert [type(each) for each in outputs.values()] == [kind, kind]
        assert outputs["y"].tolist() == (-x).tolist()
        assert outputs["z"].tolist() == np.maximum(x, 0).tolist()


def test_only_arrays_like_the_last_are_taken_in_place(model):
    import torch

    x, runner = torch.ones(4, 5).cuda(), residency_of(model).runner
    model(x)
    assert runner.repeat({"x": x + 1})["y"].tolist() == (-2 * x).tolist()
    misaligned = torch.ones(5, 5).cuda()[1:]
    for other in (x[:2], x.double(), x.cpu(), x.T.contiguous().T, misaligned):
        assert runner.repeat({"x": other}) is None
    with pytest.raises(cotenant.InputError, match="must be float32"):
        model(x.double())


def test_a_repeated_call_keeps_the_order_of_the_callers_stream(model):
    import torch

    x = torch.zeros(4, 5).cuda()
    model(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y = model(x.fill_(3))["y"] * 2
        x.fill_(7)
        assert y.unique().tolist() == [-6]


def test_an_output_whose_shape_follows_the_values_is_not_cut_to_the_last_one(tmp_path):
    import cupy

    text = """g (float[N] x) => (float[M] y) <float zero = {0}, float one = {1}> {
        top = ReduceMax <keepdims = 0> (x)
        y = Range(zero, top, one)
    }"""
    model = cotenant.load(write_onnx(tmp_path / "m.onnx", text), backend="onnxruntime")
    for count in (3, 3, 500, 2, 2):
        assert model(cupy.array([1, count], np.float32))["y"].tolist() == list(range(count))


def test_outputs_share_no_memory_with_the_input_the_module_or_each_other():
    import torch

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("latest", torch.zeros(4))

        def forward(self, x):
            twice = 2 * x
            return x, x.view(2, 2), self.latest.copy_(x), twice, twice

    model = cotenant.load(Module(), device="cuda", example_inputs=np.ones(4, np.float32))
    inputs = [torch.full((4,), value).cuda() for value in (1.0, 2.0, 3.0)]
    outputs = [each for x in inputs for each in model(x).values()]
    assert len({each.data_ptr() for each in inputs + outputs}) == 18
    assert [each.mean().item() for each in outputs[5:10]] == [2, 2, 2, 4, 4]


@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
def test_memory_that_cupy_has_kept_from_a_private_context_is_not_written_in_place(path, backend):
    library("pycuda")
    code = f"""
import cupy, cotenant, pycuda.driver as cuda
model = cotenant.load({str(path)!r}, backend={backend!r}, device="cuda")
x = cupy.ones((4, 5), "float32")
first = model(x)
context = cuda.Device(0).make_context()
theirs = [cupy.empty((4, 5), "float32") for _ in range(2)]
context.pop()
del theirs
assert model(x)["y"].get().sum() == -20
"""
    done = run_python("-c", code)
    assert done.returncode == 0, done.stderr
