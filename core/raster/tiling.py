"""Tiling of the area. Every pixel lies in the core of at most one tile."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from rasterio.windows import Window

from ..array_types import Array
from .grid import STRIDE_PX, Grid

CORE_PX = 1024
HALO_PX = 48  # Context that the network sees around a core.
OVERHEAD_PX = 8000  # The fixed cost of a tile, as a number of pixels.
MAX_SPLIT_COST_RATIO = 0.75


@dataclass(frozen=True)
class Tile:
    """A unit of work. Its windows are in grid pixels."""

    core: Window  # The pixels that this tile owns.
    window: Window  # The core and its halo, which are read.
    row_end: int  # The grid row at which this row of tiles ends.
    scan: bool = False  # It is read at reduced resolution, and only searched for cloud and nodata.

    @property
    def inner(self) -> tuple[slice, slice]:
        """The core, as an index into the window."""
        core, window = self.core, self.window
        top, left = core.row_off - window.row_off, core.col_off - window.col_off
        return np.s_[top : top + core.height, left : left + core.width]


def plan_tiles(
    grid: Grid, geometries: shapely.STRtree, core_px: int = CORE_PX, halo_px: int = HALO_PX
) -> Iterator[Tile]:
    """Cover `geometries`, in grid pixels, row by row. Each tile is cropped to the geometries in it."""
    columns = _split_range(grid.width, core_px)
    for top, bottom in _split_range(grid.height, core_px):
        for left, right in columns:
            cell = shapely.box(left, top, right, bottom)
            clipped = shapely.intersection(geometries.geometries[geometries.query(cell)], cell)
            clipped = clipped[shapely.area(clipped) > 0]
            if len(clipped):
                yield from plan_tiles_around(
                    shapely.bounds(clipped), (grid.height, grid.width), bottom, halo_px
                )


def plan_tiles_around(
    bounds: Array, shape: tuple[int, ...], row_end: int = 0, halo_px: int = HALO_PX
) -> list[Tile]:
    """Cover `bounds`, (count, 4) as (left, top, right, bottom), in an image of `shape` (height, width)."""
    cells = bounds / STRIDE_PX
    boxes = np.hstack([np.floor(cells[:, :2]), np.ceil(cells[:, 2:])]).astype(int) * STRIDE_PX
    cores = _plan_cores(boxes, halo_px)
    return [
        Tile(_create_window(shape, core, 0), _create_window(shape, core, halo_px), row_end) for core in cores
    ]


def reduce_grid(grid: Grid, factor: int) -> Grid:
    """Return a grid over the same extent, with pixels `factor` times as wide."""
    height, width = math.ceil(grid.height / factor), math.ceil(grid.width / factor)
    return Grid(grid.crs, grid.transform @ Affine.scale(factor), height, width)


def compute_enclosing_box(boxes: Array) -> Array:
    """Return the (left, top, right, bottom) that encloses `boxes`, shape (count, 4)."""
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _plan_cores(boxes: Array, halo_px: int) -> list[Array]:
    """Return one core around `boxes`, or split it at the widest gap if that is much cheaper."""
    merged = compute_enclosing_box(boxes)
    widest_gap, groups = -1, None
    for axis in (0, 1):
        ordered = boxes[np.argsort(boxes[:, axis], kind="stable")]
        gaps = ordered[1:, axis] - np.maximum.accumulate(ordered[:-1, axis + 2])
        if len(gaps) and gaps.max() > widest_gap:
            widest_gap, groups = gaps.max(), np.split(ordered, [gaps.argmax() + 1])
    if groups is None:
        return [merged]
    split_cores = [core for group in groups for core in _plan_cores(group, halo_px)]
    split_cost = sum(_estimate_cost(core, halo_px) for core in split_cores)
    return split_cores if split_cost < MAX_SPLIT_COST_RATIO * _estimate_cost(merged, halo_px) else [merged]


def _estimate_cost(core: Array, halo_px: int) -> int:
    return int(np.prod(core[2:] - core[:2] + 2 * halo_px)) + OVERHEAD_PX


def window_to_polygon(window: Window) -> shapely.Polygon:
    """Return the extent of `window` in (column, row) coordinates."""
    (top, bottom), (left, right) = window.toranges()
    return shapely.box(left, top, right, bottom)


def _split_range(length_px: int, core_px: int) -> list[tuple[int, int]]:
    """Return spans of equal length, so that no narrow tile incurs the cost of a full halo."""
    step = math.ceil(length_px / math.ceil(length_px / core_px) / STRIDE_PX) * STRIDE_PX
    return [(start, min(start + step, length_px)) for start in range(0, length_px, step)]


def _create_window(shape: tuple[int, ...], bounds: Array, margin_px: int) -> Window:
    left, top, right, bottom = bounds.tolist()
    rows = max(0, top - margin_px), min(shape[0], bottom + margin_px)
    return Window.from_slices(rows, (max(0, left - margin_px), min(shape[1], right + margin_px)))
