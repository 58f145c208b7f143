"""Downloaded inputs of a result: their credits, and their files in the download cache."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CACHE_VARIABLE = "BDA_DOWNLOAD_CACHE"
# JSON of {redact_url(source): {header: value}} for web map layers. No process list shows a variable.
HEADERS_VARIABLE = "BDA_LAYER_HEADERS"
# Results are shared, so a stored path is used only if it has the form of a cache entry.
CACHE_PATH = re.compile(r"bda-[0-9a-f]{32}/[\w.-]+\.tif", re.ASCII)


@dataclass(frozen=True)
class Credit:
    """The attribution of one input."""

    role: str  # pre, post or footprints.
    credit: str
    licence: str | None  # None if the provider states none.
    service: str | None
    platform: str | None
    date: str | None  # YYYY-MM-DD: of the acquisition, or of the footprints' release.

    def format(self) -> str:
        return f"{self.credit} ({self.licence or 'licence not stated'})"


def get_cache_directory() -> Path:
    """Return `BDA_DOWNLOAD_CACHE`, or else a directory in the platform's user cache."""
    if directory := os.environ.get(CACHE_VARIABLE):
        return Path(directory).absolute()
    variable, default = {
        "win32": ("LOCALAPPDATA", "AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", ".cache"))
    return Path(os.environ.get(variable) or Path.home() / default, "building-damage", "downloads").absolute()


def to_cache_path(path: str) -> str | None:
    """Return the image `path` relative to the download cache, or None if it is not in the cache."""
    relative_path = "/".join(Path(path).parts[-2:])
    is_cached = CACHE_PATH.fullmatch(relative_path) and Path(path) == get_cache_directory() / relative_path
    return relative_path if is_cached else None


def find_cached_files(details: Mapping[str, Any]) -> list[str]:
    """Return the files of one date's imagery metadata that are still in the cache, in mosaic order."""
    relative_paths = (source.get("cache_path") or "" for source in details.get("sources", ()))
    paths = (get_cache_directory() / path for path in relative_paths if CACHE_PATH.fullmatch(path))
    return [str(path) for path in paths if path.is_file()]


def find_cached_imagery(metadata: Mapping[str, Any]) -> list[str]:
    """Return `find_cached_files` for every date of a result's metadata."""
    return [path for _, details in _list_imagery(metadata) for path in find_cached_files(details)]


def list_credits(metadata: Mapping[str, Any]) -> list[Credit]:
    """Return the distinct credits of a result's imagery and footprints."""
    sources = [
        (role, source) for role, details in _list_imagery(metadata) for source in details.get("sources", ())
    ]
    if footprints := metadata.get("footprints_source"):
        sources.append(("footprints", footprints))
    keys = "credit", "licence", "service", "platform", "date"
    return list(dict.fromkeys(Credit(role, *map(source.get, keys)) for role, source in sources))


def _list_imagery(metadata: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    dates = [(role, metadata[role]) for role in ("pre", "post") if metadata.get(role)]
    return [*dates, *(("post", update) for update in metadata.get("updates", ()))]
