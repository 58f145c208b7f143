"""SQLite access to a result. QGIS uses it for the tables that are not layers of its project."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..domain.edits import Action, Edit, Row, is_reviewed, resolve_change
from ..domain.grades import GRADE_BY_NAME
from ..domain.schema import Field, Layer
from ..errors import InputError
from ..sampling.review_queues import Queue
from .metadata import ResultMetadata
from .migrations import FORMAT_VERSION, create_compatibility_views, migrate_result, read_format_version
from .sql import GEOMETRY_HEADER, add_column, quote_identifier
from .user_layers import copy_user_layers

SPATIAL_FUNCTIONS = ("ST_IsEmpty", "ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")
ACCESS_ERRORS = ("readonly", "unable to open", "disk is full", "disk I/O")


@contextlib.contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a result as it is stored, and raise SQLite's errors as `InputError`."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the name of the result.")
    try:
        with contextlib.closing(_connect(path)) as database:
            yield database
    except sqlite3.DatabaseError as error:
        if "locked" in str(error):
            raise InputError(f"Another program is writing {path}. Try again when it has finished.") from error
        if any(text in str(error) for text in ACCESS_ERRORS):
            raise InputError(
                f"Cannot access {path}: {error}. Check the permissions of the file and its directory, and "
                "the free disk space."
            ) from error
        raise create_invalid_result_error(path) from error


@contextlib.contextmanager
def open_for_reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a result of any format, so that it reads as the current one. The file is not changed."""
    with open_database(path) as database:
        create_compatibility_views(database)
        yield database


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    try:
        database.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        database.close()
        # WAL mode needs a writable directory. Without a pending log, the file alone is the whole database.
        logs = (Path(f"{path}{suffix}") for suffix in ("-wal", "-journal"))
        is_pending = any(log.exists() and log.stat().st_size for log in logs)
        if is_pending or not any(text in str(error) for text in ACCESS_ERRORS):
            raise
        database = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)
    register_spatial_functions(database)
    return database


def register_spatial_functions(database: sqlite3.Connection) -> None:
    """Allow updates of attributes, for which the spatial index's triggers need these functions to exist."""

    def reject_geometry(blob: bytes) -> None:
        raise sqlite3.NotSupportedError("This connection cannot write indexed geometries")

    for name in SPATIAL_FUNCTIONS:
        database.create_function(name, 1, reject_geometry)


def create_invalid_result_error(path: Path) -> InputError:
    """Return the error for a `path` that cannot be read as a result."""
    return InputError(f"{path} is damaged, or is not a result. Choose a GeoPackage that Assess damage wrote.")


def read_metadata(path: Path) -> ResultMetadata:
    """Return the table `assessment`. Raise `InputError` if the format is newer than `FORMAT_VERSION`."""
    with open_database(path) as database:
        if read_format_version(database) > FORMAT_VERSION:
            raise InputError(f"{path} was made by a newer release. Upgrade Building Damage Assessment.")
        rows = database.execute("SELECT key, value FROM assessment")
        return ResultMetadata({key: json.loads(value) for key, value in rows})


def list_contradicted_reviews(path: Path) -> dict[int, str | None]:
    """Return the buildings whose review the model contradicts on newer imagery: its date, by `fid`."""
    with open_for_reading(path) as database:
        # Imagery without a date is told apart by the log's length when it replaced the earlier imagery.
        rows = database.execute(
            "SELECT b.fid, o.image_date, b.grade, b.model_grade FROM buildings AS b "
            "JOIN observations AS o USING (building_id) WHERE b.reviewed AND b.model_grade != 'not_assessed' "
            "AND (NOT o.reviewed AND o.image_date > ifnull(b.image_date, '') "
            "OR o.image_date IS NULL AND (SELECT max(fid) FROM reviews WHERE building_id = b.building_id "
            "AND action IN ('graded', 'drawn')) <= "
            "(SELECT CAST(value AS INTEGER) FROM assessment WHERE key = 'last_outdated_review')) "
            "ORDER BY b.fid, o.image_date"
        ).fetchall()

    def classify_grade(name: str | None) -> bool | None:
        return None if name in (None, "not_assessed") else GRADE_BY_NAME[str(name)].damaged

    return {fid: date for fid, date, *grades in rows if len(set(map(classify_grade, grades))) > 1}


def get_last_log_fid(database: sqlite3.Connection) -> int:
    """Return the highest `fid` of the table `reviews`, or 0 if it is empty."""
    return database.execute("SELECT ifnull(max(fid), 0) FROM reviews").fetchone()[0]


def update_extent(database: sqlite3.Connection) -> None:
    """Set the stored extent of the layer `buildings` from its spatial index."""
    database.execute(
        "UPDATE gpkg_contents SET (min_x, min_y, max_x, max_y) = (SELECT min(minx), min(miny), "
        "max(maxx), max(maxy) FROM rtree_buildings_geom) WHERE table_name = 'buildings'"
    )


class Writer:
    """Writes rows to a result, which it first migrates. Field names are user input, and are quoted."""

    def __init__(self, database: sqlite3.Connection) -> None:
        migrate_result(database)
        self.database = database
        (srs_id,) = database.execute(
            "SELECT srs_id FROM gpkg_contents WHERE table_name = 'buildings'"
        ).fetchone()
        self._header = GEOMETRY_HEADER.pack(b"GP", 0, 1, srs_id)

    def insert(self, table: str, rows: Iterable[Row]) -> None:
        """Insert `rows` into `table`."""
        for row in rows:
            statement = f"INSERT INTO {table} ({_format_columns(row)}) VALUES ({_format_placeholders(row)})"  # noqa: S608 # nosec B608
            self.database.execute(statement, self._encode_values(row))

    def _update_building(self, fid: int, row: Row) -> None:
        statement = (
            f"UPDATE buildings SET ({_format_columns(row)}) = ({_format_placeholders(row)}) WHERE fid = ?"  # noqa: S608 # nosec B608
        )
        self.database.execute(statement, [*self._encode_values(row), fid])

    def write_edit(self, edit: Edit) -> None:
        """Apply `edit` in the caller's transaction. The connection needs the spatial index's functions."""
        database, last_log_fid = self.database, get_last_log_fid(self.database)
        for name, column_type in edit.fields.items():
            add_column(database, Layer.BUILDINGS, name, column_type)
        for change in edit.changed:
            fid = change[Field.FID]
            cursor = database.execute(
                "SELECT reviewed, grade, model_grade FROM buildings WHERE fid = ?", [fid]
            )
            if state := cursor.fetchone():
                self._update_building(fid, resolve_change(change, is_reviewed(*state)))
        database.executemany("DELETE FROM buildings WHERE fid = ?", [[fid] for fid in edit.deleted])
        self.insert(Layer.BUILDINGS, edit.added)
        database.execute("DELETE FROM reviews WHERE fid > ?", [last_log_fid])
        self.write_side_tables(edit)
        if edit.added or edit.deleted:
            update_extent(database)

    def complete_log(self, edits: Sequence[Edit], last_log_fid: int, reviewer: str | None) -> None:
        """Write the side tables of `edits`, whose changes to `buildings` QGIS has saved.

        The triggers' entries after `last_log_fid` are replaced by those of `edits`, or else get `reviewer`.
        """
        entries = [entry for edit in edits for entry in edit.log]
        replaced = {(entry[Field.BUILDING_ID], entry["action"], entry[Field.GRADE]) for entry in entries}
        added_ids = {row[Field.BUILDING_ID] for edit in edits for row in edit.added}
        trigger_entries = self.database.execute(
            "SELECT fid, building_id, action, ifnull(grade, 'not_assessed') FROM reviews "
            "WHERE fid > ? AND queue IS NULL",
            [last_log_fid],
        ).fetchall()
        for fid, building_id, action, grade in trigger_entries:
            if (building_id, action, grade) in replaced or building_id in added_ids:
                self.database.execute("DELETE FROM reviews WHERE fid = ?", [fid])
            else:
                statement = "UPDATE reviews SET reviewer = ?, queue = ? WHERE fid = ?"
                self.database.execute(statement, [reviewer, Queue.MAP, fid])
        for edit in edits:
            self.write_side_tables(edit)

    def set_areas(self, areas: Iterable[tuple[float, int]]) -> None:
        """Set `area_m2`, from pairs of an area in m² and a `fid`."""
        self.database.executemany("UPDATE buildings SET area_m2 = ? WHERE fid = ?", areas)

    def write_side_tables(self, edit: Edit) -> None:
        """Write the part of `edit` that concerns tables other than `buildings`."""
        self._write_observations(edit.observations)
        self.insert(Layer.REVIEWS, edit.log)
        self.database.executemany(
            "UPDATE buildings SET image_date = (SELECT image_date FROM reviews WHERE action = 'graded' AND "
            "building_id = ?1 ORDER BY grade IS buildings.grade DESC, image_date DESC LIMIT 1) "
            "WHERE building_id = ?1 AND reviewed",
            {(entry[Field.BUILDING_ID],) for entry in edit.log if entry["action"] == Action.GRADED},
        )
        if edit.layers_from:
            with open_database(Path(edit.layers_from)) as source:
                copy_user_layers(source, self.database)
        for layer, rows in edit.areas.items():
            self.database.execute(f"DELETE FROM {quote_identifier(layer)}")  # noqa: S608 # nosec B608
            self.insert(layer, rows)
        self.database.executemany("DELETE FROM assessment WHERE key = ?", [[key] for key in edit.metadata])
        self.insert(
            Layer.ASSESSMENT,
            ({"key": key, "value": json.dumps(value)} for key, value in edit.metadata.items()),
        )
        for building_id, embedding in edit.embeddings.items():
            self.database.execute("DELETE FROM features WHERE building_id = ?", [int(building_id)])
            if embedding:
                self.database.execute(
                    "INSERT INTO features VALUES (?, ?)", [int(building_id), bytes.fromhex(embedding)]
                )

    def _write_observations(self, rows: Sequence[Row]) -> None:
        """Set the model's part of each observation of an existing building. A reviewed grade is kept."""
        self.database.executemany(
            "INSERT OR IGNORE INTO observations (building_id, image_date, reviewed) "
            "SELECT building_id, :image_date, 0 FROM buildings WHERE building_id = :building_id",
            rows,
        )
        self.database.executemany(
            "UPDATE observations SET model_grade = :model_grade, p_damaged = :p_damaged, "
            "grade = CASE WHEN reviewed THEN grade ELSE :model_grade END "
            "WHERE building_id = :building_id AND image_date IS :image_date",
            rows,
        )

    def _encode_values(self, row: Row) -> list[Any]:
        return [
            self._header + bytes.fromhex(value) if name == Field.GEOMETRY and value else value
            for name, value in row.items()
        ]


def _format_columns(row: Row) -> str:
    return ", ".join(map(quote_identifier, row))


def _format_placeholders(row: Row) -> str:
    return ", ".join("?" * len(row))
