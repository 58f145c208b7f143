"""The fields of `buildings` that the product does not define: the footprints' and the analyst's own."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterable

from ..domain.edits import Row
from ..domain.schema import STANDARD_FIELDS, Field
from .sql import list_columns, quote_identifier, select_rows

SUPPLIED_VALUES = "supplied_values"  # The values in the supplied footprints.
INHERITED_VALUES = "inherited_values"  # The values at the time of a split or a reassessment.
SQL_TYPE = re.compile(r"[A-Za-z0-9 ]+(\(\d+\))?")


def list_user_fields(database: sqlite3.Connection, table: str = "buildings") -> dict[str, str]:
    """Return the SQL type of each non-standard field of `table`, by name."""
    return {
        name: column_type if SQL_TYPE.fullmatch(column_type) else "TEXT"
        for name, column_type in list_columns(database, table).items()
        if name.lower() not in (Field.FID, *STANDARD_FIELDS)
    }


def read_values(database: sqlite3.Connection, table: str, key: str = Field.BUILDING_ID) -> dict[int, Row]:
    """Return the non-standard values of `table` by `key`. Names are in lower case, as SQLite ignores case."""
    if not (names := list(list_user_fields(database, table))):
        return {}
    rows = select_rows(database, table, [key, *names])
    lower_names = [name.lower() for name in names]
    return {row[0]: dict(zip(lower_names, row[1:])) for row in rows}


def store_values(database: sqlite3.Connection, table: str, names: Iterable[str]) -> None:
    """Replace `table` with a copy of the fields `names` of `buildings`, as a baseline for later edits."""
    names = list(names)
    columns = ", ".join(map(quote_identifier, [Field.BUILDING_ID, *names]))
    database.execute(f"DROP TABLE IF EXISTS main.{table}")
    # Without fields, the condition is false and the table has no rows.
    database.execute(f"CREATE TABLE {table} AS SELECT {columns} FROM buildings WHERE {len(names)}")  # noqa: S608 # nosec B608
    database.execute(f"CREATE INDEX {table}_building_id ON {table} (building_id)")
