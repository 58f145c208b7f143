"""Regularised building outlines: straight walls, right angles, shared party walls and no overlaps."""

from __future__ import annotations

import cmath
import math

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..array_types import Array, Mask
from .wall_fitting import (
    MAX_CORNER_DISTANCE_PX,
    Wall,
    align_walls,
    fit_axis,
    fit_walls,
    intersect_walls,
    normalize_vector,
)

MIN_FIT_IOU = 0.7  # With the traced outline. A worse fit is replaced by the simplified trace.
SIMPLIFY_TOLERANCE_PX = 0.9
MAX_AXIS_DIFFERENCE = math.radians(8)  # Between a building and the block whose axes it adopts.
MAX_PARTY_WALL_ANGLE = math.radians(20)  # Between the two fits of one party wall.
MIN_PARTY_WALL_PX = 4
SNAP_TOLERANCE_PX = 1e-6
# Buildings that are farther apart than this do not affect each other's outlines.
INTERACTION_DISTANCE_PX = 2 * MAX_CORNER_DISTANCE_PX

type BuildingWalls = list[list[list[Wall]]]  # By polygon, then by ring with the exterior first.


def regularize_outlines(traced: Array, extent: shapely.Polygon) -> Array:
    """Return one valid MultiPolygon within `extent` for each of `traced`. No two of them overlap.

    `traced` holds MultiPolygons that follow pixel edges and do not overlap. Coordinates are grid pixels.
    """
    buildings = [
        [[fit_walls(ring) for ring in shapely.get_rings(polygon)] for polygon in shapely.get_parts(geometry)]
        for geometry in shapely.normalize(traced)
    ]
    walls = [[wall for polygon in building for ring in polygon for wall in ring] for building in buildings]
    blocks = _label_components(len(traced), *_find_pairs(traced))
    for indices in _group_by_label(blocks):
        _align_block([walls[index] for index in indices])
        if len(indices) > 1:
            _merge_party_walls([wall for index in indices for wall in walls[index]])

    outlines = repair_outlines(np.array([_build_outline(building) for building in buildings], object))
    shared_area = shapely.area(shapely.intersection(outlines, traced))
    is_poor = shared_area < MIN_FIT_IOU * (shapely.area(outlines) + shapely.area(traced) - shared_area)
    outlines[is_poor] = shapely.simplify(traced[is_poor], SIMPLIFY_TOLERANCE_PX)
    for index in np.flatnonzero(~shapely.covers(extent, outlines)):
        outlines[index] = _keep_polygons(shapely.intersection(outlines[index], extent))
    _remove_overlaps(outlines, traced)
    return np.array([_keep_polygons(outline) for outline in outlines], object)


def repair_outlines(outlines: Array) -> Array:
    """Return `outlines` as valid MultiPolygons. Rounding in a transform can make adjacent walls cross."""
    repaired = outlines.copy()
    for index in np.flatnonzero(~shapely.is_valid(outlines)):
        parts = shapely.get_parts(
            shapely.make_valid(outlines[index], method="structure", keep_collapsed=False)
        )
        repaired[index] = shapely.MultiPolygon(list(parts))
    return repaired


def select_settled_buildings(traced: Array, frontier_y: float) -> Mask:
    """Return which of `traced` can be regularised now, if all further buildings lie beyond `frontier_y`."""
    first, second = shapely.STRtree(traced).query(traced, "dwithin", INTERACTION_DISTANCE_PX)
    clusters = _label_components(len(traced), first, second)
    is_near_frontier = shapely.bounds(traced)[:, 3] + INTERACTION_DISTANCE_PX >= frontier_y
    return ~np.isin(clusters, clusters[is_near_frontier])


def _label_components(node_count: int, first_nodes: Array, second_nodes: Array) -> Array:
    """Return each node's connected component in the undirected graph of the given edges."""
    weights = np.ones(len(first_nodes))
    graph = sparse.coo_array((weights, (first_nodes, second_nodes)), (node_count, node_count))
    return connected_components(graph, directed=False)[1]


def _find_pairs(geometries: Array) -> Array:
    """Return (2, count): the indices of the pairs of `geometries` that intersect, each pair once."""
    pairs = shapely.STRtree(geometries).query(geometries)
    pairs = pairs[:, pairs[0] < pairs[1]]
    pairs = pairs[:, shapely.dwithin(*geometries[pairs], SNAP_TOLERANCE_PX)]
    return pairs[:, np.lexsort(pairs[::-1])]


def _group_by_label(labels: Array) -> list[Array]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def _align_block(block: list[list[Wall]]) -> None:
    """Refit the axes of touching buildings. Those that are nearly parallel to the block share its axes."""
    axes = [fit_axis(walls) for walls in block]
    weights = [sum(abs(wall.moment) for wall in walls if not wall.is_oblique) for walls in block]
    # The fourth power identifies directions that differ by right angles.
    block_axis = normalize_vector(sum(weight * axis**4 for weight, axis in zip(weights, axes))) ** 0.25
    for walls, axis in zip(block, axes):
        is_parallel = abs(cmath.phase((axis / block_axis) ** 4)) / 4 <= MAX_AXIS_DIFFERENCE
        align_walls(walls, block_axis if is_parallel else axis)


def _merge_party_walls(walls: list[Wall]) -> None:
    """Put the walls that were fitted to the same pixel edges on one line."""
    if not walls:
        return
    points = np.concatenate([wall.points for wall in walls])
    order = np.argsort(points)
    wall_indices = np.repeat(np.arange(len(walls)), [len(wall.points) for wall in walls])[order]
    repeats = np.flatnonzero(np.diff(points[order]) == 0)
    contacts = np.sort([wall_indices[repeats], wall_indices[repeats + 1]], axis=0)
    (first, second), contact_px = np.unique(contacts, axis=1, return_counts=True)
    directions = np.array([wall.direction for wall in walls], complex)
    is_parallel = abs((directions[first] / directions[second]).imag) <= math.sin(MAX_PARTY_WALL_ANGLE)
    is_shared = is_parallel & (contact_px >= MIN_PARTY_WALL_PX)
    for indices in _group_by_label(_label_components(len(walls), first[is_shared], second[is_shared])):
        if len(indices) > 1:
            group = [walls[index] for index in indices]
            centre = complex(np.concatenate([wall.points for wall in group]).mean())
            direction = max(group, key=lambda wall: abs(wall.moment)).direction
            for wall in group:
                wall.centre, wall.direction = centre, direction


def _build_outline(building: BuildingWalls) -> shapely.MultiPolygon:
    """Intersect the walls. A ring with fewer than three corners is omitted."""
    polygons = []
    for rings in building:
        exterior, *holes = map(intersect_walls, rings)
        if len(exterior) >= 3:
            polygons.append(shapely.Polygon(exterior, [hole for hole in holes if len(hole) >= 3]))
    return shapely.multipolygons(polygons) if polygons else shapely.MultiPolygon()


def _remove_overlaps(outlines: Array, traced: Array) -> None:
    """In place, give each overlap to the building whose trace covers more of it, and node shared walls."""
    for first, second in _find_pairs(outlines).T.tolist():
        _snap_pair(outlines, first, second)
        overlap = _keep_polygons(shapely.intersection(outlines[first], outlines[second]))
        if not overlap.is_empty:
            loser, winner = sorted(
                (first, second), key=lambda i: shapely.intersection(overlap, traced[i]).area
            )
            remainder = _keep_polygons(shapely.difference(outlines[loser], outlines[winner]))
            if not remainder.is_empty:
                outlines[loser] = remainder
                _snap_pair(outlines, first, second)


def _snap_pair(outlines: Array, first: int, second: int) -> None:
    """Insert each outline's vertices into the other's wall, so that rounding cannot open a sliver."""
    for index, reference in ((first, second), (second, first)):
        snapped = shapely.snap(outlines[index], outlines[reference], SNAP_TOLERANCE_PX)
        if snapped.is_valid:
            outlines[index] = snapped


def _keep_polygons(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Return the parts of `geometry` that have an area."""
    parts = shapely.get_parts(geometry)
    parts = parts[shapely.area(parts) > SNAP_TOLERANCE_PX]
    return shapely.multipolygons(parts) if len(parts) else shapely.MultiPolygon()
