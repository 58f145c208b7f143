"""Carrying building ids and an analyst's edits over from an earlier result to the rows of a reassessment."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..array_types import Array, Mask
from ..domain.edits import Row
from ..domain.grades import NOT_ASSESSED, Reason, convert_grade_name
from ..domain.schema import Field
from ..grading.arrow_schema import BUILDINGS_SCHEMA, LOG_SCHEMA, LayerDefinition
from ..raster.grid import Area
from ..store.metadata import ResultMetadata
from ..store.totals import list_lapsed_samples
from ..vector.projection import reproject
from .history import History
from .matching import MIN_CONTAINED_FRACTION, Outlines, compute_overlaps, match_buildings, parse_wkb

UNDETECTED_VALUES = {
    **dict.fromkeys([Field.GRADE, Field.MODEL_GRADE], NOT_ASSESSED.name),
    **dict.fromkeys([Field.P_DAMAGED, Field.CONFIDENCE, Field.IMAGE_DATE]),
    Field.REASON: Reason.NO_BUILDING,
}


def find_edited_buildings(history: History, footprint_fields: Iterable[str]) -> Mask:
    """Return a mask of the buildings of `history`, existing and then deleted, that an analyst has edited."""
    # Formats 1 and 2 have no baseline, so the values of `footprint_fields` count as unedited.
    unknown = {name.lower() for name in footprint_fields} - history.supplied_fields
    is_edited = [
        row[Field.REVIEWED]
        or history.is_outlined(index)
        or bool(history.get_edited_values(index).keys() - unknown)
        for index, row in enumerate(history.rows)
    ]
    return np.array(is_edited + [True] * len(history.deletions), bool)


class CarryOver:
    """The rows and the log of a reassessment. Edits outside `area` are dropped, if an area is given."""

    def __init__(
        self,
        history: History,
        table: pa.Table,
        layer: LayerDefinition,
        metadata: ResultMetadata,
        area: Area | None,
    ) -> None:
        self.history, self._layer, self._metadata, self._area = history, layer, metadata, area
        self.id_by_index: dict[int, int] = {}  # Of each earlier building that is in the new result.
        self.id_by_run_id: dict[int, int] = {}  # By the id that this run gave.
        self.appended: set[int] = set()  # The earlier buildings that match none of this run.
        self.model_observations: dict[int, Row] = {}  # This run's, for the earlier buildings, by id.
        previous_post, current_post = (
            source.values.get("post", {}) for source in (history.metadata, metadata)
        )
        key = "fingerprints" if "fingerprints" in previous_post else "files"
        self.is_same_imagery = previous_post.get(key) == current_post.get(key)
        # The date of imagery that was undated before applies to the reviews that were made on it.
        is_redated = self.is_same_imagery and not history.metadata.values.get("last_outdated_review")
        self.default_date = metadata.values.get("image_date") if is_redated else None
        self.last_id = max(
            [history.metadata.values.get("last_building_id", 0)]
            + [row[Field.BUILDING_ID] or 0 for row in (*history.rows, *history.log)]
        )
        self.table = self._build_table(table)
        self.log = self._build_log()

    def describe_origin(self) -> Row:
        """Return the entries that the carried edits add to the new result's metadata."""
        source = self.history.metadata
        outdated_count = (
            source.values.get("last_outdated_review", 0) if self.is_same_imagery else len(self.log)
        )
        return {
            "inherited_from": source.values.get("created"),
            "last_building_id": self.last_id,
            "last_outdated_review": min(outdated_count, len(self.log)),
            "lapsed_samples": list_lapsed_samples(source, self._metadata, self.history.log),
        }

    def _build_table(self, table: pa.Table) -> pa.Table:
        history, existing_count = self.history, len(self.history.rows)
        rows = table.select(BUILDINGS_SCHEMA.names).to_pylist()
        run_ids = [row[Field.BUILDING_ID] for row in rows]
        polygons = parse_wkb([row[Field.GEOMETRY] for row in rows])
        matches = match_buildings(Outlines.from_shapes(polygons, run_ids), history.outlines)
        is_edited = find_edited_buildings(history, self._layer.schema.names)

        # A new detection is dropped if edited buildings cover most of it. A supplied footprint keeps its row.
        first, _, shared_areas, _ = compute_overlaps(
            polygons, shapely.STRtree(history.outlines.current[is_edited])
        )
        is_covered = np.bincount(first, shared_areas, len(rows)) >= MIN_CONTAINED_FRACTION * shapely.area(
            polygons
        )
        is_supplied = bool(self._metadata.values.get("footprints"))
        keep = np.where(matches < 0, ~is_covered | is_supplied, matches < existing_count)
        unmatched = is_edited[:existing_count] & self._find_inside(history.outlines.current[:existing_count])
        unmatched[matches[(matches >= 0) & (matches < existing_count)]] = False
        self.appended = set(np.flatnonzero(unmatched).tolist())

        is_unrelated = not (self.appended or history.log or (matches >= 0).any())
        if is_unrelated:
            self.last_id = 0
        used_ids = set() if is_unrelated else set(history.outlines.ids)
        new_ids = count(max([self.last_id, *run_ids]) + 1)
        assigned: set[int] = set()

        def assign_id(candidate: int | None) -> int:
            building_id = next(new_ids) if candidate is None or candidate in assigned else candidate
            assigned.add(building_id)
            return building_id

        for position in np.flatnonzero(keep).tolist():
            row, index, run_id = rows[position], int(matches[position]), run_ids[position]
            if index >= 0:
                building_id = self.id_by_index[index] = assign_id(history.rows[index][Field.BUILDING_ID])
                if row[Field.MODEL_GRADE] != NOT_ASSESSED.name:
                    self.model_observations[building_id] = dict(row)
                row |= self._get_carried_values(index)
            else:
                is_free = run_id not in used_ids and (is_supplied or run_id > self.last_id)
                building_id = assign_id(run_id if is_free else None)
            row[Field.BUILDING_ID] = self.id_by_run_id[run_id] = building_id
        appended_rows = []
        for index in sorted(self.appended):
            row = history.rows[index]
            self.id_by_index[index] = assign_id(row[Field.BUILDING_ID])
            appended_rows.append(
                {
                    **row,
                    Field.MODEL_GRADE: convert_grade_name(row[Field.MODEL_GRADE], self._metadata.grades),
                    Field.GRADE: convert_grade_name(row[Field.GRADE], self._metadata.grades),
                    # It is kept only for its fields, and an earlier model's grade must not enter the totals.
                    **({} if row[Field.REVIEWED] or history.is_outlined(index) else UNDETECTED_VALUES),
                    **self._get_carried_values(index),
                    Field.BUILDING_ID: self.id_by_index[index],
                }
            )
        self.last_id = max([self.last_id, *assigned])
        standard = pa.Table.from_pylist(rows, BUILDINGS_SCHEMA)
        columns = [*standard.columns, *table.columns[len(BUILDINGS_SCHEMA) :]]
        appended = pa.Table.from_pylist(
            [{name: row[name] for name in BUILDINGS_SCHEMA.names} for row in appended_rows], table.schema
        )
        return pa.concat_tables([pa.table(columns, schema=table.schema).filter(keep), appended])

    def _get_carried_values(self, index: int) -> Row:
        row = self.history.rows[index]
        values: Row = {}
        if row[Field.REVIEWED]:  # The new model may have another scale. The log keeps the original grade.
            values[Field.GRADE] = convert_grade_name(row[Field.GRADE], self._metadata.grades)
            values[Field.REVIEWED] = True
            values[Field.IMAGE_DATE] = row[Field.IMAGE_DATE] or self.default_date
        if self.history.is_outlined(index):
            polygon = reproject(
                self.history.outlines.current[index], self._layer.crs, CRS(self._metadata.settings["crs"])
            )
            values |= {Field.GEOMETRY: row[Field.GEOMETRY], Field.AREA: round(polygon.area, 2)}
        return values

    def _build_log(self) -> pa.Table:
        history = self.history
        is_inside = self._find_inside(parse_wkb([entry[Field.GEOMETRY] for entry in history.log]))
        entries = []
        for entry, owner, inside in zip(history.log, history.entry_owners, is_inside):
            if owner in self.id_by_index or (inside and (owner < 0 or not self._area)):
                building_id = self.id_by_index.get(owner, entry[Field.BUILDING_ID])
                image_date = entry[Field.IMAGE_DATE] or self.default_date
                entries.append({**entry, Field.BUILDING_ID: building_id, Field.IMAGE_DATE: image_date})
        return pa.Table.from_pylist(entries, LOG_SCHEMA)

    def _find_inside(self, polygons: Array) -> Mask:
        if not (area := self._area) or not len(polygons):
            return np.ones(len(polygons), bool)
        in_pixels = area.grid.to_pixels(reproject(polygons, self._layer.crs, area.grid.crs))
        return area.is_in_aoi(in_pixels) & shapely.intersects(area.search_region, in_pixels)
