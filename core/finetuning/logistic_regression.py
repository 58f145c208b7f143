"""L2-regularised ordinal logistic regression with logit offsets, and prior-shift correction.

scikit-learn's `LogisticRegression` supports neither offsets nor labels that allow several classes.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ..array_types import Array, Mask
from ..grading.class_priors import STEPS

EM_ITERATIONS = 30
EM_PSEUDO_COUNT = 20  # Buildings with the training priors, which keep every prior above 0.


def fit_logistic_regression(design: Array, offsets: Array, candidate_mask: Mask, weights: Array) -> Array:
    """Return the (features, grades) coefficients of `softmax(offsets + design @ coefficients)`.

    Each coefficient of each ordinal step has a standard normal prior, so a column's scale in `design` sets
    its regularisation, and a grade without labels moves with its neighbours.

    Args:
        design: (labels, features).
        offsets: (labels, grades) logits.
        candidate_mask: (labels, grades): the grades that each label allows.
        weights: (labels,).
    """

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        probabilities = softmax(offsets + design @ parameters.reshape(-1, len(STEPS)) @ STEPS, 1)
        likelihoods = (probabilities * candidate_mask).sum(1) + 1e-12
        errors = weights[:, None] * probabilities * (1 - candidate_mask / likelihoods[:, None])
        loss = parameters @ parameters / 2 - weights @ np.log(likelihoods)
        return loss, parameters + (design.T @ (errors @ STEPS.T)).ravel()

    initial = np.zeros(design.shape[1] * len(STEPS))
    parameters = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", tol=1e-5).x
    return parameters.reshape(-1, len(STEPS)) @ STEPS


def estimate_prior_shift(logits: Array, training_priors: Array) -> Array:
    """Return the (classes,) bias that adapts (buildings, classes) `logits` to the scene's class priors.

    This is the EM algorithm of Saerens, Latinne and Decaestecker (2002). `logits` are calibrated for the
    (classes,) `training_priors`.
    """
    bias = np.zeros(len(training_priors))
    for _ in range(EM_ITERATIONS):
        counts = softmax(logits + bias, 1).sum(0) + EM_PSEUDO_COUNT * training_priors
        bias = np.log(counts / counts.sum() / training_priors)
    return bias
