"""The user's zones or a grid of hexagons, and the one zone in which each building counts."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..array_types import Array
from ..errors import InputError
from ..protocol.options import Zoning
from ..results.reader import Result
from ..vector.geometry import make_valid_polygons
from ..vector.projection import reproject
from ..vector.reader import VectorLayer, read_layer
from .zone_coverage import compute_analysed_fractions, replicate_across_antimeridian

ZONE_COLUMN, ZONE_CODE_COLUMN = "zone", "zone_code"
OUTSIDE = "Outside all zones"
HEXAGON_PREFIX = "Hexagon "
HEXAGON_SIZES_M = (50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000)
MAX_HEXAGONS_PER_AXIS = 15
MIN_HEXAGON_M = 10
NAME_FIELD_PATTERN = re.compile(r"name|nom|adm\d_[a-z]{2}$", re.IGNORECASE)
CODE_FIELD_PATTERNS = ("p_?code", "code|geoid|^gid", "(^|_)id$")  # In order of preference.


@dataclass(frozen=True)
class Zones:
    names: list[str]
    codes: list[str | None]
    geometries: Array
    crs: CRS
    attributes: pa.Table
    membership: Array  # Each building's zone index; `len(names)` means outside all zones.
    analysed_fractions: Array  # Of each zone's area, from 0 to 1.

    def create_building_columns(self) -> dict[str, pa.Array]:
        """Return the name and the code of each building's zone."""
        return {
            ZONE_COLUMN: pa.array([*self.names, OUTSIDE], pa.string()).take(self.membership),
            ZONE_CODE_COLUMN: pa.array([*self.codes, None], pa.string()).take(self.membership),
        }


def assign_zones(result: Result, zoning: Zoning) -> Zones:
    """Read or generate the zones, and assign each building to the one that contains its anchor point."""
    if not zoning.zones:
        return _create_hexagon_zones(result, zoning.hexagon_m)
    if zoning.hexagon_m:
        raise InputError("--zones and --hexagons are mutually exclusive.")
    zones = read_layer(zoning.zones, "zones")
    names = get_zone_names(zones, zoning.zone_field)
    # Reproject the points, not the zones, whose long edges are straight only in their own CRS.
    polygons = make_valid_polygons(zones.geometries)
    copies = replicate_across_antimeridian(reproject(result.anchors, result.crs, zones.crs), zones.crs)
    zone_indices = find_zone_indices(copies, polygons)
    fractions = compute_analysed_fractions(result, polygons, zones.crs)
    invalid_names = [name for name, empty in zip(names, shapely.is_empty(polygons)) if empty]
    if invalid_names and (zone_indices == len(names)).any():
        raise InputError(
            f"The zone '{invalid_names[0]}' has no valid geometry, so its buildings would count as "
            "outside. Repair or delete it."
        )
    if len(zone_indices) and (zone_indices == len(names)).all() and not fractions.any():
        raise InputError(
            f"No building lies in any of the zones. Choose zones of this area, and check that their "
            f"coordinate system is {zones.crs.name}."
        )
    codes = get_zone_codes(zones.attributes, len(names))
    return Zones(names, codes, zones.geometries, zones.crs, zones.attributes, zone_indices, fractions)


def find_zone_indices(points: Array, zones: Array) -> Array:
    """Return the zone index of each point. On a border or an overlap the smallest zone wins, then the first.

    `points` has shape (point_count,), or (copy_count, point_count) for equivalent positions of each point.
    """
    point_count = np.shape(points)[-1]
    zone_indices, point_indices = shapely.STRtree(np.ravel(points)).query(zones, "intersects")
    order = np.argsort(shapely.area(zones), kind="stable")
    ranks = np.full(point_count, len(zones))
    np.minimum.at(ranks, point_indices % max(point_count, 1), np.argsort(order)[zone_indices])
    return np.append(order, len(zones))[ranks]


def get_zone_names(zones: VectorLayer, field: str | None) -> list[str]:
    """Return the values of `field`, or of the text field that most resembles a name, or else "Zone N"."""
    table = zones.attributes
    if field:
        candidates = [zones.field(field)]
    else:
        candidates = [column.name for column in table.schema if pa.types.is_string(column.type)]
        candidates.sort(key=lambda name: (not NAME_FIELD_PATTERN.search(name), -len(table[name].unique())))
    values = table[candidates[0]].to_pylist() if candidates else [None] * len(zones.geometries)
    return [f"Zone {index}" if value in (None, "") else str(value) for index, value in enumerate(values, 1)]


def get_zone_codes(attributes: pa.Table, zone_count: int) -> list[str | None]:
    """Return the values of the field that is named like a code and best distinguishes the zones, or None."""
    candidates = [
        (len(column.drop_null().unique()), -rank, index)
        for index, (name, column) in enumerate(zip(attributes.schema.names, attributes.columns))
        for rank, pattern in enumerate(CODE_FIELD_PATTERNS)
        if re.search(pattern, name, re.IGNORECASE)
        and (pa.types.is_string(column.type) or pa.types.is_integer(column.type))
    ]
    # A field with few distinct values is the code of a parent unit. Of equals, the last is the lowest level.
    candidates = [candidate for candidate in candidates if candidate[0] > zone_count / 2]
    if not candidates:
        return [None] * zone_count
    *_, index = max(candidates, key=lambda candidate: (candidate[1], candidate[0], candidate[2]))
    return attributes.column(index).cast(pa.string()).to_pylist()


def compute_hexagon_cells(points: Array, width_m: float) -> Array:
    """Return the doubled (column, row) coordinates of each point's hexagon, shape (point_count, 2).

    `points` has shape (point_count, 2), in metres. `width_m` is the distance between opposite edges.
    """
    step = np.array([width_m / 2, width_m * math.sqrt(3) / 2])
    # The centres are two rectangular lattices, and a point belongs to the nearer of its two candidates.
    even, odd = (2 * np.rint((points / step - offset) / 2) + offset for offset in (0, 1))
    even_is_nearer = np.hypot(*(even * step - points).T) <= np.hypot(*(odd * step - points).T)
    return np.where(even_is_nearer[:, None], even, odd).astype(np.int64)


def _create_hexagon_zones(result: Result, width_m: float | None) -> Zones:
    """Return the hexagons that contain a building. The grid is fixed to the CRS, so runs are comparable."""
    points = shapely.bounds(reproject(result.anchors, result.crs, result.metric_crs))[:, :2]
    has_position = np.isfinite(points).all(1)
    if width_m is None:
        extent = np.ptp(points[has_position], axis=0).max() if has_position.any() else 0
        width_m = next(
            (size for size in HEXAGON_SIZES_M if size * MAX_HEXAGONS_PER_AXIS >= extent), HEXAGON_SIZES_M[-1]
        )
    if not MIN_HEXAGON_M <= width_m < math.inf:
        raise InputError(f"--hexagons must be at least {MIN_HEXAGON_M} m; got {width_m:g}.")
    cells = compute_hexagon_cells(points[has_position], width_m)
    occupied_cells, zone_indices = np.unique(
        -cells[:, 1] + 1j * cells[:, 0], return_inverse=True
    )  # North first.
    centres = np.column_stack(
        [occupied_cells.imag * width_m / 2, -occupied_cells.real * width_m * math.sqrt(3) / 2]
    )
    angles = np.radians(np.arange(30, 390, 60))
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) * width_m / math.sqrt(3)
    membership = np.full(len(points), len(occupied_cells))
    membership[has_position] = zone_indices
    names = [f"{HEXAGON_PREFIX}{index}" for index in range(1, len(occupied_cells) + 1)]
    hexagons = shapely.polygons(centres[:, None] + corners)
    fractions = compute_analysed_fractions(result, hexagons, result.metric_crs)
    codes: list[str | None] = [f"H{width_m:g}_{cell.imag:.0f}_{-cell.real:.0f}" for cell in occupied_cells]
    return Zones(names, codes, hexagons, result.metric_crs, pa.table({}), membership, fractions)
