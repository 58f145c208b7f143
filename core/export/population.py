"""Dasymetric allocation of a population raster to buildings, in proportion to footprint area."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.windows import Window

from ..array_types import Array
from ..domain.grades import NOT_ASSESSED
from ..domain.uris import get_file_name, redact_url
from ..errors import InputError
from ..protocol.messages import MessageCallback
from ..raster.tiling import window_to_polygon
from ..results.reader import Result
from ..vector.geometry import make_valid_polygons
from ..vector.projection import LONGITUDE_LATITUDE, reproject
from .cell_overlay import BLOCK_CELLS, CellRaster, compute_cell_overlaps
from .zone_coverage import MAX_SEGMENT_M

GHSL_SOURCE = "ghsl"
MAX_CELL_COUNT = 200_000_000  # In the analysed area. That is 10,000 km² at 7 m.
BATCH_SIZE = 5000  # Buildings are overlaid in batches, which bounds the memory.


@dataclass(frozen=True)
class Population:
    """The people in the analysed area. Their total is the sum of `people` and `unallocated`."""

    people: Array  # (buildings,) NaN where the raster has no data, or the area was not analysed.
    unallocated: float  # The people in the analysed part of cells that contain no building.
    description: str  # The source, with its credit and licence if they are known.


def compute_population(result: Result, source: str, emit_message: MessageCallback) -> Population:
    """Allocate the people of `source`, a raster of people per cell or `GHSL_SOURCE`, to the buildings.

    Each cell's people are multiplied by the fraction of the cell that was analysed, and divided among the
    buildings in proportion to their area in the cell.

    Raises:
        InputError: The raster is unreadable, is too fine, or has no data in the analysed area.
    """
    description = get_file_name(source)
    if source.lower() == GHSL_SOURCE:
        source, description = _fetch_ghsl(result, emit_message)
    raster = CellRaster.open(source, "--population")
    analysed = shapely.segmentize(result.analysed_polygons, MAX_SEGMENT_M)
    analysed = make_valid_polygons(raster.project_geometries(analysed, result.metric_crs)[0])
    if (cell_count := shapely.area(analysed).sum()) > MAX_CELL_COUNT:
        raise InputError(
            f"--population {redact_url(source)} has {cell_count:,.0f} cells in the analysed area; the limit "
            f"is {MAX_CELL_COUNT:,}. Aggregate it to larger cells, by sum."
        )
    candidates = np.flatnonzero(_select_recipients(result))
    polygons, indexes = raster.project_geometries(result.shapes[candidates], result.crs)
    building_indexes, building_tree = candidates[indexes], shapely.STRtree(polygons)

    people, has_value = np.zeros(len(result)), np.zeros(len(result), bool)
    unallocated, has_data = 0.0, False
    for window, fractions in _iterate_analysed_blocks(raster, analysed):
        values = raster.read_values(window).ravel()
        is_valid = (values >= 0) & (fractions > 0)  # A negative value is an undeclared nodata value.
        cell_people = np.where(is_valid, values * fractions, 0)
        nearby = building_tree.query(window_to_polygon(window))
        owners, cells, areas = _overlay_buildings(polygons, nearby, window)
        built_areas = np.bincount(cells, areas, len(values))
        people += np.bincount(
            building_indexes[owners], cell_people[cells] * areas / built_areas[cells], len(result)
        )
        has_value[building_indexes[owners[is_valid[cells]]]] = True
        unallocated += cell_people[built_areas == 0].sum()
        has_data |= bool(is_valid.any())
    if shapely.area(result.analysed_polygons).sum() and not has_data:
        raise InputError(
            f"--population {redact_url(source)} has no data in the analysed area. Check its extent and its "
            "coordinate system."
        )
    return Population(np.where(has_value, people, np.nan), float(unallocated), description)


def _select_recipients(result: Result) -> Array:
    """Exclude the footprints under cloud or outside the imagery: the analysed people do not live there."""
    is_recipient = result.grade_index != NOT_ASSESSED.level
    unassessed = np.flatnonzero(~is_recipient)
    anchors = reproject(result.anchors[unassessed], result.crs, result.metric_crs)
    is_recipient[unassessed[shapely.STRtree(anchors).query(result.analysed_polygons, "intersects")[1]]] = True
    return is_recipient


def _iterate_analysed_blocks(raster: CellRaster, analysed: Array) -> Iterator[tuple[Window, Array]]:
    """Yield each block that `analysed` overlaps, and the analysed fraction of its cells, flattened."""
    analysed = analysed[~shapely.is_empty(analysed)]
    last_cell = (raster.width - 1, raster.height - 1) * 2
    block_bounds = np.unique(shapely.bounds(analysed).clip(0, last_cell).astype(int) // BLOCK_CELLS, axis=0)
    blocks = {
        (row, column)
        for left, top, right, bottom in block_bounds.tolist()
        for row in range(top, bottom + 1)
        for column in range(left, right + 1)
    }
    tree = shapely.STRtree(analysed)
    for block in sorted(blocks):
        window = raster.get_block_window(*block)
        overlaps = compute_cell_overlaps(analysed[tree.query(window_to_polygon(window))], window)
        if len(overlaps.areas):
            fractions = np.bincount(overlaps.cell_indexes, overlaps.areas, window.width * window.height)
            yield window, np.minimum(fractions, 1)


def _overlay_buildings(polygons: Array, indexes: Array, window: Window) -> list[Array]:
    """Return the fields of `CellOverlaps` for `polygons[indexes]`, with indexes into `polygons`."""
    batches = []
    for batch in np.array_split(indexes, len(indexes) // BATCH_SIZE + 1):
        owners, cells, areas = compute_cell_overlaps(polygons[batch], window)
        batches.append((batch[owners], cells, areas))
    return [np.concatenate(arrays) for arrays in zip(*batches)]


def _fetch_ghsl(result: Result, emit_message: MessageCallback) -> tuple[str, str]:
    """Return the path of the cached GHS-POP cells, and their credit and licence."""
    # The catalog's HTTP libraries are imported only when they are used.
    from ..catalog.client import Client
    from ..catalog.population import fetch_population
    from ..catalog.settings import Settings

    extent = result.coverage.envelope.buffer(1, join_style="mitre").segmentize(MAX_SEGMENT_M)
    aoi = reproject(extent, result.metric_crs, LONGITUDE_LATITUDE)
    if aoi.is_empty or aoi.bounds[2] - aoi.bounds[0] > 180:
        raise InputError(
            f"--population {GHSL_SOURCE} requires an analysed area that does not cross the antimeridian. "
            "Give a raster file."
        )
    with Client(Settings.from_environment(), emit_message) as client:
        extract = fetch_population(client, aoi)
    return extract.path, f"{extract.credit} ({extract.licence})"
