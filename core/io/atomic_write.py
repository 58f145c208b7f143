"""Atomic replacement of an output and its sidecar files. After any failure the previous output is intact."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from ..domain.temporary_paths import get_temporary_directory
from ..errors import OutputError
from .output_lock import acquire_write_lock, check_unlocked

LOCK_NAME = "lock"
SNAPSHOT_NAME = ".previous-output.gpkg"
SHAPEFILE_SIDECARS = (".dbf", ".shx", ".prj", ".cpg", ".qml", ".qix", ".sbn", ".sbx", ".qpj")
# Files that describe the previous output, and that readers would apply to the new one.
DERIVED_SIDECARS = {
    ".tif": (".aux.xml", ".ovr", ".msk"),
    ".png": (".aux.xml",),
    ".gpkg": ("-wal", "-shm", "-journal"),
}

_database_locks: dict[Path, contextlib.ExitStack] = {}  # By output path, while `write_atomically` is active.


def check_output(
    path: Path, suffixes: str | Collection[str], overwrite: bool, inputs: Iterable[str | None] = ()
) -> None:
    """Raise `OutputError`, before any work, if `path` or one of its sidecar files must not be replaced."""
    suffixes = [suffixes] if isinstance(suffixes, str) else suffixes
    if path.suffix.lower() not in suffixes:
        raise OutputError(f"The output {path} must have a name that ends in {' or '.join(suffixes)}.")
    input_paths = [name for name in inputs if name and os.path.exists(name)]  # noqa: PTH110 (long URLs)
    for target in filter(Path.exists, [path, *_get_shapefile_sidecars(path)]):
        if target.is_dir():
            raise OutputError(f"The output {target} is a directory. Give the name of a file.")
        if any(map(target.samefile, input_paths)):
            raise OutputError(f"The output {target} is also an input. Choose another name.")
        if not overwrite:
            raise OutputError(f"{target} exists. Choose another name, or overwrite it (--overwrite).")
        if not os.access(target, os.W_OK):
            raise OutputError(f"The output {target} is read-only. Make it writable, or choose another name.")
    if _is_geopackage(path):
        check_unlocked(path)


@contextlib.contextmanager
def write_atomically(path: Path, check_target: Callable[[Path], None] | None = None) -> Iterator[Path]:
    """Yield a path in an empty temporary directory, and rename that file to `path` if the block succeeds.

    A Shapefile's sidecar files are replaced with it. An existing GeoPackage is write-locked for the rename.

    Args:
        path: The output. A symbolic link is followed.
        check_target: Called with `path` just before the rename, under the lock. It raises to refuse.

    Raises:
        OutputError: `path` is in use or cannot be written, or the new file is incomplete.
    """
    target = path.resolve() if path.is_symlink() else path
    temporary_directory = get_temporary_directory(target)
    try:
        temporary_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(temporary_directory / LOCK_NAME)
        lock.acquire(blocking=False)
        try:
            for stale in set(temporary_directory.iterdir()) - {temporary_directory / LOCK_NAME}:
                stale.unlink()  # Left by a run that was killed.
            temporary_path = temporary_directory / target.name
            with contextlib.ExitStack() as locks:
                _database_locks[target.resolve()] = locks
                yield temporary_path
                _verify_file(temporary_path)
                if _is_geopackage(target) and not (temporary_directory / SNAPSHOT_NAME).exists():
                    acquire_write_lock(target, locks)
                if check_target:
                    check_target(target)
                if os.name == "nt":  # Windows cannot replace an open file, which is itself the guard.
                    locks.close()
                _commit_files(temporary_path, target)
        finally:
            _database_locks.pop(target.resolve(), None)
            lock.release()
            shutil.rmtree(temporary_directory, ignore_errors=True)
    except Timeout as error:
        raise OutputError(f"Another run is writing {path}. Wait, or choose another name.") from error
    except OSError as error:
        raise create_write_error(path, error.strerror or error) from error


def lock_output(path: Path) -> Path | None:
    """Inside `write_atomically(path)`, block other writers of the GeoPackage `path` until the rename.

    Returns:
        A copy of `path`, or None if it does not exist. Read the copy: opening `path` with GDAL would
        release the lock.
    """
    target = path.resolve()
    if not target.exists():
        return None
    snapshot = get_temporary_directory(target) / SNAPSHOT_NAME
    if not snapshot.exists():
        acquire_write_lock(target, _database_locks[target])
        try:
            with (
                contextlib.closing(sqlite3.connect(target)) as source,
                contextlib.closing(sqlite3.connect(snapshot)) as destination,
            ):
                source.backup(destination)
        except sqlite3.Error as error:
            raise create_write_error(path, error) from error
    return snapshot


def create_write_error(path: Path, cause: object) -> OutputError:
    """Return the error for a failed write of `path`."""
    return OutputError(
        f"Cannot write {path}: {cause}. Check that the directory is writable and has free space."
    )


def _is_geopackage(path: Path) -> bool:
    return path.suffix.lower() == ".gpkg" and path.is_file()


def _get_shapefile_sidecars(path: Path) -> list[Path]:
    return [path.with_suffix(suffix) for suffix in SHAPEFILE_SIDECARS if path.suffix.lower() == ".shp"]


def _verify_file(path: Path) -> None:
    """Flush `path` and its sidecar files, and raise `OSError` if SQLite left a transaction unfinished."""
    for written_path in [path, *filter(Path.exists, _get_shapefile_sidecars(path))]:
        with written_path.open("r+b") as file:
            os.fsync(file.fileno())
    for journal in (Path(f"{path}-journal"), Path(f"{path}-wal")):
        if journal.exists() and journal.stat().st_size:
            raise OSError("the last transaction was not committed")


def _commit_files(temporary_path: Path, target: Path) -> None:
    """Rename the sidecar files and then the main file, and undo the renames if one fails."""
    derived = [Path(f"{target}{suffix}") for suffix in DERIVED_SIDECARS.get(target.suffix.lower(), ())]
    if target.exists():
        with contextlib.suppress(OSError):  # Some file systems have no permission bits.
            shutil.copymode(target, temporary_path)
    with contextlib.ExitStack() as rollback:
        for index, sidecar in enumerate(filter(Path.is_file, [*_get_shapefile_sidecars(target), *derived])):
            backup = sidecar.replace(temporary_path.with_name(f"backup-{index}"))
            rollback.callback(backup.replace, sidecar)
        for sidecar in filter(Path.exists, _get_shapefile_sidecars(temporary_path)):
            rollback.callback(sidecar.replace(target.with_name(sidecar.name)).unlink)
        temporary_path.replace(target)
        rollback.pop_all()
