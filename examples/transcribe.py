"""Transcribes speech with Whisper, whose cache stays on the GPU from token to token.

    espeak-ng -w speech.wav "The quick brown fox jumps over the lazy dog."
    python examples/transcribe.py speech.wav [--weights FOLDER] [--backend tensorrt]

It needs the extra `huggingface`, and takes the first 30 seconds of English speech.
"""

import argparse
from typing import Any

import av
import numpy as np
import transformers

import cotenant

PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def read_features(path: str, processor: Any) -> Any:
    resampler = av.AudioResampler("flt", "mono", 16_000)
    with av.open(path) as file:
        frames = [*file.decode(audio=0), None]  # the last flushes the resampler
    parts = [part.to_ndarray()[0] for frame in frames for part in resampler.resample(frame)]
    samples = np.concatenate(parts)
    return processor(samples, sampling_rate=16_000, return_tensors="pt").input_features


def transcribe(features: Any, encoder: Any, decoder: Any, prompt: Any, config: Any) -> list[int]:
    steps = decoder.steps(encoder(features.to(encoder.placement.device)))
    tokens = list(prompt)
    while tokens[-1] != config.eos_token_id and len(tokens) < config.max_length:
        logits = steps(np.array([[tokens[steps.length]]]))["logits"][0, -1]
        if steps.length == len(tokens):  # the prompt has been read
            logits[config.suppress_tokens] = -np.inf
            if len(tokens) == len(prompt):
                logits[config.begin_suppress_tokens] = -np.inf
            tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", help="an audio file")
    parser.add_argument("--weights", default="openai/whisper-tiny", help="a folder or a repository")
    parser.add_argument("--backend", default="torch", help="torch, onnxruntime or tensorrt")
    arguments = parser.parse_args()

    processor = transformers.WhisperProcessor.from_pretrained(arguments.weights)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(arguments.weights)
    encoder = cotenant.load(whisper, part="encoder", backend=arguments.backend)
    decoder = cotenant.load(whisper, part="decoder", backend=arguments.backend, cuda_graph=True)
    features = read_features(arguments.speech, processor)
    prompt = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    tokens = transcribe(features, encoder, decoder, prompt, whisper.generation_config)
    print(processor.decode(tokens, skip_special_tokens=True).strip())
