"""How much room the fp16 check leaves each model in a folder, on real and generated inputs.

On a GPU the model runs there in ONNX Runtime. Elsewhere, each node's output is rounded to fp16.
The margin is the tolerance over the error, so a model passes at 1 or more.
"""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

import cotenant
from cotenant.device.selection import choose_device
from cotenant.graph.agreement import HostTensors, generated_inputs, largest_difference
from cotenant.graph.onnx_model import OnnxModel
from cotenant.graph.precision import has_fp16_weights, to_fp16
from cotenant.graph.tensor_error import FP16, relative_error

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.fp16 import emulated

# By the start of a file's name: the channels, and the mean and deviation on a scale of 0 to 255.
PREPROCESSING = {
    ("yolox", "yunet", "person-re"): ("bgr24", 0, 1),
    ("osnet",): ("rgb24", (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)),
    ("scrfd", "ultraface", "ppocr"): ("rgb24", 127.5, 128),
    ("",): ("rgb24", 0, 255),
}
FREE_SIZE = 320


def inputs_for(model: OnnxModel, frames: list[av.VideoFrame]) -> Iterator[tuple[str, HostTensors]]:
    picture, *others = sorted(model.inputs, key=lambda spec: -len(spec.shape))
    shape = (1, *(size or FREE_SIZE for size in picture.shape[1:]))
    if model.name.startswith("ppocr"):
        shape = (1, 3, 48, FREE_SIZE)
    height, width = shape[2:] if shape[1] == 3 else shape[1:3]
    sizes = {spec.name: np.array([[width, height]], spec.dtype) for spec in others}
    channels, mean, deviation = next(
        v for k, v in PREPROCESSING.items() if model.name.startswith(k)
    )
    scene = generated_inputs([picture], {picture.name: (1, height, width, 3)}, scale=255)
    pictures = [
        ("frame", f.to_ndarray(width=width, height=height, format=channels)) for f in frames
    ]
    for kind, pixels in [*pictures, ("scene", scene[picture.name][0])]:
        values = ((pixels - np.array(mean)) / deviation)[None].astype(picture.dtype)
        values = values.transpose(0, 3, 1, 2) if shape[1] == 3 else values
        yield kind, {picture.name: np.ascontiguousarray(values), **sizes}
    for scale in (1, 255):
        yield f"to {scale}", generated_inputs([picture], {picture.name: shape}, scale=scale) | sizes


def report(original: OnnxModel, frames: list[av.VideoFrame], device: str, backend: str) -> None:
    is_quantised = any("Quantize" in node.op_type for node in original.proto.graph.node)
    halved = None if is_quantised or has_fp16_weights(original) else to_fp16(original)
    if halved is None:
        return
    samples = list(inputs_for(original, frames))
    candidate = cotenant.load(
        emulated(halved) if device == "cpu" else halved,
        device=device,
        backend=backend,
        shapes={name: array.shape for name, array in samples[0][1].items()},
    )
    print(f"{original.name}, in {candidate.placement}")
    with candidate, cotenant.load(original, device="cpu") as reference:
        for kind, group in itertools.groupby(samples, key=lambda sample: sample[0]):
            pairs = [(candidate(inputs), reference(inputs)) for _, inputs in group]
            found = sorted((largest_difference(*pair) for pair in pairs), key=lambda d: -d.error)
            whole = max(relative_error(a[name], e[name]) for a, e in pairs for name in e)
            margins = " ".join(
                "-" if d.is_blind else f"{FP16.tolerance / max(d.error, 1e-5):.1f}" for d in found
            )
            print(f"  {kind:7} margin {margins}; plain norm {whole:.2%}; {found[0]}", flush=True)


def first_frames(folder: Path) -> list[av.VideoFrame]:
    frames = []
    for path in sorted(folder.iterdir()):
        with contextlib.suppress(av.FFmpegError), av.open(path) as video:
            frames.append(next(video.decode(video=0)))
    return frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the models' names; default: all")
    parser.add_argument("--data", type=Path, default=os.environ.get("COTENANT_TEST_DATA"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--backend", default="onnxruntime")
    options = parser.parse_args()
    if options.data is None:
        parser.error("give --data, a folder that has models/ and video/")
    device = choose_device(options.device).device.name
    frames = first_frames(options.data / "video")
    for path in sorted((options.data / "models").glob("*.onnx")):
        if path.name.startswith(tuple(options.names) or ""):
            try:
                report(OnnxModel.read(path), frames, device, options.backend)
            except cotenant.ModelError as error:
                print(error)


if __name__ == "__main__":
    main()
