"""Applying an edit, in one transaction, to a result that QGIS does not hold."""

from __future__ import annotations

import datetime
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from ..array_types import Array
from ..domain.edits import Edit, Row
from ..domain.schema import Field
from ..io.atomic_write import create_write_error
from ..store.database import Writer, read_metadata
from ..store.queries import read_unmeasured_geometries
from ..store.sql import extract_wkb
from ..vector.geometry import make_valid_polygons
from .reader import Result
from .tables import decode_geometries, read_crs
from .writer import is_result_file


def apply_edit(path: Path, edit: Edit) -> None:
    """Apply `edit` to the result `path`. Raise `InputError` if it is in use or cannot be written."""
    is_result_file(path)  # Raises if another program is editing the file.
    crs, metric_crs = read_crs(path), read_metadata(path).settings["crs"]
    try:
        with closing(connect_geopackage(path)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            writer = Writer(database)
            writer.write_edit(edit)
            _measure_missing_areas(writer, crs, CRS(metric_crs))
    except sqlite3.Error as error:
        raise create_write_error(path, error) from error


def connect_geopackage(path: Path) -> sqlite3.Connection:
    """Open a GeoPackage with the functions that the triggers of its spatial index call."""
    database = sqlite3.connect(path)
    database.create_function("ST_IsEmpty", 1, lambda blob: blob is None or _decode_geometry(blob).is_empty)
    for index, name in enumerate(["ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY"]):
        database.create_function(name, 1, lambda blob, index=index: _decode_geometry(blob).bounds[index])
    return database


def create_added_rows(
    result: Result, source: Result, indices: Array, geometries: Array, keep_ids: bool = True
) -> list[Row]:
    """Return the rows `indices` of `source` as additions to `result`. `geometries` are in its CRS.

    With `keep_ids`, a building keeps its `building_id` unless `result` has used that id.
    """
    common_fields = [name for name in source.table.schema.names if name in result.table.schema.names]
    used_ids = {*result[Field.BUILDING_ID].tolist(), *result.log()[Field.BUILDING_ID].to_pylist()} - {None}
    last_id = int(
        np.nanmax(
            [
                result.metadata.values.get("last_building_id", 0),
                *used_ids,
                *source[Field.BUILDING_ID][indices],
            ]
        )
    )
    rows = []
    for values, geometry in zip(source.table.select(common_fields).take(indices).to_pylist(), geometries):
        row = to_json_row({**values, Field.GEOMETRY: shapely.to_wkb(geometry, flavor="iso")})
        if not keep_ids or row[Field.BUILDING_ID] is None or row[Field.BUILDING_ID] in used_ids:
            row[Field.BUILDING_ID] = last_id = last_id + 1
        rows.append(row)
    return rows


def to_json_row(row: Mapping[str, Any]) -> Row:
    """Return `row` with JSON-serializable values. Binary fields other than the geometry are omitted."""
    values = {name: value for name, value in row.items() if not isinstance(value, bytes)}
    values |= {
        name: value.isoformat()
        for name, value in row.items()
        if isinstance(value, (datetime.date, datetime.time))
    }
    return values | ({Field.GEOMETRY: row[Field.GEOMETRY].hex()} if row.get(Field.GEOMETRY) else {})


def _measure_missing_areas(writer: Writer, crs: CRS, metric_crs: CRS) -> None:
    """Set `area_m2` where it is NULL, as it is after another tool has drawn or reshaped a building."""
    if blobs := read_unmeasured_geometries(writer.database):
        polygons = make_valid_polygons(decode_geometries(list(blobs.values()), crs, metric_crs))
        writer.set_areas(zip(shapely.area(polygons).round(2).tolist(), blobs))


@lru_cache(maxsize=1)
def _decode_geometry(blob: bytes) -> shapely.Geometry:
    return shapely.from_wkb(extract_wkb(blob))
