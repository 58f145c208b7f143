"""Copying the layers, tables and styles that a user has added to a result. Standard library only."""

from __future__ import annotations

import sqlite3
from typing import Any

from ..domain.schema import Layer
from .migrations import ADDED_TABLES
from .sql import GEOMETRY_HEADER, list_columns, list_tables, quote_identifier, select_rows

RUN_LAYERS = (Layer.SOURCE_FOOTPRINTS, Layer.UNLISTED_BUILDINGS)  # Of one run, and not carried over.
PRODUCT_TABLES = (
    *("buildings", "reviews", "summary", "assessment", "features", "layer_styles"),
    *RUN_LAYERS,
    *ADDED_TABLES,
)
SYSTEM_PREFIXES = ("gpkg_", "rtree_", "sqlite_")

Values = tuple[Any, ...]


def list_user_layers(database: sqlite3.Connection) -> list[str]:
    """Return the names of the tables and views that neither the product nor the format defines."""
    return [
        name
        for name in list_tables(database)
        if name.lower() not in PRODUCT_TABLES and not name.startswith(SYSTEM_PREFIXES)
    ]


def list_conflicting_layers(source: sqlite3.Connection, target: sqlite3.Connection) -> list[str]:
    """Return the user layers that both have, and in which `source` has rows that `target` lacks."""
    present = {name.lower() for name in list_tables(target)}
    return [
        name
        for name in list_user_layers(source)
        if name.lower() in present and set(select_rows(source, name)) - set(select_rows(target, name))
    ]


def copy_user_layers(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Copy each user layer and style that `target` lacks, with its indexes, triggers and metadata."""
    present = {name.lower() for name in list_tables(target)}
    for name in list_user_layers(source):
        if name.lower() not in present:
            _copy_layer(source, target, name)
    columns = [name for name in list_columns(target, "layer_styles") if name not in ("id", "fid")]
    if columns and set(columns) <= set(list_columns(source, "layer_styles")):
        keys = "f_table_name", "styleName"
        existing = set(select_rows(target, "layer_styles", list(keys)))
        for row in select_rows(source, "layer_styles", columns):
            if tuple(row[columns.index(key)] for key in keys) not in existing:
                _insert_rows(target, "layer_styles", columns, [row])


def _copy_layer(source: sqlite3.Connection, target: sqlite3.Connection, name: str) -> None:
    tables = list_tables(source)
    geometry_columns = "SELECT column_name FROM gpkg_geometry_columns WHERE table_name = ?"
    geometry = next((column for (column,) in source.execute(geometry_columns, [name])), None)
    srs_id = _copy_crs(source, target, name)
    for table in (name, f"rtree_{name}_{geometry}"):
        if table in tables and _copy_definition(source, target, table) == "table":
            columns = list(list_columns(source, table))
            rows = select_rows(source, table, columns)
            if srs_id is not None and geometry in columns:
                rows = [_set_srs_id(row, columns.index(geometry), srs_id) for row in rows]
            _insert_rows(target, table, columns, rows)
    for table in tables:
        columns = list(list_columns(source, table)) if table.startswith("gpkg_") else []
        if "table_name" in columns and table != "gpkg_metadata_reference":
            rows = [
                tuple(srs_id if column == "srs_id" else value for column, value in zip(columns, row))
                for row in select_rows(source, table, columns)
                if row[columns.index("table_name")] == name
            ]
            if rows and table not in list_tables(target):
                _copy_definition(source, target, table)
            _insert_rows(target, table, columns, rows)
    dependents = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND type IN ('index', 'trigger')"
    for (statement,) in source.execute(dependents, [name]).fetchall():
        if statement:
            target.execute(statement)


def _copy_definition(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> str:
    """Create `table` as `source` defines it, and return whether it is a 'table' or a 'view'."""
    object_type, statement = source.execute(
        "SELECT type, sql FROM sqlite_master WHERE name = ?", [table]
    ).fetchone()
    target.execute(statement)
    return object_type


def _copy_crs(source: sqlite3.Connection, target: sqlite3.Connection, name: str) -> int | None:
    """Return the `srs_id` in `target` of the layer's CRS. Custom CRSs of two files can share an id."""
    columns = ["srs_id", "srs_name", "organization", "organization_coordsys_id", "definition"]
    row = source.execute(
        "SELECT srs_id, srs_name, organization, organization_coordsys_id, definition "
        "FROM gpkg_spatial_ref_sys JOIN gpkg_contents USING (srs_id) WHERE table_name = ?",
        [name],
    ).fetchone()
    if not row:
        return None
    existing = {crs_row[0]: crs_row for crs_row in select_rows(target, "gpkg_spatial_ref_sys", columns)}
    if row[0] in existing and (row[2] == "EPSG" or existing[row[0]][-1] == row[-1]):
        return row[0]
    srs_id = max(*existing, 100_000) + 1 if row[0] in existing else row[0]
    _insert_rows(target, "gpkg_spatial_ref_sys", columns, [(srs_id, *row[1:])])
    return srs_id


def _set_srs_id(row: Values, index: int, srs_id: int) -> Values:
    if blob := row[index]:
        header = blob[:4] + srs_id.to_bytes(4, "little" if blob[3] & 1 else "big", signed=True)
        return (*row[:index], header + blob[GEOMETRY_HEADER.size :], *row[index + 1 :])
    return row


def _insert_rows(database: sqlite3.Connection, table: str, columns: list[str], rows: list[Values]) -> None:
    names, placeholders = ", ".join(map(quote_identifier, columns)), ", ".join("?" * len(columns))
    if rows:
        database.executemany(f"INSERT INTO {quote_identifier(table)} ({names}) VALUES ({placeholders})", rows)  # noqa: S608 # nosec B608
