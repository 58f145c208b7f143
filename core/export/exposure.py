"""The people, facilities and flooding of a result, as columns and sentences for the products."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..array_types import Array, Mask
from ..domain.grades import GRADE_BY_NAME, NOT_ASSESSED
from ..domain.uris import get_file_name, parse_source
from ..errors import InputError
from ..protocol.messages import MessageCallback
from ..protocol.options import SummarizeOptions
from ..results.reader import Result
from ..vector.reader import get_layer_path
from .facilities import Facilities, grade_facilities
from .flood_extent import compute_flooded
from .population import GHSL_SOURCE, Population, compute_population

PEOPLE, PEOPLE_AFFECTED, FLOODED = "people", "people_affected", "flooded"
FACILITIES_DAMAGED = "facilities_damaged"
MAX_LISTED_TYPES = 8


@dataclass(frozen=True)
class Exposure:
    """What --population, --facilities and --flood-extent add. It is false if none of them was given."""

    is_damaged: Mask  # (buildings,)
    is_assessed: Mask  # (buildings,)
    population: Population | None
    graded_facilities: Facilities | None
    flooded: pa.BooleanArray | None  # (buildings,) NULL where the flood raster has no data.
    source_names: dict[str, str]  # By the label of the provenance item.

    def __bool__(self) -> bool:
        return bool(self.source_names)

    @property
    def people(self) -> Array | None:
        """The modelled residents, shape (buildings,), with NaN where they are unknown."""
        return self.population.people if self.population else None

    @property
    def facilities(self) -> pa.Table | None:
        """The facilities that are damaged or not assessed."""
        return self.graded_facilities.list_affected() if self.graded_facilities else None

    @property
    def facility_building_indexes(self) -> Array | None:
        """The building of each row of the facility layer, or -1."""
        return self.graded_facilities.building_indexes if self.graded_facilities else None

    def create_building_columns(self) -> dict[str, pa.Array]:
        """Return the added fields, each of shape (buildings,)."""
        columns = {}
        if self.population:
            columns[PEOPLE] = pa.array(self.population.people.round(3), from_pandas=True)
            columns[PEOPLE_AFFECTED] = pa.array(
                self._compute_affected(self.population).round(3), from_pandas=True
            )
        if self.flooded is not None:
            columns[FLOODED] = self.flooded
        return columns

    def create_zone_columns(self, membership: Array, row_count: int) -> dict[str, pa.Array]:
        """Return the sums for `row_count` zones, given each building's zone index, shape (buildings,).

        A sum is NULL if no building of the zone has a value.
        """

        def sum_by_zone(values: Array) -> pa.Array:
            is_known = ~np.isnan(values)
            sums = np.bincount(membership[is_known], values[is_known], row_count)
            has_value = np.bincount(membership[is_known], minlength=row_count) > 0
            return pa.array(sums.round().astype(np.int64), mask=~has_value)

        columns = {}
        if self.population:
            columns[PEOPLE_AFFECTED] = sum_by_zone(self._compute_affected(self.population))
        if self.flooded is not None:
            columns[FLOODED] = sum_by_zone(self.flooded.cast(pa.float64()).to_numpy(zero_copy_only=False))
        if facilities := self.graded_facilities:
            counts = np.bincount(
                facilities.building_indexes[facilities.is_damaged], minlength=len(membership)
            )
            columns[FACILITIES_DAMAGED] = sum_by_zone(np.where(self.is_assessed, counts, np.nan))
        return columns

    def create_summary_items(self) -> dict[str, str]:
        """Return one sentence for each input, by its label."""
        items = {}
        if self.population:
            items["People affected (modelled)"] = self._describe_population(self.population)
        if self.graded_facilities:
            items["Facilities"] = _describe_facilities(self.graded_facilities)
        if self.flooded is not None:
            items["Flooded buildings"] = self._describe_flooding(self.flooded)
        return items

    def create_provenance_items(self) -> dict[str, str]:
        """Return the name of each input, by its label."""
        return dict(self.source_names)

    def _compute_affected(self, population: Population) -> Array:
        return np.where(self.is_assessed, population.people * self.is_damaged, np.nan)

    def _describe_population(self, population: Population) -> str:
        people = population.people
        if np.isnan(self._compute_affected(population)).all():
            return "Unknown: no assessed building has population data."
        text = (
            f"About {np.nansum(people[self.is_damaged]):,.0f} in the buildings mapped as damaged, of "
            f"{np.nansum(people) + population.unallocated:,.0f} in the analysed area."
        )
        if unassessed := round(np.nansum(people[~self.is_assessed])):
            text += f" {unassessed:,} are in buildings that were not assessed."
        if unallocated := round(population.unallocated):
            text += f" {unallocated:,} are in population cells with no mapped building."
        if unknown_count := np.count_nonzero(np.isnan(people) & self.is_damaged):
            text += f" Damaged buildings with no population data: {unknown_count:,}."
        return text

    def _describe_flooding(self, flooded: pa.BooleanArray) -> str:
        is_flooded = flooded.fill_null(False).to_numpy(zero_copy_only=False)
        text = (
            f"{np.count_nonzero(is_flooded):,} in the flood extent, of which "
            f"{np.count_nonzero(is_flooded & self.is_damaged):,} also mapped as damaged."
        )
        return f"{text} No flood data for {flooded.null_count:,}." if flooded.null_count else text


def compute_exposure(result: Result, options: SummarizeOptions, emit_message: MessageCallback) -> Exposure:
    """Overlay the population, the facilities and the flood extent of `options` on `result`.

    Raises:
        InputError: An input is unreadable, or does not overlap the result.
    """
    if options.facility_field and not options.facilities:
        raise InputError(f"--facility-field '{options.facility_field}' requires --facilities.")
    population, facilities, flooded, source_names = None, None, None, {}
    if options.facilities:
        facilities = grade_facilities(result, options.facilities, options.facility_field)
        source_names["Facility layer"] = get_file_name(get_layer_path(options.facilities))
    if options.flood_extent:
        flooded = compute_flooded(result, options.flood_extent)
        source_names["Flood extent"] = get_file_name(get_layer_path(options.flood_extent))
    if options.population:  # It is last, so that invalid local inputs fail before a download.
        population = compute_population(result, options.population, emit_message)
        source_names["Population"] = population.description
    damaged_levels = [grade.level for grade in GRADE_BY_NAME.values() if grade.damaged]
    is_damaged = np.isin(result.grade_index, damaged_levels)
    is_assessed = result.grade_index != NOT_ASSESSED.level
    return Exposure(is_damaged, is_assessed, population, facilities, flooded, source_names)


def list_exposure_sources(options: SummarizeOptions) -> list[str]:
    """Return the paths of the input files, which the output must not replace."""
    sources = [options.population, options.facilities, options.flood_extent]
    paths = [get_layer_path(source) for source in sources if source and source.lower() != GHSL_SOURCE]
    return [parse_source(path).file_path or path for path in paths]


def _describe_facilities(facilities: Facilities) -> str:
    type_counts = Counter(facilities.table["type"].filter(facilities.is_damaged).to_pylist())
    listed = [f"{name}: {count:,}" for name, count in type_counts.most_common(MAX_LISTED_TYPES)]
    if len(type_counts) > MAX_LISTED_TYPES:
        listed.append("and other types")
    breakdown = f" ({', '.join(listed)})" if listed else ""
    return (
        f"{type_counts.total():,} of {len(facilities.table):,} mapped as damaged{breakdown}; "
        f"{np.count_nonzero(facilities.is_unassessed):,} not assessed."
    )
