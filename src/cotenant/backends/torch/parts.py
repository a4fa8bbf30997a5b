"""The encoder and the decoder of a transformers model that generates text, as plain models."""

import inspect
from typing import Any

import numpy as np
import torch

from cotenant.backends.framework import explained
from cotenant.backends.torch.model import TorchModel
from cotenant.backends.torch.module import NUMPY_TYPES, Wrapper, private_copy
from cotenant.errors import ModelError, UsageError
from cotenant.extras import require
from cotenant.graph.dimension_ranges import as_metadata
from cotenant.nested import CROSS, PAST, PRESENT, named_arrays, with_arrays
from cotenant.tensors import LEFT_PADDING, TensorSpec

_MOST_TOKENS = 1024  # unless `shapes` ask for more; an engine's memory grows with its square
_USUAL_SOURCE_TOKENS = 32
_ENCODER_MASK = "encoder_attention_mask"
_TRIAL_TOKENS = (1, 2, 3, 4)
_TRIAL_PADDING = 2
_TRIAL_TOLERANCE = 0.01  # of how much the logits vary

TorchTensors = dict[str, Any]


def needs_decoder_input(module: Any) -> bool:
    """Most with an encoder do, but some, such as BART, make it from the encoder's."""
    if not (can_generate(module) and module.config.is_encoder_decoder):
        return False
    if module.main_input_name != "input_ids":
        return True
    try:
        with torch.no_grad():
            private_copy(module, torch.device("cpu"))(torch.tensor([_TRIAL_TOKENS]))
    except (ValueError, TypeError):
        return True
    return False


def whole_model(module: Any, name: str) -> TorchModel:
    """An encoder with its decoder, which needs inputs for both."""
    example = {**_source(module, name), "decoder_input_ids": torch.tensor([_TRIAL_TOKENS])}
    example.pop("attention_mask", None)
    model = TorchModel.of_module(module, name, example)
    _declare(model, example, is_text=module.main_input_name == "input_ids")
    return model


def part_of(module: Any, name: str, part: str) -> TorchModel:
    if part == "encoder" and not module.config.is_encoder_decoder:
        raise UsageError(f"{name} has no encoder. Choose the part 'decoder'.")
    name = f"{name} ({part})"
    with explained(f"Cannot load {name}"), torch.no_grad():
        module = private_copy(module, torch.device("cpu")).float()
        # The fused kinds ask the GPU about the mask, and treat padding unlike their exports.
        module.set_attn_implementation("eager")
        source = _source(module, name) if module.config.is_encoder_decoder else {}
        if part == "encoder":
            wrapper, example = _Encoder(module), source
        else:
            wrapper = _Decoder(module)
            example = _decoder_example(wrapper, source, name)
    model = TorchModel.of_module(wrapper, name, example)
    _declare(model, example, is_text="input_ids" in source, is_encoder=part == "encoder")
    model.part = part
    model.metadata = as_metadata(_dimension_ranges(module.config))
    return model


class _Generator(Wrapper):
    """Hides what the kinds of model and the versions of transformers call their arguments."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.has_encoder = model.config.is_encoder_decoder
        self._prefix = "decoder_" if self.has_encoder else ""
        parameters = inspect.signature(model.forward).parameters
        self._cache_keyword = "cache" if "cache" in parameters else "past_key_values"
        self._takes_positions = f"{self._prefix}position_ids" in parameters

    def empty_cache(self) -> Any:
        """Made with no configuration, so that even a layer with a sliding window keeps all."""
        transformers = require("transformers", extra="huggingface")
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        return transformers.EncoderDecoderCache(own, cross) if self.has_encoder else own

    def decode(self, tokens: TorchTensors, cache: Any, **from_encoder: Any) -> Any:
        """The model adds the tokens to `cache`."""
        arguments = {self._prefix + name: tensor for name, tensor in tokens.items()}
        arguments[self._cache_keyword] = cache
        return self.model(**arguments, **from_encoder, use_cache=True, return_dict=True)


class _Encoder(_Generator):
    """Gives what the decoder reads of the encoder's output: keys and values for each layer."""

    def forward(self, **source: Any) -> TorchTensors:
        first = next(iter(source.values()))
        any_token = torch.zeros((first.shape[0], 1), dtype=torch.int64, device=first.device)
        cache = self.empty_cache()
        self.decode({"input_ids": any_token}, cache, **source)
        outputs = _tensors_of(cache, CROSS)
        if "attention_mask" in source:
            outputs[_ENCODER_MASK] = source["attention_mask"].clone()
        return outputs


class _Decoder(_Generator):
    encoder_width = 0

    def forward(
        self,
        input_ids: Any,
        cache: Any,
        left_padding: Any = None,
        encoder_attention_mask: Any = None,
    ) -> TorchTensors:
        tokens, from_encoder = {"input_ids": input_ids}, {}
        if left_padding is not None:
            cached = cache.get_seq_length()
            slots = torch.arange(cached + input_ids.shape[1], device=input_ids.device)
            positions = slots[None] - left_padding[:, None]
            tokens["attention_mask"] = (positions >= 0).long()
            if self._takes_positions:
                tokens["position_ids"] = positions[:, cached:].clamp(min=0)
        if self.has_encoder:  # with its keys and values at hand, only its output's shape is read
            keys = cache.cross_attention_cache.layers[0].keys
            shape = keys.shape[0], keys.shape[2], self.encoder_width
            from_encoder["encoder_outputs"] = (keys.new_zeros(1).expand(shape),)
        if encoder_attention_mask is not None:
            from_encoder["attention_mask"] = encoder_attention_mask
        logits = self.decode(tokens, cache, **from_encoder).logits
        return {"logits": logits, **_tensors_of(cache, PRESENT)}


def _tensors_of(cache: Any, kind: str) -> TorchTensors:
    return {name: each for name, each in named_arrays(cache, "", PRESENT) if name.startswith(kind)}


def _decoder_example(decoder: _Decoder, source: TorchTensors, name: str) -> dict[str, Any]:
    """The arguments of a step. It has `left_padding` if the model is seen to ignore padding."""
    tokens, cache = torch.tensor([_TRIAL_TOKENS]), decoder.empty_cache()
    at_once = decoder.decode({"input_ids": tokens}, cache, **source)
    expected = at_once.logits[:, -1]
    mask = {_ENCODER_MASK: source["attention_mask"]} if "attention_mask" in source else {}
    if decoder.has_encoder:
        decoder.encoder_width = at_once.encoder_last_hidden_state.shape[-1]
    tensors = dict(named_arrays(cache, ""))
    emptied = {key: each[:, :, :0] for key, each in tensors.items() if key.startswith(PAST)}

    def agrees_in_two_steps(ids: Any, **padding: Any) -> bool:
        own = with_arrays(cache, "", tensors | emptied)
        decoder(ids[:, :-1], own, **padding, **mask)
        actual = decoder(ids[:, -1:], own, **padding, **mask)["logits"][:, -1]
        return bool((actual - expected).abs().max() <= _TRIAL_TOLERANCE * expected.std())

    if not agrees_in_two_steps(tokens):
        raise ModelError(
            f"{name} does not give the same logits step by step as it does at once, so it keeps "
            "more than keys and values. Load the whole model, without part."
        )
    padding = {LEFT_PADDING: torch.tensor([_TRIAL_PADDING])}
    if not agrees_in_two_steps(torch.nn.functional.pad(tokens, (_TRIAL_PADDING, 0)), **padding):
        padding = {}
    return {"input_ids": tokens, "cache": cache, **padding, **mask}


def can_generate(module: Any) -> bool:
    return hasattr(module, "can_generate") and module.can_generate()


def _source(module: Any, name: str) -> TorchTensors:
    """Inputs for the encoder, of the sizes that its configuration states."""
    config, kind = module.get_encoder().config, module.main_input_name
    if kind == "input_ids":
        ids = torch.tensor([_TRIAL_TOKENS])
        return {kind: ids, "attention_mask": torch.ones_like(ids)}
    if kind == "input_features" and hasattr(config, "num_mel_bins"):
        frames = 2 * config.max_source_positions  # Whisper's encoder begins by halving them
        return {kind: torch.zeros(1, config.num_mel_bins, frames)}
    if kind == "pixel_values" and hasattr(config, "image_size"):
        return {kind: torch.zeros(1, config.num_channels, *np.broadcast_to(config.image_size, 2))}
    raise ModelError(
        f"The configuration of {name} does not give the size of its input {kind!r}. "
        "Load the whole model, with example_inputs for its encoder and its decoder."
    )


def _declare(
    model: TorchModel, example: dict[str, Any], *, is_text: bool, is_encoder: bool = False
) -> None:
    """Name the free dimensions. The length of an encoder's input is free only if it is text."""
    source = "source" if is_text else ""
    is_whole = "decoder_input_ids" in example
    tensors = model.calling.tensors_in(example)
    specs, names = [], {}
    for name, tensor in tensors.items():
        free = {0: "batch"}
        if name.startswith((PAST, CROSS)):
            free[2] = "past" if name.startswith(PAST) else source
        elif name == "decoder_input_ids" or (name == "input_ids" and not (is_encoder or is_whole)):
            free[1] = "tokens"
        else:
            free[1] = source
        names[name] = tuple(free.get(axis, "") for axis in range(tensor.ndim))
        shape = (
            None if each else size for each, size in zip(names[name], tensor.shape, strict=True)
        )
        specs.append(TensorSpec(name, NUMPY_TYPES[tensor.dtype], tuple(shape)))
    model.inputs, model.dimension_names = tuple(specs), names
    model.usual_shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def _dimension_ranges(config: Any) -> dict[str, tuple[int, int, int]]:
    config = config.get_text_config(decoder=True)
    keys = "max_target_positions", "max_position_embeddings", "n_positions"
    limit = next((getattr(config, key) for key in keys if hasattr(config, key)), _MOST_TOKENS)
    most = min(limit, _MOST_TOKENS)
    return {
        "batch": (1, 1, 1),
        "tokens": (1, 1, most),
        "past": (0, (most - 1) // 2, most - 1),
        "source": (1, min(_USUAL_SOURCE_TOKENS, most), most),
    }
