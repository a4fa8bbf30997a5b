"""Checks that the parts of a decoder add up to its whole time, on TensorRT or on the CPU.

    python benchmarks/fused_layers.py [--onnx FILE] [--shapes NAME:SIZES,...] [--tiny]

Without a file it takes a decoder of Whisper-tiny's sizes with random weights, and a cache of 64.
It builds six engines: the whole, and each of five distinct blocks.
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import cotenant
from cotenant.cli import trtexec
from cotenant.graph.onnx_model import OnnxModel
from cotenant.tables import table
from cotenant.tools.inputs import Request, choose_inputs
from cotenant.tools.needs import needs_of_file
from cotenant.tools.profile.cutting import cut

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.decoders import WHISPER_TINY, write_decoder

BRIEF = {"warm_up_seconds": 0.2, "duration_seconds": 0.3, "cuda_graph": True, "transfers": False}


def print_layers_of_parts(path: Path, request: Request) -> None:
    """If the sum is off, these show which part TensorRT runs otherwise when it stands alone."""
    model = OnnxModel.read(path)
    rows = []
    for cutting in cut(model, choose_inputs(needs_of_file(model), request).arrays):
        report = cotenant.profile(cutting.model, inputs=cutting.inputs, breakdown=False, **BRIEF)
        (found,) = report.profiles
        slowest = max(found.layers, key=lambda layer: layer.total_ms)
        ms = found.milliseconds["compute"].median
        rows.append([cutting.kind, len(cutting.blocks), ms, len(found.layers), slowest.name[:70]])
    print(table(["Part", "blocks", "ms for one, alone", "layers", "the slowest"], rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--onnx", type=Path)
    parser.add_argument("--shapes", action="append", default=[])
    parser.add_argument("--tiny", action="store_true", help="a decoder of a few kilobytes")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(relativeCreated)7.0f ms  %(message)s")
    shapes = trtexec.shapes("--shapes", arguments.shapes)
    with tempfile.TemporaryDirectory() as folder:
        sizes = {} if arguments.tiny else WHISPER_TINY
        path = arguments.onnx or write_decoder(Path(folder, "decoder.onnx"), **sizes)
        report = cotenant.profile(path, shapes=shapes, breakdown=True, **BRIEF)
        print(report, end="\n\n", flush=True)
        print_layers_of_parts(path, Request.of(shapes, None))
    breakdown = report.profiles[0].breakdown
    return 0 if breakdown and abs(breakdown.sum_ms / breakdown.whole_ms - 1) <= 0.2 else 1


if __name__ == "__main__":
    sys.exit(main())
