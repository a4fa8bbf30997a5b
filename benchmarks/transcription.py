"""Tokens a second of examples/transcribe.py, beside transformers' generate() on the same speech.

    python benchmarks/transcription.py speech.wav [--weights FOLDER] [--exports FOLDER]

Each time covers the encoder and all steps, in fp32. The exports are kept, so later runs start
sooner. Steps are timed with a CUDA graph, and again without one as the cache grows.
"""

import argparse
import functools
import logging
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import cotenant

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "transcribe.py"))


class BuildCounter(logging.Handler):
    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += record.getMessage().startswith("Building") and not record.args[1:]


def timed(work: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    """What `work` returns, and its median seconds after one run to warm up."""
    result, seconds = work(), []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return result, statistics.median(seconds)


def exported(whisper: Any, part: Any, folder: Path) -> Path:
    path = folder / f"{part}.onnx"
    if not path.exists():
        cotenant.build(whisper, path, part=part)
    return path


def print_times_of_steps(features: Any, encoder: Any, decoder: Any, count: int) -> None:
    """Fills the cache. A step's time includes the wait for its logits."""
    _, seconds = timed(lambda: encoder(features)["cross_0_key"].sum().item(), 1)
    encoded = encoder(features)
    steps, times_ms = decoder.steps(encoded), []
    for _ in range(count):
        started = time.perf_counter()
        steps(np.array([[0]]))
        times_ms.append((time.perf_counter() - started) * 1e3)
    medians = ", ".join(f"{np.median(part):.2f}" for part in np.array_split(times_ms, 4))
    print(f"  encoder {seconds * 1e3:.1f} ms; ms a step, by quarter of {count} steps: {medians}")

    steps, token = (
        decoder.steps(encoded),
        torch.zeros((1, 1), dtype=torch.int64).to(features.device),
    )
    _, seconds = timed(lambda: steps(token), count // 4)
    print(f"  {seconds * 1e3:.2f} ms a step to queue it, with no wait for the logits", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", help="an audio file of up to 30 seconds")
    parser.add_argument("--weights", default="openai/whisper-tiny", help="a folder or a repository")
    parser.add_argument("--exports", type=Path, default=Path("whisper-exports"))
    parser.add_argument("--backend", default="tensorrt", help="tensorrt or onnxruntime")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=448, help="how far to fill the cache")
    arguments = parser.parse_args()
    builds = BuildCounter()
    logging.getLogger("cotenant").addHandler(builds)
    logging.getLogger("cotenant").setLevel(logging.INFO)
    transformers.logging.set_verbosity_error()

    processor = transformers.WhisperProcessor.from_pretrained(arguments.weights)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(arguments.weights)
    load = functools.partial(cotenant.load, backend=arguments.backend)
    encoder = load(exported(whisper, "encoder", arguments.exports))
    decoder_file = exported(whisper, "decoder", arguments.exports)
    device = encoder.placement.device
    features = EXAMPLE["read_features"](arguments.speech, processor).to(device)
    prompt = processor.tokenizer.convert_tokens_to_ids(EXAMPLE["PROMPT"])
    text_of = functools.partial(processor.decode, skip_special_tokens=True)

    generate = functools.partial(whisper.to(device).generate, language="en", task="transcribe")
    tokens, usual_seconds = timed(lambda: generate(features)[0].tolist(), arguments.repeats)
    expected, count = text_of(tokens), len(tokens)
    print(f"{count} tokens: {expected.strip()}")
    print(f"generate() on {device}: {count / usual_seconds:.0f} tokens a second", flush=True)

    for cuda_graph in True, False:
        with load(decoder_file, cuda_graph=cuda_graph) as decoder:
            builds.count = 0
            given = features, encoder, decoder, prompt, whisper.generation_config
            work = functools.partial(EXAMPLE["transcribe"], *given)
            tokens, seconds = timed(work, arguments.repeats)
            print(
                f"{decoder.placement}, cuda_graph={cuda_graph}: {count / seconds:.0f} tokens a "
                f"second, {usual_seconds / seconds:.1f} times generate(). "
                f"The same text: {text_of(tokens) == expected}",
                flush=True,
            )
            print_times_of_steps(features, encoder, decoder, arguments.steps)
            print(f"  engines built since it was loaded: {builds.count}")
            print(f"  {decoder.placement.reason}", flush=True)


if __name__ == "__main__":
    main()
