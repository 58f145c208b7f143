"""A size-limited disk cache with least-recently-used eviction."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError
from .errors import LimitError

ENTRY_NAME = re.compile(r"bda-[0-9a-f]{32}")


class DiskCache:
    """Each entry is a directory whose modification time is its last use.

    Entries that this instance has accessed are pinned: it never evicts them.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        self._pinned: set[Path] = set()

    def get_path(self, key: object, name: str) -> Path:
        """Pin the entry for `repr(key)` and return the path of its file, which may not exist."""
        entry = self.directory / f"bda-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
        self._pinned.add(entry)
        with contextlib.suppress(OSError):
            os.utime(entry)
        return entry / re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[-100:]

    @contextlib.contextmanager
    def write_atomically(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path that replaces `path` on success, so a killed process corrupts nothing."""
        temporary = path.with_name(f"{uuid.uuid4().hex}.partial")
        try:
            self.directory.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(0o700, exist_ok=True)
            try:
                yield temporary
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot write to the download cache {self.directory}: {error.strerror or 'I/O error'}. "
                "Free disk space, or set BDA_DOWNLOAD_CACHE."
            ) from None

    def write_bytes(self, path: Path, content: bytes) -> None:
        with self.write_atomically(path) as temporary:
            temporary.write_bytes(content)

    def remove_entry(self, path: Path) -> None:
        shutil.rmtree(path.parent, ignore_errors=True)

    def reserve_space(self, byte_count: int = 0) -> None:
        """Evict until `byte_count` more bytes fit. Raise LimitError if the pinned entries prevent that."""
        entries = []
        for entry in self.directory.glob("bda-*"):
            if ENTRY_NAME.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # Another process may evict concurrently.
                    size = sum(file.stat().st_size for file in entry.iterdir())
                    entries.append((entry.stat().st_mtime, size, entry))
        required_bytes = byte_count + sum(size for _, size, entry in entries if entry in self._pinned)
        if required_bytes > self.max_bytes:
            raise LimitError(
                f"This run requires {format_size(required_bytes)} of download cache, and the limit is "
                f"{format_size(self.max_bytes)}. Reduce --aoi, or raise BDA_DOWNLOAD_CACHE_GB."
            )
        total_bytes = byte_count + sum(size for _, size, _ in entries)
        for _, size, entry in sorted(entries):
            if total_bytes > self.max_bytes and entry not in self._pinned:
                shutil.rmtree(entry, ignore_errors=True)
                total_bytes -= size


def get_age_s(path: Path) -> float | None:
    """Return the time since the file was written, or None if it does not exist."""
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return None


def format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"
