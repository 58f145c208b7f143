"""SQLite helpers for GeoPackages. Standard library only."""

from __future__ import annotations

import sqlite3
import struct
from collections.abc import Iterable
from typing import Any

GEOMETRY_HEADER = struct.Struct("<2sBBi")  # Magic, version, flags, CRS.
ENVELOPE_BYTES = (0, 32, 48, 48, 64)


def quote_identifier(name: str) -> str:
    """Return `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def list_tables(database: sqlite3.Connection) -> list[str]:
    """Return the names of the file's tables and views."""
    query = "SELECT name FROM main.sqlite_master WHERE type IN ('table', 'view')"
    return [name for (name,) in database.execute(query)]


def list_columns(database: sqlite3.Connection, table: str) -> dict[str, str]:
    """Return the declared type of each column of `table`, by name. It is empty for a missing table."""
    return {row[1]: row[2] for row in database.execute(f"PRAGMA table_info({quote_identifier(table)})")}


def select_rows(
    database: sqlite3.Connection,
    table: str,
    columns: Iterable[str] | None = None,
    order_by: str | None = None,
) -> list[tuple[Any, ...]]:
    """Return `columns` of every row of `table`, or all columns if `columns` is None."""
    # SQLite reads an unknown quoted name as a string unless it is qualified.
    names = ", ".join(f"source.{quote_identifier(name)}" for name in columns) if columns else "*"
    order = f" ORDER BY {quote_identifier(order_by)}" if order_by else ""
    return database.execute(f"SELECT {names} FROM {quote_identifier(table)} AS source{order}").fetchall()  # noqa: S608 # nosec B608


def add_column(database: sqlite3.Connection, table: str, name: str, column_type: str) -> None:
    """Add the column `name`, of the SQL type `column_type`, to `table`."""
    database.execute(
        f"ALTER TABLE {quote_identifier(table)} ADD COLUMN {quote_identifier(name)} {column_type}"
    )


def execute_script(database: sqlite3.Connection, script: str) -> None:
    """Execute `script` in the current transaction, which `Connection.executescript` would commit."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            database.execute(statement)
            statement = ""


def extract_wkb(blob: bytes | None) -> bytes | None:
    """Return the WKB of a GeoPackage geometry."""
    return blob[GEOMETRY_HEADER.size + ENVELOPE_BYTES[blob[3] >> 1 & 7] :] if blob else None
