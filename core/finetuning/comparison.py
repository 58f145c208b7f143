"""Scores before and after fine-tuning, on held-out labels."""

from __future__ import annotations

import numpy as np
from sklearn.metrics import confusion_matrix, f1_score

from ..array_types import Array
from ..datasets.label_layers import Labels
from ..domain.grades import SCALE
from ..protocol.messages import FinetuneResult

MIN_LABEL_COUNT = 15
MIN_LABELS_PER_GRADE = 3  # Required of at least two grades.


def compute_confusion_matrix(labels: Labels, predicted: Array) -> Array:
    """Return (4, 4) counts, with labels in rows. `predicted` is (labels,) grade levels."""
    return confusion_matrix(labels.resolve_grades(predicted), predicted, labels=range(len(SCALE)))


def compute_macro_f1(labels: Labels, predicted: Array) -> float:
    """Return the mean F1 of the grades that have labels. `predicted` is (labels,) grade levels."""
    actual = labels.resolve_grades(predicted)
    return float(f1_score(actual, predicted, labels=np.unique(actual), average="macro"))


def has_enough_labels(labels: Labels) -> bool:
    """Whether scores on `labels` can distinguish two models."""
    return len(labels) >= MIN_LABEL_COUNT and sorted(labels.count_by_grade())[-2] >= MIN_LABELS_PER_GRADE


def compare_predictions(
    model_path: str, training: Labels, validation: Labels, before: Array, after: Array, scoring: str
) -> FinetuneResult:
    """Score `before` and `after`, the (validation labels,) grade levels. `scoring` names the protocol."""
    return FinetuneResult(
        file=model_path,
        labels=training.count_by_grade(),
        before=round(compute_macro_f1(validation, before), 3),
        after=round(compute_macro_f1(validation, after), 3),
        confusions=[compute_confusion_matrix(validation, grades).tolist() for grades in (before, after)],
        enough=has_enough_labels(validation),
        scoring=scoring,
    )
