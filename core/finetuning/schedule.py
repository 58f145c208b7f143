"""STRATA's published schedule and sampler, which both methods of full fine-tuning use."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..array_types import Array

INITIAL_LEARNING_RATE, FINAL_LEARNING_RATE = 1e-4, 1e-6
VALIDATION_FRACTION = 0.3
VALIDATION_INTERVAL_EPOCHS = 3
MAX_CHECKS_WITHOUT_IMPROVEMENT = 5
SOURCE_WEIGHTS = ((8, 0.0), (20, 0.05), (math.inf, 0.10))  # (exclusive end epoch, source loss weight)
GRADE_SAMPLING_WEIGHTS = np.array([1, 1, 5, 6])


@dataclass(frozen=True)
class BatchConfig:
    patch_px: int
    batch_size: int  # Of target patches. The source batch is twice as large.
    accumulation_steps: int  # Batches in one optimizer step.
    micro_batch_size: int  # Patches in one forward pass.


# A CPU completes only a few steps of the published size in an hour, so it takes many small ones.
BATCH_CONFIGS = {"cuda": BatchConfig(256, 64, 2, 16), "cpu": BatchConfig(96, 8, 1, 8)}


def get_source_weight(epoch: int) -> float:
    """Return the weight of the source events' loss at `epoch`, which counts from 0."""
    return next(weight for end_epoch, weight in SOURCE_WEIGHTS if epoch < end_epoch)


def get_learning_rate(progress: float) -> float:
    """Return the cosine-annealed learning rate at `progress`, from 0 to 1."""
    rate_range = INITIAL_LEARNING_RATE - FINAL_LEARNING_RATE
    return FINAL_LEARNING_RATE + rate_range * (1 + math.cos(math.pi * progress)) / 2


def draw_balanced_indices(grades: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` indices into the (labels,) grade levels, with replacement, oversampling damage."""
    weights = GRADE_SAMPLING_WEIGHTS[grades]
    return rng.choice(len(grades), count, p=weights / weights.sum())
