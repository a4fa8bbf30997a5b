"""`cotenant build`."""

import argparse

from cotenant.backends.options import PRECISIONS
from cotenant.cli import model_arguments
from cotenant.errors import UsageError
from cotenant.tools.build import build_with


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="an ONNX, PyTorch or TensorFlow model")
    add("--onnx", metavar="FILE", help="the same as MODEL")
    add(
        "--out",
        "--saveEngine",
        required=True,
        metavar="FILE",
        help="the engine to write, or a .onnx file to keep the checked export in",
    )
    add("--precision", default="fp32", choices=PRECISIONS)
    model_arguments.add_loading_arguments(parser)
    model_arguments.add_input_arguments(parser)
    model_arguments.add_build_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.model) == bool(arguments.onnx):
        raise UsageError("Name one model, as in: cotenant build model.onnx --out model.engine")
    model = arguments.model or arguments.onnx
    request = model_arguments.request(arguments, [model])
    built = build_with(
        model,
        model_arguments.claims(arguments, [model], request).claim(arguments.out),
        model_arguments.load_options(arguments, precision=arguments.precision),
        request,
        model_arguments.tuning(arguments),
    )
    model_arguments.show(built, arguments)
    return 0
