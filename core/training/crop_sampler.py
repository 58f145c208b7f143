"""Sampling the position of the next training crop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..array_types import Array
from ..datasets.reader import DAMAGED_CODES, Code, LabelledTile

POINT_SPACING_M = 5.0
MIN_WEIGHT = 1e-9  # Keeps the probabilities defined when every loaded event has weight 0.

# Without a recipe, an event's weight is the square root of its built area times a factor for its label type.
# Each pair of factors is for single images and for pairs.
PAIR_WEIGHTS = (0.6, 5.0)
OUTLINE_WEIGHTS = (3.0, 2.2)
MASK_WEIGHTS = (1.0, 0.7)
POST_ONLY_WEIGHTS = (2.4, 1.2)

# Within an event, crops centre on: any labelled ground, any building, a minor one, a damaged one.
TARGET_FRACTIONS = (0.3, 0.36, 0.11, 0.23)


class CropSampler:
    """Draws an event by its weight, then a labelled point by TARGET_FRACTIONS."""

    def __init__(self, tiles: Sequence[LabelledTile]) -> None:
        self.tiles = tiles
        by_event = defaultdict(list)
        for index, tile in enumerate(tiles):
            by_event[tile.files.event].append(_list_labelled_points(index, tile))
        self.pools: list[Array] = []
        weights = []
        for parts in by_event.values():
            points = np.concatenate(parts)
            codes = points[:, 3]
            building_points = points[codes != Code.BACKGROUND]
            config = tiles[points[0, 0]].files.config if len(points) else None
            if config and config.pair_weight is not None:
                event_weights = np.array([config.single_weight, config.pair_weight])
                building_points = building_points if len(building_points) else points
            elif len(building_points):
                label_weights = np.mean(
                    [_get_label_weights(tiles[index]) for index in np.unique(building_points[:, 0])], 0
                )
                event_weights = label_weights * len(building_points) ** 0.5
            else:
                continue
            pools = [
                points,
                building_points,
                points[codes == Code.MINOR],
                points[np.isin(codes, DAMAGED_CODES)],
            ]
            self.pools += [pool if len(pool) else building_points for pool in pools]
            weights += [event_weights * fraction + MIN_WEIGHT for fraction in TARGET_FRACTIONS]
        if not weights:  # All buildings fall between the lattice's points.
            self.pools, weights = [np.zeros((1, 4), int)], [np.ones(2)]
        self.probabilities = (np.array(weights) / np.sum(weights, 0)).T

    def draw(self, rng: np.random.Generator, paired: bool) -> tuple[LabelledTile, Array]:
        """Return a tile, and a point (column, row) in it."""
        pool = self.pools[rng.choice(len(self.pools), p=self.probabilities[int(paired)])]
        point = pool[rng.integers(len(pool))]
        return self.tiles[point[0]], point[1:3]


def _list_labelled_points(index: int, tile: LabelledTile) -> Array:
    """Rows of (tile, column, row, code), on a lattice."""
    step = max(1, round(POINT_SPACING_M / tile.pixel_m))
    codes = tile.codes[::step, ::step]
    rows, columns = np.nonzero(codes != Code.UNLABELLED)
    return np.column_stack([np.full_like(rows, index), columns * step, rows * step, codes[rows, columns]])


def _get_label_weights(tile: LabelledTile) -> tuple[float, float]:
    if tile.post is not None:
        return POST_ONLY_WEIGHTS if tile.pre is None else PAIR_WEIGHTS
    return OUTLINE_WEIGHTS if tile.files.outlines else MASK_WEIGHTS
