"""`cotenant detect`."""

import argparse

from cotenant.cli.video_arguments import add_shared_arguments, described
from cotenant.cli.video_job import add_job_arguments, run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    add_shared_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    file = described(arguments)
    file.settings |= {"tracker": None, "camera_motion": False, "refine_tracks": False}
    file.settings |= dict.fromkeys(
        ["lost_seconds", "start_score", "start_frames", "similar_classes"]
    )
    if arguments.detector_every_frames is None:  # a file's is for `track`, as those above are
        file.settings["detector"].pop("every_frames", None)
    file.settings["embedder"] = {"model": "none"}
    return run_job(file, arguments)
