"""Saving an AOI's building footprints as a GeoPackage, with their release and attribution."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyogrio.raw
import shapely

from ..errors import InputError
from ..protocol.options import FOOTPRINT_SOURCES
from . import osm, overture
from .client import Client
from .errors import LimitError
from .geometry import check_aoi
from .records import Extract

LICENCE = "ODbL-1.0"


def fetch_footprints(
    client: Client, source: str, aoi: shapely.Geometry, event_date: str | None = None
) -> Extract:
    """Cache the buildings that intersect `aoi` (EPSG:4326), from before `event_date` where possible.

    The layer `buildings` has the field `source_id`. Raises InputError if the AOI contains none.
    """
    check_aoi(aoi)
    buildings: Iterable[tuple[str, shapely.Geometry]]
    if source == "overture":
        service, credit = overture.SERVICE, overture.CREDIT
        release = overture.select_release(client, event_date)
        buildings = overture.read_buildings(client, release, aoi)  # A generator: unused on a cache hit.
    elif source == "osm":
        service, credit = osm.SERVICE, osm.CREDIT
        release, buildings = osm.read_buildings(client, aoi, event_date)
    else:
        raise InputError(
            f"--footprints must be a file or one of {', '.join(FOOTPRINT_SOURCES)}, not {source!r}."
        )
    if warning := describe_late_release(service, release, event_date):
        client.add_warning(warning)
    key = source, client.settings.endpoints.overture, client.settings.endpoints.overpass, release, aoi.wkb
    path = client.cache.get_path(key, f"{source}_{release[:10]}.gpkg")
    extract = Extract(str(path), service, credit, LICENCE, release=release)
    if not path.exists():
        _write_geopackage(client, extract, buildings)
    return extract


def describe_late_release(service: str, release: str, event_date: str | None) -> str | None:
    """Return a warning unless `release` is known to precede `event_date`."""
    if event_date and release[:10] < event_date:
        return None
    return f"The footprints from {service} ({release}) may postdate the event and omit destroyed buildings."


def _write_geopackage(
    client: Client, extract: Extract, buildings: Iterable[tuple[str, shapely.Geometry]]
) -> None:
    limit = client.settings.limits.buildings
    rows = list(itertools.islice(buildings, limit + 1))
    if len(rows) > limit:
        raise LimitError(f"{extract.service} has more than the limit of {limit:,} buildings. Reduce --aoi.")
    if not rows:
        raise InputError(
            f"{extract.service} has no buildings in --aoi. Omit --footprints to detect them instead."
        )
    ids, geometries = zip(*rows)
    buffer = io.BytesIO()
    pyogrio.raw.write(
        buffer,
        shapely.to_wkb(geometries),
        [np.array(ids, object)],
        ["source_id"],
        layer="buildings",
        driver="GPKG",
        geometry_type="MultiPolygon",
        promote_to_multi=True,
        crs="EPSG:4326",
        layer_metadata={
            "SERVICE": extract.service,
            "CREDIT": extract.credit,
            "LICENCE": extract.licence,
            "RELEASE": extract.release,
        },
    )
    content = buffer.getvalue()
    client.cache.reserve_space(len(content))
    client.cache.write_bytes(Path(extract.path), content)
