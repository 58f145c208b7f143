"""Choosing the SSIM threshold for a scene.

Insta-BDA's threshold of 0.6 assumes that an intact roof looks the same on both dates. Under another sun, view
angle or sensor, nearly every roof falls below it. The threshold is therefore lowered to the value that
maximises the expected accuracy under the network's probabilities. All intact is one candidate.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..array_types import Array, Mask

PUBLISHED_THRESHOLD = 0.6


@dataclass(frozen=True)
class SsimRule:
    """The defaults are the published rule."""

    threshold: float = PUBLISHED_THRESHOLD
    unmatched_is_damaged: bool = True  # False where the detector misses intact post-event buildings.


def fit_ssim_rule(similarity: Array, is_unmatched: Mask, p_damaged: Array) -> SsimRule:
    """Return the rule with the highest expected accuracy. Each argument has one value for each building."""
    gain = 2 * p_damaged - 1  # The expected change in correct labels when a building is labelled damaged.
    unmatched_is_damaged = bool(gain[is_unmatched].sum() >= 0)
    eligible = (similarity < PUBLISHED_THRESHOLD) & ~(is_unmatched & unmatched_is_damaged)
    values, inverse = np.unique(similarity[eligible], return_inverse=True)
    damaged_count = np.append(0, np.bincount(inverse, gain[eligible]).cumsum()).argmax()
    return SsimRule(float(np.append(values, PUBLISHED_THRESHOLD)[damaged_count]), unmatched_is_damaged)
