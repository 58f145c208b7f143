"""Standardising the encoder features of building embeddings within one scene."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..array_types import Array
from ..domain.grades import SCALE
from ..inference.embeddings import LEVEL_WIDTH


@dataclass(frozen=True)
class FeatureScaler:
    """Centres features, and scales them to a mean squared norm of 1, shared equally by the encoder levels."""

    mean: Array  # (FEATURE_COUNT,)
    scale: Array  # (FEATURE_COUNT,)

    @classmethod
    def fit(cls, embeddings: Array) -> FeatureScaler:
        """Estimate the mean and scale from (buildings, EMBEDDING_WIDTH) embeddings."""
        features = embeddings[:, len(SCALE) :].astype(float)
        level_variances = features.var(0).reshape(-1, LEVEL_WIDTH).sum(1)
        level_scales = 1 / np.sqrt(len(level_variances) * level_variances + 1e-3)
        return cls(features.mean(0), np.repeat(level_scales, LEVEL_WIDTH))

    def transform(self, embeddings: Array) -> Array:
        """Map (buildings, EMBEDDING_WIDTH) embeddings to (buildings, FEATURE_COUNT) scaled features."""
        return (embeddings[:, len(SCALE) :] - self.mean) * self.scale

    def compute_unit_features(self, embeddings: Array) -> Array:
        """Like `transform`, but float32 with unit norm, so that dot products are cosine similarities."""
        features = self.transform(embeddings).astype(np.float32)
        return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)
