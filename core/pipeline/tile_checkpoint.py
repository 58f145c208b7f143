"""A SQLite checkpoint of completed tiles, from which an interrupted assessment resumes."""

from __future__ import annotations

import contextlib
import io
import sqlite3
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import numpy as np

from ..array_types import TileResult
from ..io.atomic_write import create_write_error
from ..protocol.messages import MessageCallback, Note

MIN_TILE_COUNT = 3  # Fewer tiles are recomputed in seconds.


def resume_tile_results(
    path: Path,
    cache_key: str,
    tile_count: int,
    process_from: Callable[[int], Iterator[TileResult]],
    emit_message: MessageCallback,
) -> Generator[TileResult]:
    """Yield all `tile_count` results in order: first those stored at `path`, then new ones, which are stored.

    `process_from(start_index)` yields the remaining tile results. `cache_key` hashes the inputs.
    """
    if tile_count < MIN_TILE_COUNT:
        yield from process_from(0)
        return
    try:
        with contextlib.closing(_open_checkpoint(path, cache_key)) as database:
            (stored_count,) = database.execute("SELECT count(*) FROM tiles").fetchone()
            if stored_count:
                emit_message(Note(f"Resuming: {stored_count:,} of {tile_count:,} tiles are done."))
            for (content,) in database.execute("SELECT outcome FROM tiles ORDER BY rowid"):
                with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                    yield list(arrays.values())
            for result in process_from(stored_count):
                np.savez(buffer := io.BytesIO(), *result)
                with database:
                    database.execute("INSERT INTO tiles VALUES (?, ?)", [cache_key, buffer.getvalue()])
                yield result
    except sqlite3.Error as error:
        raise create_write_error(path, error) from error


def _open_checkpoint(path: Path, cache_key: str) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    with contextlib.suppress(sqlite3.DatabaseError):
        if database.execute("SELECT job FROM tiles LIMIT 1").fetchone() == (cache_key,):
            return database
    database.close()
    path.unlink(missing_ok=True)  # It has a different key, or is corrupt.
    database = sqlite3.connect(path)
    database.execute("CREATE TABLE tiles (job TEXT, outcome BLOB)")
    return database
