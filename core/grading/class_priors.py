"""A scene's class priors (the fraction of buildings in each grade), and logit biases that shift them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import logit, softmax

from ..array_types import Array
from ..domain.hazards import PROFILES
from .grader import choose_grades
from .zonal_statistics import IS_DAMAGED

# A (3, 4) ordinal basis for logit biases: row i raises all grades above i against the rest. In this basis,
# a grade that has no labels moves with its neighbours.
STEPS = np.triu(np.ones((3, 4)), 1)
STEPS -= STEPS.mean(1, keepdims=True)
PROBABILITY_WEIGHT = (
    0.35  # Predicted counts underestimate a rare grade, and mean probabilities overestimate it.
)
MAX_STEP_BIAS = 0.7  # In log odds.


def estimate_class_priors(logits: Array) -> Array:
    """Return the fraction of buildings in each grade, (4,), estimated from (count, 4) `logits` alone."""
    probabilities = softmax(logits, 1)
    predicted_counts = np.bincount(choose_grades(probabilities), minlength=probabilities.shape[1])
    predicted_fractions = predicted_counts / len(probabilities)
    return (1 - PROBABILITY_WEIGHT) * predicted_fractions + PROBABILITY_WEIGHT * probabilities.mean(0)


def find_likeliest_profile(logits: Array) -> tuple[float, ...]:
    """Return the hazard profile whose ratio of destroyed to damaged is nearest that of (count, 4) `logits`.

    The damaged fraction itself is not compared, because it depends on the area of interest.
    """

    def compute_destroyed_ratio(priors: Array) -> float:
        major, destroyed = priors[IS_DAMAGED]
        return float(destroyed / (major + destroyed))

    scene_ratio = compute_destroyed_ratio(softmax(logits, 1).sum(0))
    return min(PROFILES, key=lambda profile: abs(compute_destroyed_ratio(np.array(profile)) - scene_ratio))


def compute_profile_bias(logits: Array, profile: Sequence[float]) -> Array:
    """Return the logit bias, (4,), that moves the priors of `logits` half way to `profile`.

    Each step is limited to MAX_STEP_BIAS, so that an undamaged scene stays undamaged.
    """
    difference = compute_step_log_odds(np.array(profile)) - compute_step_log_odds(
        estimate_class_priors(logits)
    )
    return (difference / 2).clip(-MAX_STEP_BIAS, MAX_STEP_BIAS) @ STEPS


def compute_step_log_odds(class_priors: Array, building_count: int = 500) -> Array:
    """Return the log odds of exceeding each of the first three grades, smoothed by a pseudocount of 0.5."""
    exceedance = np.cumsum(class_priors[::-1])[::-1][1:]
    return logit((exceedance * building_count + 0.5) / (building_count + 1))
