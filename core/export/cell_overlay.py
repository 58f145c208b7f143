"""Overlaying a result on the cells of a user's single-band raster, in the raster's own CRS."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS
from rasterio.windows import Window

from ..array_types import Array
from ..domain.uris import redact_url
from ..errors import InputError
from ..raster.nodata import is_certain_fill
from ..raster.reader import OPEN_ATTEMPTS, call_with_raster
from ..raster.validation import check_source, get_validated_crs
from ..vector.projection import apply_affine, reproject
from .zone_coverage import replicate_across_antimeridian

BLOCK_CELLS = 1024  # The raster is read in square blocks of this size.
MIN_OVERLAP_CELLS = 1e-7  # A smaller overlap is rounding error.


@dataclass(frozen=True)
class CellRaster:
    """A single-band raster whose values are read unchanged, with no resampling."""

    source: str
    crs: CRS
    transform: Affine
    height: int
    width: int

    @classmethod
    def open(cls, source: str, flag: str) -> CellRaster:
        """Validate `source`, the value of `flag`. Raise `InputError` unless it is one georeferenced band."""

        def describe_dataset(dataset: Any) -> CellRaster:
            if dataset.count != 1:
                raise InputError(f"{flag} {redact_url(source)} has {dataset.count} bands. Give one band.")
            return cls(source, get_validated_crs(dataset, source), dataset.transform, *dataset.shape)

        check_source(source, f"{flag} raster")
        return call_with_raster(source, describe_dataset, OPEN_ATTEMPTS)

    def project_geometries(self, geometries: Array, crs: CRS) -> tuple[Array, Array]:
        """Return the `geometries` that may overlap the raster, as (column, row), and their indexes.

        A geometry on the antimeridian of a global raster is returned once for each side.
        """
        projected = reproject(geometries, crs, self.crs)
        indexes = np.flatnonzero(np.isfinite(shapely.length(projected)) & ~shapely.is_empty(projected))
        projected = projected[indexes]
        extent = apply_affine(shapely.box(0, 0, self.width, self.height), self.transform)
        if len(projected) and self._needs_wrapping(shapely.total_bounds(projected), extent):
            copies = replicate_across_antimeridian(projected, self.crs)
            projected, indexes = copies.ravel(), np.tile(indexes, len(copies))
        is_near = np.sort(shapely.STRtree(projected).query(extent))
        return apply_affine(projected[is_near], ~self.transform), indexes[is_near]

    def _needs_wrapping(self, bounds: Array, extent: shapely.Polygon) -> bool:
        """Return whether `bounds` cross the antimeridian, or overlap `extent` at another longitude."""
        box = shapely.box(*bounds)
        contiguous, *others = replicate_across_antimeridian(np.array([box]), self.crs).ravel()
        return not contiguous.equals(box) or any(other.intersects(extent) for other in others)

    def get_block_window(self, block_row: int, block_column: int) -> Window:
        """Return the window of one block, cropped to the raster."""
        window = Window(block_column * BLOCK_CELLS, block_row * BLOCK_CELLS, BLOCK_CELLS, BLOCK_CELLS)
        return window.crop(self.height, self.width)

    def read_values(self, window: Window) -> Array:
        """Return `window` as (height, width) float64, with the band's scale applied and NaN for nodata."""

        def read_window(dataset: Any) -> Array:
            band = dataset.read(1, window=window, masked=True)
            values = band.astype(np.float64).filled(np.nan) * dataset.scales[0] + dataset.offsets[0]
            return np.where(is_certain_fill(band.data), np.nan, values)

        return call_with_raster(self.source, read_window)


class CellOverlaps(NamedTuple):
    """One entry for each cell that a polygon overlaps. Every array has the shape (overlap_count,)."""

    polygon_indexes: Array
    cell_indexes: Array  # Into the flattened window.
    areas: Array  # As a fraction of the cell.


def compute_cell_overlaps(polygons: Array, window: Window) -> CellOverlaps:
    """Return the exact area of each of `polygons`, in (column, row) coordinates, in each cell of `window`.

    This is signed-area accumulation, as in font rasterizers: each piece of an edge adds its height to the
    cells on its right. Unlike a polygon intersection for each cell, it is vectorised.
    """
    parts, part_owners = shapely.get_parts(shapely.orient_polygons(polygons), return_index=True)
    is_polygon = shapely.area(parts) > 0
    parts, part_owners = parts[is_polygon], part_owners[is_polygon]
    if not len(parts):
        return CellOverlaps(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    _, points, (ring_offsets, part_offsets) = shapely.to_ragged_array(parts, include_z=False)
    points = points - (window.col_off, window.row_off)
    point_parts = np.repeat(np.arange(len(parts)), np.diff(ring_offsets[part_offsets]))
    edges = np.delete(np.arange(len(points)), ring_offsets[1:] - 1)
    starts, ends, edge_parts = points[edges], points[edges + 1], point_parts[edges]
    for axis in (0, 1):
        starts, ends, edge_parts = _split_edges(starts, ends, edge_parts, axis)

    # Each part has its own block of one flat buffer: its bounds within the window, and a spare column.
    bounds = shapely.bounds(parts) - (window.col_off, window.row_off) * 2
    limits = window.width, window.height
    origins = np.floor(bounds[:, :2]).clip(0, limits).astype(int)
    sizes = np.floor(bounds[:, 2:]).clip(0, limits).astype(int) - origins + (2, 1)
    offsets = np.concatenate([[0], np.cumsum(sizes.prod(1))])
    starts, ends = starts.clip(0, limits), ends.clip(0, limits)
    midpoints, heights = (starts + ends) / 2 - origins[edge_parts], starts[:, 1] - ends[:, 1]
    cells = np.floor(midpoints).astype(int).clip(0, sizes[edge_parts] - (2, 1))
    positions = offsets[edge_parts] + cells[:, 1] * sizes[edge_parts, 0] + cells[:, 0]
    spilled = heights * (midpoints[:, 0] - cells[:, 0])
    increments = np.bincount(positions, heights - spilled, offsets[-1])
    areas = np.cumsum(increments + np.bincount(positions + 1, spilled, offsets[-1]))

    positions = np.flatnonzero(areas > MIN_OVERLAP_CELLS)
    part_indexes = np.searchsorted(offsets, positions, "right") - 1
    rows, columns = np.divmod(positions - offsets[part_indexes], sizes[part_indexes, 0])
    cell_indexes = (rows + origins[part_indexes, 1]) * window.width + columns + origins[part_indexes, 0]
    return CellOverlaps(part_owners[part_indexes], cell_indexes, areas[positions])


def _split_edges(starts: Array, ends: Array, owners: Array, axis: int) -> tuple[Array, Array, Array]:
    """Split the edges, whose end points are (edge_count, 2), at each integer coordinate on `axis`."""
    low, high = np.minimum(starts[:, axis], ends[:, axis]), np.maximum(starts[:, axis], ends[:, axis])
    counts = np.maximum(np.ceil(high) - np.floor(low), 1).astype(int)
    edges = np.repeat(np.arange(len(counts)), counts)
    lines = np.floor(low)[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
    starts, steps = starts[edges], (ends - starts)[edges]
    is_split = counts[edges] > 1
    fractions = (np.stack([lines, lines + 1]) - starts[:, axis]) / np.where(is_split, steps[:, axis], 1)
    first, last = np.where(is_split, np.sort(fractions, 0).clip(0, 1), [[0], [1]])
    return starts + first[:, None] * steps, starts + last[:, None] * steps, owners[edges]
