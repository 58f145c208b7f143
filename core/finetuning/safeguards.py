"""Limits on how far quick fine-tuning departs from the base model, given the evidence in the labels."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from ..array_types import Array
from ..datasets.label_layers import Labels
from ..domain.grades import DAMAGED_THRESHOLD, MAJOR, SCALE
from ..grading.grader import choose_grades

# The held-out accuracies, on damaged against intact, at which none and all of the update is applied.
ACCURACY_RANGE = (0.6, 0.85)
BRIER_GAIN_RANGE = (0.1, 0.2)  # The same for the reduction of the base model's Brier score.
BALANCED_LABEL_COUNT = 4  # A binary class with this many labels has full weight in that accuracy.
CONFIDENT_PROBABILITY = 0.85
REVERSAL_TOLERANCE = 0.005  # The fraction of confident predictions that may be reversed without evidence.
REVERSAL_FACTOR = 3  # The limit on reversals, as a multiple of their rate among the labels.
BACKTRACKING_FACTORS = (1, 0.8, 0.6, 0.4, 0.2)


def compute_label_weights(labels: Labels, label_logits: Array, scene_logits: Array) -> Array:
    """Return (labels,) weights from 0 to 1, which are below 1 for over-represented corrections.

    An analyst who corrects errors on the map labels few of the buildings that the model got right. If the
    scene has N times as many predictions of grade A as of grade B, about 1/N of the buildings of grade A at
    most can be predicted as B. Targeted labels in excess of that share its weight.

    Args:
        labels: The labels.
        label_logits: (labels, grades), by the base model.
        scene_logits: (buildings, grades), by the base model.
    """
    scene_counts = np.bincount(choose_grades(softmax(scene_logits, 1)), minlength=len(SCALE)) + 0.5
    predicted = choose_grades(softmax(label_logits, 1))
    actual = labels.resolve_grades(predicted)
    confusion = np.zeros((len(SCALE), len(SCALE)))
    np.add.at(confusion, (actual, predicted), labels.is_targeted)
    max_counts = confusion.sum(1, keepdims=True) * scene_counts / scene_counts[:, None] + 0.5
    weights = np.minimum(1, max_counts / np.maximum(confusion, 1))
    return np.where(labels.is_targeted, weights[actual, predicted], 1)


def compute_recalls(labels: Labels, logits: Array) -> Array:
    """Return the (2,) smoothed recalls of (labels, grades) `logits` on intact and on damaged labels."""
    is_damaged = labels.grades >= MAJOR.level
    correct_counts = np.bincount(is_damaged, _predict_damaged(logits) == is_damaged, 2)
    return (correct_counts + 0.5) / (np.bincount(is_damaged, minlength=2) + 0.5)


def compute_step_size(labels: Labels, weights: Array, label_logits: Array, held_out_logits: Array) -> float:
    """Return the fraction of the update to apply, from 0 to 1.

    It is 0 unless the update separates damaged from intact labels well, or much better than the base model.

    Args:
        labels: The labels.
        weights: (labels,), from `compute_label_weights`.
        label_logits: (labels, grades), by the base model.
        held_out_logits: (labels, grades), with an update that was fitted without each label.
    """
    is_damaged = labels.grades >= MAJOR.level
    class_weights = np.minimum(np.bincount(is_damaged, minlength=2), BALANCED_LABEL_COUNT)
    accuracy = np.average(compute_recalls(labels, held_out_logits), weights=class_weights)
    before, after = (
        (_compute_p_damaged(logits) - is_damaged) ** 2 for logits in (label_logits, held_out_logits)
    )
    gain = np.average(before - after, weights=weights)
    return float(max(np.interp(accuracy, ACCURACY_RANGE, (0, 1)), np.interp(gain, BRIER_GAIN_RANGE, (0, 1))))


def limit_reversals(labels: Labels, label_logits: Array, scene_logits: Array, scene_update: Array) -> float:
    """Return the largest factor on `scene_update` that reverses no more confident predictions than allowed.

    A reversal moves a building between intact and damaged. Confident predictions may be reversed only in
    proportion to how often the labels contradict such predictions.

    Args:
        labels: The labels.
        label_logits: (labels, grades), by the base model.
        scene_logits: (buildings, grades), by the base model.
        scene_update: (buildings, grades): the change to `scene_logits`.
    """
    limits = []
    for is_damaged in (False, True):
        is_tested = _is_confident(label_logits, is_damaged)
        contradiction_count = (is_tested & ((labels.grades >= MAJOR.level) != is_damaged)).sum()
        max_fraction = REVERSAL_TOLERANCE + REVERSAL_FACTOR * contradiction_count / (is_tested.sum() + 1)
        is_confident = _is_confident(scene_logits, is_damaged)
        limits.append((is_damaged, is_confident, max_fraction * is_confident.sum()))
    for factor in BACKTRACKING_FACTORS:
        predicted = _predict_damaged(scene_logits + factor * scene_update)
        if all((predicted[mask] != is_damaged).sum() <= limit for is_damaged, mask, limit in limits):
            return factor
    return 0.0


def _compute_p_damaged(logits: Array) -> Array:
    return softmax(logits, 1)[:, MAJOR.level :].sum(1)


def _predict_damaged(logits: Array) -> Array:
    return _compute_p_damaged(logits) >= DAMAGED_THRESHOLD


def _is_confident(logits: Array, is_damaged: bool) -> Array:
    p_damaged = _compute_p_damaged(logits)
    return (p_damaged if is_damaged else 1 - p_damaged) >= CONFIDENT_PROBABILITY
