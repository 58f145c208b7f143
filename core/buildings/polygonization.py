"""From a raster of instance IDs to building polygons."""

from __future__ import annotations

from collections import defaultdict

import shapely
from affine import Affine
from rasterio.features import shapes
from rasterio.windows import Window

from ..array_types import Array

MIN_HOLE_AREA_M2 = 8.0


def trace_instances(instance_ids: Array, window: Window) -> dict[int, list[shapely.Polygon]]:
    """Return each instance's polygons in grid pixels. `instance_ids` is an int32 raster of `window`."""
    polygons = defaultdict(list)
    transform = Affine.translation(window.col_off, window.row_off)
    for geometry, instance_id in shapes(instance_ids, instance_ids > 0, transform=transform):
        polygons[int(instance_id)].append(shapely.geometry.shape(geometry))
    return polygons


def merge_polygons(polygons: list[shapely.Polygon], pixel_m: float) -> shapely.MultiPolygon:
    """Return the union of one building's traced `polygons`, without holes under MIN_HOLE_AREA_M2."""
    min_hole_area_px = MIN_HOLE_AREA_M2 / pixel_m**2
    merged = polygons if len(polygons) == 1 else shapely.get_parts(shapely.union_all(polygons))
    filled = [
        shapely.Polygon(
            polygon.exterior,
            [ring for ring in polygon.interiors if shapely.Polygon(ring).area >= min_hole_area_px],
        )
        for polygon in merged
    ]
    return shapely.multipolygons(filled if len(filled) == 1 else shapely.get_parts(shapely.union_all(filled)))
