"""What the torch backend does only on a GPU."""

import gc

import pytest
from support.frameworks import assert_close, library

import cotenant
from cotenant.models.model import residency_of

torch = library("torch")
pytestmark = pytest.mark.gpu


class Probe(torch.nn.Module):
    """Reports where its input is, and the stream that it runs on."""

    def forward(self, x):
        return torch.tensor([x.data_ptr(), torch.cuda.current_stream().cuda_stream])


class Branching(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


def network():
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)).eval()


def test_input_arrives_by_pointer_on_a_stream_that_is_in_order():
    import cupy

    model, x = cotenant.load(Probe(), device="cuda"), torch.ones(64, device="cuda")
    callers = torch.cuda.current_stream()
    model(x)  # the first call runs on a copy, to see whether the module writes to it
    assert model(x)["output"].tolist() == [x.data_ptr(), callers.cuda_stream]
    own_stream = residency_of(model).runner.stream.handle
    assert model(cupy.asarray(x))["output"].tolist() == [x.data_ptr(), own_stream]
    assert torch.cuda.current_stream() == callers


def test_cuda_graph_follows_new_values_and_shapes():
    module = network()
    model = cotenant.load(module, device="cuda", cuda_graph=True)
    for batch in (2, 2, 2, 3, 3):
        x = torch.rand(batch, 3, 8, 8)
        assert_close(model(x.cuda())["output"].cpu().numpy(), module(x).detach().numpy())
    assert "without a CUDA graph" not in model.placement.reason


def test_failed_capture_falls_back_and_leaves_torch_usable():
    model = cotenant.load(Branching(), device="cuda", cuda_graph=True)
    for value, expected in [(1.0, 2.0), (-1.0, -2.0)]:
        assert model(torch.full((1,), value, device="cuda"))["output"].item() == expected
    assert "without a CUDA graph" in model.placement.reason
    assert torch.rand(1000, device="cuda").std().item() > 0.2


def test_module_on_the_gpu_can_run_on_the_cpu_and_stays_put():
    module, x = network().cuda(), torch.rand(2, 3, 8, 8)
    result = cotenant.load(module, device="cpu")(x)["output"]
    assert_close(result.numpy(), module(x.cuda()).numpy(force=True))


def test_close_frees_the_weights():
    gc.collect()
    before = torch.cuda.memory_allocated()
    with cotenant.load(torch.nn.Embedding(1024, 1024), device="cuda") as model:
        model(torch.zeros(1, dtype=torch.int64))
        assert torch.cuda.memory_allocated() >= before + (4 << 20)
    assert torch.cuda.memory_allocated() <= before


def test_build_without_cuda_is_never_silent(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(cotenant.DeviceError, match="built without CUDA"):
        cotenant.load(network(), device="cuda")
    model = cotenant.load(network())
    assert model.placement.device == "cpu"
    assert "built without CUDA" in model.placement.reason
    assert model(torch.rand(1, 3, 8, 8))["output"].shape == (1, 5)


class Positions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(8, 4)

    def forward(self, ids):
        return self.table(ids) + self.table(torch.arange(ids.shape[1], device=ids.device))


def test_trying_a_model_past_its_longest_input_leaves_the_gpu_usable():
    module, ids = Positions(), torch.arange(8)[None]
    shapes = {"ids": ((1, 1), (1, 4), (1, 8))}
    with cotenant.load(module, device="cuda", shapes=shapes, example_inputs=ids) as model:
        assert_close(*model(ids.numpy()).values(), module(ids).detach().numpy())
