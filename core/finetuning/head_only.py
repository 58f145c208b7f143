"""Quick fine-tuning: fit a linear head on the embeddings that a result stores. It does not import torch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...models.io.stored_model import StoredModel
from ...models.metadata import Description
from ..array_types import Array
from ..datasets.label_layers import Labels
from ..domain.grades import SCALE
from ..domain.hazards import Hazard
from ..errors import InputError
from ..grading.domain_shift import add_reference_embeddings
from ..protocol.messages import FinetuneResult, MessageCallback, Note, Progress, Score
from ..protocol.options import FinetuneOptions
from ..results.embeddings import read_graded_buildings
from ..results.reader import Result
from .blas_threads import limit_blas_threads
from .comparison import compare_predictions, compute_macro_f1, has_enough_labels
from .linear_probe import LinearProbe, predict_grades

MAX_LABELS_PER_GRADE = 500  # A linear head gains little from more.
LEARNING_CURVE_FRACTIONS = (1 / 3, 2 / 3, 1)


@limit_blas_threads()
def finetune_head(
    result: Result,
    labels: Labels,
    base_model: StoredModel,
    description: Description,
    hazard: Hazard,
    options: FinetuneOptions,
    emit_message: MessageCallback,
) -> tuple[bytes, FinetuneResult]:
    """Return the serialised model with its new head, and its cross-validated scores."""
    probe, usable_labels = _create_probe(result, labels, hazard)
    if skipped_count := len(labels) - len(usable_labels):
        emit_message(Note(f"Skipped {skipped_count:,} labels on buildings that the model did not grade."))
    labels = usable_labels.limit_per_grade(min(options.budget or MAX_LABELS_PER_GRADE, MAX_LABELS_PER_GRADE))
    before = predict_grades(probe.embeddings[labels.rows], probe.base_head)
    emit_message(Score(0, compute_macro_f1(labels, before), "labels"))
    for index, fraction in enumerate(LEARNING_CURVE_FRACTIONS):
        emit_message(Progress("Training", index / len(LEARNING_CURVE_FRACTIONS)))
        after = probe.cross_validate(labels, fraction)
        emit_message(Score(round(fraction * len(labels)), compute_macro_f1(labels, after), "labels"))
    model = replace(base_model, description=description, head=probe.fit(labels))
    if has_enough_labels(labels):
        model = replace(model, examples=add_reference_embeddings(model.examples, probe.sample_embeddings))
    scores = compare_predictions(options.out, labels, labels, before, after, "by cross-validation")
    return model.serialize(), scores


@limit_blas_threads()
def estimate_scene_priors(result: Result, labels: Labels, hazard: Hazard) -> Array | None:
    """Return the (4,) fraction of each grade by a fitted head, or None if no label has an embedding."""
    try:
        probe, labels = _create_probe(result, labels, hazard)
    except InputError:
        return None
    head = probe.fit(labels.limit_per_grade(MAX_LABELS_PER_GRADE))
    predicted = predict_grades(probe.sample_embeddings, head)
    return np.bincount(predicted, minlength=len(SCALE)) / len(predicted)


def _create_probe(result: Result, labels: Labels, hazard: Hazard) -> tuple[LinearProbe, Labels]:
    """Return the probe, and the labels that have an embedding, with `rows` indexing the embeddings."""
    buildings = read_graded_buildings(result.path)
    label_fids = result.fids[labels.rows]
    rows = np.searchsorted(buildings.fids, label_fids).clip(max=len(buildings) - 1)
    has_embedding = buildings.fids[rows] == label_fids
    if not has_embedding.any():
        raise InputError(
            f"All {len(labels):,} labels are on buildings that were digitised or are not assessed. Label "
            "buildings that the model graded."
        )
    # The result's latest head may have been fitted to these labels already, which would count them twice.
    head = result.metadata.values.get("assessed_head")
    probe = LinearProbe(buildings.embeddings, None if head is None else np.array(head), hazard.profile)
    return probe, replace(labels, rows=rows)[has_embedding]
