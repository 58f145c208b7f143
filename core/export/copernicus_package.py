"""A ZIP archive of Shapefiles with the layout of a Copernicus EMS grading product."""

from __future__ import annotations

import datetime
import re
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from ..array_types import Array
from ..domain.area_classes import ANALYSED_AREA
from ..domain.schema import Field
from ..io.atomic_write import write_atomically
from ..protocol.messages import MessageCallback, Progress
from ..results.reader import Result
from ..results.tables import MAX_SEGMENT_M, keep_polygons
from ..store.metadata import ImageryMetadata
from ..store.product_text import format_footprint_credit, format_imagery_credit, get_sensor_name
from ..vector import vector_io
from ..vector.projection import reproject
from .agency_classes import AgencyClasses
from .agency_schemas import UNKNOWN_SOURCE_ID, WGS84, create_copernicus_layer
from .area_layers import TRANSPARENT, create_area_layers, read_product_areas
from .export_layer import ExportLayer
from .product_summary import ProductSummary
from .vector_writer import translate_write_errors, write_shapefile, write_workbook

GLIDE_NUMBER = re.compile(r"[A-Z]{2}-\d{4}-\d{6}(-[A-Z]{3})?")
MAX_PREFIX_CHARACTERS = 40
NOT_APPLICABLE = "Not Applicable"
PRE_EVENT, POST_EVENT = "Pre-event", "Post-event"
SOURCE_SCHEMA = pa.schema(
    {"src_id": pa.int64()}
    | dict.fromkeys(("source_nam", "src_date", "sensor_gsd", "eventphase", "credit"), pa.string())
)
AOI_CLOSING_M = 2.0  # Closes the slivers that tracing leaves between the areas.


def write_copernicus_package(
    result: Result,
    classes: AgencyClasses,
    summary: ProductSummary,
    tables: Mapping[str, pa.Table],
    event_id: str | None,
    output_path: Path,
    emit_message: MessageCallback,
) -> None:
    """Write the package to `output_path`. `summary` and `tables` form its summary workbook."""
    sources, origin_source_id, damage_source_ids = _create_source_table(result)
    analysed, not_analysed = create_area_layers(result, WGS84)
    layers = [
        create_copernicus_layer(result, classes, origin_source_id, damage_source_ids[classes.included]),
        _create_aoi_layer(result, event_id),
        replace(analysed, name="analysedAreaA"),
        replace(not_analysed, name="notAnalysedA"),
    ]
    prefix = re.sub(r"[^A-Za-z0-9]+", "-", event_id or "").strip("-")[:MAX_PREFIX_CHARACTERS] or "EVENT"
    product_type = "MONIT" if result.metadata.monitoring_dates else "PRODUCT"
    with (
        write_atomically(output_path) as temporary_path,
        translate_write_errors(output_path, emit_message),
        tempfile.TemporaryDirectory() as directory,
    ):

        def get_member_path(name: str, suffix: str) -> Path:
            return Path(directory, f"{prefix}_AOI01_GRA_{product_type}_{name}_r1_v1{suffix}")

        for index, layer in enumerate(layers):
            emit_message(Progress("Writing", index / len(layers)))
            write_shapefile(get_member_path(layer.name, ".shp"), layer)
        vector_io.write_arrow(sources, get_member_path("source", ".dbf"), driver="ESRI Shapefile")
        write_workbook(get_member_path("summaryTable", ".xlsx"), {**tables, "source": sources}, summary)
        with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path(directory).iterdir()):
                archive.write(path, path.name)


def _create_aoi_layer(result: Result, event_id: str | None) -> ExportLayer:
    """Return `areaOfInterestA`: the analysed and not-analysed areas together."""
    areas = shapely.buffer(list(read_product_areas(result).values()), AOI_CLOSING_M, join_style="mitre")
    aoi = keep_polygons(shapely.union_all(areas).buffer(-AOI_CLOSING_M, join_style="mitre"))
    glide_number = event_id if event_id and GLIDE_NUMBER.fullmatch(event_id) else NOT_APPLICABLE
    row = {
        "emsr_id": event_id or NOT_APPLICABLE,
        "glide_no": glide_number,
        "area_id": "01",
        "locality": "Unknown",
        "map_type": "Grading-Monit" if result.metadata.monitoring_dates else "Grading",
    }
    return ExportLayer(
        "areaOfInterestA",
        pa.Table.from_pylist([row]),
        reproject(shapely.segmentize(np.array([aoi]), MAX_SEGMENT_M), result.metric_crs, WGS84),
        WGS84,
        [replace(ANALYSED_AREA, name="01", label="Area of interest")],
        np.zeros(1, int),
        ("area_id", '"{0}"'),
        TRANSPARENT,
    )


def _create_source_table(result: Result) -> tuple[pa.Table, int, Array]:
    """Return the source table, the id of the buildings' source, and that of each building's grade."""
    rows: list[dict[str, object]] = []
    metadata = result.metadata

    def add_imagery(imagery: ImageryMetadata, phase: str) -> dict[str | None, int]:
        """Add a row for each acquisition date, and return their ids by date."""
        source_ids: dict[str | None, int] = {}
        pixel_m = imagery.details.get("pixel_m")
        dates: list[str | None] = sorted({date[:10] for date in imagery.details["dates"]})
        for date in dates or [None]:
            source_ids[date] = len(rows) + 1
            rows.append(
                {
                    "src_id": source_ids[date],
                    "source_nam": get_sensor_name(imagery),
                    "src_date": _format_source_date(date),
                    "sensor_gsd": f"{pixel_m:g} m" if pixel_m else "Unknown",
                    "eventphase": phase,
                    "credit": format_imagery_credit(imagery),
                }
            )
        return source_ids

    if metadata.before:
        add_imagery(metadata.before, PRE_EVENT)
    post_ids: dict[str | None, int] = {}
    for imagery in metadata.post_imagery_history:
        post_ids |= add_imagery(imagery, POST_EVENT)
    origin_source_id = 1 if rows else UNKNOWN_SOURCE_ID
    if metadata.values.get("footprints"):
        origin_source_id = len(rows) + 1
        rows.append(
            {
                "src_id": origin_source_id,
                "source_nam": "Building footprints",
                "eventphase": PRE_EVENT,
                "credit": format_footprint_credit(metadata),
            }
        )
    rows.append({"src_id": UNKNOWN_SOURCE_ID, "source_nam": "Unknown"})
    damage_source_ids = [
        post_ids.get(date and date[:10], UNKNOWN_SOURCE_ID) for date in result[Field.IMAGE_DATE]
    ]
    return pa.Table.from_pylist(rows, SOURCE_SCHEMA), origin_source_id, np.array(damage_source_ids, np.int64)


def _format_source_date(date: str | None) -> str:
    """Return an ISO 8601 day as DD/MM/YYYY. A date that states no day is returned unchanged."""
    try:
        return f"{datetime.date.fromisoformat(date or ''):%d/%m/%Y}"
    except ValueError:
        return date or "Unknown"
