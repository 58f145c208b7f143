"""`bda summarize`: counts and areas by grade, for each zone."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa

from ..domain.grades import NOT_ASSESSED, Grade
from ..domain.schema import Layer
from ..grading.arrow_schema import rename_clashing_fields
from ..protocol.messages import MessageCallback, WrittenFiles
from ..protocol.options import TABLE_FORMATS, SummarizeOptions, Zoning
from ..results.reader import Result, read_result
from ..vector.reader import read_layer
from .area_layers import create_area_layers
from .export_layer import ExportLayer
from .exposure import Exposure, compute_exposure
from .product_summary import create_product_summary
from .provenance_table import create_provenance_table
from .vector_writer import Attachments, validate_output, write_export_layer
from .zone_counts import NOT_ANALYSED, compute_zone_columns
from .zones import OUTSIDE, ZONE_CODE_COLUMN, ZONE_COLUMN, Zones, assign_zones, get_zone_names

# A sequential single-hue scale, legible in greyscale. Each class is named for its maximum percentage.
DAMAGE_CLASSES = (
    Grade("0", "None damaged", "#fffaf4"),
    Grade("10", "Up to 10% damaged", "#fdd0a2"),
    Grade("25", "10 to 25%", "#fd8d3c"),
    Grade("50", "25 to 50%", "#d94801"),
    Grade("75", "50 to 75%", "#8c2d04"),
    Grade("100", "Over 75%", "#3b1200"),
)
NOT_ANALYSED_CLASS = Grade("unseen", NOT_ANALYSED, NOT_ASSESSED.colour)
ZONE_ALPHA = "60"


def summarize_by_zone(options: SummarizeOptions, emit_message: MessageCallback) -> WrittenFiles:
    """Write the zone summary to `options.out`."""
    output_path = Path(options.out)
    validate_output(options, TABLE_FORMATS)
    result = read_result(options.result, options.snapshot, options.unsaved_record)
    exposure = compute_exposure(result, options, emit_message)
    layer = create_zone_layer(result, options, exposure)
    area_layers = create_area_layers(result, result.crs) if output_path.suffix.lower() == ".gpkg" else ()
    attachments = Attachments(
        create_facility_tables(exposure), area_layers, create_product_summary(result, exposure)
    )
    write_export_layer(
        layer, output_path, create_provenance_table(result, exposure), emit_message, attachments
    )
    return WrittenFiles([str(output_path)])


def create_facility_tables(exposure: Exposure) -> dict[str, pa.Table]:
    """Return the table `facilities` by its name, or nothing if no facility layer was given."""
    return {} if exposure.facilities is None else {"facilities": exposure.facilities}


def check_summary(options: SummarizeOptions) -> None:
    """Validate the output path and the zones, before the result exists."""
    validate_output(options, TABLE_FORMATS)
    if options.zones:
        get_zone_names(read_layer(options.zones, "zones"), options.zone_field)


def create_zone_layer(
    result: Result, zoning: Zoning | Zones, exposure: Exposure | None = None, has_headline: bool = False
) -> ExportLayer:
    """Return one row for each zone, and one without geometry for any buildings outside all zones."""
    zones = zoning if isinstance(zoning, Zones) else assign_zones(result, zoning)
    outside_names = [OUTSIDE] if (zones.membership == len(zones.names)).any() else []
    names = [*zones.names, *outside_names]
    columns = {
        ZONE_COLUMN: pa.array(names, pa.string()),
        ZONE_CODE_COLUMN: pa.array([*zones.codes, None][: len(names)], pa.string()),
        **compute_zone_columns(result, zones, len(names), has_headline),
        **(exposure.create_zone_columns(zones.membership, len(names)) if exposure else {}),
    }
    for field, column in zip(
        rename_clashing_fields(zones.attributes.schema, columns), zones.attributes.columns
    ):
        columns[field.name] = pa.chunked_array(
            [*column.chunks, pa.nulls(len(outside_names), field.type)], field.type
        )
    percentages = columns["pct_damaged"].to_numpy(zero_copy_only=False)
    classes = np.searchsorted([int(entry.name) for entry in DAMAGE_CLASSES], percentages)  # NaN sorts last.
    cases = " ".join(f"WHEN \"{{0}}\" <= {entry.name} THEN '{entry.name}'" for entry in DAMAGE_CLASSES)
    return ExportLayer(
        Layer.ZONES,
        pa.table(columns),
        np.append(zones.geometries, [None] * len(outside_names)),
        zones.crs,
        (*DAMAGE_CLASSES, NOT_ANALYSED_CLASS),
        classes,
        ("pct_damaged", f"CASE {cases} ELSE '{NOT_ANALYSED_CLASS.name}' END"),
        ZONE_ALPHA,
        ZONE_COLUMN,
    )
