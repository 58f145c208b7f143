"""Operations on an AOI, which is a polygon or multipolygon in EPSG:4326 (longitude, latitude)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import shapely
from pyproj import Transformer

from ..errors import InputError

METRES_PER_DEGREE = 111_320
MARGIN_M = 30.0  # Keeps buildings on the AOI's boundary whole, after co-registration.


def check_aoi(aoi: shapely.Geometry) -> None:
    if not (aoi.is_valid and aoi.area > 0 and shapely.box(-180, -90, 180, 90).covers(aoi)):
        raise InputError(f"--aoi must be a valid polygon in EPSG:4326; its bounds are {aoi.bounds}.")


def add_margin(aoi: shapely.Geometry) -> shapely.Geometry:
    """Validate the AOI and buffer it by MARGIN_M."""
    check_aoi(aoi)
    scale = METRES_PER_DEGREE * math.cos(math.radians(aoi.centroid.y)), METRES_PER_DEGREE
    buffered = shapely.transform(aoi, lambda points: points * scale).buffer(MARGIN_M, join_style="mitre")
    return shapely.clip_by_rect(
        shapely.transform(buffered, lambda points: points / scale), -180, -90, 180, 90
    )


def project_aoi(aoi: shapely.Geometry, crs: str) -> shapely.Geometry:
    """Transform to `crs` (WKT or an authority code), densifying the edges first."""
    dense = aoi.segmentize(0.01)
    return shapely.make_valid(shapely.transform(dense, _get_transformer(crs).transform, interleaved=False))


def convert_bbox(bbox: Sequence[float]) -> shapely.Geometry:
    """Convert a STAC bbox, which may be three-dimensional or cross the antimeridian."""
    west, south, east, north = *bbox[:2], *bbox[len(bbox) // 2 :][:2]
    if west > east:
        return shapely.box(west, south, 180, north) | shapely.box(-180, south, east, north)
    return shapely.box(west, south, east, north)


def list_bounds(aoi: shapely.Geometry) -> list[tuple[float, float, float, float]]:
    """Return the AOI's bounds, separately for each side of the antimeridian if it is split there."""
    if aoi.bounds[2] - aoi.bounds[0] < 180:
        return [aoi.bounds]
    halves = aoi & shapely.box(-180, -90, 0, 90), aoi & shapely.box(0, -90, 180, 90)
    return [half.bounds for half in halves if not half.is_empty]


@lru_cache(maxsize=32)
def _get_transformer(crs: str) -> Transformer:
    return Transformer.from_crs("EPSG:4326", crs, always_xy=True)
