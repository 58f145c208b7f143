"""The SQL that transfers observations and field values between results."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from typing import Any, NamedTuple

from .sql import quote_identifier, select_rows
from .user_fields import SUPPLIED_VALUES


class Observation(NamedTuple):
    """A row of the table `observations`."""

    building_id: int
    image_date: str | None
    grade: str | None
    model_grade: str | None
    p_damaged: float | None
    reviewed: bool = False
    possibly_damaged: bool | None = None


def read_observations(database: sqlite3.Connection) -> list[Observation]:
    """Return every row of the table `observations`."""
    return list(map(Observation._make, select_rows(database, "observations", Observation._fields)))


def write_observations(database: sqlite3.Connection, rows: Iterable[Observation], *, replace: bool) -> None:
    """Insert `rows`. An existing row of the same building and date is kept, unless `replace` is true."""
    columns, placeholders = ", ".join(Observation._fields), ", ".join("?" * len(Observation._fields))
    on_conflict = "REPLACE" if replace else "IGNORE"
    database.executemany(
        f"INSERT OR {on_conflict} INTO observations ({columns}) VALUES ({placeholders})",  # noqa: S608 # nosec B608
        rows,
    )


def write_field_values(
    database: sqlite3.Connection, table: str, name: str, values: Iterable[tuple[Any, int]]
) -> None:
    """Set the field `name` of `table`, from pairs of a value and a `building_id`."""
    statement = f"UPDATE {table} SET {quote_identifier(name)} = ? WHERE building_id = ?"  # noqa: S608 # nosec B608
    database.executemany(statement, values)


def add_supplied_field(database: sqlite3.Connection, name: str, values: Iterable[tuple[Any, int]]) -> None:
    """Add the field `name` to `supplied_values`, from pairs of a value and a `building_id`."""
    database.execute(f"ALTER TABLE supplied_values ADD COLUMN {quote_identifier(name)}")
    database.execute(
        "INSERT INTO supplied_values (building_id) SELECT building_id FROM buildings "
        "EXCEPT SELECT building_id FROM supplied_values"
    )
    write_field_values(database, SUPPLIED_VALUES, name, values)
