"""Each zone's estimates, from its own part of the random sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import shapely

from ..array_types import Array
from ..domain.edits import UNSAVED_LOG, Row
from ..domain.grades import NOT_ASSESSED
from ..domain.schema import Field
from ..results.reader import Result
from ..sampling.damage_estimate import (
    DAMAGED_GRADES,
    DESTROYED_GRADES,
    Draw,
    Estimate,
    estimate_count,
    has_grade,
)
from ..store.totals import Totals, select_draws
from ..vector.geometry import compute_anchor_points

ZONE_INDEX = "zone_index"  # The key that `_locate_entries` adds to a log entry.

type ZoneEstimates = dict[str, list[Estimate | None]]  # For each zone, under "damaged" and "destroyed".


def estimate_by_zone(
    result: Result, totals: Totals, zone_indices: Array, reviewed: Array, unreviewed: Array
) -> ZoneEstimates:
    """Return each zone's estimates and 95% intervals, from its own part of the random sample.

    `reviewed` has shape (zone_count, grade_count). A zone with no sampled response has a NULL estimate, and
    an interval that spans all of its unreviewed buildings. A zone with no assessed building has neither.
    """
    if not totals.damaged_estimate:
        return {}
    log = _locate_entries(result, zone_indices)
    draws = select_draws(result.metadata, result.state_counts, log)
    is_assessed = np.array([grade != NOT_ASSESSED for grade in result.grades])
    model_graded = np.isin(
        result[Field.MODEL_GRADE], [grade.name for grade in result.grades if grade != NOT_ASSESSED]
    )
    undetermined = result.sum_by_grade(model_graded, zone_indices, len(reviewed))[:, ~is_assessed].sum(1)
    assessed = reviewed[:, is_assessed].sum(1) + unreviewed
    sampled_zones = {entry.get(ZONE_INDEX) for draw in draws for entry in draw.reviews}

    def estimate_grades(grades: Collection[str]) -> list[Estimate | None]:
        known_counts = [_count_known(log, draw, grades) for draw in draws]
        confirmed = reviewed[:, [grade.name in grades for grade in result.grades]].sum(1).tolist()

        def estimate_zone(index: int) -> Estimate | None:
            if index not in sampled_zones:
                maximum = confirmed[index] + int(unreviewed[index] + undetermined[index])
                return Estimate(confirmed[index], confirmed[index], maximum, 0, int(unreviewed[index]))
            return estimate_count(
                draws,
                [counts[index] for counts in known_counts],
                grades,
                confirmed=confirmed[index],
                unreviewed=int(unreviewed[index]),
                undetermined=int(undetermined[index]),
                in_domain=lambda entry: entry.get(ZONE_INDEX) == index,
            )

        return [estimate_zone(index) if count else None for index, count in enumerate(assessed)]

    return {"damaged": estimate_grades(DAMAGED_GRADES), "destroyed": estimate_grades(DESTROYED_GRADES)}


def create_estimate_columns(zone_estimates: ZoneEstimates) -> dict[str, pa.Array]:
    """Return the estimate, low and high columns of each total, and the sample size of each zone."""
    columns = {}
    for prefix, estimates in zone_estimates.items():
        columns[f"{prefix}_estimate"] = list(map(_get_point_estimate, estimates))
        columns[f"{prefix}_low"] = [estimate.low if estimate else None for estimate in estimates]
        columns[f"{prefix}_high"] = [estimate.high if estimate else None for estimate in estimates]
    if estimates := zone_estimates.get("damaged", []):
        columns["sampled"] = [estimate.sampled if estimate else None for estimate in estimates]
    return {name: pa.array(values, pa.int64()) for name, values in columns.items()}


def _get_point_estimate(estimate: Estimate | None) -> int | None:
    if estimate and (estimate.sampled > estimate.nonresponse or estimate.low == estimate.high):
        return estimate.value
    return None


def _locate_entries(result: Result, zone_indices: Array) -> list[Row]:
    """Return the review log, with the zone of each entry's nearest building under `ZONE_INDEX`."""
    log = [*result.log().to_pylist(), *map(dict, result.metadata.values.get(UNSAVED_LOG, ()))]
    points = compute_anchor_points(shapely.from_wkb([entry[Field.GEOMETRY] for entry in log]))
    entry_indices, building_indices = shapely.STRtree(result.anchors).query_nearest(points, all_matches=False)
    for entry_index, zone_index in zip(entry_indices, zone_indices[building_indices].tolist()):
        log[entry_index][ZONE_INDEX] = zone_index
    return log


def _count_known(log: Sequence[Row], draw: Draw, grades: Collection[str]) -> Counter[int | None]:
    """Count, by zone index, the buildings that were reviewed as one of `grades` before `draw`."""
    latest = {(entry[Field.BUILDING_ID], entry.get(ZONE_INDEX)): entry for entry in log[: draw.start]}
    return Counter(zone_index for (_, zone_index), entry in latest.items() if has_grade(entry, grades))
