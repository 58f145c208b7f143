"""`bda export`: the graded buildings, in the format given by the suffix of `--out`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..domain.schema import Layer
from ..errors import InputError
from ..protocol.messages import MessageCallback, Note, WrittenFiles
from ..protocol.options import EXPORT_FORMATS, SCHEMAS, TABLE_FORMATS, ExportOptions
from ..results.reader import Result, read_result
from .agency_classes import classify_buildings, explain_class_totals
from .agency_schemas import create_copernicus_layer, create_native_layer, create_unosat_layer
from .area_layers import create_area_layers
from .copernicus_package import write_copernicus_package
from .exposure import Exposure, compute_exposure
from .product_summary import ProductSummary, create_product_summary
from .provenance_table import create_provenance_table
from .vector_writer import (
    CLASSES_ITEM,
    Attachments,
    convert_items_to_table,
    validate_output,
    write_export_layer,
)
from .zone_summary import create_facility_tables, create_zone_layer
from .zones import Zones, assign_zones

NATIVE, COPERNICUS, UNOSAT = SCHEMAS
PACKAGE_SUFFIX, REPORT_SUFFIX = ".zip", ".html"
MULTI_TABLE_SUFFIXES = (".gpkg", ".xlsx", PACKAGE_SUFFIX)


def export_result(options: ExportOptions, emit_message: MessageCallback) -> WrittenFiles:
    """Write the result to `options.out` as a layer, table, package, raster, report or COCO results."""
    output_path, suffix = Path(options.out), Path(options.out).suffix.lower()
    validate_output(options, EXPORT_FORMATS)
    _validate_format(options, suffix)
    result = read_result(options.result, options.snapshot, options.unsaved_record)
    if suffix == ".tif":
        from .grade_raster import write_grade_raster

        write_grade_raster(result, output_path, options.pixel_m, emit_message)
    elif suffix == ".json":
        from .coco import write_coco

        write_coco(result, options)
    else:
        zones = assign_zones(result, options) if options.zones or options.hexagon_m else None
        exposure = compute_exposure(result, options, emit_message)
        summary = create_product_summary(result, exposure, options.title, options.event_id, options.producer)
        if suffix == REPORT_SUFFIX:
            from .report import write_report

            zone_layer = create_zone_layer(result, zones, exposure) if zones else None
            write_report(result, summary, exposure, zone_layer, options, emit_message)
        else:
            _write_buildings(result, summary, exposure, zones, options, emit_message)
    return WrittenFiles([str(output_path)])


def _validate_format(options: ExportOptions, suffix: str) -> None:
    if suffix == PACKAGE_SUFFIX and options.schema != COPERNICUS:
        raise InputError(f"A .zip package requires --schema {COPERNICUS}; got '{options.schema}'.")
    if suffix not in (*TABLE_FORMATS, PACKAGE_SUFFIX) and options.schema != NATIVE:
        raise InputError(f"--schema {options.schema} applies to layers and tables; --out is a {suffix} file.")
    has_added_fields = suffix in TABLE_FORMATS and options.schema != COPERNICUS
    overlays = {
        "--zones": options.zones,
        "--hexagons": options.hexagon_m,
        "--population": options.population,
        "--facilities": options.facilities,
        "--flood-extent": options.flood_extent,
    }
    flag = next((flag for flag, value in overlays.items() if value), None)
    if flag and not (has_added_fields or suffix in (*MULTI_TABLE_SUFFIXES, REPORT_SUFFIX)):
        raise InputError(
            f"{flag} does not apply to a {suffix} file with --schema {options.schema}. "
            "Export a report, a workbook or a GeoPackage, or summarise by zone."
        )


def _write_buildings(
    result: Result,
    summary: ProductSummary,
    exposure: Exposure,
    zones: Zones | None,
    options: ExportOptions,
    emit_message: MessageCallback,
) -> None:
    """Write the buildings in `options.schema`, with the tables and layers that the format can hold."""
    output_path, suffix = Path(options.out), Path(options.out).suffix.lower()
    provenance = create_provenance_table(result, exposure)
    tables = {Layer.SUMMARY: summary.create_grade_table(), **create_facility_tables(exposure)}
    zone_layers = (
        [create_zone_layer(result, zones, exposure)] if zones and suffix in MULTI_TABLE_SUFFIXES else []
    )
    if suffix != ".gpkg":
        tables |= {layer.name: layer.table for layer in zone_layers}
    added_columns = (zones.create_building_columns() if zones else {}) | exposure.create_building_columns()
    if options.schema == NATIVE:
        layer = create_native_layer(result).append_columns(added_columns)
    else:
        classes = classify_buildings(result)
        provenance[CLASSES_ITEM] = explanation = explain_class_totals(result, classes, options.schema)
        summary = replace(summary, findings={CLASSES_ITEM: explanation, **summary.findings})
        emit_message(Note(explanation))
        if suffix == PACKAGE_SUFFIX:
            tables["about"] = convert_items_to_table(provenance)
            write_copernicus_package(
                result, classes, summary, tables, options.event_id, output_path, emit_message
            )
            return
        if options.schema == COPERNICUS:  # Its fields are fixed.
            layer = create_copernicus_layer(result, classes)
        else:
            layer = create_unosat_layer(result, classes, options.event_id).append_columns(
                {name: column.filter(classes.included) for name, column in added_columns.items()}
            )
    layers = [*create_area_layers(result, layer.crs), *zone_layers] if suffix == ".gpkg" else []
    write_export_layer(layer, output_path, provenance, emit_message, Attachments(tables, layers, summary))
