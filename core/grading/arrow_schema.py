"""The Arrow schemas of a result's tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..array_types import Array
from ..domain.schema import Field
from .grader import BuildingPredictions

CLASH_SUFFIX = "_source"

BUILDINGS_SCHEMA = pa.schema(
    {
        Field.GEOMETRY: pa.binary(),
        Field.BUILDING_ID: pa.int64(),
        Field.GRADE: pa.string(),
        Field.MODEL_GRADE: pa.string(),
        Field.P_DAMAGED: pa.float64(),
        Field.CONFIDENCE: pa.float64(),
        Field.DETECTION_SCORE: pa.float64(),
        Field.AREA: pa.float64(),
        Field.REVIEWED: pa.bool_(),
        Field.REASON: pa.string(),
        Field.IMAGE_DATE: pa.string(),
    }
)

# The last column of a building table in memory. The writer moves it to the table `features`.
EMBEDDING_FIELD = pa.field("bda_vector", pa.binary())

LOG_SCHEMA = pa.schema(
    {
        Field.GEOMETRY: pa.binary(),
        Field.BUILDING_ID: pa.int64(),
        "action": pa.string(),
        Field.GRADE: pa.string(),
        Field.MODEL_GRADE: pa.string(),
        Field.P_DAMAGED: pa.float64(),
        "reviewed_at": pa.string(),
        # The triggers leave these NULL. The tool that made the review may set them.
        "reviewer": pa.string(),
        "queue": pa.string(),
        "stratum": pa.string(),
        "chance": pa.float64(),
        "design": pa.string(),
        Field.IMAGE_DATE: pa.string(),
        "note": pa.string(),
        "possibly_damaged": pa.bool_(),
    }
)


@dataclass(frozen=True)
class LayerDefinition:
    """The schema, CRS and OGR geometry type of a vector layer."""

    schema: pa.Schema
    crs: CRS
    geometry_type: str


def create_building_table(
    building_ids: Array,
    geometries: Array,
    areas_m2: Array,
    predictions: BuildingPredictions,
    detection_scores: Array | None = None,
) -> pa.Table:
    """Return unreviewed rows of BUILDINGS_SCHEMA plus EMBEDDING_FIELD. Arrays are (row count,)."""
    row_count = len(geometries)

    def round_probabilities(values: Array) -> pa.Array:
        return pa.array(values.round(4), mask=np.isnan(values))

    columns = {
        Field.GEOMETRY: shapely.to_wkb(geometries, flavor="iso"),
        Field.BUILDING_ID: building_ids,
        Field.GRADE: predictions.grade,
        Field.MODEL_GRADE: predictions.grade,
        Field.P_DAMAGED: round_probabilities(predictions.p_damaged),
        Field.CONFIDENCE: round_probabilities(predictions.confidence),
        Field.DETECTION_SCORE: [None] * row_count
        if detection_scores is None
        else round_probabilities(detection_scores),
        Field.AREA: areas_m2.round(2),
        Field.REVIEWED: np.zeros(row_count, bool),
        Field.REASON: predictions.reason,
        Field.IMAGE_DATE: predictions.image_date,
    }
    return pa.table(columns, schema=BUILDINGS_SCHEMA).append_column(
        EMBEDDING_FIELD, pa.array(predictions.embedding, EMBEDDING_FIELD.type)
    )


def rename_clashing_fields(
    attributes: pa.Schema, reserved_names: Iterable[str] = BUILDINGS_SCHEMA.names
) -> list[pa.Field]:
    """Return the fields of `attributes`, with CLASH_SUFFIX on each name that is reserved or repeated.

    Names are compared case-insensitively, as in SQLite.
    """
    used_names = {Field.FID, Field.GEOMETRY, *reserved_names}
    supplied_names = {name.lower() for name in attributes.names}
    fields = []
    for field in attributes:
        name = field.name
        while name.lower() in used_names or (name != field.name and name.lower() in supplied_names):
            name += CLASH_SUFFIX
        used_names.add(name.lower())
        fields.append(field.with_name(name).with_nullable(True))
    return fields
