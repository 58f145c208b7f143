"""Piecewise linear least-squares fit of one traced ring, with a preference for right angles.

Points and directions are complex numbers, x + iy, in grid pixels. For points z with mean m, the sum of
squared distances to the line through m in the unit direction d is (Σ|z - m|² - Re(Σ(z - m)² / d²)) / 2.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely

from ..array_types import Array

# Costs are in squared pixels of residual.
WALL_COST = 7.0
OBLIQUE_WALL_COST = 20.0  # Added for a wall that follows neither of the building's axes.
BREAKPOINT_TOLERANCE_PX = 0.75  # Walls can meet at the vertices that Douglas-Peucker keeps at this tolerance.
MAX_BREAKPOINT_COUNT = 1500  # The cost matrix is quadratic in it.
CHORD_PX = 8  # The length of the chords from which the axes are estimated.
MAX_CORNER_DISTANCE_PX = 4.0  # From a corner to the traced ring. Beyond it, the corner is bevelled.


@dataclass
class Wall:
    """A line that is fitted to consecutive pixel edges of a ring."""

    points: Array  # The midpoints of the pixel edges.
    end: complex  # The traced vertex at which the next wall starts.
    centre: complex
    moment: complex  # Σ(z - centre)². Its argument is twice the angle of the best line.
    direction: complex  # A unit vector, of either sign.
    is_oblique: bool

    def project_point(self, point: complex) -> complex:
        """Return the point of the line that is nearest to `point`."""
        return self.centre + self.direction * ((point - self.centre) / self.direction).real


def fit_walls(ring: shapely.LinearRing) -> list[Wall]:
    """Return the walls of a ring along pixel edges, in order, or [] if it exceeds MAX_BREAKPOINT_COUNT."""
    vertices = _list_unit_vertices(ring)
    points = (vertices[:-1] + vertices[1:]) / 2
    # The Z coordinate carries each vertex's index through the simplification.
    line = shapely.linestrings(vertices.real, vertices.imag, np.arange(len(vertices)))
    simplified = shapely.simplify(line, BREAKPOINT_TOLERANCE_PX, preserve_topology=False)
    breakpoints = shapely.get_coordinates(simplified, include_z=True)[:, 2].astype(int)
    if len(breakpoints) > MAX_BREAKPOINT_COUNT:
        return []

    # Element [i, j] describes the points from breakpoint i to breakpoint j.
    local = points - vertices[0]
    prefix_sums = np.zeros((3, len(vertices)), complex)
    np.cumsum([local, local**2, abs(local) ** 2], axis=1, out=prefix_sums[:, 1:])
    sums, squares, norms = prefix_sums[:, None, breakpoints] - prefix_sums[:, breakpoints, None]
    means = sums / np.maximum(breakpoints - breakpoints[:, None], 1)
    moments, scatter = squares - sums * means, (norms - sums * means.conj()).real
    axis = _estimate_axis(points)
    aligned_costs = (scatter - abs((moments / axis**2).real)) / 2
    oblique_costs = (scatter - abs(moments)) / 2 + OBLIQUE_WALL_COST

    walls = []
    for i, j in pairwise(_find_cheapest_path(np.minimum(aligned_costs, oblique_costs) + WALL_COST)):
        moment, start, stop = complex(moments[i, j]), breakpoints[i], breakpoints[j]
        centre, direction = complex(means[i, j] + vertices[0]), normalize_vector(moment) ** 0.5
        is_oblique = bool(oblique_costs[i, j] < aligned_costs[i, j])
        walls.append(Wall(points[start:stop], complex(vertices[stop]), centre, moment, direction, is_oblique))
    align_walls(walls, axis)
    return walls


def fit_axis(walls: list[Wall]) -> complex:
    """Return the unit axis that minimises the residual of the aligned `walls` at right angles."""
    aligned = [wall for wall in walls if not wall.is_oblique]
    if not aligned:
        return 1
    reference = aligned[0].direction ** 2
    moment = sum(
        wall.moment if (wall.direction**2 / reference).real > 0 else -wall.moment for wall in aligned
    )
    return normalize_vector(moment) ** 0.5


def align_walls(walls: list[Wall], axis: complex) -> None:
    """Turn each wall that is not oblique to the unit vector `axis` or its normal, whichever is nearer."""
    for wall in walls:
        if not wall.is_oblique:
            wall.direction = axis if (wall.direction**2 / axis**2).real >= 0 else axis * 1j


def intersect_walls(walls: list[Wall]) -> list[tuple[float, float]]:
    """Return the (x, y) corners of a ring of `walls`. Parallel neighbours are joined by a step."""
    corners = []
    for wall, following in zip(walls, [*walls[1:], *walls[:1]]):
        sine = (wall.direction / following.direction).imag
        if abs(sine) > 1e-6:
            distance = ((following.centre - wall.centre) / following.direction).imag / sine
            corner = wall.centre + distance * wall.direction
            if abs(corner - wall.end) <= MAX_CORNER_DISTANCE_PX or _is_near_walls(corner, wall, following):
                corners.append(corner)
                continue
        corners += [wall.project_point(wall.end), following.project_point(wall.end)]
    return [(corner.real, corner.imag) for corner in corners]


def normalize_vector(vector: complex) -> complex:
    """Return `vector` at unit length, or 1 if it is 0."""
    return vector / abs(vector) if vector else 1


def _is_near_walls(corner: complex, *walls: Wall) -> bool:
    return any(abs(wall.points - corner).min() <= MAX_CORNER_DISTANCE_PX for wall in walls)


def _list_unit_vertices(ring: shapely.LinearRing) -> Array:
    """Return the closed ring at steps of one pixel, from the vertex that is farthest from its centre."""
    corners = shapely.get_coordinates(ring).view(complex).ravel()
    edges = np.diff(corners)
    vertices = corners[0] + np.cumsum(np.repeat(np.sign(edges), abs(edges).astype(int)))
    local = vertices - corners[0]
    start = abs(local - local.mean()).argmax()
    return np.concatenate([vertices[start:], vertices[: start + 1]])


def _estimate_axis(points: Array) -> complex:
    """Return the circular mean of the chords' directions, modulo 90°."""
    step = max(1, min(CHORD_PX, len(points) // 8))
    chords = np.concatenate([points[step:], points[:step]]) - points
    return normalize_vector(complex((np.sign(chords) ** 4).sum())) ** 0.25


def _find_cheapest_path(costs: Array) -> list[int]:
    """Return the increasing indices from first to last that minimise the sum of `costs[i, j]` over steps."""
    totals, previous = np.zeros(len(costs)), [0] * len(costs)
    for j in range(1, len(costs)):
        candidates = totals[:j] + costs[:j, j]
        previous[j] = int(candidates.argmin())
        totals[j] = candidates[previous[j]]
    path = [len(costs) - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    return path[::-1]
