"""Overlaying a result on zones in the zones' CRS, on either side of the antimeridian."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import shapely
from pyproj import CRS

from ..array_types import Array
from ..results.reader import Result
from ..vector.geometry import make_valid_polygons
from ..vector.projection import reproject

MAX_SEGMENT_M = 200  # Longer edges are subdivided before reprojection.
MERCATOR_EPSG_CODES = (3857, 3395)


def replicate_across_antimeridian(geometries: Array, crs: CRS) -> Array:
    """Return every equivalent position of `geometries`, with shape (copy_count, geometry_count).

    Where the x axis of `crs` is periodic, a layer may use x, x - period or x + period for one meridian.
    `geometries` must span less than half a period. Those that cross the antimeridian are made contiguous.
    """
    if crs.is_geographic:
        period = math.tau / crs.axis_info[0].unit_conversion_factor
    elif crs.ellipsoid and crs.to_epsg() in MERCATOR_EPSG_CODES:
        period = math.tau * crs.ellipsoid.semi_major_metre
    else:
        return geometries[None]
    x = shapely.get_coordinates(geometries)[:, 0]
    reference_x = next(iter(x[np.isfinite(x)]), 0)

    def shift_coordinates(coordinates: Array, period_count: int) -> Array:
        turns = np.nan_to_num(np.round((reference_x - coordinates[:, :1]) / period), posinf=0, neginf=0)
        return coordinates + (turns + period_count) * [period, 0]

    return np.stack(
        [
            shapely.transform(geometries, partial(shift_coordinates, period_count=count))
            for count in (0, -1, 1)
        ]
    )


def compute_analysed_fractions(result: Result, zones: Array, crs: CRS) -> Array:
    """Return the fraction of each zone's area that was analysed. `zones` are valid polygons in `crs`."""
    polygons = reproject(shapely.segmentize(result.analysed_polygons, MAX_SEGMENT_M), result.metric_crs, crs)
    polygons = make_valid_polygons(replicate_across_antimeridian(polygons, crs).ravel())
    shapely.prepare(polygons)
    polygon_indices, zone_indices = shapely.STRtree(zones).query(polygons, "intersects")
    overlaps = zones[zone_indices]
    clipped = ~shapely.contains_properly(polygons[polygon_indices], overlaps)
    overlaps[clipped] = shapely.intersection(polygons[polygon_indices[clipped]], overlaps[clipped])
    analysed_areas = np.bincount(zone_indices, _measure_areas(overlaps, crs), len(zones))
    zone_areas = _measure_areas(zones, crs)
    return np.minimum(analysed_areas / np.where(zone_areas > 0, zone_areas, 1), 1)


def _measure_areas(geometries: Array, crs: CRS) -> Array:
    """Return areas in arbitrary units. Geographic coordinates are scaled by the cosine of the latitude."""
    areas = shapely.area(geometries)
    if not crs.is_geographic:
        return areas
    latitudes = np.nan_to_num(shapely.bounds(shapely.centroid(geometries))[:, 1])
    return areas * np.cos(latitudes * crs.axis_info[0].unit_conversion_factor)
