"""Read-only queries on a result. Geometries are returned as GeoPackage blobs."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from ..domain.edits import Action, Row, is_reviewed
from ..domain.schema import Field, Layer
from .database import open_database, open_for_reading, read_metadata
from .migrations import read_format_version
from .sql import list_columns, list_tables, select_rows

LOCK_TIMEOUT_S = 1


class StoredBuilding(NamedTuple):
    """The saved state of a building."""

    grade: str | None
    confidence: float | None
    reviewed: bool


class Annotation(NamedTuple):
    """What an analyst recorded with a building's reviews."""

    note: str | None = None
    possibly_damaged: bool = False


def has_metadata_table(path: Path) -> bool:
    """Return whether `path` has the table `assessment`. An export has only the fields of a result."""
    with open_database(path) as database:
        return Layer.ASSESSMENT in list_tables(database)


def has_log_entries(database: sqlite3.Connection) -> bool:
    """Return whether `database` has a table `reviews` with at least one row."""
    return Layer.REVIEWS in list_tables(database) and bool(
        database.execute("SELECT 1 FROM reviews").fetchone()
    )


def read_version_exclusively(path: Path) -> int | None:
    """Return the format version of `path` under an exclusive lock, or None if it is not a result.

    Raises:
        sqlite3.Error: `path` is locked, or is not a database.
    """
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_S)) as database:
        database.execute("BEGIN EXCLUSIVE")
        is_result = {Layer.BUILDINGS, Layer.REVIEWS, Layer.ASSESSMENT} <= set(list_tables(database))
        return read_format_version(database) if is_result else None


def read_rows(path: Path, table: str, columns: Sequence[str]) -> list[Row]:
    """Return `columns` of `table` in the order of `fid`. An old format reads as the current one."""
    with open_for_reading(path) as database:
        return [dict(zip(columns, row)) for row in select_rows(database, table, columns, order_by="fid")]


def read_building_states(path: Path) -> dict[int, StoredBuilding]:
    """Return the state of each building, by `fid`."""
    with open_database(path) as database:
        rows = database.execute("SELECT fid, grade, model_grade, confidence, reviewed FROM buildings")
        return {
            fid: StoredBuilding(grade, confidence, is_reviewed(reviewed, grade, model_grade))
            for fid, grade, model_grade, confidence, reviewed in rows
        }


def count_building_states(path: Path) -> list[tuple[Any, ...]]:
    """Return each combination of `grade`, `model_grade` and `reviewed`, followed by its building count."""
    with open_database(path) as database:
        query = "SELECT grade, model_grade, reviewed, count(*) FROM buildings GROUP BY 1, 2, 3"
        return database.execute(query).fetchall()


def read_sample_log(path: Path) -> list[Row]:
    """Return the entries of the table `reviews` that have a `design`, in order, without their geometries."""
    with open_database(path) as database:
        names = list(list_columns(database, Layer.REVIEWS))
        if "design" not in names:  # Result format 1.
            return []
        rows = database.execute("SELECT * FROM reviews WHERE design IS NOT NULL ORDER BY fid")
        return [{name: value for name, value in zip(names, row) if name != Field.GEOMETRY} for row in rows]


def read_first_review_queues(path: Path) -> dict[int, str | None]:
    """Return the queue of each reviewed building's first review, by `building_id`."""
    with open_database(path) as database:
        query = "SELECT building_id, queue FROM reviews WHERE action = ? ORDER BY fid DESC"
        return dict(database.execute(query, [Action.GRADED]))


def read_annotations(path: Path, unsaved_log: Iterable[Row] = ()) -> dict[int, Annotation]:
    """Return the annotation of each building that has one, by `building_id`.

    The flag is that of the latest review. A note stays until a review replaces it, or clears it with "".
    """
    saved_log = read_rows(path, Layer.REVIEWS, [Field.BUILDING_ID, "action", *Annotation._fields])
    annotations: dict[int, Annotation] = {}
    for entry in (*saved_log, *unsaved_log):
        if entry["action"] == Action.GRADED:
            previous = annotations.get(entry[Field.BUILDING_ID], Annotation())
            note = previous.note if entry.get("note") is None else entry["note"] or None
            annotations[entry[Field.BUILDING_ID]] = Annotation(note, bool(entry.get("possibly_damaged")))
    return {building_id: annotation for building_id, annotation in annotations.items() if any(annotation)}


def list_outdated_review_fids(path: Path) -> list[int]:
    """Return the buildings that monitoring has graded, and embedded, on imagery newer than their review."""
    if not read_metadata(path).monitoring_dates:
        return []
    with open_database(path) as database:
        rows = database.execute(
            "SELECT DISTINCT b.fid FROM buildings AS b JOIN observations AS o USING (building_id) "
            "WHERE b.reviewed AND o.image_date > ifnull(b.image_date, '') ORDER BY b.fid"
        )
        return [fid for (fid,) in rows]


def list_unmeasured_fids(database: sqlite3.Connection) -> list[int]:
    """Return the `fid` of each building whose `area_m2` is NULL."""
    return list(read_unmeasured_geometries(database))


def read_unmeasured_geometries(database: sqlite3.Connection) -> dict[int, bytes | None]:
    """Return the geometry of each building whose `area_m2` is NULL, by `fid`."""
    return dict(database.execute("SELECT fid, geom FROM buildings WHERE area_m2 IS NULL"))


def list_reshaped_ids(path: Path) -> list[int]:
    """Return the `building_id` of each building that was reshaped."""
    with open_database(path) as database:
        query = "SELECT building_id FROM reviews WHERE action = ? AND building_id IS NOT NULL"
        return [building_id for (building_id,) in database.execute(query, [Action.RESHAPED])]


def read_original_geometries(path: Path) -> dict[int, bytes | None]:
    """Return the geometry that each reshaped building first had, by `building_id`."""
    with open_for_reading(path) as database:
        return dict(database.execute("SELECT building_id, geom FROM original_outlines"))


def read_area_geometries(path: Path, analysed_key: str) -> list[tuple[str, bytes | None]]:
    """Return the rows of both area layers, each with its `reason`, or with `analysed_key` if it has none."""
    with open_for_reading(path) as database:
        query = "SELECT ?, geom FROM analysed_area UNION ALL SELECT reason, geom FROM not_analysed_area"
        return database.execute(query, [analysed_key]).fetchall()


def iterate_graded_embeddings(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Yield the `fid`, `building_id` and embedding of each building that a model has graded or can grade."""
    with open_database(path) as database:
        yield from database.execute(
            "SELECT fid, building_id, vector FROM buildings JOIN features USING (building_id) "
            "WHERE model_grade != 'not_assessed' OR reason = 'no_model' ORDER BY fid"
        )


def iterate_embeddings(path: Path, building_ids: Iterable[int]) -> Iterator[bytes | None]:
    """Yield the embedding of each of `building_ids`, or None for a building without one."""
    with open_database(path) as database:
        for building_id in building_ids:
            row = database.execute(
                "SELECT vector FROM features WHERE building_id = ?", [building_id]
            ).fetchone()
            yield row[0] if row else None
