"""Reopening a result's imagery, with the stretch and the offset that its assessment used."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from ...models.metadata import SAR
from ..domain.downloads import find_cached_imagery
from ..domain.uris import get_url
from ..raster.dataset import SUFFIXES, open_rasters
from ..raster.mosaic import Mosaic, Scene
from ..raster.normalization import Stretch
from ..store.metadata import ImageryMetadata
from .reader import Result

MAX_CANDIDATE_COUNT = 5000


class SourceImagery:
    """Finds and opens the imagery of a result."""

    def __init__(self, result: Result, search_paths: Sequence[str]) -> None:
        """`search_paths` are the files and directories to search, besides the result's own directory."""
        self.crs = result.metric_crs
        result_directories = [str(result.path.parent)] if result.metadata.post_imagery_history else []
        self.candidates = [
            file
            for search_path in (*search_paths, *result_directories)
            for file in _list_rasters(search_path)
        ]
        self.candidates += find_cached_imagery(result.metadata.values)
        self._scenes: dict[str, Scene | None] = {}

    def open(self, imagery: ImageryMetadata | None) -> Scene | None:
        """Return the scene of `imagery`, or None if `imagery` is None or its files are not found."""
        if imagery is None:
            return None
        cache_key = json.dumps(imagery.details, sort_keys=True)
        if cache_key not in self._scenes:
            self._scenes[cache_key] = self._open_scene(imagery)
        return self._scenes[cache_key]

    def _open_scene(self, imagery: ImageryMetadata) -> Scene | None:
        if not (files := imagery.locate(self.candidates)):
            return None
        details = imagery.details
        rasters = open_rasters(
            files, ",".join(map(str, details["bands"])), is_sar=details.get("sensor") == SAR
        )
        return Scene(Mosaic(rasters, self.crs), Stretch(**details["stretch"]), -imagery.offset)


def _list_rasters(search_path: str) -> list[str]:
    if get_url(search_path) or not Path(search_path).is_dir():
        return [search_path]
    files = (file for pattern in ("*", "*/*") for file in Path(search_path).glob(pattern))
    return list(islice((str(file) for file in files if file.suffix.lower() in SUFFIXES), MAX_CANDIDATE_COUNT))
