"""The SQL that completes a new result after GDAL has written its layers, and copies of whole results."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from ..domain.edits import Edit, Row
from .database import Writer, open_database, register_spatial_functions
from .migrations import create_tables, create_triggers, insert_current_observations
from .user_fields import SUPPLIED_VALUES, list_user_fields, store_values

# A temporary file is flushed once, when it is renamed.
DISABLE_SYNC = "PRAGMA synchronous = OFF"


def create_embedding_database(path: Path) -> sqlite3.Connection:
    """Create a temporary database with the table `features`. The caller commits and closes it."""
    path.unlink(missing_ok=True)
    database = sqlite3.connect(path)
    try:
        database.execute(DISABLE_SYNC)
        database.execute("CREATE TABLE features (building_id INTEGER PRIMARY KEY, vector BLOB NOT NULL)")
    except sqlite3.Error:
        database.close()
        raise
    return database


def insert_embeddings(database: sqlite3.Connection, embeddings: Iterable[tuple[int, bytes | None]]) -> None:
    """Insert pairs of a `building_id` and its embedding into `features`, skipping empty embeddings."""
    database.executemany("INSERT INTO features VALUES (?, ?)", (pair for pair in embeddings if pair[1]))


@contextmanager
def initialize_result(
    path: Path, embeddings_path: Path, area_rows: dict[str, list[Row]], id_by_run_id: Mapping[int, int] | None
) -> Iterator[sqlite3.Connection]:
    """Create the SQL tables of the new result `path`, yield its connection, then create the triggers.

    Args:
        path: A GeoPackage with the layers that GDAL writes.
        embeddings_path: A database from `create_embedding_database`.
        area_rows: The rows of the area layers, as in `Edit.areas`.
        id_by_run_id: The result's `building_id` for each one in `embeddings_path`. None if they are equal.
    """
    with closing(sqlite3.connect(path)) as database:
        register_spatial_functions(database)
        database.execute(DISABLE_SYNC)
        database.execute("ATTACH ? AS spooled", [str(embeddings_path)])
        with database:
            database.execute("BEGIN")
            create_tables(database)
            Writer(database).write_side_tables(Edit("", areas=area_rows))
            store_values(database, SUPPLIED_VALUES, list_user_fields(database))
            insert_current_observations(database)
            if id_by_run_id is None:
                database.execute("INSERT INTO main.features SELECT * FROM spooled.features")
            else:
                database.executemany(
                    "INSERT INTO main.features "
                    "SELECT ?2, vector FROM spooled.features WHERE building_id = ?1",
                    id_by_run_id.items(),
                )
            yield database
            create_triggers(database)


def copy_database(source: Path, target: Path) -> None:
    """Write a consistent copy of the result `source`, with a rollback journal, to the new file `target`."""
    with open_database(source) as database:
        database.execute("BEGIN")
        database.execute("SELECT 1 FROM assessment").fetchone()  # Acquires the read lock.
        try:
            with closing(sqlite3.connect(target)) as copy:
                database.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            raise OSError(str(error)) from error  # `write_atomically` adds the output's path.
