"""Tiny transformers models that generate text, with random weights and eight positions."""

from support.frameworks import library

IDS = {"vocab_size": 11, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SEQUENCE_TO_SEQUENCE = {
    "d_model": 8,
    "decoder_start_token_id": 1,
    "init_std": 0.3,
    **{
        f"{side}_{key}": size
        for side in ("encoder", "decoder")
        for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 8}.items()
    },
}
CONFIGS = {
    "WhisperForConditionalGeneration": SEQUENCE_TO_SEQUENCE
    | {"num_mel_bins": 4, "max_source_positions": 5, "max_target_positions": 8},
    "BartForConditionalGeneration": SEQUENCE_TO_SEQUENCE | {"max_position_embeddings": 8},
    "T5ForConditionalGeneration": {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1},
    "GPT2LMHeadModel": {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 8},
    "MistralForCausalLM": {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 8,
        "sliding_window": 3,
        "initializer_range": 0.3,
    },
}


def tiny(architecture):
    library("torch").manual_seed(0)
    kind = getattr(library("transformers"), architecture)
    return kind(kind.config_class(**IDS, **CONFIGS[architecture])).eval()
