"""The tests' servers and small detector, for the benchmarks of live sources."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.servers import HttpCamera, RtspCamera, ServerProcess, free_port, program, wait_until
from support.site import run_through_outage
from support.squares import Collector, square_pipeline

__all__ = [
    "Collector",
    "HttpCamera",
    "RtspCamera",
    "ServerProcess",
    "free_port",
    "program",
    "run_through_outage",
    "square_pipeline",
    "wait_until",
]
