"""Checks the profiler against a bare CUDA-event loop, on Whisper's decoder, and times a timer.

    python benchmarks/profiling.py [--weights FOLDER] [--onnx FILE] [--only NAME,...]

Without a GPU, the checks that need TensorRT are left out.
"""

import argparse
import contextlib
import functools
import io
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import cotenant
from cotenant.cli import main as cotenant_main
from cotenant.device.selection import choose_device
from cotenant.models.model import residency_of
from cotenant.tables import table
from cotenant.tools.build import build
from cotenant.tools.compare.comparison import compare
from cotenant.tools.profile.profiler import profile
from cotenant.tools.profile.text import report_text
from cotenant.tools.timers import Timers

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from profile_whisper import SWITCHES, TOKENS, decoder_module, export_decoder

BRIEF = {"warm_up_seconds": 0.1, "duration_seconds": 0.3}
OVERFLOW = """<ir_version: 8, opset_import: ["" : 17]>
g (float[64] x) => (float[64] y) <float big = {30000}, float two = {2}> {
    [shift] shifted = Add(x, two)
    [planted] huge = Mul(shifted, big)
    [undo] y = Div(huge, big)
}"""


class Checks:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.weights, self.folder = arguments.weights, folder
        self.has_gpu = choose_device("auto").device.name != "cpu"
        self.onnx = arguments.onnx or export_decoder(self.weights, folder / "decoder.onnx")
        random = np.random.default_rng(0)
        self.inputs = {
            "input_ids": random.integers(0, 50000, (1, TOKENS)),
            "encoder_hidden_states": random.normal(size=(1, 1500, 384)).astype(np.float32),
        }

    @functools.cached_property
    def engine(self) -> Path:
        return build(self.onnx, self.folder / "whisper-tiny-decoder-sim.engine").path

    def line(self) -> None:
        flags = [f"--loadEngine={self.engine}", f"--exportProfile={self.folder / 'p.json'}"]
        command = [sys.executable, "-m", "cotenant", "profile", *flags, "--verbose", *SWITCHES]
        print("exit status", subprocess.run(command).returncode)

    def switches(self) -> None:
        rows = []
        for count in range(len(SWITCHES) + 1):
            for flags in itertools.combinations(SWITCHES, count):
                export = self.folder / "profile.json"
                words = [f"--loadEngine={self.engine}", f"--exportProfile={export}", *flags]
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    brief = ["--warmUp=50", "--duration=0.1", "--json"]
                    status = cotenant_main(["profile", *words, *brief])
                (found,) = json.loads(printed.getvalue())["profiles"]
                medians = [each["median"] for each in found["milliseconds"].values()]
                layer_count = len(json.loads(export.read_bytes())) - 1
                is_graph = found["settings"]["cuda_graph"]
                rows.append([" ".join(flags), status, is_graph, layer_count, *medians])
        print(table(["Switches", "exit", "graph", "layers", *found["milliseconds"]], rows))

    def accuracy(self) -> None:
        rows = []
        with cotenant.load(self.engine) as model:
            for is_graph in False, True:
                options = {"inputs": self.inputs, "cuda_graph": is_graph, "transfers": False}
                plain, layered = (
                    profile(self.engine, layers=layers, **options, **BRIEF).profiles[0].milliseconds
                    for layers in (False, True)
                )
                queued, one_by_one = self._bare_loops(model, is_graph)
                ours, without, with_ = plain["compute"], plain["latency"], layered["latency"]
                rows.append([is_graph, ours.median, queued, _gap(ours.median, queued), one_by_one])
                rows[-1] += [without.median, with_.median, _gap(with_.median, without.median)]
        header = ["Graph", "compute ms", "bare loop", "gap", "bare, waiting for each"]
        print(table([*header, "latency ms", "with a profile", "gap"], rows))

    def _bare_loops(self, model: cotenant.Model, is_graph: bool) -> list[float]:
        import cupy

        medians = []
        with residency_of(model).locked() as runner, runner.stream as stream:
            inputs = {name: stream.upload(array) for name, array in self.inputs.items()}
            runner.run(inputs)
            launch = functools.partial(runner.context.execute_async_v3, stream.handle)
            launch = stream.capture(launch) if is_graph else launch
            for waits in False, True:
                pairs = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(500)]
                for start, end in pairs:
                    start.record()
                    launch()
                    end.record()
                    if waits:
                        end.synchronize()
                stream.synchronize()
                times = itertools.starmap(cupy.cuda.get_elapsed_time, pairs[100:])
                medians.append(statistics.median(times))
        return medians

    def overflow(self) -> None:
        onnx.save(onnx.parser.parse_model(OVERFLOW), path := self.folder / "overflow.onnx")
        print(compare(path, precision="fp16", layers=True))

    def backends(self) -> None:
        ways = [(self.onnx, "onnxruntime"), (decoder_module(self.weights), "torch")]
        ways = [(self.engine, "tensorrt")] * self.has_gpu + ways
        profiles = []
        for model, backend in ways:
            options = {"backend": backend, "inputs": self.inputs}
            (found,) = profile(model, transfers=False, **options, **BRIEF).profiles
            profiles.append(found)
            agreement = compare(model, self.onnx, **options)
            total_ms = sum(layer.mean_ms for layer in found.layers)
            print(f"{backend}: {len(found.layers)} layers, {total_ms:.3f} ms in all.", *found.notes)
            print(f"  {found.limit}")
            print(f"  compare passes: {agreement.passed}, {agreement.outputs[0].relative:.1e}")
        print(report_text(profiles, []).partition("\n\n")[0])

    def timers(self) -> None:
        for device in ["cpu"] + ["cuda"] * self.has_gpu:
            statement, names = "with timers('section'): pass", {"timers": Timers(device=device)}
            seconds = timeit.repeat(statement, globals=names, number=2000, repeat=15)
            print(f"A section on {device}: {statistics.median(seconds) / 2000 * 1e6:.2f} µs")


def _gap(ours: float, theirs: float) -> str:
    return f"{ours / theirs - 1:+.1%}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--weights", default="openai/whisper-tiny", help="a folder or a repository")
    parser.add_argument("--onnx", type=Path, help="the decoder, if it is exported already")
    parser.add_argument("--only", type=lambda text: text.split(","), metavar="NAME,...")
    arguments = parser.parse_args()
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        checks: Any = Checks(arguments, Path(folder))
        names = [
            "timers",
            *["line", "switches", "accuracy"] * checks.has_gpu,
            "overflow",
            "backends",
        ]
        for name in arguments.only or names:
            print(f"\n== {name}", flush=True)
            started = time.monotonic()
            try:
                getattr(checks, name)()
            except Exception:  # the other checks are still worth their time
                traceback.print_exc()
                status = 1
            print(f"({time.monotonic() - started:.1f} s)", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
