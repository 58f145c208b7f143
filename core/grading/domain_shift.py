"""The distance between a scene's embeddings and a model's reference embeddings from its training data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ..array_types import Array
from ..inference.embeddings import EMBEDDING_DTYPE, EMBEDDING_WIDTH, FEATURE_COUNT
from .arrow_schema import EMBEDDING_FIELD

REFERENCES_PER_SCENE = 96
MAX_REFERENCE_COUNT = 4096
MAX_COMPARED_EMBEDDINGS = 2000
MIN_BUILDING_COUNT = 10


def add_reference_embeddings(references: Array | None, embeddings: Array) -> Array:
    """Return `references`, (count, FEATURE_COUNT), extended by a sample of one scene's `embeddings`.

    Beyond MAX_REFERENCE_COUNT, the oldest rows are dropped.
    """
    rows = np.random.default_rng(0).permutation(len(embeddings))[:REFERENCES_PER_SCENE]
    sample = embeddings[rows, -FEATURE_COUNT:]
    extended = sample if references is None else np.vstack([references, sample])
    return extended[-MAX_REFERENCE_COUNT:].astype(EMBEDDING_DTYPE)


def compute_domain_shift(references: Array | None, embeddings: Array) -> float | None:
    """Return the median cosine distance from each of `embeddings` to the nearest of `references`.

    Returns None if either has fewer than MIN_BUILDING_COUNT rows.
    """
    if references is None or min(len(embeddings), len(references)) < MIN_BUILDING_COUNT:
        return None
    reference_features = references.astype(np.float32)
    mean, deviation = reference_features.mean(0), reference_features.std(0) + 1e-3

    def normalize_features(features: Array) -> Array:
        standardized = (features - mean) / deviation
        return standardized / np.maximum(np.linalg.norm(standardized, axis=1, keepdims=True), 1e-6)

    scene_features = embeddings[:: 1 + len(embeddings) // MAX_COMPARED_EMBEDDINGS, -FEATURE_COUNT:]
    similarities = normalize_features(scene_features) @ normalize_features(reference_features).T
    return round(float(np.median(1 - similarities.max(1))), 2)


class EmbeddingSampler:
    """Collects a systematic sample of at most MAX_COMPARED_EMBEDDINGS from a stream of building tables."""

    def __init__(self) -> None:
        self._sample: list[bytes] = []
        self._row_count, self._stride = 0, 1

    def sample_rows(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield `tables` unchanged, and sample their embeddings."""
        for table in tables:
            embeddings = table[EMBEDDING_FIELD.name].drop_null().to_pylist()
            self._sample += embeddings[-self._row_count % self._stride :: self._stride]
            self._row_count += len(embeddings)
            while len(self._sample) > MAX_COMPARED_EMBEDDINGS:
                self._sample, self._stride = self._sample[::2], 2 * self._stride
            yield table

    @property
    def embeddings(self) -> Array:
        """The sample, (count, EMBEDDING_WIDTH)."""
        return np.frombuffer(b"".join(self._sample), EMBEDDING_DTYPE).reshape(-1, EMBEDDING_WIDTH)
