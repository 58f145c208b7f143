"""The provenance of selected and downloaded data."""

from __future__ import annotations

from dataclasses import dataclass

from ..protocol.search_results import Acquisition


@dataclass(frozen=True)
class Choice:
    acquisition: Acquisition
    reason: str


@dataclass(frozen=True)
class Extract:
    """A local file that holds the AOI's part of a remote dataset."""

    path: str
    service: str
    credit: str
    licence: str | None
    date: str | None = None  # Of the imagery's acquisition.
    release: str | None = None  # Of footprints or population.
    platform: str | None = None  # The satellite or aircraft.
