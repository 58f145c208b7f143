"""The grades of schools, hospitals and other facilities, from the buildings that they occupy."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from ..array_types import Array, Mask
from ..domain.grades import GRADE_BY_NAME, NOT_ASSESSED
from ..domain.schema import Field
from ..errors import InputError
from ..results.reader import Result
from ..vector.geometry import compute_anchor_points, make_valid_polygons
from ..vector.projection import LONGITUDE_LATITUDE, densify_and_reproject, reproject
from ..vector.reader import VectorLayer, read_layer

MAX_DISTANCE_M = 15.0  # A point is often at the entrance or on the street, and GPS adds some metres.
TYPE_FIELDS = ("type", "facility_type", "amenity", "fclass", "category", "class", "healthcare")
NAME_FIELD = re.compile(r"name|nom", re.IGNORECASE)
UNKNOWN_TYPE = "unknown"
NO_BUILDING, NOT_ANALYSED, NO_GEOMETRY = "no_building", "not_analysed", "no_geometry"


@dataclass(frozen=True)
class Facilities:
    """Every row of a facility layer. Each array has the shape (facilities,)."""

    table: pa.Table  # name, type, grade, reason, building_id, longitude and latitude.
    building_indexes: Array  # The building that determines the grade, or -1.
    is_damaged: Mask
    is_unassessed: Mask

    def list_affected(self) -> pa.Table:
        """Return the damaged facilities, the most severe first, and then those that were not assessed."""
        grades, reasons = (self.table[name].to_pylist() for name in (Field.GRADE, Field.REASON))
        damaged = sorted(np.flatnonzero(self.is_damaged), key=lambda row: -GRADE_BY_NAME[grades[row]].level)
        unassessed = sorted(np.flatnonzero(self.is_unassessed), key=lambda row: reasons[row] == NOT_ANALYSED)
        return self.table.take(np.array([*damaged, *unassessed], int))


def grade_facilities(result: Result, source: str, type_field: str | None) -> Facilities:
    """Give each facility of the layer `source` the most severe grade among its buildings.

    A polygon has the buildings whose anchor points it contains. A point, or a polygon that contains none,
    has the nearest building within `MAX_DISTANCE_M`. A facility with no damaged building is not assessed
    if it has no building, or if one of them is not assessed.

    Raises:
        InputError: The layer is unreadable, has no type field, or has no facility in the assessed area.
    """
    layer = read_layer(source, "facilities", points=True)
    types = _read_texts(layer, layer.field(type_field) if type_field else _find_type_field(layer))
    name_fields = sorted(filter(NAME_FIELD.search, layer.attributes.schema.names), key=len)
    anchors = reproject(compute_anchor_points(layer.geometries), layer.crs, result.metric_crs)
    anchors[~np.isfinite(shapely.bounds(anchors)).all(1)] = shapely.Point()
    facility_rows, building_rows = _match_buildings(result, layer, anchors)
    is_analysed = np.zeros(len(anchors), bool)
    is_analysed[shapely.STRtree(anchors).query(result.analysed_polygons, "intersects")[1]] = True
    if not len(facility_rows) and not shapely.intersects(result.coverage.envelope, anchors).any():
        raise InputError(
            f"--facilities {source} has no feature in the assessed area. Check its coordinate system, or "
            "omit it."
        )

    # An unassessed building outranks the undamaged ones, and a damaged building outranks it.
    grades = [GRADE_BY_NAME[name] for name in result[Field.GRADE][building_rows]]
    ranks = np.array([2 if grade.damaged else 1 if grade == NOT_ASSESSED else 0 for grade in grades])
    order = np.lexsort((result.grade_index[building_rows], ranks, facility_rows))
    last_rows = order[np.diff(facility_rows[order], append=-1) != 0]
    building_indexes = np.full(len(anchors), -1)
    building_indexes[facility_rows[last_rows]] = building_rows[last_rows]
    has_building = building_indexes >= 0

    buildings = result.table.take(pa.array(building_indexes, mask=~has_building))
    grade_names = buildings[Field.GRADE].fill_null(NOT_ASSESSED.name).to_pylist()
    is_unassessed = np.array(grade_names) == NOT_ASSESSED.name
    positions = shapely.bounds(
        reproject(compute_anchor_points(layer.geometries), layer.crs, LONGITUDE_LATITUDE)
    )
    has_position = np.isfinite(positions).all(1)
    reasons = np.select([~has_position, is_analysed], [NO_GEOMETRY, NO_BUILDING], NOT_ANALYSED).astype(object)
    reasons[has_building] = buildings[Field.REASON].to_numpy(zero_copy_only=False)[has_building]
    names = _read_texts(layer, name_fields[0]) if name_fields else [None] * len(types)
    table = pa.table(
        {
            "name": pa.array(names, pa.string()),
            "type": pa.array([text or UNKNOWN_TYPE for text in types], pa.string()),
            Field.GRADE: pa.array(grade_names, pa.string()),
            Field.REASON: pa.array(reasons, pa.string(), mask=~is_unassessed),
            Field.BUILDING_ID: buildings[Field.BUILDING_ID],
            "longitude": pa.array(positions[:, 0].round(6), mask=~has_position),
            "latitude": pa.array(positions[:, 1].round(6), mask=~has_position),
        }
    )
    is_damaged = np.array([GRADE_BY_NAME[name].damaged for name in grade_names])
    return Facilities(table, building_indexes, is_damaged, is_unassessed)


def _match_buildings(result: Result, layer: VectorLayer, anchors: Array) -> tuple[Array, Array]:
    """Return the (facility index, building index) pairs. `anchors` are in the result's metric CRS."""
    pairs = np.zeros((2, 0), int)
    polygons = make_valid_polygons(densify_and_reproject(layer.geometries, layer.crs, result.metric_crs))
    if not shapely.is_empty(polygons).all():
        building_anchors = reproject(result.anchors, result.crs, result.metric_crs)
        pairs = shapely.STRtree(building_anchors).query(polygons, "intersects")
    unmatched = np.setdiff1d(np.arange(len(anchors)), pairs[0])
    tree = shapely.STRtree(reproject(result.shapes, result.crs, result.metric_crs))
    rows, nearest = tree.query_nearest(anchors[unmatched], MAX_DISTANCE_M)
    return np.concatenate([pairs[0], unmatched[rows]]), np.concatenate([pairs[1], nearest])


def _find_type_field(layer: VectorLayer) -> str:
    names = {name.strip().lower(): name for name in layer.attributes.schema.names}
    for candidate in TYPE_FIELDS:
        if candidate in names:
            return names[candidate]
    raise InputError(
        f"--facilities {layer.source} has no field named {', '.join(TYPE_FIELDS)}. Give the field that holds "
        f"the type as --facility-field. The fields are: {', '.join(names.values()) or 'none'}."
    )


def _read_texts(layer: VectorLayer, field: str) -> list[str | None]:
    return [None if value is None else str(value) for value in layer.attributes[field].to_pylist()]
