"""The events and acquisitions that a catalog search returns.

Dates are ISO 8601 strings. No field holds a URL's query or login, or an email address.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

PRE, POST = "pre", "post"


@dataclass(frozen=True)
class Event:
    name: str
    title: str
    service: str
    url: str
    date: str | None = None


@dataclass(frozen=True)
class Acquisition:
    """One satellite pass, flight or upload, restricted to its files that intersect the AOI."""

    id: str
    service: str
    event: str | None
    datetime: str  # UTC.
    phase: str | None  # PRE, POST, or None if the order relative to the event is unknown.
    platform: str | None
    resolution_m: float | None
    cloud_percent: float | None  # Of the provider's tiles or strip, not of the AOI.
    off_nadir_degrees: float | None
    is_panchromatic: bool
    coverage: float  # Fraction of the AOI, from 0 to 1.
    licence: str | None
    credit: str
    outline_wkt: str  # EPSG:4326.
    thumbnail_url: str | None
    image_urls: tuple[str, ...]

    @property
    def date(self) -> str:
        return self.datetime[:10]


@dataclass(frozen=True)
class SearchResult:
    """The matching events and, given an AOI and an unambiguous event, the acquisitions, newest first."""

    events: tuple[Event, ...]
    acquisitions: tuple[Acquisition, ...] = ()
    event_date: str | None = None
    is_ambiguous: bool = False
    warnings: tuple[str, ...] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> SearchResult:
        """Rebuild a result from the parsed output of `to_json`."""
        return cls(
            tuple(Event(**event) for event in fields["events"]),
            tuple(
                Acquisition(**{**acquisition, "image_urls": tuple(acquisition["image_urls"])})
                for acquisition in fields["acquisitions"]
            ),
            fields["event_date"],
            fields["is_ambiguous"],
            tuple(fields["warnings"]),
        )
