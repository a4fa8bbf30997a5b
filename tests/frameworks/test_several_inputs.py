"""PyTorch modules with nested inputs, with state, and with a range for only some inputs."""

import numpy as np
import pytest
from support.frameworks import assert_close, library, uniform

import cotenant

torch = library("torch")
library("onnxscript")

BACKENDS = pytest.mark.parametrize("backend", ["torch", "onnxruntime"])


class Recurrent(torch.nn.Module):
    def forward(self, x, state, scale=1.0):
        first, second = state["pair"]
        return {"y": (x + first - 2 * second) * scale, "next": (first + x, second + 1)}


class Joined(torch.nn.Module):
    def forward(self, x, row):
        return torch.cat([x, row], dim=1)


class Masked(torch.nn.Module):
    def forward(self, past, mask):
        return torch.nn.functional.pad(past, (0, 1), value=1.0) * mask


@BACKENDS
def test_nested_inputs_are_named_and_can_be_carried(backend, device):
    x, zeros = uniform(2, 3), np.zeros((2, 3), np.float32)
    example = x, {"pair": (zeros, zeros)}, 10.0
    model = cotenant.load(Recurrent(), backend=backend, device=device, example_inputs=example)
    assert [spec.name for spec in model.inputs] == ["x", "state_pair_0", "state_pair_1"]
    assert_close(model({"x": x, "state": {"pair": (x, zeros)}})["y"], 20 * x)
    assert_close(model({"x": x, "state_pair_0": zeros, "state_pair_1": x})["y"], -10 * x)
    with pytest.raises(cotenant.InputError, match="'scale'"):
        model({"x": x, "state": {"pair": (x, x)}, "scale": 2.0})

    carry = {"state_pair_0": "next_0", "state_pair_1": "next_1"}
    one, other = (
        model.steps(carry=carry),
        model.steps({"state": {"pair": (-x, zeros)}}, carry=carry),
    )
    for count in range(3):
        assert_close(one(x)["y"], 10 * ((count + 1) * x - 2 * count))
        assert_close(other(x)["y"], 10 * (count * x - 2 * count))
    with pytest.raises(cotenant.UsageError, match="carry="):
        model.steps()


@BACKENDS
@pytest.mark.parametrize("rows", [1, 3])
def test_a_range_for_one_input_is_kept(backend, rows):
    shapes = {"x": ((1, 0), (1, 4), (rows, 9))}
    example = uniform(1, 4), uniform(1, 2)
    options = {"backend": backend, "device": "cpu", "example_inputs": example}
    model = cotenant.load(Joined(), shapes=shapes, **options)
    for length in 0, 9:
        x, row = uniform(rows, length), uniform(rows, 2)
        assert_close(model({"x": x, "row": row})["output"], np.concatenate([x, row], axis=1))
    with pytest.raises(cotenant.InputError, match="within"):
        model({"x": uniform(1, 10), "row": uniform(1, 2)})


def test_sizes_that_go_together_each_need_a_range():
    options = {"device": "cpu", "example_inputs": (uniform(1, 3), uniform(1, 4))}
    shapes = {"past": ((1, 1), (1, 3), (1, 50))}
    with pytest.raises(cotenant.ModelError, match="a range for every input whose size goes"):
        cotenant.load(Masked(), shapes=shapes, **options)
    model = cotenant.load(Masked(), shapes={"*": ((1, 2), (1, 4), (1, 51)), **shapes}, **options)
    assert model({"past": uniform(1, 7), "mask": uniform(1, 8)})["output"].shape == (1, 8)
