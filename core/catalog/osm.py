"""OpenStreetMap buildings from an Overpass API server."""

from __future__ import annotations

import json
from datetime import date, timedelta
from typing import Any
from urllib.parse import urlencode

import shapely

from ..protocol.messages import Note
from .client import Client
from .errors import ServiceError
from .geometry import list_bounds
from .items import remove_private_text
from .transport import Request

SERVICE = "OpenStreetMap Overpass API"
CREDIT = "© OpenStreetMap contributors"
QUERY_TIMEOUT_S = 180


def read_buildings(
    client: Client, aoi: shapely.Geometry, event_date: str | None
) -> tuple[str, list[tuple[str, shapely.Geometry]]]:
    """Return the data's timestamp, and the id and geometry (EPSG:4326) of each building in the AOI."""
    # A local date can begin 14 hours before the UTC date, so the snapshot is from the previous day.
    snapshot = event_date and f"{date.fromisoformat(event_date) - timedelta(days=1)}T00:00:00Z"
    statements = "".join(
        f'{kind}["building"]["building"!="no"]({south:.7f},{west:.7f},{north:.7f},{east:.7f});'
        for west, south, east, north in list_bounds(aoi)
        for kind in ("way", 'relation["type"="multipolygon"]')
    )
    date_setting = f'[date:"{snapshot}"]' if snapshot else ""
    query = f"[out:json][timeout:{QUERY_TIMEOUT_S}]{date_setting};({statements});out geom;"
    request = Request(
        SERVICE,
        client.settings.endpoints.overpass,
        {"Content-Type": "application/x-www-form-urlencoded"},
        urlencode({"data": query}).encode(),
        timeout_s=QUERY_TIMEOUT_S + client.settings.timeout_s,
    )

    def parse_response(content: bytes) -> tuple[str, list[tuple[str, shapely.Geometry]]]:
        document = json.loads(content)
        if remark := document.get("remark"):
            raise ServiceError(
                f"{request} returned a truncated result: {remove_private_text(remark)} "
                "Reduce --aoi, or use --footprints overture."
            )
        buildings = [(f"{e['type']}/{e['id']}", _build_polygon(e)) for e in document["elements"]]
        timestamp = snapshot or str(document["osm3s"]["timestamp_osm_base"])
        return timestamp, [building for building in buildings if aoi.intersects(building[1])]

    def report_request(byte_count: int, _: int) -> None:
        if not byte_count:
            client.emit_message(
                Note(f"Downloading from {SERVICE}, which does not state the size beforehand.")
            )

    return client.fetch_cached(request, parse_response, client.settings.extract_max_age_s, report_request)


def _build_polygon(element: dict[str, Any]) -> shapely.Geometry:
    """Assemble a way, or a relation's outer and inner ways. An unclosed way gives an empty geometry."""
    members = element.get("members", ())
    ways = [element] if element["type"] == "way" else [m for m in members if m["type"] == "way"]
    lines = [[(node["lon"], node["lat"]) for node in way["geometry"]] for way in ways]
    return shapely.build_area(
        shapely.node(shapely.MultiLineString([line for line in lines if len(line) > 1]))
    )
