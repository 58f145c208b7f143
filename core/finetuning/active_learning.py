"""Active learning: select training samples that are both uncertain and diverse."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..array_types import Array, Mask
from ..protocol.messages import MessageCallback, SelectedBuildings
from ..protocol.options import ChooseOptions
from ..results.embeddings import read_graded_buildings
from ..store.queries import read_building_states
from .feature_scaler import FeatureScaler

MAX_CANDIDATE_COUNT = 2500
MAX_REVIEWED_COUNT = 5000
MIN_UNCERTAINTY = 0.2  # A model is overconfident on a new hazard, so every building keeps some weight.


def select_training_samples(options: ChooseOptions, emit_message: MessageCallback) -> SelectedBuildings:
    """Return the fids of `options.count` unreviewed buildings, the most informative first.

    With `options.false_detections`, the likeliest false detections come first instead.
    """
    if options.false_detections:
        from .false_detections import select_false_detections  # Imports scikit-learn.

        return SelectedBuildings(select_false_detections(options))
    buildings = read_graded_buildings(Path(options.result))
    states_by_fid = read_building_states(Path(options.result))
    states = [states_by_fid[fid] for fid in buildings.fids.tolist()]
    confidence = np.array([state.confidence or 0.0 for state in states])
    is_reviewed = np.array([state.reviewed for state in states]) | np.isin(buildings.fids, options.reviewed)
    rows = select_uncertain_diverse(buildings.embeddings, confidence, is_reviewed, options.count)
    return SelectedBuildings(buildings.fids[rows].tolist())


def select_uncertain_diverse(
    embeddings: Array, confidence: Array, is_reviewed: Mask, count: int, seed: int = 0
) -> list[int]:
    """Select up to `count` unreviewed rows by greedy, uncertainty-weighted facility location.

    Args:
        embeddings: (buildings, EMBEDDING_WIDTH).
        confidence: (buildings,), from 0 to 1.
        is_reviewed: (buildings,). Reviewed buildings count as already selected.
        count: The maximum number of rows to return.
        seed: Seeds the subsampling of a large scene, which is weighted by uncertainty.
    """
    uncertainty = MIN_UNCERTAINTY + 1 - confidence
    rows = np.argsort(np.random.default_rng(seed).exponential(size=len(uncertainty)) / uncertainty)
    reviewed_rows = rows[is_reviewed[rows]][:MAX_REVIEWED_COUNT]
    candidate_rows = rows[~is_reviewed[rows]][:MAX_CANDIDATE_COUNT]
    if not len(candidate_rows):
        return []
    scaler = FeatureScaler.fit(embeddings[candidate_rows])
    candidates = scaler.compute_unit_features(embeddings[candidate_rows])
    reviewed = scaler.compute_unit_features(embeddings[reviewed_rows])
    similarity = (candidates @ candidates.T).clip(0) ** 2
    coverage = ((candidates @ reviewed.T).clip(0) ** 2).max(1, initial=0)
    weights = uncertainty[candidate_rows].astype(np.float32)
    selected: list[int] = []
    for _ in range(min(count, len(candidate_rows))):
        gains = weights * (np.maximum(similarity - coverage, 0) @ weights)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarity[selected[-1]])
    return candidate_rows[selected].tolist()
