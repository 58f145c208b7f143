"""Which buildings can be assessed, and the reason for each that cannot."""

from __future__ import annotations

import numpy as np

from ..array_types import Array, Mask
from ..domain.grades import Reason
from .zonal_statistics import Statistic, ZonalStatistics

MIN_VISIBLE_FRACTION = 0.5
VACANT_THRESHOLD = 0.99  # Mean probability above which a supplied footprint holds no pre-event building.


def select_visible_buildings(statistics: ZonalStatistics) -> Mask:
    """Return whether at least one pixel, and MIN_VISIBLE_FRACTION, of each building is visible."""
    return statistics.visible_count >= np.maximum(MIN_VISIBLE_FRACTION * statistics.pixel_count, 1)


def find_unassessed_reasons(statistics: ZonalStatistics, is_outside: Mask) -> tuple[Mask, Array]:
    """Return whether each building is assessable, and its `Reason` (None if it is assessable).

    `is_outside` marks the buildings that are outside the overlap of the images.
    """
    pixel_count, visible_count = statistics.pixel_count, statistics.visible_count
    cloud_count = statistics[Statistic.CLOUD_COUNT]
    nodata_count = pixel_count - visible_count - cloud_count
    is_visible = select_visible_buildings(statistics)
    is_vacant = is_visible & (statistics[Statistic.VACANT_PROBABILITY] > VACANT_THRESHOLD * visible_count)
    reasons = np.select(
        [is_vacant, is_outside, pixel_count == 0, cloud_count > nodata_count],
        [Reason.NO_BUILDING, Reason.OUTSIDE, Reason.TOO_SMALL, Reason.CLOUD],
        Reason.NO_DATA,
    ).astype(object)
    is_assessable = is_visible & ~is_vacant
    reasons[is_assessable] = None
    return is_assessable, reasons
