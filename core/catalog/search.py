"""Searching events and acquisitions across catalogs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from urllib.parse import urlsplit

import pystac
import shapely

from ..domain.uris import redact_url
from ..errors import InputError
from ..protocol.search_results import Event, SearchResult
from .acquisitions import Candidate, build_candidate, determine_phase
from .client import Client
from .errors import translate_parse_errors
from .geometry import check_aoi
from .items import PROVIDERS, Item
from .noaa import NoaaBucket
from .parallel import map_concurrently
from .stac_api import OPENAERIALMAP_COLLECTIONS, StacApi
from .static_catalog import StaticCatalog, fetch_node
from .transport import Request, is_http_url

DEFAULT_CATALOGS = ("vantor", "maxar", "noaa", "openaerialmap")

type Source = StaticCatalog | StacApi | NoaaBucket


@dataclass(frozen=True)
class Search:
    result: SearchResult
    candidates: tuple[Candidate, ...] = ()


def search_catalogs(
    client: Client,
    event_text: str | None = None,
    aoi: shapely.Geometry | None = None,
    event_date: str | None = None,
    catalogs: Sequence[str] = (),
) -> Search:
    """List the events that match `event_text`, and the acquisitions that intersect `aoi` (EPSG:4326).

    `catalogs` holds STAC URLs or members of DEFAULT_CATALOGS, and replaces the defaults. `event_date`
    (YYYY-MM-DD) overrides the provider's. If several events match, only they are returned.

    Raises InputError if none matches, and ServiceError if any catalog fails.
    """
    if aoi is not None:
        check_aoi(aoi)
    try:
        event_date = date.fromisoformat(event_date).isoformat() if event_date else None
    except ValueError:
        raise InputError(f"--event-date must have the form YYYY-MM-DD, not {event_date!r}.") from None
    names = list(dict.fromkeys(catalogs)) or list(DEFAULT_CATALOGS)
    for name in names:
        if name not in DEFAULT_CATALOGS and not is_http_url(name):
            raise InputError(
                f"--catalog must be an http or https URL or one of {', '.join(DEFAULT_CATALOGS)}, "
                f"not {redact_url(name)!r}."
            )
    listings = list(map_concurrently(lambda name: _open_source(client, name), names, len(names)))
    events = [event for _, source_events in listings for event in source_events]
    matches = match_events(events, event_text) if event_text else events
    if event_text and not matches:
        raise InputError(
            f"--event {event_text!r} matches none of {len(events)} events. `bda search` lists them."
        )
    is_ambiguous = bool(event_text) and len(matches) > 1
    chosen = matches[0] if event_text and not is_ambiguous else None
    effective_date = event_date or (chosen.date if chosen else None)
    candidates: list[Candidate] = []
    if aoi is not None and not is_ambiguous:
        candidates = _search_acquisitions(client, listings, aoi, chosen, effective_date, bool(event_date))
        if not chosen:
            matches = [
                event for event in events if any(c.acquisition.event == event.name for c in candidates)
            ]
    client.cache.reserve_space()
    acquisitions = tuple(candidate.acquisition for candidate in candidates)
    result = SearchResult(tuple(matches), acquisitions, effective_date, is_ambiguous, tuple(client.warnings))
    return Search(result, tuple(candidates))


def match_events(events: Sequence[Event], text: str) -> list[Event]:
    """Match part of a name or title, ignoring case and punctuation. A complete name takes precedence."""
    query = " ".join(_split_words(text))
    return (
        [event for event in events if event.name == text]
        or [event for event in events if _split_words(event.name) == _split_words(text)]
        or [e for e in events if any(query in " ".join(_split_words(name)) for name in (e.name, e.title))]
    )


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _open_source(client: Client, name: str) -> tuple[Source, list[Event]]:
    url = getattr(client.settings.endpoints, name) if name in DEFAULT_CATALOGS else name
    source: Source
    with translate_parse_errors(f"The catalog {redact_url(url)}"):
        if name == "noaa":
            source = NoaaBucket(client, url)
        elif name == "openaerialmap":
            source = StacApi(client, "OpenAerialMap", url, collection_ids=OPENAERIALMAP_COLLECTIONS)
        else:
            service = PROVIDERS.get(f"{name}-opendata") or f"STAC catalog {urlsplit(redact_url(url)).netloc}"
            root = fetch_node(client, service, url)
            service = PROVIDERS.get(root.document["id"], service)
            if search_urls := root.list_links("search"):
                methods = {link.get("method") for link in root.document["links"] if link["rel"] == "search"}
                collections_url = next(iter(root.list_links("data")), None)
                method = "POST" if "POST" in methods else "GET"
                source = StacApi(client, service, search_urls[0], method, collections_url)
            elif root.document["type"] == "Collection" and root.list_links("items"):
                raise InputError(
                    f"{Request(service, url)} is an API's collection. Give --catalog the API's root."
                )
            else:
                source = StaticCatalog(client, service, root)
        return source, source.list_events()


def _search_acquisitions(
    client: Client,
    listings: Sequence[tuple[Source, list[Event]]],
    aoi: shapely.Geometry,
    chosen: Event | None,
    event_date: str | None,
    is_override: bool,
) -> list[Candidate]:
    found: list[tuple[Event | None, list[Item]]] = []
    # APIs come last, so that a provider's own catalog takes precedence over OpenAerialMap's copy.
    for source, events in sorted(listings, key=lambda listing: isinstance(listing[0], StacApi)):
        with translate_parse_errors(
            f"A document of {source.service}", pystac.STACError, pystac.STACTypeError
        ):
            if chosen and chosen in events:
                found.append((chosen, source.search_items(aoi, chosen)))
            elif isinstance(source, StacApi):
                found.append((None, source.search_items(aoi, None)))
            elif isinstance(source, NoaaBucket):
                related = _select_noaa_events(client, events, chosen, event_date)
                found += [(event, source.search_items(aoi, event)) for event in related]
            elif not chosen:
                found += [(event, source.search_items(aoi, event)) for event in events]
    candidates: dict[tuple[str, date], Candidate] = {}
    seen_urls: set[str] = set()
    for event, items in found:
        groups: dict[tuple[str, date], list[Item]] = {}
        for item in items:
            if item.image_url not in seen_urls and item.geometry.intersection(aoi).area > 0:
                seen_urls.add(item.image_url)
                groups.setdefault((item.acquisition_id, item.acquired.date()), []).append(item)
        for key, group in groups.items():
            # A phase that an API's item declares may refer to an earlier event in the same area.
            is_foreign = chosen is not None and event is None
            reference_date = event_date or (event.date if event else None)
            phase = determine_phase(group[0], reference_date, is_override or is_foreign)
            if is_foreign and not reference_date:
                phase = None
            candidates.setdefault(key, build_candidate(group, aoi, event.name if event else None, phase))
    return sorted(candidates.values(), key=lambda c: (c.acquisition.datetime, c.acquisition.id), reverse=True)


def _select_noaa_events(
    client: Client, events: Sequence[Event], chosen: Event | None, event_date: str | None
) -> list[Event]:
    """NOAA publishes no extents, and listing the entire bucket takes thousands of requests."""
    if not chosen and not event_date:
        client.add_warning("NOAA was not searched: it requires --event or --event-date.")
    chosen_words = set(_split_words(f"{chosen.name} {chosen.title}")) if chosen else None
    return [
        event
        for event in events
        if event_date
        and event.name[:4] == event_date[:4]
        and (chosen_words is None or set(_split_words(event.name[4:])) <= chosen_words)
    ]
