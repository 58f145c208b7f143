"""Merging the fragments of buildings that cross tile edges, whatever their size."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from ..array_types import Array, TileResult
from ..raster.tiling import Tile

# One pixel at which a building crosses a tile edge, in grid pixels: the axis (0 between rows, 1 between
# columns), the edge's coordinate on that axis, and the position along the edge. Both tiles compute the same.
type Crossing = tuple[int, int, int]

GEOMETRY_ARRAY_COUNT = 4  # The length of the result of `geometries_to_arrays`.


@dataclass(frozen=True)
class Fragment:
    """The part of a building in one or more tile cores."""

    polygons: list[shapely.Polygon]  # In grid pixels.
    statistics: Array  # One additive row.
    crossings: list[Crossing]  # Empty for a complete building.


def geometries_to_arrays(geometries: Sequence[shapely.MultiPolygon] | Array) -> list[Array]:
    """Return the coordinates and the three offset arrays of the GeoArrow encoding of `geometries`."""
    _, coordinates, offsets = shapely.to_ragged_array(geometries)
    return [coordinates, *offsets]


def arrays_to_geometries(arrays: Sequence[Array]) -> Array:
    """Invert `geometries_to_arrays`."""
    coordinates, *offsets = arrays
    return shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, coordinates, offsets)


def pack_fragments(fragments: Sequence[Fragment]) -> TileResult:
    """Encode `fragments` as numeric arrays, which can be checkpointed and sent without pickling."""
    crossings = [
        (index, *crossing) for index, fragment in enumerate(fragments) for crossing in fragment.crossings
    ]
    return [
        np.array([fragment.statistics for fragment in fragments], np.float32),
        np.array(crossings, int).reshape(-1, 4),
        *geometries_to_arrays([shapely.MultiPolygon(fragment.polygons) for fragment in fragments]),
    ]


def unpack_fragments(tile_result: TileResult) -> list[Fragment]:
    """Invert `pack_fragments`."""
    statistics, crossings, *geometry_arrays = tile_result
    geometries = arrays_to_geometries(geometry_arrays)
    fragments = [Fragment(list(geometry.geoms), row, []) for geometry, row in zip(geometries, statistics)]
    for index, axis, edge, position in crossings.tolist():
        fragments[index].crossings.append((axis, edge, position))
    return fragments


def find_edge_crossings(tile: Tile, instance_ids: Array) -> dict[int, list[Crossing]]:
    """Return, by instance ID, where it continues from the core into the halo. IDs span `tile.window`."""
    crossings = defaultdict(list)
    origin = tile.window.row_off, tile.window.col_off
    for axis, view in enumerate((instance_ids, instance_ids.T)):
        across, along = tile.inner[axis], tile.inner[1 - axis]
        for edge in (across.start, across.stop):
            if 0 < edge < len(view):
                ids_before, ids_after = view[edge - 1, along], view[edge, along]
                for index in np.flatnonzero((ids_before == ids_after) & (ids_before > 0)).tolist():
                    position = origin[1 - axis] + along.start + index
                    crossings[int(ids_before[index])].append((axis, origin[axis] + edge, position))
    return crossings


def join_fragments(
    tile_fragments: Iterable[tuple[Tile, list[Fragment]]],
) -> Iterator[tuple[list[Fragment], float]]:
    """After each row of tiles, yield the completed buildings, and the minimum y of all later buildings."""
    pending: list[Fragment] = []
    for row_end, tile_row in groupby(tile_fragments, lambda pair: pair[0].row_end):
        fragments = [fragment for _, in_tile in tile_row for fragment in in_tile]
        complete = [fragment for fragment in fragments if not fragment.crossings]
        pending += [fragment for fragment in fragments if fragment.crossings]
        merged = [_merge_fragments(group, row_end) for group in group_fragments(pending)]
        complete += [fragment for fragment in merged if not fragment.crossings]
        pending = [fragment for fragment in merged if fragment.crossings]
        tops = [polygon.bounds[1] for fragment in pending for polygon in fragment.polygons]
        yield complete, min(tops, default=row_end)
    yield pending, math.inf


def group_fragments(fragments: list[Fragment]) -> list[list[Fragment]]:
    """Group the fragments that belong to one building, by the crossings that they have in common."""
    indices_by_crossing = defaultdict(list)
    edge_lengths: Counter[tuple[int, tuple[int, int]]] = Counter()
    for index, fragment in enumerate(fragments):
        for crossing in fragment.crossings:
            indices_by_crossing[crossing].append(index)
            edge_lengths[index, crossing[:2]] += 1
    contact_lengths = Counter(
        (pair[0], pair[1], crossing[:2]) for crossing, pair in indices_by_crossing.items() if len(pair) == 2
    )
    groups = DisjointSet(range(len(fragments)))
    for (first, second, edge), length in contact_lengths.items():
        # Two tiles may locate a party wall one pixel apart. Such a short contact must not merge neighbours.
        if 2 * length >= min(edge_lengths[first, edge], edge_lengths[second, edge]):
            groups.merge(first, second)
    return [[fragments[index] for index in sorted(group)] for group in groups.subsets()]


def _merge_fragments(group: list[Fragment], row_end: int) -> Fragment:
    """Merge `group`, keeping only the crossings into the next row of tiles."""
    return Fragment(
        [polygon for fragment in group for polygon in fragment.polygons],
        np.sum([fragment.statistics for fragment in group], axis=0),
        [crossing for fragment in group for crossing in fragment.crossings if crossing[:2] == (0, row_end)],
    )
