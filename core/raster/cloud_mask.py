"""The user's cloud mask, as a raster or as polygons."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import CRS
from rasterio.features import rasterize
from rasterio.vrt import WarpedVRT

from ..array_types import Array, Mask
from ..domain.uris import get_file_name, redact_url
from ..errors import InputError
from ..vector.projection import compute_raster_extent
from ..vector.reader import read_layer
from .cloud_classes import choose_clear_values
from .dataset import SUFFIXES
from .grid import Area, Grid
from .reader import OPEN_ATTEMPTS, call_with_raster
from .tiling import reduce_grid
from .validation import check_source, get_validated_crs

CLASS_SAMPLE_PX = 1024


@dataclass(frozen=True)
class CloudMask:
    """A raster in which cloud is any value but `clear_values` and nodata, or polygons in the grid's CRS."""

    raster: str | None = None
    polygons: shapely.STRtree | None = None
    clear_values: tuple[int, ...] = (0,)

    @classmethod
    def open(cls, source: str, area: Area) -> CloudMask:
        """Open the value of --cloud-mask. Raise `InputError` if it is invalid or does not overlap `area`."""
        crs = area.grid.crs
        if Path(redact_url(source)).suffix.lower() in SUFFIXES:
            check_source(source, "cloud mask")
            extent = call_with_raster(
                source, lambda dataset: _read_extent(dataset, source, crs), OPEN_ATTEMPTS
            )
            clear_values = call_with_raster(source, lambda dataset: _read_clear_values(dataset, source, area))
            mask = cls(raster=source, clear_values=clear_values)
        else:
            layer = read_layer(source, "clouds", allow_empty=True)
            if not len(layer.geometries):
                return cls(polygons=shapely.STRtree([]))
            polygons = layer.check_polygons().shapes(crs)
            mask, extent = (
                cls(polygons=shapely.STRtree(polygons)),
                shapely.box(*shapely.total_bounds(polygons)),
            )
        if not extent.intersects(area.grid.to_map(area.overlap)):
            raise InputError(
                f"--cloud-mask {redact_url(source)} does not overlap the imagery. Check its coordinate "
                "system, or omit it."
            )
        return mask

    def read(self, grid: Grid) -> Mask:
        """Return the cloud on `grid`, shape (height, width)."""
        if self.polygons is None:
            values = call_with_raster(str(self.raster), lambda dataset: _read_values(dataset, grid))
            return ~np.isin(values, self.clear_values)
        mask = np.zeros((grid.height, grid.width), np.uint8)
        if len(indexes := self.polygons.query(grid.to_map(shapely.box(0, 0, grid.width, grid.height)))):
            rasterize(self.polygons.geometries[indexes], out=mask, transform=grid.transform)
        return mask.view(bool)


def _read_extent(dataset: Any, source: str, crs: CRS) -> shapely.Polygon:
    if dataset.count > 1:
        raise InputError(
            f"--cloud-mask {redact_url(source)} has {dataset.count} bands. Give a single-band raster in "
            "which cloud is not 0."
        )
    return compute_raster_extent(dataset.transform, dataset.shape, get_validated_crs(dataset, source), crs)


def _read_values(dataset: Any, grid: Grid) -> Array:
    """Return the mask's values on `grid`, with 0 for nodata."""
    with WarpedVRT(
        dataset, crs=grid.crs.to_wkt(), transform=grid.transform, height=grid.height, width=grid.width
    ) as warped:
        return np.nan_to_num(warped.read(1, masked=True).filled(0))


def _read_clear_values(dataset: Any, source: str, area: Area) -> tuple[int, ...]:
    grid = reduce_grid(area.grid, math.ceil(max(area.grid.height, area.grid.width) / CLASS_SAMPLE_PX))
    overlap = area.grid.to_map(area.overlap)
    on_imagery = rasterize([overlap], (grid.height, grid.width), transform=grid.transform) > 0
    values = _read_values(dataset, grid)[on_imagery]
    shape = tuple(min(size_px, CLASS_SAMPLE_PX) for size_px in dataset.shape)
    classes = np.union1d(dataset.read(1, out_shape=shape, masked=True).compressed(), values)
    return choose_clear_values(get_file_name(source), classes, values, dataset.nodata)
