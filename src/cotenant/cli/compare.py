"""`cotenant compare`."""

import argparse

from cotenant.backends.options import BACKENDS, PRECISIONS
from cotenant.cli import model_arguments
from cotenant.cli.model_arguments import load_options
from cotenant.tools.compare.comparison import compare_with
from cotenant.tools.compare.limits import EVERY_OUTPUT, KINDS, Gate

_LIMITS = {
    "--tolerance": "on an output's error (with no limit at all: 0.001; fp16 0.02; int8 0.1)",
    "--atol": "each value may differ by atol + rtol * |reference|",
    "--rtol": "see --atol",
    "--min-cosine": "the least cosine between an output and the reference's",
    "--min-top1": "the least share of rows whose highest score is in the same place",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="anything that cotenant.load takes")
    add("reference", nargs="?", metavar="REFERENCE", help="default: MODEL itself")
    for side in "", "reference-":
        add(f"--{side}backend", default="auto", choices=BACKENDS)
        add(f"--{side}precision", default="fp32", choices=PRECISIONS)
    add("--reference-device", metavar="DEVICE", help="default: cpu, except for TensorRT")
    add("--layers", action="store_true", help="find the tensors inside that diverge")
    limits = parser.add_argument_group("limits", "for all outputs, or by name or pattern")
    for flag, about in _LIMITS.items():
        limits.add_argument(
            flag, type=_limits, action="extend", metavar="[OUTPUT:]NUMBER,...", help=about
        )
    model_arguments.add_loading_arguments(parser)
    model_arguments.add_input_arguments(parser, many_sets=True)


def run(arguments: argparse.Namespace) -> int:
    found = compare_with(
        arguments.model,
        arguments.reference,
        load_options(arguments, backend=arguments.backend, precision=arguments.precision),
        load_options(
            arguments, backend=arguments.reference_backend, precision=arguments.reference_precision
        ),
        model_arguments.request(arguments, [arguments.model]),
        reference_device=arguments.reference_device,
        gate=Gate(**{kind: dict(getattr(arguments, kind) or ()) for kind in KINDS}),
        layers=arguments.layers,
    )
    model_arguments.show(found, arguments)
    return 0 if found.passed else 1


def _limits(text: str) -> list[tuple[str, float]]:
    parts = (each.strip().rpartition(":") for each in text.split(","))
    try:
        return [(name or EVERY_OUTPUT, float(number)) for name, _, number in parts]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 0.01 or logits:0.01") from None
