"""Per-building sums of pixel values.

The sums are additive, so a building that spans several tiles gets the same grade as it would in one tile.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from ..array_types import Array, Mask
from ..domain.grades import SCALE
from ..inference.embeddings import EMBEDDING_WIDTH, pool_features

if TYPE_CHECKING:
    from ..inference.predictor import TilePrediction


class Statistic(IntEnum):
    """The scalar fields of `ZonalStatistics`. The value is the column index."""

    # Summed over all of a building's pixels.
    PIXEL_COUNT = 0
    CLOUD_COUNT = 1
    DETECTION_SCORE = 2
    UNSCORED_COUNT = 3  # In a component of the change network's mask that no instance covers.
    PRE_ONLY_COUNT = 4  # In a pre-event instance with no post-event match.
    POST_ONLY_COUNT = 5  # In a post-event instance with no pre-event match.
    # Summed over its visible pixels.
    VISIBLE_COUNT = 6
    DAY_INDEX = 7
    SSIM = 8
    BUILDING_COUNT = 9  # Pixels in the change network's building mask.
    TOP_PROBABILITY = 10  # Probability of the most likely grade, over that mask.
    DAMAGED_COUNT = 11  # Pixels of that mask whose most likely grade is a damaged one.
    VACANT_PROBABILITY = 12  # Probability of no pre-event building nearby. Only for supplied footprints.


EMBEDDING_COLUMNS = slice(len(Statistic), len(Statistic) + EMBEDDING_WIDTH)
FEATURE_COLUMNS = slice(EMBEDDING_COLUMNS.start + len(SCALE), EMBEDDING_COLUMNS.stop)
STATISTICS_WIDTH = EMBEDDING_COLUMNS.stop

IS_DAMAGED = np.array([grade.damaged for grade in SCALE])

type PixelMaps = dict[Statistic, Array]  # The (height, width) values to sum into each field.


@dataclass(frozen=True)
class ZonalStatistics:
    """Named access to a matrix of sums. `statistics[Statistic.SSIM]` is a view with one value a building."""

    matrix: Array  # (building count, STATISTICS_WIDTH)

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, statistic: Statistic) -> Array:
        return self.matrix[:, statistic]

    @property
    def pixel_count(self) -> Array:
        return self[Statistic.PIXEL_COUNT]

    @property
    def visible_count(self) -> Array:
        return self[Statistic.VISIBLE_COUNT]

    @property
    def is_scored(self) -> Mask:
        """Whether each building has a detection score: most of its pixels belong to a segmented instance."""
        return 2 * self[Statistic.UNSCORED_COUNT] < self.pixel_count

    def select_rows(self, rows: Array) -> ZonalStatistics:
        """Return the statistics of the buildings in `rows`, an index array or a mask."""
        return ZonalStatistics(self.matrix[rows])

    def compute_mean(self, statistic: Statistic) -> Array:
        """Return each building's mean of `statistic` over its summed pixels, or 0 if there are none."""
        count = self.pixel_count if statistic < Statistic.VISIBLE_COUNT else self.visible_count
        return self[statistic] / np.maximum(count, 1)

    def compute_mean_embeddings(self) -> Array:
        """Return the mean logits and features over visible pixels, (building count, EMBEDDING_WIDTH)."""
        return self.matrix[:, EMBEDDING_COLUMNS] / np.maximum(self.visible_count, 1)[:, None]


def compute_zonal_statistics(
    prediction: TilePrediction,
    building_indices: Array,
    pixels: tuple[Array, Array],
    building_count: int,
    pixel_maps: PixelMaps | None = None,
) -> ZonalStatistics:
    """Sum `prediction` and `pixel_maps` over `pixels` (row and column indices) into `building_count` rows.

    `building_indices` holds each pixel's row. If `pixel_maps` has BUILDING_COUNT, then TOP_PROBABILITY and
    DAMAGED_COUNT are computed too.
    """
    sums = np.zeros((building_count, STATISTICS_WIDTH))
    if not len(building_indices):
        return ZonalStatistics(sums)
    flat_indices = pixels[0] * prediction.cloud.shape[1] + pixels[1]
    cloud = prediction.cloud.take(flat_indices)
    visible = prediction.has_data.take(flat_indices) & ~cloud
    logits = prediction.logits.reshape(len(SCALE), -1).take(flat_indices, 1)
    columns: dict[int, Array] = {
        Statistic.PIXEL_COUNT: np.ones(len(flat_indices), np.float32),
        Statistic.CLOUD_COUNT: cloud,
        Statistic.VISIBLE_COUNT: visible,
    }
    columns |= dict(enumerate(logits, EMBEDDING_COLUMNS.start))
    columns |= {statistic: values.take(flat_indices) for statistic, values in (pixel_maps or {}).items()}
    if prediction.day_index.any():
        columns[Statistic.DAY_INDEX] = prediction.day_index.take(flat_indices)
    if Statistic.BUILDING_COUNT in columns:
        top_probability, is_damaged = _classify_pixels(logits, prediction.has_three_grades)
        columns[Statistic.TOP_PROBABILITY] = top_probability * columns[Statistic.BUILDING_COUNT]
        columns[Statistic.DAMAGED_COUNT] = is_damaged * columns[Statistic.BUILDING_COUNT]

    # Consecutive pixels mostly belong to one building, so reducing the runs first is several times faster.
    run_starts = np.flatnonzero(np.append(True, building_indices[1:] != building_indices[:-1]))
    is_all_visible = visible.all()
    for column, values in columns.items():
        counted = values if column < Statistic.VISIBLE_COUNT or is_all_visible else values * visible
        run_sums = np.add.reduceat(counted.astype(np.float32, copy=False), run_starts)
        sums[:, column] = np.bincount(building_indices[run_starts], run_sums, building_count)
    sums[:, FEATURE_COLUMNS] = pool_features(
        prediction.feature_maps, building_indices, pixels, visible.astype(np.float32), building_count
    )
    return ZonalStatistics(sums)


def _classify_pixels(logits: Array, has_three_grades: bool) -> tuple[Array, Array]:
    """Return the probability of each pixel's most likely grade, and whether that grade is a damaged one."""
    odds = np.exp(logits - logits.max(0))
    intact = odds[0] + odds[1] if has_three_grades else np.maximum(odds[0], odds[1])
    damaged = np.maximum(odds[2], odds[3])
    return np.maximum(intact, damaged) / odds.sum(0), damaged > intact
