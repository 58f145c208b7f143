"""The analysed area, and the areas that were not analysed with their reasons.

Each tile traces its own hidden pixels and returns the polygons at the start of its result, so they are
stored for resuming and sent from Dask workers like everything else. No scene-sized raster is ever held.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio.features import shapes

from ..array_types import Array, Mask, TileResult
from .grid import Area
from .tiling import Tile, plan_tiles, window_to_polygon

CLOUD, NO_DATA, OUTSIDE = "cloud", "no_data", "outside"
TRACED_REASONS = (CLOUD, NO_DATA)

CELL_PX = 4  # The resolution of the polygons, and of the imagery that a scan tile reads, in grid pixels.
SCAN_CORE_PX = 4096
SCAN_HALO_PX = 128
MIN_HIDDEN_AREA_M2 = 50.0  # Smaller parts are resampling slivers and isolated nodata pixels.


@dataclass(frozen=True)
class Coverage:
    """Disjoint MultiPolygons in the grid's CRS. Their union is the AOI, or else the imagery's overlap."""

    analysed: shapely.MultiPolygon
    not_analysed: dict[str, shapely.MultiPolygon]  # By reason. A reason with no area is omitted.


class CoverageCollector:
    """Builds the `Coverage` of one assessment from the results of its tiles."""

    def __init__(self, area: Area) -> None:
        self._area = area
        self._covered = (
            area.overlap if area.aoi_geometry is None else area.overlap.intersection(area.aoi_geometry)
        )
        self._cores = shapely.STRtree([])
        self._hidden: dict[str, list[shapely.Geometry]] = {reason: [] for reason in TRACED_REASONS}

    def add_scan_tiles(self, tiles: Sequence[Tile]) -> list[Tile]:
        """Return `tiles`, followed by scan tiles over the rest of the area, such as between footprints."""
        self._cores = shapely.STRtree([window_to_polygon(tile.core) for tile in tiles])
        covered = shapely.STRtree(shapely.get_parts(self._covered))
        cells = plan_tiles(self._area.grid, covered, SCAN_CORE_PX, SCAN_HALO_PX)
        scans = [
            Tile(cell.core, cell.window, cell.row_end, scan=True)
            for cell in cells
            if self._subtract_cores(self._covered.intersection(window_to_polygon(cell.core))).area
            >= CELL_PX**2
        ]
        return [*tiles, *scans]

    def collect(self, tile_results: Iterable[tuple[Tile, TileResult]]) -> Iterator[tuple[Tile, TileResult]]:
        """Remove the polygons from each result, and yield the remainder where it describes buildings."""
        for tile, tile_result in tile_results:
            for reason, wkb in zip(TRACED_REASONS, tile_result):
                if len(wkb):
                    hidden = shapely.from_wkb(wkb.tobytes()).intersection(window_to_polygon(tile.core))
                    self._hidden[reason].append(self._subtract_cores(hidden) if tile.scan else hidden)
            if remainder := tile_result[len(TRACED_REASONS) :]:
                yield tile, remainder

    def get_coverage(self) -> Coverage:
        """Return the coverage. It is complete once the iterator of `collect` is exhausted."""
        grid, analysed, not_analysed = self._area.grid, self._covered, {}
        min_area_px = MIN_HIDDEN_AREA_M2 / grid.pixel_m**2
        for reason, polygons in self._hidden.items():
            hidden = _keep_polygons(shapely.union_all(polygons)).simplify(0)
            not_analysed[reason] = _keep_polygons(hidden.intersection(analysed), min_area_px)
            analysed = _keep_polygons(analysed).difference(not_analysed[reason])
        if self._area.aoi_geometry is not None:
            outside = self._area.aoi_geometry.difference(self._area.overlap)
            not_analysed[OUTSIDE] = _keep_polygons(outside, min_area_px)
        return Coverage(
            grid.to_map(_keep_polygons(analysed, 1)),
            {reason: grid.to_map(parts) for reason, parts in not_analysed.items() if not parts.is_empty},
        )

    def _subtract_cores(self, geometry: shapely.Geometry) -> shapely.Geometry:
        cores = self._cores.geometries[self._cores.query(geometry)]
        return _keep_polygons(geometry).difference(_keep_polygons(shapely.union_all(cores)))


def trace_hidden(tile: Tile, cloud: Mask, has_data: Mask) -> list[Array]:
    """Return the hidden area of `tile` in grid pixels: one uint8 array of WKB for each traced reason.

    `cloud` and `has_data` cover the tile's window, at any resolution. An array is empty if nothing is hidden.
    """
    window = tile.window
    size = math.ceil(window.width / CELL_PX), math.ceil(window.height / CELL_PX)
    transform = Affine.translation(window.col_off, window.row_off) @ Affine.scale(
        window.width / size[0], window.height / size[1]
    )

    def resample_mask(mask: Mask) -> Array:
        return cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA)

    def trace_cells(cells: Mask) -> Array:
        if not cells.any():
            return np.zeros(0, np.uint8)
        parts = [
            shapely.geometry.shape(part) for part, _ in shapes(cells.view(np.uint8), cells, 4, transform)
        ]
        return np.frombuffer(shapely.MultiPolygon(parts).wkb, np.uint8)

    cloudy, missing = resample_mask(cloud & has_data), resample_mask(~has_data)
    hidden = cloudy + missing >= 0.5
    return [trace_cells(hidden & (cloudy > missing)), trace_cells(hidden & (cloudy <= missing))]


def _keep_polygons(geometry: shapely.Geometry, min_area: float = 0) -> shapely.MultiPolygon:
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(parts[shapely.area(parts) > min_area].tolist())
