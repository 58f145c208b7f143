"""A linear probe: a head on frozen building embeddings, regularised towards the base model's head."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ..array_types import Array
from ..datasets.label_layers import Labels
from ..domain.grades import SCALE
from ..grading.grader import choose_grades
from ..inference.embeddings import compute_logits, create_identity_head
from .feature_scaler import FeatureScaler
from .logistic_regression import estimate_prior_shift, fit_logistic_regression
from .safeguards import compute_label_weights, compute_recalls, compute_step_size, limit_reversals

SCENE_SAMPLE_SIZE = 3000
FOLD_COUNT = 5
MAX_NESTED_LABEL_COUNT = 200  # Above this, all folds share one step size, which biases the score negligibly.


@dataclass(frozen=True)
class Regularization:
    """The factor on the base logits, and the prior standard deviations of the fitted terms."""

    base_scale: float
    feature_std: float
    logit_std: float
    intercept_std: float


# The strong fit keeps the base model's class priors, so it cannot correct a large bias from targeted labels.
# The weak fit estimates the priors by EM, which has a high variance. Averaging limits both errors.
STRONG_REGULARIZATION = Regularization(base_scale=1.0, feature_std=1.5, logit_std=0.0, intercept_std=1.0)
WEAK_REGULARIZATION = Regularization(base_scale=0.5, feature_std=3.0, logit_std=0.2, intercept_std=5.0)
# The weak fit's weight, by the base model's lower recall: it is 1 if the model misses a class entirely.
BASE_RECALLS, WEAK_FIT_WEIGHTS = (0.1, 0.35), (1.0, 0.55)
WEAK_FIT_LABEL_COUNT = 5  # It has that weight once two grades have this many targeted labels.


class LinearProbe:
    """Fits heads of shape `HEAD_SHAPE` for one scene.

    Args:
        embeddings: (buildings, EMBEDDING_WIDTH). The `rows` of labels index it.
        base_head: The base model's head; None for the network's own logits.
        hazard_priors: The typical fraction of each grade, used only if the base model has no classifier.
    """

    def __init__(self, embeddings: Array, base_head: Array | None, hazard_priors: Sequence[float]) -> None:
        self.embeddings, self.hazard_priors = embeddings, hazard_priors
        head = create_identity_head() if base_head is None else base_head
        self.base_head = head - head.mean(1, keepdims=True)
        sample_rows = np.sort(np.random.default_rng(0).permutation(len(embeddings))[:SCENE_SAMPLE_SIZE])
        self.sample_embeddings = embeddings[sample_rows].astype(np.float32)
        self.scaler = FeatureScaler.fit(self.sample_embeddings)
        logits = compute_logits(self.sample_embeddings, self.base_head)
        # An encoder-only model has constant logits.
        self.has_base_classifier = bool(np.ptp(logits, axis=0).any()) or len(logits) == 1
        if not self.has_base_classifier:
            self.base_head[-1] += np.log(hazard_priors)
        self.sample_logits = compute_logits(self.sample_embeddings, self.base_head)

    def fit(self, labels: Labels, step_size: float | None = None) -> Array:
        """Return the base head plus as much of the fitted update as the labels support.

        `step_size`, from 0 to 1, is estimated by cross-validation if it is None.
        """
        head = self._fit_unconstrained(labels)
        if not self.has_base_classifier:
            return head
        step_size = self._estimate_step_size(labels) if step_size is None else step_size
        update = step_size * (head - self.base_head)
        label_logits = compute_logits(self.embeddings[labels.rows], self.base_head)
        sample_update = compute_logits(self.sample_embeddings, update)
        return (
            self.base_head + limit_reversals(labels, label_logits, self.sample_logits, sample_update) * update
        )

    def cross_validate(self, labels: Labels, training_fraction: float = 1.0) -> Array:
        """Return (labels,) out-of-fold grade levels, fitting on `training_fraction` of the other folds."""
        step_size = self._estimate_step_size(labels) if len(labels) > MAX_NESTED_LABEL_COUNT else None
        logits = self._predict_out_of_fold(labels, lambda fold: self.fit(fold, step_size), training_fraction)
        return choose_grades(softmax(logits, 1))

    def _estimate_step_size(self, labels: Labels) -> float:
        label_logits = compute_logits(self.embeddings[labels.rows], self.base_head)
        weights = compute_label_weights(labels, label_logits, self.sample_logits)
        held_out_logits = self._predict_out_of_fold(labels, self._fit_unconstrained)
        return compute_step_size(labels, weights, label_logits, held_out_logits)

    def _predict_out_of_fold(
        self, labels: Labels, fit_head: Callable[[Labels], Array], training_fraction: float = 1.0
    ) -> Array:
        ranks, grades, logits = labels.compute_ranks(), labels.grades, np.zeros(labels.candidate_mask.shape)
        folds = (ranks + grades) % FOLD_COUNT
        is_used = ranks < training_fraction * np.array(labels.count_by_grade())[grades]
        for fold in np.unique(folds):
            training = labels[is_used & (folds != fold)]
            head = fit_head(training) if len(training) else self.base_head
            logits[folds == fold] = compute_logits(self.embeddings[labels.rows[folds == fold]], head)
        return logits

    def _fit_unconstrained(self, labels: Labels) -> Array:
        label_logits = compute_logits(self.embeddings[labels.rows], self.base_head)
        weights = compute_label_weights(labels, label_logits, self.sample_logits)
        head = self._fit_regression(labels, weights, STRONG_REGULARIZATION, estimate_priors=False)
        targeted_counts = np.bincount(labels.grades, weights * labels.is_targeted, len(SCALE))
        max_weight = np.interp(compute_recalls(labels, label_logits).min(), BASE_RECALLS, WEAK_FIT_WEIGHTS)
        if weak_weight := max_weight * min(1, np.sort(targeted_counts)[-2] / WEAK_FIT_LABEL_COUNT):
            weak_head = self._fit_regression(labels, weights, WEAK_REGULARIZATION, estimate_priors=True)
            head += weak_weight * (weak_head - head)
        return head

    def _fit_regression(
        self, labels: Labels, weights: Array, regularization: Regularization, estimate_priors: bool
    ) -> Array:
        head = regularization.base_scale * self.base_head
        priors = softmax(regularization.base_scale * self.sample_logits, 1).mean(0) + 1e-9
        # Targeted labels are a case-control sample, whose logits are offset by the log sampling rates.
        memberships = labels.candidate_mask * priors
        counts = (weights * labels.is_targeted) @ (memberships / memberships.sum(1, keepdims=True)) + 1e-12
        sampling_offsets = np.log(counts / counts.sum() / priors)
        inputs = np.column_stack([self.embeddings[labels.rows], np.ones(len(labels))])
        offsets = inputs @ head + sampling_offsets * labels.is_targeted[:, None]
        projection = self._create_projection(regularization)
        head += projection @ fit_logistic_regression(
            inputs @ projection, offsets, labels.candidate_mask, weights
        )
        if estimate_priors:
            grades = np.flatnonzero(labels.candidate_mask[labels.is_targeted].any(0))
            logits = (compute_logits(self.sample_embeddings, head) + sampling_offsets)[:, grades]
            bias = sampling_offsets[grades] + estimate_prior_shift(logits, counts[grades] / counts.sum())
            head[-1] += np.interp(range(len(SCALE)), grades, bias)  # Other grades follow their neighbours.
        return head

    def _create_projection(self, regularization: Regularization) -> Array:
        """Return the matrix from [embedding, 1] to scaled [features, centred base logits, intercept]."""
        scale = self.scaler.scale
        features = np.vstack([np.zeros((len(SCALE), len(scale))), np.diag(scale), -self.scaler.mean * scale])
        intercept = np.eye(len(features), 1, 1 - len(features))
        logits = self.base_head - intercept * self.sample_logits.mean(0)
        return np.hstack(
            [
                regularization.feature_std * features,
                regularization.logit_std * logits,
                regularization.intercept_std * intercept,
            ]
        )


def predict_grades(embeddings: Array, head: Array | None) -> Array:
    """Map (buildings, EMBEDDING_WIDTH) embeddings to (buildings,) grade levels."""
    return choose_grades(softmax(compute_logits(embeddings, head), 1))
