"""The metric grid on which both dates are read, and the area to assess."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Proj
from rasterio.windows import Window

from ..array_types import Array, Mask
from ..errors import InputError
from ..vector.aoi import Aoi
from ..vector.geometry import compute_anchor_points
from ..vector.projection import LONGITUDE_LATITUDE, apply_affine, reproject
from .dataset import Raster

MAX_AREA_KM2 = 10_000
MAX_EXTENT_KM = 500
SCALE_TOLERANCE = 0.005
# The pre-event image is searched this far past the overlap, so that a building on the edge of the
# post-event image is detected in full, and is not graded from a sliver.
SEARCH_BUFFER_M = 16.0
AOI_BUFFER_M = 80.0  # The same, past an area of interest.
AOI_CONTEXT_M = 1000.0  # A small AOI has too few pixels to fit a stretch or an offset.
STRIDE_PX = 16  # The network's largest stride. Tiles start on its multiples, so that their cells align.
MAX_SEAM_M = 0.05  # Gaps this narrow between tiles come from rounding.


@dataclass(frozen=True)
class Grid:
    """A north-up grid of square pixels in a metric CRS."""

    crs: CRS
    transform: Affine  # North up, in metres.
    height: int
    width: int

    @classmethod
    def around(cls, bounds: Sequence[float], crs: CRS, pixel_m: float) -> Grid:
        """Return the grid that covers `bounds`, (left, bottom, right, top) in metres."""
        left, bottom, right, top = bounds
        height, width = (max(1, math.ceil(size_m / pixel_m - 0.5)) for size_m in (top - bottom, right - left))
        return cls(crs, Affine(pixel_m, 0, round(left, 3), 0, -pixel_m, round(top, 3)), height, width)

    @property
    def pixel_m(self) -> float:
        return self.transform.a

    def crop(self, window: Window) -> Grid:
        """Return the grid of `window`, in pixels."""
        translation = Affine.translation(window.col_off, window.row_off)
        return Grid(self.crs, self.transform @ translation, window.height, window.width)

    def to_pixels(self, geometry: Any) -> Any:
        """Convert a geometry, or an array of them, from map coordinates to (column, row)."""
        return apply_affine(geometry, ~self.transform)

    def to_map(self, geometry: Any) -> Any:
        """Convert a geometry, or an array of them, from (column, row) to map coordinates."""
        return apply_affine(geometry, self.transform)


@dataclass(frozen=True)
class Area:
    """The area to assess. Its geometries, and the arguments of its methods, are in the grid's pixels."""

    grid: Grid
    overlap: shapely.Geometry  # The intersection of the extents of the dates.
    search_region: shapely.Geometry  # The overlap and its buffer, where buildings are detected.
    aoi_geometry: shapely.Geometry | None = None

    def is_in_aoi(self, geometries: Array) -> Mask:
        """Test the anchor point of each geometry, so that adjacent AOIs share no building."""
        if self.aoi_geometry is None:
            return np.ones(len(geometries), bool)
        shapely.prepare(self.aoi_geometry)
        return shapely.intersects(self.aoi_geometry, compute_anchor_points(geometries))

    def intersects_search_region(self, geometries: Array) -> Mask:
        """Test whether each centroid is within `SEARCH_BUFFER_M` of the overlap."""
        shapely.prepare(self.overlap)
        return shapely.dwithin(
            self.overlap, shapely.centroid(geometries), SEARCH_BUFFER_M / self.grid.pixel_m
        )


def plan_area(pre: Sequence[Raster], post: Sequence[Raster], pixel_m: float, aoi: Aoi | None = None) -> Area:
    """Choose the grid, with pixels of `pixel_m` metres, and the area in which both dates have imagery.

    Raises:
        InputError: The dates or the AOI do not overlap, or the area exceeds the limits.
    """
    _check_extent(pre, "--pre", pixel_m)
    _check_extent(post, "--post", pixel_m)
    crs = _choose_crs(pre, post, aoi)
    overlap = search_region = post_coverage = compute_coverage(post, crs)
    if pre:
        pre_coverage = compute_coverage(pre, crs)
        overlap = overlap.intersection(pre_coverage)
        search_region = overlap.buffer(SEARCH_BUFFER_M, join_style="mitre").intersection(pre_coverage)
    if pre and overlap.area < pixel_m**2:
        raise InputError(
            f"The images do not overlap: the --pre image is at {_format_location(pre[0])} and --post at "
            f"{_format_location(post[0])}. Give images of the same area, and check their coordinate systems."
        )
    aoi_geometry = aoi.to_crs(crs) if aoi else None
    if aoi_geometry is not None:
        if not aoi_geometry.intersects(overlap):
            raise InputError(
                f"The area of interest (--aoi) is off the imagery, which is at "
                f"{_format_location(post[0])}. Check its coordinate system."
            )
        context = aoi_geometry.envelope.buffer(AOI_CONTEXT_M, join_style="mitre")
        overlap, search_region = overlap.intersection(context), search_region.intersection(context)
    left, bottom, right, top = search_region.bounds
    area_km2, extent_km = overlap.area / 1e6, max(right - left, top - bottom) / 1e3
    if area_km2 > MAX_AREA_KM2 or extent_km > MAX_EXTENT_KM:
        raise InputError(
            f"The imagery covers {area_km2:,.0f} km² and spans {extent_km:,.0f} km. The limits are "
            f"{MAX_AREA_KM2:,} km² and {MAX_EXTENT_KM} km. Assess it in parts (--aoi)."
        )
    # The grid is aligned to the post-event image's corner, so that its pixels do not depend on the AOI.
    west, _, _, north = post_coverage.bounds
    left -= (left - west + MAX_SEAM_M) % (STRIDE_PX * pixel_m) - MAX_SEAM_M
    top += (north - top + MAX_SEAM_M) % (STRIDE_PX * pixel_m) - MAX_SEAM_M
    grid = Grid.around((left, bottom, right, top), crs, pixel_m)
    if aoi_geometry is None:
        return Area(grid, grid.to_pixels(overlap), grid.to_pixels(search_region))
    buffered_aoi = shapely.union_all(
        shapely.buffer(shapely.get_parts(aoi_geometry), AOI_BUFFER_M, quad_segs=2)
    )
    return Area(grid, *grid.to_pixels([overlap, search_region.intersection(buffered_aoi), aoi_geometry]))


def _check_extent(rasters: Sequence[Raster], flag: str, pixel_m: float) -> None:
    sizes_m = [min(raster.height, raster.width) * raster.pixel_m for raster in rasters]
    if sizes_m and max(sizes_m) < pixel_m:
        raise InputError(
            f"The imagery of {flag} is {max(sizes_m):.2g} m across, smaller than one {pixel_m:g} m pixel "
            "of the model. Check its georeferencing and the units of its coordinate system."
        )


def _choose_crs(pre: Sequence[Raster], post: Sequence[Raster], aoi: Aoi | None) -> CRS:
    """Return the metric CRS for the centre of the assessed area, which may be far from a raster's centre."""

    def get_crs_at(point: shapely.Point, point_crs: CRS) -> CRS:
        # A continental raster's CRS may be true to scale here, but its outline cannot be clipped in it.
        is_continental = any(raster.is_continental for raster in post)
        source_crs = LONGITUDE_LATITUDE if is_continental else post[0].crs
        return choose_metric_crs(reproject(point, point_crs, source_crs), source_crs)

    reference = min((*post, *pre), key=lambda raster: raster.is_continental)
    if aoi and reference.is_continental and not aoi.geometry.is_empty:
        provisional = get_crs_at(aoi.geometry.representative_point(), aoi.crs)
    else:
        provisional = get_crs_at(reference.compute_extent(reference.crs).centroid, reference.crs)
    assessed = compute_coverage(post, provisional)
    if pre:
        assessed = assessed.intersection(compute_coverage(pre, provisional))
    if aoi:
        assessed = assessed.intersection(aoi.to_crs(provisional))
    return provisional if assessed.is_empty else get_crs_at(assessed.centroid, provisional)


def compute_coverage(rasters: Sequence[Raster], crs: CRS) -> shapely.Geometry:
    """Return the union of the extents of `rasters` in the metric `crs`, with seams closed."""
    extents = [raster.compute_extent(crs) for raster in rasters]
    # A raster on the far side of the Earth has no valid extent in this CRS.
    coverage = shapely.union_all([extent for extent in extents if extent.is_valid])
    return coverage.buffer(MAX_SEAM_M, join_style="mitre").buffer(-MAX_SEAM_M, join_style="mitre")


def choose_metric_crs(point: shapely.Point, source_crs: CRS) -> CRS:
    """Return `source_crs` if its units are true metres at `point`, or else the UTM zone of `point`."""
    longitude, latitude = reproject(point, source_crs, LONGITUDE_LATITUDE).coords[0]
    crs = source_crs.to_2d()
    if crs.is_projected and crs.axis_info[0].unit_conversion_factor == 1:
        factors = Proj(crs).get_factors(longitude, latitude)
        if max(abs(factors.meridional_scale - 1), abs(factors.parallel_scale - 1)) < SCALE_TOLERANCE:
            return crs
    return CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6))


def _format_location(raster: Raster) -> str:
    centre = reproject(raster.compute_extent(raster.crs).centroid, raster.crs, LONGITUDE_LATITUDE)
    longitude, latitude = centre.coords[0]
    return f"latitude {latitude:.3f}, longitude {longitude:.3f}"
