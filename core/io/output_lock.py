"""SQLite locks on a GeoPackage that is about to be replaced."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from ..errors import OutputError
from ..store.queries import has_log_entries

LOCK_TIMEOUT_S = 2.0


def check_unlocked(path: Path) -> None:
    """Raise `OutputError` if another connection is writing `path`, or has it open in WAL mode."""
    with (
        _translate_errors(path),
        contextlib.closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_S)) as database,
    ):
        # In this locking mode an idle WAL connection conflicts too.
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")


def acquire_write_lock(path: Path, locks: contextlib.ExitStack) -> None:
    """Block other writers of `path` until `locks` is closed. Readers are not blocked.

    POSIX drops the lock when this process closes `path` by any means but `sqlite3`, GDAL included.
    """
    with _translate_errors(path):
        database = locks.enter_context(contextlib.closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_S)))
        # A write-ahead log that outlived the rename would be applied to the new file, and corrupt it.
        database.executescript("PRAGMA journal_mode = DELETE; BEGIN IMMEDIATE")


def has_reviews(path: Path) -> bool:
    """Return whether `path` is a result whose review log has a row."""
    with (
        _translate_errors(path),
        contextlib.closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_S)) as database,
    ):
        return has_log_entries(database)
    return False  # It is not an SQLite file.


@contextlib.contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise OutputError(
                f"{path} is open in another program. Close it there, or choose another name."
            ) from error
        if error.sqlite_errorname.startswith("SQLITE_CORRUPT"):
            raise OutputError(
                f"{path} is corrupt or is not a GeoPackage. Delete it, or choose another name."
            ) from error
        if error.sqlite_errorname != "SQLITE_NOTADB":  # A file of another format has no locks or reviews.
            raise OutputError(f"Cannot write {path}: {error}. Choose another name.") from error
