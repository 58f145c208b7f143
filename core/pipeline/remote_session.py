"""One command's use of `core.catalog`: a search job, and the downloads of an assessment."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property

from pyproj import CRS

from ..catalog.client import Client
from ..catalog.footprints import describe_late_release, fetch_footprints
from ..catalog.imagery import Imagery, fetch_best_imagery, fetch_newest_imagery
from ..catalog.records import Choice
from ..catalog.search import Search, search_catalogs
from ..catalog.settings import Settings
from ..catalog.tile_grids import parse_tile_layer
from ..catalog.tiles import fetch_tile_layer
from ..domain.downloads import HEADERS_VARIABLE
from ..domain.uris import redact_url
from ..errors import InputError
from ..protocol.messages import MessageCallback
from ..protocol.options import CatalogOptions, SearchOptions, Sources, list_sources
from ..protocol.search_results import SearchResult
from ..vector.aoi import Aoi

LONGITUDE_LATITUDE = CRS("OGC:CRS84")


def run_search(options: SearchOptions, emit_message: MessageCallback) -> SearchResult:
    """List the events that match `options.event`, and the acquisitions that intersect `options.aoi`."""
    aoi = Aoi.read(options.aoi).to_crs(LONGITUDE_LATITUDE) if options.aoi else None
    with Client(Settings.from_environment(), emit_message) as client:
        return search_catalogs(client, options.event, aoi, options.event_date, options.catalogs).result


class RemoteSession:
    """Downloads for one AOI. They share a client, so that none evicts another from the cache.

    The `fetch` methods return local paths, in mosaic order.
    """

    def __init__(self, client: Client, aoi: Aoi, options: CatalogOptions) -> None:
        self._client, self._aoi, self._options = client, aoi.to_crs(LONGITUDE_LATITUDE), options
        self._choices: list[Choice] = []
        self.warnings: list[dict[str, str]] = []  # Those that qualify the totals.

    @cached_property
    def _search(self) -> Search:
        options = self._options
        return search_catalogs(self._client, options.event, self._aoi, options.event_date, options.catalogs)

    def fetch_web_map_layers(self, sources: Sources | None) -> list[str]:
        """Return `sources`, with each XYZ, WMTS or WMS layer replaced by its extract."""
        paths = []
        for source in list_sources(sources):
            layer = parse_tile_layer(source, _read_headers(source))
            paths.append(fetch_tile_layer(self._client, layer, self._aoi).path if layer else source)
        return paths

    def fetch_best_imagery(self, phases: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the pre-event and the post-event paths. A phase that is not in `phases` has none."""
        ids = self._options.acquisition_ids
        return self._record(fetch_best_imagery(self._client, self._search, self._aoi, ids, phases))

    def fetch_newest_imagery(self, after: str | None) -> list[str]:
        """Return the newest post-event acquisition that is dated after `after` (YYYY-MM-DD)."""
        return self._record(fetch_newest_imagery(self._client, self._search, self._aoi, after))[1]

    def fetch_footprints(self, source: str) -> str:
        """Call it after the imagery has been fetched, since the search determines the event's date."""
        event_date = self._get_event_date()
        extract = fetch_footprints(self._client, source, self._aoi, event_date)
        if text := describe_late_release(extract.service, str(extract.release), event_date):
            self.warnings.append({"code": "late_footprints", "text": text})
        return extract.path

    def describe(self) -> dict[str, object]:
        """Return the entries of the result's metadata."""
        event_names = {choice.acquisition.event for choice in self._choices} - {None}
        if self._options.event and self._choices:
            event_names = {self._search.result.events[0].name}
        keys = "id", "phase", "date", "service", "platform"
        return {
            "event": event_names.pop() if len(event_names) == 1 else None,
            "event_date": self._get_event_date(),
            "imagery_choices": [
                {**{key: getattr(choice.acquisition, key) for key in keys}, "reason": choice.reason}
                for choice in self._choices
            ],
            "download_notes": self._client.warnings,
        }

    def _get_event_date(self) -> str | None:
        return self._search.result.event_date if self._choices else self._options.event_date

    def _record(self, imagery: Imagery) -> tuple[list[str], list[str]]:
        self._choices += imagery.choices
        return [extract.path for extract in imagery.pre], [extract.path for extract in imagery.post]


@contextlib.contextmanager
def open_remote_session(
    aoi: Aoi, options: CatalogOptions, emit_message: MessageCallback
) -> Iterator[RemoteSession]:
    """Yield a session with the settings of the environment. Opening it contacts nothing."""
    with Client(Settings.from_environment(), emit_message) as client:
        yield RemoteSession(client, aoi, options)


def _read_headers(source: str) -> dict[str, str]:
    try:
        headers = json.loads(os.environ.get(HEADERS_VARIABLE) or "{}").get(redact_url(source), {})
        return {name: value.strip() for name, value in headers.items()}
    except ValueError, AttributeError:  # The value is not quoted, since it holds tokens.
        raise InputError(
            f'{HEADERS_VARIABLE} must be JSON of the form {{"URL": {{"Header": "value"}}}}.'
        ) from None
