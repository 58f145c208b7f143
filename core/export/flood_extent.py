"""Which buildings a flood extent reaches, from polygons or from a raster."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from ..array_types import Array
from ..domain.uris import DRIVER_PREFIX, parse_source, redact_url
from ..errors import InputError
from ..raster.dataset import SUFFIXES
from ..results.reader import Result
from ..vector.geometry import make_valid_polygons
from ..vector.projection import densify_and_reproject, reproject
from ..vector.reader import read_layer
from .cell_overlay import BLOCK_CELLS, CellRaster

RASTER_SUFFIXES = (*SUFFIXES, ".asc", ".bil", ".nc")


def compute_flooded(result: Result, source: str) -> pa.BooleanArray:
    """Return whether the flood extent `source` reaches each building, with NULL where that is unknown.

    Touching suffices, because a water mask that is derived from imagery excludes the roofs.

    Raises:
        InputError: `source` is unreadable, or does not overlap the assessed area.
    """
    name = parse_source(source).dataset_name
    is_raster = Path(redact_url(name)).suffix.lower() in RASTER_SUFFIXES or DRIVER_PREFIX.match(name)
    return _overlay_raster(result, source) if is_raster else _overlay_polygons(result, source)


def _overlay_polygons(result: Result, source: str) -> pa.BooleanArray:
    layer = read_layer(source, "flood polygons", allow_empty=True).check_polygons()
    is_flooded = np.zeros(len(result), bool)
    if len(layer.geometries):
        parts = shapely.get_parts(make_valid_polygons(layer.geometries))
        polygons = make_valid_polygons(densify_and_reproject(parts, layer.crs, result.metric_crs))
        buildings = reproject(result.shapes, result.crs, result.metric_crs)
        is_flooded[shapely.STRtree(buildings).query(polygons, "intersects")[1]] = True
        extent = shapely.geometrycollections(shapely.envelope(polygons)).envelope
        if not (is_flooded.any() or extent.intersects(result.coverage.envelope)):
            raise _create_disjoint_error(source)
    return pa.array(is_flooded, mask=shapely.is_empty(result.shapes))


def _overlay_raster(result: Result, source: str) -> pa.BooleanArray:
    """A building is flooded if the cell of any vertex, or of its anchor point, is above 0."""
    raster = CellRaster.open(source, "--flood-extent")
    polygons, indexes = raster.project_geometries(result.shapes, result.crs)
    if len(result) and not len(polygons):
        raise _create_disjoint_error(source)
    vertices, vertex_owners = shapely.get_coordinates(polygons, return_index=True)
    anchors, anchor_owners = shapely.get_coordinates(shapely.point_on_surface(polygons), return_index=True)
    values = _sample_raster(raster, np.concatenate([anchors, vertices]))
    is_flooded, has_data = np.zeros((2, len(result)), bool)
    is_flooded[indexes[np.concatenate([anchor_owners, vertex_owners])[values > 0]]] = True
    has_data[indexes[anchor_owners[~np.isnan(values[: len(anchors)])]]] = True
    return pa.array(is_flooded, mask=~(is_flooded | has_data))


def _sample_raster(raster: CellRaster, points: Array) -> Array:
    """Return the value at each (column, row) of `points`, (count, 2), or NaN. Each block is read once."""
    values = np.full(len(points), np.nan)
    indexes = np.flatnonzero(((points >= 0) & (points < (raster.width, raster.height))).all(1))
    if not len(indexes):
        return values
    blocks, cells = np.divmod(points[indexes].astype(int), BLOCK_CELLS)
    keys = blocks[:, 1] * raster.width + blocks[:, 0]
    order = np.argsort(keys)
    for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        block_column, block_row = blocks[group[0]].tolist()
        block = raster.read_values(raster.get_block_window(block_row, block_column))
        values[indexes[group]] = block[cells[group, 1], cells[group, 0]]
    return values


def _create_disjoint_error(source: str) -> InputError:
    return InputError(
        f"--flood-extent {redact_url(source)} does not overlap the assessed area. Check its coordinate "
        "system, or omit it."
    )
