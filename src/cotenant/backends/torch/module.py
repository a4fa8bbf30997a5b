"""Copies a user's PyTorch module, calls it, and names what it returns."""

import contextlib
import copy
import inspect
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from cotenant.nested import PRESENT, is_cache, items_of, named_arrays, with_arrays

_TYPE_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
NUMPY_TYPES = {getattr(torch, name): np.dtype(name) for name in _TYPE_NAMES}


@dataclass(frozen=True)
class Calling:
    """How named tensors become a call of `forward`."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    kept_outputs: tuple[str, ...] = ()  # empty keeps all
    # An example of each argument that is not one tensor: a tuple, a dict, a cache or a constant.
    nested: Mapping[str, Any] = field(default_factory=dict)

    @property
    def input_names(self) -> tuple[str, ...]:
        names: list[str] = []
        for name in self.positional + self.keywords:
            names += dict(named_arrays(self.nested[name], name)) if name in self.nested else [name]
        return tuple(names)

    def tensors_in(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        tensors: dict[str, Any] = {}
        for name, value in arguments.items():
            tensors.update(named_arrays(value, name) if name in self.nested else {name: value})
        return tensors

    def __call__(self, module: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
        if self.nested:
            built = {name: with_arrays(each, name, tensors) for name, each in self.nested.items()}
            tensors = {**tensors, **built}
        returned = module(
            *[tensors[name] for name in self.positional],
            **{name: tensors[name] for name in self.keywords},
        )
        outputs = dict(named_tensors(returned))
        if self.nested:  # a cache gives back what it holds of the encoder as it came
            outputs = {n: t for n, t in outputs.items() if t is not tensors.get(n)}
        if not outputs:
            raise TypeError(f"it returns a {type(returned).__name__} with no tensor in it")
        return {name: outputs[name] for name in self.kept_outputs} or outputs


def named_tensors(returned: Any) -> Iterator[tuple[str, Any]]:
    """A lone tensor is "output", the items of a tuple "output_0" and so on. Keys stay as names."""
    if isinstance(returned, torch.Tensor):
        yield "output", returned
        return
    is_listed = isinstance(returned, tuple | list) and not hasattr(returned, "_asdict")
    items = {"output": returned} if is_listed or is_cache(returned) else items_of(returned)
    for key, item in items.items():
        for name, array in named_arrays(item, str(key), PRESENT):
            if isinstance(array, torch.Tensor):
                yield name, array


def parameters_of(module: Any) -> Sequence[inspect.Parameter]:
    """Those of `forward`, without `self`."""
    if not isinstance(module, torch.jit.ScriptModule):
        return list(inspect.signature(module.forward).parameters.values())
    kind, required = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return [
        inspect.Parameter(
            each.name.replace(".", "_"),
            kind,
            default=each.default_value if each.has_default_value() else required,
        )
        for each in module.forward.schema.arguments[1:]
    ]


def private_copy(module: Any, device: Any, *, fp16: bool = False) -> Any:
    """A copy for inference on `device`, which shares no tensor with `module`."""
    if isinstance(module, torch.jit.ScriptModule):
        saved = io.BytesIO()  # only loading moves the tensors that a script holds as constants
        torch.jit.save(module, saved)
        saved.seek(0)
        duplicate = torch.jit.load(saved, map_location=device)
    else:
        # `to` leaves out plain attributes, such as a detector's cached grids.
        attributes = (value for part in module.modules() for value in vars(part).values())
        moved = {
            id(value): _moved(value, device, fp16)
            for value in attributes
            if isinstance(value, torch.Tensor)
        }
        duplicate = copy.deepcopy(module, moved).to(device)
    for part in duplicate.modules():
        if isinstance(part, torch.fx.GraphModule):
            _retarget(part, device)
    with contextlib.suppress(NotImplementedError):  # an exported program keeps its mode
        duplicate.eval()
    return duplicate.half() if fp16 else duplicate


def _moved(tensor: Any, device: Any, fp16: bool) -> Any:
    dtype = torch.float16 if fp16 and tensor.dtype == torch.float32 else tensor.dtype
    return tensor.detach().to(device, dtype, copy=True)


def _retarget(module: Any, device: Any) -> None:
    """A traced graph spells out the device that it was traced on."""

    def moved(argument: Any) -> Any:
        return device if isinstance(argument, torch.device) else argument

    for node in module.graph.nodes:
        node.args = tuple(map(moved, node.args))
        node.kwargs = {name: moved(argument) for name, argument in node.kwargs.items()}
    module.recompile()


class Wrapper(torch.nn.Module):
    """Cotenant's own module round the user's, which is its only child."""


def users_path(root: Any, path: str) -> str:
    """The path of a module below `root`, without the wrappers that the user does not know of."""
    while isinstance(root, Wrapper):
        (root,), path = root.children(), path.partition(".")[2]
    return path
