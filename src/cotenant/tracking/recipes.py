"""Each tracker, as a choice among the shared parts."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from cotenant.tracking.records import LOST, TENTATIVE, TRACKED, Array

# The costs by which a stage compares a track with a detection.
OVERLAP, LAST_OVERLAP, HEADING, GATED_LOOK, OVERLAP_OR_LOOK, ODDS = range(6)

PerAxis = tuple[float, float, float, float]  # centre x, centre y, width, height


@dataclass(frozen=True)
class Stage:
    """One round of matching, among the tracks and detections that are still free."""

    states: int
    cost: int
    threshold: float  # that a match must pass, in the cost's own measure
    min_score: float = 0.0
    max_score: float = np.inf
    recent_first: bool = False  # DeepSORT's cascade


@dataclass(frozen=True)
class Recipe:
    stages: tuple[Stage, ...]

    # Detections
    min_score: float
    levels_scores: bool = False

    # Life
    birth_score: float = 0.5
    starts_by_given_score: bool = False  # and not by the levelled one
    trusts_first_frame: bool = True  # what it holds had no chance to show itself
    max_birth_cover: float = 1.0
    hits_to_confirm: int = 1
    evidence_to_confirm: float = 0.0  # the sum of the scores' excess over `neutral_score`
    neutral_score: float = 0.0
    still_score: float = 0.0  # a track that scores less must move before it is confirmed
    lost_seconds: float = 1.0
    learns_returns: bool = False  # and asks more of a lost track where they are rare
    look_seconds: float = 0.0  # for this much longer, appearance can still find a lost track
    blur_seconds: float = np.inf  # after this long, a lost track's place grows no less certain

    # Motion: standard deviations, in box sizes and seconds. These are DeepSORT's at 30 Hz.
    detection_noise: PerAxis = (0.05,) * 4
    drift: PerAxis = (0.27,) * 4  # of the value, in one second
    swerve: PerAxis = (1.0,) * 4  # of the rate, in one second
    first_speed: PerAxis = (1.9,) * 4
    agility: float = 0.0  # how readily a filter that lags changes its rate
    score_doubt: float = 0.0  # how much less a low-scoring detection is believed
    cover_doubt: float = 0.0  # and a covered one
    outlier_doubt: float = 0.0  # and one that is far from the prediction
    match_slack: float = 1.0  # multiplies a detection's variance, in matching only
    smoothing: PerAxis = (
        np.inf,
    ) * 4  # in a reported box, the filter's weight over the detection's
    learns_motion: bool = False  # which scales the noise to the scene
    detection_vagueness: float = 0.0  # the log of what that scaling does to a detection's volume
    retraces_gaps: bool = False
    follows_shake: bool = False
    pan_carry: float = 0.0  # the part of the camera's motion that is expected to go on

    # Appearance
    gallery_size: int = 0
    look_blend: float = 1.0

    # The terms of the ODDS cost
    tail_degrees: float = 4.0  # of Student's t
    vagueness_weight: float = 1.0
    foot_weight: float = 0.0  # of the lower edge, which tells how far away an object stands
    foot_tolerance: float = 1.0  # in variances
    overlap_weight: float = 0.0
    cover_penalty: float = 0.0
    youth_penalty: float = 0.0
    score_change_penalty: float = 0.0
    score_weight: float = 0.0
    lost_score_weight: float = 0.0  # added for a lost track
    lost_penalty: float = 0.0
    gap_weight: float = 0.0
    look_weight: float = 0.0


RECIPES = {
    # docs/tracking.md says how these numbers were fitted.
    "default": Recipe(
        stages=(
            Stage(TRACKED | LOST, ODDS, -10.0),
            Stage(TENTATIVE, ODDS, -10.0),
            # For objects that move in ways that the noise below does not expect.
            Stage(TRACKED | TENTATIVE, OVERLAP, 0.34, min_score=0.5),
        ),
        min_score=0.1,
        levels_scores=True,
        birth_score=0.59,
        max_birth_cover=0.85,
        evidence_to_confirm=0.24,
        neutral_score=0.37,
        still_score=0.65,
        lost_seconds=2.7,
        learns_returns=True,
        look_seconds=3.0,
        detection_noise=(0.073, 0.052, 0.24, 0.056),
        drift=(0.084, 0.066, 0.35, 0.052),
        swerve=(0.65, 0.09, 0.035, 0.014),
        first_speed=(5.2, 2.0, 0.3, 0.3),
        agility=2.4,
        score_doubt=4.6,
        cover_doubt=0.8,
        outlier_doubt=0.31,
        match_slack=2.5,
        smoothing=(0.23,) * 4,
        learns_motion=True,
        follows_shake=True,
        pan_carry=0.91,
        gallery_size=1,
        look_blend=0.036,
        tail_degrees=5.1,
        vagueness_weight=1.4,
        foot_weight=1.6,
        foot_tolerance=0.25,
        overlap_weight=1.5,
        cover_penalty=0.4,
        youth_penalty=0.9,
        score_change_penalty=3.3,
        score_weight=6.1,
        lost_score_weight=3.1,
        lost_penalty=1.6,
        gap_weight=3.0,
        look_weight=8.0,
    ),
    # Wojke, Bewley and Paulus, 2017
    "deepsort": Recipe(
        stages=(
            Stage(TRACKED | LOST, GATED_LOOK, 0.7, recent_first=True),
            Stage(TRACKED | TENTATIVE, OVERLAP, 0.3),
        ),
        min_score=0.4,
        birth_score=0.5,
        hits_to_confirm=3,
        look_seconds=1.3,
        # The paper scales horizontal noise by the height, which is about 2.5 widths for a person.
        detection_noise=(0.12, 0.05, 0.2, 0.05),
        gallery_size=32,
    ),
    # Zhang and others, 2022
    "bytetrack": Recipe(
        stages=(
            Stage(TRACKED | LOST, OVERLAP, 0.2, min_score=0.5),
            Stage(TRACKED, OVERLAP, 0.5, max_score=0.5),
            Stage(TENTATIVE, OVERLAP, 0.3, min_score=0.5),
        ),
        min_score=0.1,
        birth_score=0.6,
        hits_to_confirm=2,
    ),
    # Cao and others, 2023
    "ocsort": Recipe(
        stages=(
            Stage(TRACKED | LOST | TENTATIVE, HEADING, 0.3),
            Stage(TRACKED | LOST | TENTATIVE, LAST_OVERLAP, 0.3),
        ),
        min_score=0.5,
        hits_to_confirm=3,
        retraces_gaps=True,
    ),
    # Aharon, Orfaig and Bobrovsky, 2022
    "botsort": Recipe(
        stages=(
            Stage(TRACKED | LOST, OVERLAP_OR_LOOK, 0.2, min_score=0.5),
            Stage(TRACKED, OVERLAP, 0.5, max_score=0.5),
            Stage(TENTATIVE, OVERLAP_OR_LOOK, 0.3, min_score=0.5),
        ),
        min_score=0.1,
        birth_score=0.6,
        hits_to_confirm=2,
        look_seconds=1.3,
        gallery_size=1,
        look_blend=0.1,
    ),
}


def as_records(*items: Any) -> Array:
    """Dataclasses of one kind as a structured array, which compiled code takes at little cost."""
    formats = {int: "i8", bool: "i8", float: "f8", PerAxis: "4f8"}
    fields = [(f.name, formats[f.type]) for f in dataclasses.fields(items[0]) if f.type in formats]
    return np.array([tuple(getattr(item, name) for name, _ in fields) for item in items], fields)
