"""Names the arrays inside tuples, dicts and transformers' caches, and replaces them."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

PAST, PRESENT = "past", "present"  # a cache as it goes into a model, and as it comes out
CROSS = "cross"  # what a decoder keeps of its encoder's output, which no step changes


def is_array(value: Any) -> bool:
    return any(hasattr(value, mark) for mark in ("shape", "__dlpack__", "__cuda_array_interface__"))


def is_cache(value: Any) -> bool:
    """Whether it is one of transformers' caches, told without importing that library."""
    return hasattr(value, "get_seq_length")


def named_arrays(value: Any, name: str, cache_name: str = PAST) -> Iterator[tuple[str, Any]]:
    """The item 1 of "state" is "state_1". A cache's tensors are "past_0_key" and so on."""
    if is_array(value):
        yield name, value
    elif is_cache(value):
        for layer_name, layer in cache_layers(value, cache_name):
            for array_name, attribute in _arrays_of_layer(layer_name, layer).items():
                yield array_name, getattr(layer, attribute)
    else:
        for key, item in items_of(value).items():
            yield from named_arrays(item, f"{name}_{key}", cache_name)


def with_arrays(value: Any, name: str, arrays: Mapping[str, Any]) -> Any:
    """A copy of `value` that holds `arrays`, by the names that `named_arrays` gives."""
    if is_array(value):
        return arrays[name]
    if is_cache(value):
        shared = {id(array): array for _, array in named_arrays(value, name)}
        cache = copy.deepcopy(value, shared)
        for layer_name, layer in cache_layers(cache, PAST):
            for array_name, attribute in _arrays_of_layer(layer_name, layer).items():
                setattr(layer, attribute, arrays[array_name])
        return cache
    items = {
        key: with_arrays(item, f"{name}_{key}", arrays) for key, item in items_of(value).items()
    }
    if type(value) in (tuple, list):
        return type(value)(items.values())
    if hasattr(value, "_asdict") or dataclasses.is_dataclass(value):
        return type(value)(**items)
    return items if isinstance(value, Mapping) else value


def items_of(value: Any) -> Mapping[Any, Any]:
    """What a container holds, by key, field or index. Anything else holds nothing."""
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def cache_layers(cache: Any, name: str) -> Iterator[tuple[str, Any]]:
    if hasattr(cache, "cross_attention_cache"):
        yield from cache_layers(cache.self_attention_cache, name)
        yield from cache_layers(cache.cross_attention_cache, CROSS)
    else:
        for index, layer in enumerate(cache.layers):
            yield f"{name}_{index}", layer


def _arrays_of_layer(name: str, layer: Any) -> dict[str, str]:
    """The attribute that holds each array. That of "past_0_key" is "keys"."""
    return {
        f"{name}_{attribute.removesuffix('s')}": attribute
        for attribute, value in vars(layer).items()
        if is_array(value) and not attribute.startswith("_")
    }
