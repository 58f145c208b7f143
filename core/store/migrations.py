"""Result formats 1 and 2 as the current format.

A result is migrated in place when it is first written to. Readers never write: they see an old result through
temporary views, so a read-only file stays readable.
"""

from __future__ import annotations

import json
import sqlite3
from pathlib import Path

from ..errors import InputError
from .sql import add_column, execute_script, list_columns, list_tables, quote_identifier

FORMAT_VERSION = 3
SQL_DIRECTORY = Path(__file__).parent
ADDED_TABLES = (
    "observations",
    "analysed_area",
    "not_analysed_area",
    "original_outlines",
    "supplied_values",
    "inherited_values",
)
# The columns that format 1 or 2 lacks, by table, with their types.
ADDED_COLUMNS = {
    "buildings": {"image_date": "TEXT"},
    "reviews": {"design": "TEXT", "image_date": "TEXT", "note": "TEXT", "possibly_damaged": "BOOLEAN"},
}
OLD_TRIGGERS = (
    "grade_known_on_insert grade_known_on_update summary_on_insert summary_on_delete summary_on_update "
    "reviewed_on_grade log_grade log_outline log_drawing log_deletion"
)
OBSERVATION_COLUMNS = "building_id, image_date, grade, model_grade, p_damaged, reviewed"
# An old result has one observation of each building that has a grade.
OBSERVED_BUILDINGS = "FROM buildings WHERE building_id IS NOT NULL AND (grade != 'not_assessed' OR reviewed)"
REVIEW_DATE = "(SELECT image_date FROM buildings WHERE building_id = reviews.building_id)"


def read_format_version(database: sqlite3.Connection) -> int:
    """Return the format in which the result is stored."""
    row = database.execute("SELECT value FROM assessment WHERE key = 'format_version'").fetchone()
    return json.loads(row[0]) if row else FORMAT_VERSION


def migrate_result(database: sqlite3.Connection) -> None:
    """Upgrade an old result in place, in a transaction that the caller commits."""
    if read_format_version(database) >= FORMAT_VERSION:
        return
    check_table_names(database)
    database.execute("UPDATE assessment SET value = ? WHERE key = 'format_version'", [str(FORMAT_VERSION)])
    for name in OLD_TRIGGERS.split():
        database.execute(f"DROP TRIGGER IF EXISTS {name}")
    for table in ADDED_COLUMNS:
        for name, column_type in _list_missing_columns(database, table).items():
            add_column(database, table, name, column_type)
    database.execute(f"UPDATE reviews SET image_date = {REVIEW_DATE}")  # noqa: S608 # nosec B608
    create_tables(database)
    insert_current_observations(database)
    create_triggers(database)


def check_table_names(database: sqlite3.Connection) -> None:
    """Raise `InputError` if a user layer of an old result has a name that the current format reserves."""
    if read_format_version(database) < FORMAT_VERSION:
        for name in list_tables(database):
            if name.lower() in ADDED_TABLES:
                raise InputError(
                    f"The result has a layer named '{name}', which format {FORMAT_VERSION} reserves. "
                    "Rename that layer, and try again."
                )


def create_tables(database: sqlite3.Connection) -> None:
    """Create the tables that are defined in SQL, for a new or a migrated result."""
    execute_script(database, (SQL_DIRECTORY / "tables.sql").read_text(encoding="utf-8"))


def create_triggers(database: sqlite3.Connection) -> None:
    """Compute `summary`, and create the triggers that maintain the derived tables."""
    refresh_summary(database)
    execute_script(database, (SQL_DIRECTORY / "triggers.sql").read_text(encoding="utf-8"))


def refresh_summary(database: sqlite3.Connection) -> None:
    """Recompute the table `summary` from `buildings`."""
    database.execute(
        "UPDATE summary SET (count, area_m2, reviewed) = (SELECT count(*), round(total(area_m2), 2), "
        "total(reviewed) FROM buildings WHERE ifnull(grade, 'not_assessed') = summary.grade)"
    )


def insert_current_observations(database: sqlite3.Connection) -> None:
    """Store each building's current grade as its observation of its `image_date`."""
    database.execute(
        f"INSERT OR REPLACE INTO observations ({OBSERVATION_COLUMNS}) "
        f"SELECT {OBSERVATION_COLUMNS} {OBSERVED_BUILDINGS}"
    )


def create_compatibility_views(database: sqlite3.Connection) -> None:
    """Make an old result read as the current format on this connection, without writing to its file."""
    if read_format_version(database) >= FORMAT_VERSION:
        return
    views = {
        "observations": f"SELECT fid, {OBSERVATION_COLUMNS}, NULL AS possibly_damaged {OBSERVED_BUILDINGS}",
        "analysed_area": "SELECT NULL AS fid, NULL AS geom WHERE 0",
        "not_analysed_area": "SELECT NULL AS fid, NULL AS geom, NULL AS reason WHERE 0",
        "original_outlines": "SELECT NULL AS building_id, NULL AS geom WHERE 0",
        "supplied_values": "SELECT NULL AS building_id WHERE 0",
        "inherited_values": "SELECT NULL AS building_id WHERE 0",
    }
    if "features" not in list_tables(database):
        views["features"] = "SELECT NULL AS building_id, NULL AS vector WHERE 0"
    for table in ADDED_COLUMNS:
        defaults = {"image_date": REVIEW_DATE} if table == "reviews" else {}
        if missing := _list_missing_columns(database, table):
            columns = ", ".join(f"{defaults.get(name, 'NULL')} AS {name}" for name in missing)
            views[table] = f"SELECT *, {columns} FROM main.{table} AS {table}"  # noqa: S608 # nosec B608
    for name, query in views.items():
        database.execute(f"CREATE TEMP VIEW {quote_identifier(name)} AS {query}")


def _list_missing_columns(database: sqlite3.Connection, table: str) -> dict[str, str]:
    present = {name.lower() for name in list_columns(database, table)}
    return {name: column_type for name, column_type in ADDED_COLUMNS[table].items() if name not in present}
