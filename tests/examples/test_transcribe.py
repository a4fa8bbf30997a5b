"""examples/transcribe.py, on speech from espeak-ng and with the published Whisper."""

import runpy
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from support import ROOT
from support.frameworks import library

import cotenant

transformers = library("transformers")

WEIGHTS = "openai/whisper-tiny"
EXAMPLE = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "transcribe.py")))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    speech = tmp_path_factory.mktemp("speech") / "speech.wav"
    subprocess.run(["espeak-ng", "-ven-us", "-w", speech, "Good morning, how are you?"], check=True)
    try:
        processor = transformers.WhisperProcessor.from_pretrained(WEIGHTS)
        whisper = transformers.WhisperForConditionalGeneration.from_pretrained(WEIGHTS)
    except OSError:
        pytest.skip(f"{WEIGHTS} cannot be downloaded")
    features = EXAMPLE.read_features(str(speech), processor)
    expected = whisper.generate(features, language="en", task="transcribe")[0]
    return SimpleNamespace(processor=processor, whisper=whisper, features=features, tokens=expected)


@pytest.mark.parametrize("backend", ["torch", "onnxruntime"])
def test_the_text_is_that_of_generate(job, backend):
    encoder = cotenant.load(job.whisper, part="encoder", backend=backend)
    decoder = cotenant.load(job.whisper, part="decoder", backend=backend, cuda_graph=True)
    prompt = job.processor.tokenizer.convert_tokens_to_ids(EXAMPLE.PROMPT)
    config = job.whisper.generation_config
    tokens = EXAMPLE.transcribe(job.features, encoder, decoder, prompt, config)
    text = job.processor.decode(tokens, skip_special_tokens=True)
    assert text == job.processor.decode(job.tokens, skip_special_tokens=True)
    assert "morning" in text.lower()
