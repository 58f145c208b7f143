"""The columns of the zone summary: counts, areas, estimates and status."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..array_types import Array
from ..domain.grades import NOT_ASSESSED
from ..domain.rounding import round_percent
from ..domain.schema import Field
from ..results.reader import Result
from ..store.totals import Totals
from .zone_estimates import create_estimate_columns, estimate_by_zone
from .zones import Zones

DAMAGED_COLUMN = "damaged_or_destroyed"
NOT_ANALYSED = "Not analysed"
NOT_ANALYSED_HEADLINE = "This zone was not analysed. Nothing is known about damage in it."
MIN_PCT_ANALYSED = 1  # Below this, a zone with no assessed building only touches the analysed area.
COMPLETE_PCT_ANALYSED = 99
FRACTION_DECIMALS = 4  # Smaller differences in an analysed fraction are reprojection error.


def compute_zone_columns(
    result: Result, zones: Zones, row_count: int, has_headline: bool
) -> dict[str, pa.Array]:
    """Return the columns for each zone, and for the buildings outside all zones if `row_count` includes them.

    A zone that was not analysed has NULL counts. It keeps `buildings` and `not_assessed` if it has buildings.
    With `has_headline`, the column `headline` states each zone's totals in the words of the result's.
    """
    totals, zone_indices = result.totals(), zones.membership
    counts = result.sum_by_grade(None, zone_indices, row_count)
    areas = result.sum_by_grade(result.areas_m2, zone_indices, row_count).round()
    reviewed = result.sum_by_grade(result.reviewed(), zone_indices, row_count).astype(int)
    names = [grade.name for grade in result.grades]
    damaged = counts[:, [grade.damaged for grade in result.grades]].sum(1)
    is_assessed = np.array([grade != NOT_ASSESSED for grade in result.grades])
    building_counts, assessed = counts.sum(1), counts[:, is_assessed].sum(1)
    unreviewed = assessed - reviewed[:, is_assessed].sum(1)
    fractions = zones.analysed_fractions.round(FRACTION_DECIMALS).tolist()
    pct_analysed = np.array([*map(round_percent, fractions), np.nan])[:row_count]
    not_analysed = (assessed == 0) & ((building_counts > 0) | (pct_analysed < MIN_PCT_ANALYSED))
    no_buildings = not_analysed & (building_counts == 0)

    def mask_column(values: Array, name: str = "") -> pa.Array:
        return pa.array(values, mask=no_buildings if name == NOT_ASSESSED.name else not_analysed)

    def create_zone_totals(index: int) -> Totals:
        # A result that omits part of a zone has no rows there, so the zone's counts are lower bounds.
        at_least = (
            pct_analysed[index] < COMPLETE_PCT_ANALYSED
            or result.metadata.values.get("at_least")
            or (totals.at_least and pct_analysed[index] != 100)
        )
        sampled = {
            f"{name}_estimate": estimate
            for name, column in estimates.items()
            if (estimate := column[index]) and estimate.sampled > estimate.nonresponse
        }
        return Totals(
            dict(zip(names, counts[index].tolist())),
            int(reviewed[index].sum()),
            at_least=bool(at_least),
            unlearnt_hazard=totals.unlearnt_hazard,
            unreviewed=int(unreviewed[index]),
            damaged_estimate=sampled.get("damaged_estimate"),
            destroyed_estimate=sampled.get("destroyed_estimate"),
            warnings=totals.warnings,
        )

    estimates = estimate_by_zone(result, totals, zone_indices, reviewed, unreviewed)
    zone_totals = [None if not_analysed[index] else create_zone_totals(index) for index in range(row_count)]
    text_columns = {"status": list(map(_format_status, zone_totals))}
    if totals.warnings:
        text_columns["warnings"] = [" ".join(totals.warnings)] * row_count
    if has_headline:
        text_columns["headline"] = [
            zone.headline() if zone else NOT_ANALYSED_HEADLINE for zone in zone_totals
        ]
    return {
        "buildings": pa.array(building_counts, mask=no_buildings),
        "assessed": mask_column(assessed),
        DAMAGED_COLUMN: mask_column(damaged),
        "pct_damaged": pa.array(
            np.fromiter(map(round_percent, damaged.tolist(), assessed.tolist()), float), mask=assessed == 0
        ),
        "pct_analysed": pa.array(pct_analysed, mask=np.isnan(pct_analysed)),
        **{name: mask_column(column, name) for name, column in zip(names, counts.T)},
        **{f"{name}_m2": mask_column(column, name) for name, column in zip(names, areas.T)},
        **create_estimate_columns(estimates),
        Field.REVIEWED: pa.array(reviewed.sum(1), mask=no_buildings),
        **{name: pa.array(texts, pa.string()) for name, texts in text_columns.items()},
    }


def _format_status(totals: Totals | None) -> str:
    if totals is None:
        return NOT_ANALYSED
    return f"at least; {totals.format_status()}" if totals.at_least else totals.format_status()
