"""A result's buildings, existing and deleted, each with its log entries, geometries and field values."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from pyproj import CRS

from ..domain.edits import Action, Row, is_reviewed
from ..domain.schema import STANDARD_FIELDS, Field, Layer
from ..store.database import open_for_reading, read_metadata
from ..store.queries import read_original_geometries, read_rows
from ..store.user_fields import INHERITED_VALUES, SUPPLIED_VALUES, list_user_fields, read_values
from ..store.user_layers import list_user_layers
from ..vector.geometry import make_valid_polygons
from .matching import Outlines, find_best_matches, parse_wkb
from .tables import decode_geometries, read_crs, read_log

OUTLINE_ACTIONS = (Action.DRAWN, Action.RESHAPED)


class History:
    """An index counts the existing buildings in the order of `rows`, and then the `deletions`.

    Every geometry is in the `crs` that the constructor is given.
    """

    def __init__(self, path: Path, crs: CRS) -> None:
        self.path, self.metadata = path, read_metadata(path)
        self.log = read_log(path, crs).to_pylist()
        self.rows = read_rows(path, Layer.BUILDINGS, [Field.FID, *STANDARD_FIELDS])
        blobs, stored_crs = read_original_geometries(path), read_crs(path)
        with open_for_reading(path) as database:
            self.field_types = list_user_fields(database)
            self.supplied_fields = {name.lower() for name in list_user_fields(database, SUPPLIED_VALUES)}
            self._values = read_values(database, "buildings", Field.FID)
            self._supplied_values = read_values(database, SUPPLIED_VALUES)
            self.inherited_values = read_values(database, INHERITED_VALUES)
            self.user_layers = list_user_layers(database)
        self.geometries = decode_geometries([row[Field.GEOMETRY] for row in self.rows], stored_crs, crs)
        for row, wkb in zip(self.rows, shapely.to_wkb(self.geometries, flavor="iso")):
            reviewed = is_reviewed(row[Field.REVIEWED], row[Field.GRADE], row[Field.MODEL_GRADE])
            row |= {Field.GEOMETRY: wkb, Field.REVIEWED: reviewed}
        self.original_outlines = dict(zip(blobs, decode_geometries(list(blobs.values()), stored_crs, crs)))
        self.deletions = [entry for entry in self.log if entry["action"] == Action.DELETED]
        self._edited_geometries = {
            entry[Field.GEOMETRY] for entry in self.log if entry["action"] in OUTLINE_ACTIONS
        }
        self.outlines = self._build_outlines()
        self.entry_owners = self._find_entry_owners()  # For each entry, an existing building's index or -1.
        self.entries: dict[int, list[Row]] = defaultdict(list)
        for entry, owner in zip(self.log, self.entry_owners):
            self.entries[owner].append(entry)

    def is_outlined(self, index: int) -> bool:
        """Return whether an analyst drew or reshaped the existing building `index`."""
        return self.rows[index][Field.GEOMETRY] in self._edited_geometries

    def get_values(self, index: int) -> Row:
        """Return an existing building's non-standard fields, by lower-case name."""
        return self._values.get(self.rows[index][Field.FID], {})

    def get_supplied_values(self, index: int) -> Row:
        """Return the values that the building's footprint had, by lower-case name."""
        return self._supplied_values.get(self.rows[index][Field.BUILDING_ID], {})

    def get_edited_values(self, index: int) -> Row:
        """Return the values that an analyst entered. Formats 1 and 2 cannot tell them from supplied ones."""
        supplied = self.get_supplied_values(index)
        return {name: value for name, value in self.get_values(index).items() if value != supplied.get(name)}

    def _build_outlines(self) -> Outlines:
        rows = [*self.rows, *self.deletions]
        current = parse_wkb([row[Field.GEOMETRY] for row in rows])
        original = np.array(
            [
                self.original_outlines.get(row[Field.BUILDING_ID], geometry)
                for row, geometry in zip(rows, current)
            ],
            object,
        )
        reshaped = {entry[Field.GEOMETRY] for entry in self.log if entry["action"] == Action.RESHAPED}
        displaced = [
            row[Field.GEOMETRY] in reshaped and row[Field.BUILDING_ID] not in self.original_outlines
            for row in rows
        ]
        ids = [row[Field.BUILDING_ID] for row in rows]
        return Outlines(
            current, make_valid_polygons(original), ids, np.array(displaced, bool), len(self.rows)
        )

    def _find_entry_owners(self) -> list[int]:
        """In formats 1 and 2 a reassessment renumbered the buildings, so an id needs a matching geometry."""
        index_by_id = {row[Field.BUILDING_ID]: index for index, row in enumerate(self.rows)}
        geometries, existing_count = parse_wkb([entry[Field.GEOMETRY] for entry in self.log]), len(self.rows)
        owners = (
            find_best_matches(geometries, self.outlines.current[:existing_count]).tolist() if self.log else []
        )
        for position, (entry, geometry) in enumerate(zip(self.log, geometries)):
            index = index_by_id.get(entry[Field.BUILDING_ID])
            if entry["action"] in (Action.DELETED, Action.SEARCHED):
                owners[position] = -1
            elif index is not None and (
                geometry.intersects(self.outlines.current[index])
                or (geometry.is_empty and self.outlines.current[index].is_empty)
                or entry[Field.BUILDING_ID] in self.original_outlines
                or (self.outlines.displaced[index] and owners[position] < 0)
            ):
                owners[position] = index
        return owners
