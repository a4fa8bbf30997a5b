"""Clean latency and a per-layer profile of Whisper's decoder, from one command.

    python examples/profile_whisper.py [--weights FOLDER] [--onnx FILE] [--out FOLDER]

It exports the decoder, builds an engine, and runs a trtexec command line with `cotenant profile`
in the place of `trtexec`. Without a GPU, the same flags profile the ONNX file on the CPU.
Add --breakdown for the time of its attentions, feed-forwards and output projection.
It needs the extra `huggingface`, unless it is given the ONNX file.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import Any

from cotenant import build, inspect

TOKENS = 8
SWITCHES = ("--noDataTransfers", "--useCudaGraph", "--separateProfileRun")


def decoder_module(weights: str) -> Any:
    import torch
    import transformers

    class Decoder(torch.nn.Module):
        def __init__(self, whisper: Any) -> None:
            super().__init__()
            self.decoder, self.head = whisper.model.decoder, whisper.proj_out

        def forward(self, input_ids: Any, encoder_hidden_states: Any) -> dict[str, Any]:
            decoded = self.decoder(
                input_ids=input_ids, encoder_hidden_states=encoder_hidden_states, use_cache=False
            )
            return {"logits": self.head(decoded.last_hidden_state)}

    transformers.logging.set_verbosity_error()  # it would list the encoder's unused weights
    whisper = transformers.WhisperForCausalLM.from_pretrained(weights, attn_implementation="eager")
    return Decoder(whisper).float().eval()


def export_decoder(weights: str, path: Path) -> Path:
    import torch

    module = decoder_module(weights)
    config = module.decoder.config
    audio = torch.rand(1, config.max_source_positions, config.d_model)
    example = torch.zeros(1, TOKENS, dtype=torch.int64), audio
    options = {"output_names": ["logits"], "opset_version": 18, "dynamo": True, "verbose": False}
    torch.onnx.export(module, example, **options).save(path)
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--weights", default="openai/whisper-tiny", help="a folder or a repository")
    parser.add_argument("--onnx", type=Path, help="the decoder, if it is exported already")
    parser.add_argument("--out", type=Path, default=Path("whisper-profile"))
    arguments, more_flags = parser.parse_known_args()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)

    onnx = arguments.onnx or export_decoder(arguments.weights, out / "whisper-tiny-decoder.onnx")
    model = [f"--onnx={onnx}"]
    if inspect(onnx).placement.backend == "tensorrt":
        engine = build(onnx, out / "whisper-tiny-decoder-sim.engine").path
        model = [f"--loadEngine={engine}", f"--built-from={onnx}"]
    flags = [*model, f"--exportProfile={out / 'profile.json'}", "--verbose", *SWITCHES, *more_flags]
    return subprocess.run([sys.executable, "-m", "cotenant", "profile", *flags]).returncode


if __name__ == "__main__":
    sys.exit(main())
