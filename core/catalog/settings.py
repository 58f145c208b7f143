"""Endpoints, limits and the cache's location."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, fields
from pathlib import Path

from ..domain.downloads import get_cache_directory
from ..errors import InputError


@dataclass(frozen=True)
class Endpoints:
    """The environment variable `BDA_<FIELD>_URL` overrides each field."""

    vantor: str = "https://vantor-opendata.s3.amazonaws.com/events/catalog.json"
    maxar: str = "https://maxar-opendata.s3.amazonaws.com/events/catalog.json"
    openaerialmap: str = "https://api.imagery.hotosm.org/stac/search"
    noaa: str = "https://noaa-eri-pds.s3.us-east-1.amazonaws.com"
    overture: str = "https://stac.overturemaps.org/catalog.json"
    overture_data: str = "https://overturemaps-us-west-2.s3.us-west-2.amazonaws.com"
    overpass: str = "https://overpass-api.de/api/interpreter"
    ghsl: str = "https://jeodpp.jrc.ec.europa.eu/ftp/jrc-opendata/GHSL/GHS_POP_GLOBE_R2023A"


@dataclass(frozen=True)
class Limits:
    documents: int = 20_000  # Collections and items of one event, or items of one API search.
    pages: int = 200  # Of one listing.
    response_bytes: int = 256 * 10**6
    download_bytes: int = 10 * 10**9  # Of one fetch.
    pixels: int = 10 * 10**9  # Of one local raster.
    tiles: int = 50_000  # Of one XYZ, WMTS or WMS layer.
    buildings: int = 2_000_000


@dataclass(frozen=True)
class Settings:
    cache_directory: Path
    cache_bytes: int = 20 * 10**9
    endpoints: Endpoints = field(default_factory=Endpoints)
    limits: Limits = field(default_factory=Limits)
    document_max_age_s: float = 900  # Providers add items for days after an event.
    extract_max_age_s: float = 86_400  # Of map tiles and OpenStreetMap responses.
    timeout_s: float = 30  # For connecting, and between two reads.
    retry_delays_s: tuple[float, ...] = (0.5, 1, 3, 10, 20)

    @classmethod
    def from_environment(cls) -> Settings:
        """Read `BDA_DOWNLOAD_CACHE`, `BDA_DOWNLOAD_CACHE_GB` and `BDA_<SERVICE>_URL`."""
        urls = {
            endpoint.name: url
            for endpoint in fields(Endpoints)
            if (url := os.environ.get(f"BDA_{endpoint.name.upper()}_URL"))
        }
        size_gb = os.environ.get("BDA_DOWNLOAD_CACHE_GB")
        try:
            cache_bytes = int(float(size_gb) * 10**9) if size_gb else cls.cache_bytes
        except ValueError, OverflowError:
            cache_bytes = 0
        if cache_bytes <= 0:
            raise InputError(f"BDA_DOWNLOAD_CACHE_GB must be a positive number, not {size_gb!r}.")
        return cls(get_cache_directory(), cache_bytes, Endpoints(**urls))
