"""Calibrating a fully fine-tuned network to a scene's class priors, estimated from a few labels.

The class frequencies of targeted labels are uninformative, but their logits are not: if ten destroyed
buildings all score in the scene's top 5%, about 5% of the scene is destroyed. This is the likelihood of a
choice-based sample with a known population (Manski and Lerman; Lancaster and Imbens).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from ..array_types import Array
from ..datasets.label_layers import Labels
from ..grading.class_priors import STEPS, compute_step_log_odds
from ..grading.grader import choose_grades

# Prior scales of the log odds that a building exceeds each ordinal step.
HAZARD_PRIOR_STD = 1.8
MODEL_PRIOR_SCALE = 0.4  # Student's t around the base model's estimate, so that labels can override it.
MODEL_PRIOR_DEGREES_OF_FREEDOM = 3
LOG_SCALE_STD = 0.3  # Of the log of the factor on the logits.
LABEL_NOISE = 0.02
MAX_INSPECTED_COUNT = 10  # Buildings assumed to have been inspected while targeted labels were collected.
MIN_SAMPLE_SIZE = 20
MATCHING_ITERATIONS = 60
COUNT_TOLERANCE = 0.5  # In standard deviations of a count.
L2_PENALTY = 0.03
SHARPENING_FACTORS = (1, 1.25, 1.5, 2, 2.5, 3)


@dataclass(frozen=True)
class SceneSample:
    logits: Array  # (sampled buildings, grades)
    model_priors: Array  # (grades,): the fraction of each grade, by the base model.
    hazard_priors: Sequence[float]  # The typical fractions under the hazard.


@dataclass(frozen=True)
class Calibration:
    """Calibrated logits are `scale * logits + bias`."""

    scale: float
    bias: Array  # (grades,)


def fit_calibration(scene: SceneSample, held_out_logits: Array, labels: Labels) -> Calibration:
    """Fit a scale and bias under which the predicted grade counts match the estimated class priors.

    Args:
        scene: A sample of the scene's buildings.
        held_out_logits: (labels, grades), each from a fit that excluded that label.
        labels: The labels.
    """
    calibration = _fit_posterior_mode(scene, held_out_logits, labels)
    if len(scene.logits) < MIN_SAMPLE_SIZE:
        return calibration
    logits = calibration.scale * scene.logits
    probabilities = softmax(logits + calibration.bias, 1)
    priors = probabilities.mean(0)
    bias = match_class_priors(logits, calibration.bias, priors)
    # The new bias moves the probabilities as well as the thresholds. Sharpening restores most of them.
    factor = min(
        SHARPENING_FACTORS,
        key=lambda factor: np.abs(softmax(factor * (logits + bias), 1) - probabilities)[:, 2:].sum(),
    )
    return Calibration(factor * calibration.scale, match_class_priors(factor * logits, factor * bias, priors))


def _fit_posterior_mode(scene: SceneSample, held_out_logits: Array, labels: Labels) -> Calibration:
    hazard_log_odds = compute_step_log_odds(np.array(scene.hazard_priors))
    model_log_odds = compute_step_log_odds(scene.model_priors)
    freedom, candidate_mask = MODEL_PRIOR_DEGREES_OF_FREEDOM, labels.candidate_mask
    # An unlabelled grade between two targeted grades is probably rare, or the analyst would have found one.
    is_targeted_grade = np.asarray(candidate_mask[labels.is_targeted].any(0))
    is_between = (is_targeted_grade.cumsum() > 0) & (is_targeted_grade[::-1].cumsum()[::-1] > 0)
    is_skipped = is_between & ~candidate_mask.any(0)

    def compute_loss(parameters: Array) -> float:
        scale, bias = np.exp(parameters[0]), parameters[1:] @ STEPS
        priors = softmax(scale * scene.logits + bias, 1).mean(0)
        likelihoods = (softmax(scale * held_out_logits + bias, 1) * candidate_mask).sum(1)
        marginals = candidate_mask @ priors
        likelihoods = (1 - LABEL_NOISE) * likelihoods + LABEL_NOISE * marginals
        log_odds = compute_step_log_odds(priors)
        model_deviations = (log_odds - model_log_odds) / MODEL_PRIOR_SCALE
        return float(
            -np.log(likelihoods / np.where(labels.is_targeted, marginals, 1)).sum()
            - min(len(labels), MAX_INSPECTED_COUNT) * np.log(1 - priors[is_skipped].sum() + 1e-9)
            + (parameters[0] / LOG_SCALE_STD) ** 2 / 2
            + (((log_odds - hazard_log_odds) / HAZARD_PRIOR_STD) ** 2).sum() / 2
            + (freedom + 1) / 2 * np.log1p(model_deviations**2 / freedom).sum()
        )

    bounds = [(-2, 2), *[(-12, 12)] * len(STEPS)]
    parameters = minimize(compute_loss, np.zeros(len(bounds)), method="L-BFGS-B", bounds=bounds).x
    return Calibration(float(np.exp(parameters[0])), parameters[1:] @ STEPS)


def match_class_priors(logits: Array, bias: Array, priors: Array) -> Array:
    """Adjust the (grades,) `bias` until the grades predicted from `logits` have about the fractions `priors`.

    The most probable grade alone undercounts a grade that is rare and poorly separated.
    """
    count = len(logits)
    target_log_odds, step_offsets = compute_step_log_odds(priors, count), np.zeros(len(STEPS))
    # Without the tolerance and the penalty, a threshold would cross a wide margin to gain one building.
    tolerance = COUNT_TOLERANCE / np.sqrt(count * expit(target_log_odds) * expit(-target_log_odds))
    for iteration in range(MATCHING_ITERATIONS):
        predicted = choose_grades(softmax(logits + bias + step_offsets @ STEPS, 1))
        fractions = np.bincount(predicted, minlength=len(priors)) / count
        error = target_log_odds - compute_step_log_odds(fractions, count)
        gradient = error - error.clip(-tolerance, tolerance) - L2_PENALTY * step_offsets
        step_offsets += gradient.clip(-1, 1) / (1 + iteration / 8)
    return bias + step_offsets @ STEPS
