"""Operations on arrays of building geometries."""

from __future__ import annotations

import numpy as np
import shapely

from ..array_types import Array

POLYGONAL_TYPES = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def make_valid_polygons(geometries: Array) -> Array:
    """Repair `geometries`, shape (count,). A missing, non-finite or non-polygonal one becomes empty."""
    is_usable = (shapely.get_dimensions(geometries) == 2) & np.isfinite(shapely.length(geometries))
    polygons = np.where(is_usable, geometries, shapely.Polygon())
    is_invalid = ~shapely.is_valid(polygons)
    polygons[is_invalid] = shapely.make_valid(polygons[is_invalid], method="structure", keep_collapsed=False)
    return polygons


def compute_anchor_points(geometries: Array) -> Array:
    """Return one point inside each of `geometries`, shape (count,), which determines its AOI or zone.

    The point is empty for a missing or non-finite geometry.
    """
    is_usable = np.isfinite(shapely.length(geometries))
    return shapely.point_on_surface(np.where(is_usable, geometries, shapely.Point()))


def unify_geometry_type(geometries: Array) -> tuple[Array, str]:
    """Return `geometries`, shape (count,), and their OGR geometry type.

    A GeoPackage layer has one geometry type, so polygons are promoted if there are multipolygons too.
    """
    type_ids = shapely.get_type_id(geometries)
    present_types = set(type_ids.tolist()) - {shapely.GeometryType.MISSING}
    z_suffix = " Z" if shapely.has_z(geometries).any() else ""
    if present_types == {shapely.GeometryType.POINT}:
        return geometries, "Point" + z_suffix
    if not present_types <= set(POLYGONAL_TYPES):
        return geometries, "Unknown"
    if present_types == {shapely.GeometryType.POLYGON}:
        return geometries, "Polygon" + z_suffix
    is_single_part = type_ids == shapely.GeometryType.POLYGON
    promoted = geometries.copy()
    promoted[is_single_part] = shapely.multipolygons(geometries[is_single_part, None])
    return promoted, "MultiPolygon" + z_suffix
