"""Ranking likely false detections, by a classifier fitted to the detections that an analyst deleted."""

from __future__ import annotations

import numpy as np
from sklearn.linear_model import LogisticRegression

from ..array_types import Array
from ..domain.edits import Action
from ..domain.schema import Field, Layer
from ..errors import InputError
from ..inference.embeddings import EMBEDDING_DTYPE
from ..protocol.options import ChooseOptions
from ..results.embeddings import read_graded_buildings
from ..results.reader import Result, read_result
from ..store.queries import iterate_embeddings, list_reshaped_ids, read_rows
from .blas_threads import limit_blas_threads
from .feature_scaler import FeatureScaler

MAX_NEGATIVE_COUNT = 3000
L2_PENALTY = 3.0
DETECTION_SCORE_WEIGHT = 0.5  # Relative to the classifier's logit, with both standardised.
CHUNK_SIZE = 20_000


def select_false_detections(options: ChooseOptions) -> list[int]:
    """Return up to `options.count` fids of detections, the most likely to be false first.

    Reviewed, digitised, reshaped and supplied buildings are never returned. Nothing is deleted.

    Raises:
        InputError: No detected building has been deleted.
    """
    result = read_result(options.result)
    buildings = read_graded_buildings(result.path)
    deleted_embeddings = _read_deleted_embeddings(result)
    if not len(deleted_embeddings):
        raise InputError(
            f"No detection of {result.path} has been deleted. Mark a few as not a building first, so that "
            "similar ones can be found."
        )
    fids, embeddings = buildings.fids, buildings.embeddings
    rows = np.searchsorted(result.fids, fids)
    is_candidate = (
        np.isfinite(result[Field.DETECTION_SCORE][rows].astype(float))
        & ~result.reviewed()[rows]
        & ~np.isin(fids, options.reviewed)
        & ~np.isin(buildings.building_ids, list_reshaped_ids(result.path))
    )
    if not is_candidate.any():
        return []
    scores = score_false_detections(embeddings, result.scores()[rows], deleted_embeddings)
    order = np.argsort(-scores[is_candidate], kind="stable")
    return fids[is_candidate][order[: options.count]].tolist()


@limit_blas_threads()
def score_false_detections(embeddings: Array, detection_scores: Array, deleted_embeddings: Array) -> Array:
    """Return (buildings,) ranking scores, higher for a likelier false detection. They are not probabilities.

    This is positive-unlabelled learning: the remaining buildings, most of which are real, are the negatives.

    Args:
        embeddings: (buildings, EMBEDDING_WIDTH), of the remaining buildings.
        detection_scores: (buildings,), from 0 to 1.
        deleted_embeddings: (deletions, EMBEDDING_WIDTH).
    """
    negatives = embeddings[np.random.default_rng(0).permutation(len(embeddings))[:MAX_NEGATIVE_COUNT]]
    training = np.concatenate([negatives, deleted_embeddings])
    scaler = FeatureScaler.fit(training)
    classifier = LogisticRegression(alpha=L2_PENALTY, class_weight="balanced", max_iter=1000)
    classifier.fit(scaler.transform(training), np.arange(len(training)) >= len(negatives))
    chunks = np.split(embeddings, range(CHUNK_SIZE, len(embeddings), CHUNK_SIZE))
    logits = np.concatenate([classifier.decision_function(scaler.transform(chunk)) for chunk in chunks])
    return _standardize(logits) - DETECTION_SCORE_WEIGHT * _standardize(detection_scores)


def _standardize(values: Array) -> Array:
    return (values - values.mean()) / (values.std() + 1e-9)


def _read_deleted_embeddings(result: Result) -> Array:
    """Read the embeddings of deleted buildings. A row of `features` outlives its building."""
    log = read_rows(result.path, Layer.REVIEWS, ["action", Field.BUILDING_ID])
    deleted_ids = {entry[Field.BUILDING_ID] for entry in log if entry["action"] == Action.DELETED}
    deleted_ids -= {None, *result.table[Field.BUILDING_ID].to_pylist()}
    contents = iterate_embeddings(result.path, sorted(deleted_ids))
    return np.array([np.frombuffer(content, EMBEDDING_DTYPE) for content in contents if content])
