"""The analysed and not-analysed areas of a result, as layers of a product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..domain.area_classes import ANALYSED_AREA, NOT_ANALYSED_REASONS
from ..domain.grades import Grade
from ..domain.schema import Field, Layer
from ..results.reader import Result
from ..results.tables import MAX_SEGMENT_M, keep_polygons, read_areas
from ..vector.projection import reproject
from .export_layer import ExportLayer

TRANSPARENT = "00"
NOT_ANALYSED_ALPHA = "70"


def read_product_areas(result: Result) -> dict[Grade, shapely.MultiPolygon]:
    """Return the analysed area, and the area of each reason that has one, in the metric CRS.

    Result formats 1 and 2 store no areas. Their coverage counts as analysed.
    """
    analysed = shapely.MultiPolygon([polygon for polygon in result.analysed_polygons if polygon.area])
    if "analysed_m2" in result.metadata.values:
        stored = read_areas(result.path, result.metric_crs)
    elif aoi := result.metadata.values.get("aoi"):
        stored = {"outside": keep_polygons(shapely.make_valid(shapely.from_wkt(aoi)).difference(analysed))}
    else:
        stored = {}
    reasons = {entry: stored[name] for name, entry in NOT_ANALYSED_REASONS.items() if stored.get(name)}
    return {ANALYSED_AREA: analysed, **reasons}


def create_area_layers(result: Result, crs: CRS) -> tuple[ExportLayer, ExportLayer]:
    """Return the layers `analysed_area` and `not_analysed_area` in `crs`."""
    areas = read_product_areas(result)

    def create_layer(name: str, field: str, legend: Sequence[Grade], alpha: str) -> ExportLayer:
        entries = [entry for entry in legend if areas.get(entry)]
        polygons = np.array([areas[entry] for entry in entries], object)
        columns = {
            field: pa.array([entry.name for entry in entries], pa.string()),
            Field.AREA: pa.array(shapely.area(polygons).round(), pa.float64()),
        }
        geometries = reproject(shapely.segmentize(polygons, MAX_SEGMENT_M), result.metric_crs, crs)
        classes = np.array([legend.index(entry) for entry in entries], int)
        return ExportLayer(name, pa.table(columns), geometries, crs, legend, classes, (field, '"{0}"'), alpha)

    return (
        create_layer(Layer.ANALYSED_AREA, "status", [ANALYSED_AREA], TRANSPARENT),
        create_layer(
            Layer.NOT_ANALYSED_AREA, Field.REASON, list(NOT_ANALYSED_REASONS.values()), NOT_ANALYSED_ALPHA
        ),
    )
