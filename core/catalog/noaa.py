"""NOAA emergency response imagery: an S3 bucket whose keys encode each tile's date and corner."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from urllib.parse import quote, urlencode
from xml.etree import ElementTree  # nosec B405

import shapely

from ..domain.uris import redact_url
from ..protocol.search_results import POST, Event
from .client import Client
from .errors import LimitError
from .items import Item, remove_private_text
from .transport import Request

FLIGHT_PREFIX = re.compile(r"/(\d{8})([a-z]?)_RGB/$", re.IGNORECASE)
TILE_NAME = re.compile(r"C(\d{3})(\d\d)(\d\d)([we])(\d\d)(\d\d)(\d\d)([ns])\.tif$")
LAST_YEAR_OF_90_SECOND_TILES = 2020


class NoaaBucket:
    service = "NOAA"

    def __init__(self, client: Client, url: str) -> None:
        self.client, self._url = client, url.rstrip("/")
        self._prefixes: dict[Event, str] = {}

    def list_events(self) -> list[Event]:
        for prefix in self._list_objects(""):
            if re.fullmatch(r"\d{4}_.+/", prefix) and (name := remove_private_text(prefix[:-1])):
                url = redact_url(f"{self._url}/{quote(prefix)}")
                self._prefixes[Event(name, name.replace("_", " "), self.service, url)] = prefix
        return list(self._prefixes)

    def search_items(self, aoi: shapely.Geometry, event: Event) -> list[Item]:
        flights = [
            match
            for prefix in self._list_objects(self._prefixes[event])
            if (match := FLIGHT_PREFIX.search(prefix))
        ]
        listings = self.client.map_with_progress(
            "Searching NOAA", self._list_objects, [flight.string for flight in flights]
        )
        is_baseline = re.search(r"(^|_)pre(_|-|event|$)", event.name, re.IGNORECASE)
        items = []
        for flight, keys in zip(flights, listings):
            acquired = datetime.strptime(flight[1], "%Y%m%d").replace(tzinfo=UTC)
            for key in keys:
                if (extent := _decode_tile_name(key, acquired.year)) and extent.intersects(aoi):
                    items.append(
                        Item(
                            acquisition_id=f"{event.name}/{flight[1]}{flight[2]}",
                            service=self.service,
                            acquired=acquired,
                            geometry=extent,
                            credit="NOAA National Geodetic Survey",
                            licence="public domain",
                            image_url=f"{self._url}/{quote(key)}",
                            declared_phase=None if is_baseline else POST,
                            platform="aircraft",
                        )
                    )
        return items

    def _list_objects(self, prefix: str) -> list[str]:
        """Return the keys and common prefixes directly under `prefix`."""
        names = []
        query = {"list-type": "2", "delimiter": "/", "prefix": prefix}
        for _ in range(limit := self.client.settings.limits.pages):
            request = Request(self.service, f"{self._url}/?{urlencode(query)}")
            page, token = self.client.fetch_cached(request, _parse_listing)
            names += page
            if not token:
                return names
            query["continuation-token"] = token
        raise LimitError(f"NOAA's listing of {prefix!r} exceeds the limit of {limit} pages.")


def _parse_listing(content: bytes) -> tuple[list[str], str | None]:
    try:
        # Expat loads no external entities, and limits the expansion of internal ones.
        root = ElementTree.fromstring(content)  # noqa: S314 # nosec B314
    except ElementTree.ParseError:
        raise ValueError("Invalid XML") from None
    token = root.findtext("{*}NextContinuationToken")
    if not root.tag.endswith("ListBucketResult") or (root.findtext("{*}IsTruncated") == "true" and not token):
        raise ValueError("Not a complete ListObjectsV2 response")
    elements = root.findall("{*}CommonPrefixes/{*}Prefix") + root.findall("{*}Contents/{*}Key")
    return [element.text or "" for element in elements], token


def _decode_tile_name(key: str, year: int) -> shapely.Polygon | None:
    if not (match := TILE_NAME.search(key)):
        return None
    west, north = (
        (int(degrees) + int(minutes) / 60 + int(seconds) / 3600) * (-1 if hemisphere in "ws" else 1)
        for degrees, minutes, seconds, hemisphere in (match.groups()[:4], match.groups()[4:])
    )
    side = (90 if year <= LAST_YEAR_OF_90_SECOND_TILES else 45) / 3600
    return shapely.box(west, north - side, west + side, north)
