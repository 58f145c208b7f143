"""A building's embedding: its logits, followed by the mean of the post-event feature maps over it.

Embeddings are stored in the result, so that fine-tuning on reviews needs neither the imagery nor torch.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..array_types import Array
from ..domain.grades import SCALE

STRIDES_PX = (4, 8, 16)  # Of the encoder's first three feature maps.
LEVEL_WIDTH = 96
FEATURE_COUNT = len(STRIDES_PX) * LEVEL_WIDTH
EMBEDDING_DTYPE = np.dtype("<f2")
EMBEDDING_WIDTH = len(SCALE) + FEATURE_COUNT
HEAD_SHAPE = EMBEDDING_WIDTH + 1, len(SCALE)  # The last row is the bias.


def pool_features(
    feature_maps: Sequence[Array],
    building_indices: Array,
    pixels: tuple[Array, Array],
    weights: Array,
    building_count: int,
) -> Array:
    """Return each building's weighted sum of features, (building_count, FEATURE_COUNT).

    `feature_maps` are (height, width, channels), at STRIDES_PX. `pixels` holds row and column indices;
    `building_indices` and `weights` have one value for each of those pixels.
    """
    sums = np.zeros((building_count, len(STRIDES_PX), LEVEL_WIDTH), np.float32)
    rows, columns = pixels
    for level, (feature_map, stride) in enumerate(zip(feature_maps, STRIDES_PX)):
        height, width, channel_count = feature_map.shape
        cell_indices = rows // stride * width + columns // stride
        pooling = sparse.csr_array(
            (weights, (building_indices, cell_indices)), (building_count, height * width)
        )
        pooled = pooling @ feature_map.reshape(-1, channel_count)
        # Signed feature hashing to LEVEL_WIDTH channels approximately preserves distances between buildings.
        for block_index, start in enumerate(range(0, channel_count, LEVEL_WIDTH)):
            block = pooled[:, start : start + LEVEL_WIDTH]
            sums[:, level, : block.shape[1]] += (-1) ** block_index * block
    return sums.reshape(building_count, FEATURE_COUNT)


def create_identity_head() -> Array:
    """Return the linear head, of HEAD_SHAPE, that outputs the network's logits unchanged."""
    return np.eye(*HEAD_SHAPE)


def compute_logits(embeddings: Array, head: Array | None) -> Array:
    """Return (count, 4) logits of (count, EMBEDDING_WIDTH) `embeddings`. `head` of None is the identity."""
    if head is None:
        return embeddings[:, : len(SCALE)].astype(float)
    weights, bias = head[:-1], head[-1]
    return np.asarray(embeddings.astype(np.float32) @ weights.astype(np.float32) + bias, float)
