"""Turns the steps of a CTC reader into text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cotenant.device.stream import Array, Stream


class Reading(NamedTuple):
    text: str
    score: float  # the mean probability of its characters
    certainty: float  # that of the least likely one


def best_of_steps(
    stream: Stream, scores: Array, allowed: Array | None, *, are_logits: bool
) -> list[Array]:
    """The best class of each step of [N, steps, classes], and its probability.

    This stays on the device, since a large alphabet has a megabyte of scores for each crop.
    With `allowed`, a class is given by its place among those.
    """
    xp, scores = stream.xp, scores.astype(np.float32, copy=False)
    choices: Any = scores if allowed is None else xp.take(scores, allowed, axis=2)
    classes, best = choices.argmax(axis=2), choices.max(axis=2)
    if are_logits:
        top = scores.max(axis=2, keepdims=True)
        best = xp.exp(best - top[..., 0]) / xp.exp(scores - top).sum(axis=2)
    return [xp.ascontiguousarray(classes), xp.ascontiguousarray(best)]


def spelled(
    classes: NDArray[Any], probabilities: NDArray[Any], characters: Sequence[str]
) -> list[Reading]:
    """Steps in a row with one class are one character, as likely as the best of them."""
    readings = []
    for steps, scores in zip(classes.tolist(), probabilities.tolist(), strict=True):
        text, kept, previous = "", [], None
        for number, score in zip(steps, scores, strict=True):
            if character := characters[number]:
                if number != previous:
                    text += character
                    kept.append(score)
                elif score > kept[-1]:
                    kept[-1] = score
            previous = number
        if text := text.strip():
            readings.append(Reading(text, sum(kept) / len(kept), min(kept)))
        else:
            readings.append(Reading("", 0.0, 0.0))
    return readings
