"""The SQL that writes the parts of a split result. Each part costs only its own rows."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..domain.edits import Edit
from .creation import DISABLE_SYNC, copy_database
from .database import Writer, register_spatial_functions, update_extent
from .migrations import migrate_result, refresh_summary
from .sql import list_tables, quote_identifier
from .user_fields import INHERITED_VALUES, SUPPLIED_VALUES, list_user_fields, store_values
from .user_layers import RUN_LAYERS

SPATIAL_INDEX = "rtree_buildings_geom"
TABLES_BY_BUILDING_ID = ("observations", "features", "original_outlines", SUPPLIED_VALUES)


class PartWriter:
    """Copies rows from a snapshot of a result into copies of a template that has its schema but no rows."""

    def __init__(self, source: Path, directory: Path) -> None:
        """Write the snapshot of `source` and the template in the temporary `directory`."""
        self._snapshot_path, self._template_path = (
            directory / "snapshot.sqlite",
            directory / "template.sqlite",
        )
        copy_database(source, self._snapshot_path)
        with closing(_connect(self._snapshot_path)) as database, database:
            migrate_result(database)
        copy_database(self._snapshot_path, self._template_path)
        with closing(_connect(self._template_path)) as database:
            with database:
                self._triggers = _drop_triggers(database)
                _delete_rows(database)
            database.execute("VACUUM")  # Deleted rows would stay readable in free pages.

    def write_part(
        self, path: Path, building_fids: Sequence[int], entry_fids: Sequence[int], edit: Edit
    ) -> None:
        """Write the new file `path`, with the given rows of `buildings` and `reviews`.

        `edit` holds the part's metadata and areas.
        """
        copy_database(self._template_path, path)
        with closing(_connect(path)) as database:
            database.execute("ATTACH ? AS source", [str(self._snapshot_path)])
            with database:
                _copy_rows(database, building_fids, entry_fids)
                store_values(database, INHERITED_VALUES, list_user_fields(database))
                Writer(database).write_side_tables(edit)
                refresh_summary(database)
                for statement in self._triggers:
                    database.execute(statement)


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    register_spatial_functions(database)
    database.execute(DISABLE_SYNC)
    return database


def _drop_triggers(database: sqlite3.Connection) -> list[str]:
    """Drop the triggers of `buildings` and `reviews`, and return the statements that recreate them."""
    triggers = database.execute(
        "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name IN ('buildings', 'reviews') "
        "ORDER BY rowid"
    ).fetchall()
    for name, _ in triggers:
        database.execute(f"DROP TRIGGER {quote_identifier(name)}")
    return [statement for _, statement in triggers]


def _delete_rows(database: sqlite3.Connection) -> None:
    tables = list_tables(database)
    for table in ("buildings", "reviews", *TABLES_BY_BUILDING_ID, INHERITED_VALUES, *RUN_LAYERS):
        if table in tables:
            database.execute(f"DELETE FROM {table}")  # noqa: S608 # nosec B608
    # Recreating an R-tree is much faster than deleting its rows.
    query = "SELECT sql FROM sqlite_master WHERE name = ?"
    for (statement,) in database.execute(query, [SPATIAL_INDEX]).fetchall():
        database.execute(f"DROP TABLE {SPATIAL_INDEX}")
        database.execute(statement)


def _copy_rows(database: sqlite3.Connection, building_fids: Sequence[int], entry_fids: Sequence[int]) -> None:
    tables = list_tables(database)
    for table, fids in (("buildings", building_fids), ("reviews", entry_fids)):
        statement = f"INSERT INTO main.{table} SELECT * FROM source.{table} WHERE fid = ?"  # noqa: S608 # nosec B608
        database.executemany(statement, ([fid] for fid in fids))
        if "gpkg_ogr_contents" in tables:
            statement = "UPDATE main.gpkg_ogr_contents SET feature_count = ? WHERE table_name = ?"
            database.execute(statement, [len(fids), table])
    for table in TABLES_BY_BUILDING_ID:
        database.execute(
            f"INSERT INTO main.{table} SELECT * FROM source.{table} WHERE building_id IN "  # noqa: S608 # nosec B608
            "(SELECT building_id FROM main.buildings UNION SELECT building_id FROM main.reviews)"
        )
    if SPATIAL_INDEX in tables:
        database.execute(
            "INSERT INTO main.rtree_buildings_geom SELECT entry.* FROM main.buildings "
            "CROSS JOIN source.rtree_buildings_geom AS entry ON entry.id = buildings.fid"
        )
        update_extent(database)
