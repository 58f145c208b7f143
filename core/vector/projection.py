"""Transforming geometries and raster extents between coordinate systems."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Transformer

EQUATOR_M = 40_075_000
CONTINENTAL_SIZE_M = 1_000_000  # No projection is true to scale over a larger raster.
PROJECTION_RADIUS_DEGREES = 20  # Of longitude, from a projection's origin.
PERIMETER_SEGMENT_COUNT = 64
LONGITUDE_LATITUDE = CRS("OGC:CRS84")


@lru_cache(maxsize=32)
def _get_transformer(source: CRS, target: CRS) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def reproject(geometry: Any, source: CRS, target: CRS) -> Any:
    """Transform one geometry, or an array of them, in two dimensions."""
    return shapely.transform(geometry, _get_transformer(source, target).transform, interleaved=False)


def densify_and_reproject(geometry: Any, source: CRS, target: CRS) -> Any:
    """Like `reproject`, but subdivide long edges first, since they are curved in `target`."""
    segment_length = shapely.length(shapely.envelope(geometry)) / PERIMETER_SEGMENT_COUNT
    segment_length = np.where(segment_length > 0, segment_length, np.inf)
    return reproject(shapely.segmentize(geometry, segment_length), source, target)


def compute_raster_extent(
    transform: Affine, shape: tuple[int, int], raster_crs: CRS, crs: CRS
) -> shapely.Polygon:
    """Return a raster's extent in `crs`. A continental one is clipped to where `crs` is defined."""
    size_px = max(shape)
    extent = apply_affine(shapely.box(0, 0, *shape[::-1]).segmentize(size_px / 8), transform)
    unit_m = raster_crs.axis_info[0].unit_conversion_factor * (
        EQUATOR_M / math.tau if raster_crs.is_geographic else 1
    )
    if extent.length * unit_m > 2 * CONTINENTAL_SIZE_M and raster_crs != crs and crs.is_projected:
        extent = extent.segmentize(extent.length / 4096).intersection(_get_projection_domain(crs, raster_crs))
        # The parts on either side of the antimeridian adjoin in `crs`.
        return shapely.union_all(shapely.make_valid(reproject(shapely.get_parts(extent), raster_crs, crs)))
    return reproject(extent, raster_crs, crs)


def _get_projection_domain(crs: CRS, target: CRS) -> shapely.Geometry:
    """Return the band of longitudes around the origin of the projected `crs`, in `target`."""
    conversion = (crs.source_crs if crs.is_bound else crs).to_2d().coordinate_operation  # type: ignore[union-attr]
    origins = [
        math.degrees(float(parameter.value) * parameter.unit_conversion_factor)
        for parameter in (conversion.params if conversion else ())
        if parameter.name.startswith("Longitude of")
    ]
    origin, radius = (origins[0], PROJECTION_RADIUS_DEGREES) if origins else (0, 180)
    bands = [shapely.box(origin + turn - radius, -85, origin + turn + radius, 85) for turn in (-360, 0, 360)]
    world = shapely.box(-180, -90, 360 if target.is_geographic else 180, 90)
    domain = shapely.union_all(bands).intersection(world).segmentize(1)
    return shapely.make_valid(reproject(domain, LONGITUDE_LATITUDE, target))


def apply_affine(geometry: Any, affine: Affine) -> Any:
    """Apply `affine` to one geometry, or to an array of them."""
    matrix = np.reshape(affine[:6], (2, 3))
    return shapely.transform(geometry, lambda points: points @ matrix[:, :2].T + matrix[:, 2])
