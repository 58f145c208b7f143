"""The buildings in the result's own fields, or as Copernicus EMS and UNOSAT publish theirs."""

from __future__ import annotations

import datetime

import numpy as np
import pyarrow as pa
from pyproj import CRS

from ..array_types import Array
from ..domain.agency_codes import (
    COPERNICUS,
    POSSIBLY_DAMAGED,
    UNOSAT,
    UNOSAT_CONFIDENCE_MEDIUM,
    UNOSAT_CONFIDENCE_TO_BE_EVALUATED,
    UNOSAT_NOT_FIELD_VALIDATED,
    UNOSAT_SITE_BUILDING,
)
from ..domain.grades import MINOR, Grade
from ..domain.schema import Field, Layer
from ..results.reader import Result
from ..store.product_text import get_sensor_name
from ..vector.projection import reproject
from .agency_classes import CLASSES, AgencyClasses, find_marked_possibly_damaged
from .export_layer import ExportLayer

UNKNOWN_SOURCE_ID = 994  # The Copernicus source id for an unknown source.
WGS84 = CRS("EPSG:4326")


def create_native_layer(result: Result) -> ExportLayer:
    """Return every building with its own geometry and fields."""
    areas = pa.array(result.areas_m2.round(2))
    table = result.table.set_column(result.table.schema.get_field_index(Field.AREA), Field.AREA, areas)
    classes = np.searchsorted([grade.level for grade in result.grades], result.grade_index, "right") - 1
    layer = ExportLayer(
        Layer.BUILDINGS, table, result.geometries, result.crs, result.grades, classes, (Field.GRADE, '"{0}"')
    )
    columns = {}
    if (marked := find_marked_possibly_damaged(result)).any():
        columns[POSSIBLY_DAMAGED] = pa.array(marked)
    if result.previous_grades:
        building_ids = result.table[Field.BUILDING_ID].to_pylist()
        columns["previous_grade"] = pa.array(map(result.previous_grades.get, building_ids), pa.string())
    return layer.append_columns(columns)


def create_copernicus_layer(
    result: Result,
    classes: AgencyClasses,
    origin_source_id: int = UNKNOWN_SOURCE_ID,
    damage_source_ids: Array | int = UNKNOWN_SOURCE_ID,
) -> ExportLayer:
    """Return `builtUpP`. The source ids refer to a package's source table, for each included building."""
    labels = np.array([COPERNICUS[entry.name] for entry in CLASSES], object)[classes.indices]
    # Copernicus has one class for minor and major, which takes the colour of major.
    colours = {COPERNICUS[entry.name]: entry.colour for entry in CLASSES if entry != MINOR}
    legend = [Grade(label, label, colour) for label, colour in colours.items()]
    legend_indices = np.array([list(colours).index(COPERNICUS[entry.name]) for entry in CLASSES])
    methods = np.where(result.reviewed()[classes.included], "Photo-interpretation", "Automatic extraction")
    row_count = len(labels)
    columns = {
        "obj_type": pa.repeat("995-Unclassified", row_count),
        "name": pa.repeat("Unknown", row_count),
        "info": pa.repeat("997-Not Applicable", row_count),
        "damage_gra": pa.array(labels, pa.string()),
        "det_method": pa.array(methods, pa.string()),
        "notation": pa.repeat("Building point", row_count),
        "or_src_id": np.full(row_count, origin_source_id, np.int64),
        "dmg_src_id": np.full(row_count, damage_source_ids, np.int64),
        "cd_value": pa.repeat("Not Applicable", row_count),
    }
    return ExportLayer(
        "builtUpP",
        pa.table(columns),
        _get_points(result, classes),
        WGS84,
        legend,
        legend_indices[classes.indices],
        ("damage_gra", '"{0}"'),
    )


def create_unosat_layer(result: Result, classes: AgencyClasses, event_id: str | None) -> ExportLayer:
    """Return `damage_sites`, with UNOSAT's coded fields."""
    codes, labels = zip(*(UNOSAT[entry.name] for entry in CLASSES))
    legend = [Grade(str(code), label, entry.colour) for code, label, entry in zip(codes, labels, CLASSES)]
    reviewed, image_dates = result.reviewed()[classes.included], result[Field.IMAGE_DATE][classes.included]
    imagery_by_date = {date: result.metadata.after(date) for date in set(image_dates)}
    sensors = {date: imagery and get_sensor_name(imagery) for date, imagery in imagery_by_date.items()}
    confidences = np.where(reviewed, UNOSAT_CONFIDENCE_MEDIUM, UNOSAT_CONFIDENCE_TO_BE_EVALUATED)
    notes = np.where(reviewed, "Reviewed by an analyst", "Model's grade, not reviewed")
    columns = {
        "SiteID": np.full(len(reviewed), UNOSAT_SITE_BUILDING, np.int16),
        "SensorDate": pa.array(map(_parse_date, image_dates), pa.date32()),
        "Sensor": pa.array(map(sensors.get, image_dates), pa.string()),
        "ConfidenceID": confidences.astype(np.int16),
        "FieldValidation": np.full(len(reviewed), UNOSAT_NOT_FIELD_VALIDATED, np.int16),
        "Main_Damage_Site_Class": np.array(codes, np.int32)[classes.indices],
        "Damage_Class": pa.array(np.array(labels, object)[classes.indices], pa.string()),
        "Notes": pa.array(notes, pa.string()),
        "EventCode": pa.repeat(pa.scalar(event_id, pa.string()), len(reviewed)),
        Field.BUILDING_ID: result.table[Field.BUILDING_ID].filter(classes.included),
    }
    return ExportLayer(
        "damage_sites",
        pa.table(columns),
        _get_points(result, classes),
        WGS84,
        legend,
        classes.indices,
        ("Main_Damage_Site_Class", 'to_string("{0}")'),
    )


def _get_points(result: Result, classes: AgencyClasses) -> Array:
    return reproject(result.anchors[classes.included], result.crs, WGS84)


def _parse_date(text: str | None) -> datetime.date | None:
    """Return the day of an ISO 8601 date or timestamp, or None if `text` states no day."""
    try:
        return datetime.date.fromisoformat((text or "")[:10])
    except ValueError:
        return None
