"""OSNet called with one crop at a time, by threads and by tasks, beside whole batches."""

import argparse
import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from main_job import OSNET

import cotenant

CALLERS = 32
CROPS = np.random.default_rng(0).normal(size=(CALLERS, 3, 256, 128)).astype(np.float32)


def by_threads(model: cotenant.Model, rounds: int) -> None:
    with ThreadPoolExecutor(CALLERS) as threads:
        list(threads.map(lambda crop: [model(crop[None]) for _ in range(rounds)], CROPS))


async def by_tasks(model: cotenant.Model, rounds: int) -> None:
    async def caller(crop: np.ndarray) -> None:
        for _ in range(rounds):
            await model.call_async(crop[None])

    await asyncio.gather(*map(caller, CROPS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="the calls of each caller")
    arguments = parser.parse_args()
    shared = cotenant.load(OSNET, max_batch=CALLERS, precision="auto")
    options = {"precision": "auto", "cuda_graph": True}
    whole = cotenant.load(OSNET, shapes={shared.inputs[0].name: CROPS.shape}, **options)
    single = cotenant.load(OSNET, shapes={shared.inputs[0].name: CROPS[:1].shape}, **options)
    ways: dict[str, Callable[[int], object]] = {
        "whole batches": lambda rounds: [whole(CROPS) for _ in range(rounds)],
        "threads, taking turns": lambda rounds: by_threads(single, rounds),
        "threads, max_batch": lambda rounds: by_threads(shared, rounds),
        "tasks, max_batch": lambda rounds: asyncio.run(by_tasks(shared, rounds)),
        "one caller, max_batch": lambda rounds: [
            shared(CROPS[:1]) for _ in range(rounds * CALLERS)
        ],
    }
    print(shared.placement)
    for name, way in ways.items():
        way(1)
        started_at = time.perf_counter()
        way(arguments.rounds)
        rate = arguments.rounds * CALLERS / (time.perf_counter() - started_at)
        print(f"{name:24}{rate:8.0f} crops a second")


if __name__ == "__main__":
    main()
