"""Writing a table with geometry in the format given by the output's suffix."""

from __future__ import annotations

import contextlib
import html
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from ..array_types import Array
from ..domain.schema import Field, Layer
from ..errors import OutputError
from ..io.atomic_write import check_output, create_write_error, write_atomically
from ..io.output_lock import has_reviews
from ..io.spreadsheets import convert_to_text, write_csv, write_xlsx
from ..protocol.messages import MessageCallback, Note, Progress
from ..protocol.options import SummarizeOptions
from ..results.style import create_style_table
from ..results.writer import GEOPACKAGE_OPTIONS
from ..vector import vector_io
from ..vector.geometry import make_valid_polygons, unify_geometry_type
from ..vector.projection import LONGITUDE_LATITUDE, reproject
from ..vector.reader import get_layer_path
from .export_layer import ExportLayer
from .exposure import list_exposure_sources
from .product_summary import ProductSummary
from .workbook_overview import write_overview

CLASSES_ITEM = "Classes"  # The provenance item that explains the total of an agency's classes.
DESCRIPTION_ITEMS = ("Totals", CLASSES_ITEM, "Credits", "Model")
SHAPEFILE_NAME_BYTES = 10
SHAPEFILE_NAMES = {
    "damaged_estimate": "dmg_est",
    "damaged_low": "dmg_low",
    "damaged_high": "dmg_high",
    "destroyed_estimate": "destr_est",
    "destroyed_low": "destr_low",
    "destroyed_high": "destr_high",
}
LONG_QUOTED_VALUE = re.compile(r"^(Value '.{40}).+'", re.DOTALL)  # GDAL's warning repeats the whole value.
XML_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f]")


@dataclass(frozen=True)
class Attachments:
    """What accompanies a layer in the formats that can hold it."""

    tables: Mapping[str, pa.Table] = field(default_factory=dict)  # In a GeoPackage or a workbook.
    layers: Sequence[ExportLayer] = ()  # In a GeoPackage.
    summary: ProductSummary | None = None  # In a workbook.


def validate_output(options: SummarizeOptions, suffixes: Collection[str]) -> None:
    """Raise InputError unless `options.out` has one of `suffixes` and may be written."""
    output_path = Path(options.out)
    inputs = [get_layer_path(source) for source in (options.result, options.zones) if source]
    check_output(output_path, suffixes, options.overwrite, [*inputs, *list_exposure_sources(options)])
    _check_no_reviews(output_path)


def _check_no_reviews(output_path: Path) -> None:
    if output_path.suffix.lower() == ".gpkg" and output_path.exists() and has_reviews(output_path):
        raise OutputError(
            f"{output_path} is a result with reviews. Choose another name, so that they are kept."
        )


def write_export_layer(
    layer: ExportLayer,
    output_path: Path,
    provenance: Mapping[str, str],
    emit_message: MessageCallback,
    attachments: Attachments | None = None,
) -> None:
    """Write `layer` atomically. Formats that hold several tables also get `provenance` and `attachments`."""
    suffix, attachments = output_path.suffix.lower(), attachments or Attachments()
    tables = {**attachments.tables, "about": convert_items_to_table(provenance)}
    with (
        write_atomically(output_path, _check_no_reviews) as temporary_path,
        translate_write_errors(output_path, emit_message),
    ):
        emit_message(Progress("Writing", 0))
        if suffix == ".csv":
            write_csv(temporary_path, layer.create_coordinate_table())
        elif suffix == ".xlsx":
            tables = {layer.name: layer.create_coordinate_table(), **tables}
            write_workbook(temporary_path, tables, attachments.summary)
        elif suffix == ".gpkg":
            _write_geopackage(temporary_path, [layer, *attachments.layers], tables)
        elif suffix == ".shp":
            write_shapefile(temporary_path, layer)
        elif suffix == ".kml":
            _write_kml(temporary_path, layer)
        else:
            description = " ".join(provenance[item] for item in DESCRIPTION_ITEMS if item in provenance)
            options = {"RFC7946": "YES", "DESCRIPTION": description}
            geometries = _reproject_to_wgs84(layer)
            _write_layer(temporary_path, layer, layer.table, geometries, "GeoJSON", layer_options=options)


@contextlib.contextmanager
def translate_write_errors(output_path: Path, emit_message: MessageCallback) -> Iterator[None]:
    """Raise GDAL's errors as OutputError, and emit the warnings of the block as notes."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        try:
            yield
        except vector_io.GDAL_ERRORS as error:
            raise create_write_error(output_path, error) from error
    for text in dict.fromkeys(str(warning.message) for warning in caught_warnings):
        if "laundered" not in text:  # Shortened names are expected; a truncated value is not.
            emit_message(Note(LONG_QUOTED_VALUE.sub(r"\1…'", text)))


def convert_items_to_table(items: Mapping[str, str]) -> pa.Table:
    """Return `items` as a table with the columns `item` and `text`."""
    return pa.table({"item": pa.array(items, pa.string()), "text": pa.array(items.values(), pa.string())})


def write_workbook(path: Path, tables: Mapping[str, pa.Table], summary: ProductSummary | None) -> None:
    """Write a worksheet for each of `tables`, after the overview of `summary`."""
    write_xlsx(path, tables, partial(write_overview, summary=summary) if summary else None)


def _write_layer(
    path: Path, layer: ExportLayer, table: pa.Table, geometries: Array, driver: str, **options: object
) -> None:
    geometries, geometry_type = unify_geometry_type(geometries)
    wkb = pa.array(shapely.to_wkb(geometries, flavor="iso"), pa.binary())
    vector_io.write_arrow(
        table.append_column(Field.GEOMETRY, wkb),
        path,
        layer=layer.name,
        driver=driver,
        geometry_name=Field.GEOMETRY,
        geometry_type=geometry_type,
        crs="EPSG:4326" if driver in ("GeoJSON", "KML") else layer.crs.to_wkt(),
        **options,
    )


def _write_geopackage(path: Path, layers: Sequence[ExportLayer], tables: Mapping[str, pa.Table]) -> None:
    for layer in layers:
        _write_layer(path, layer, layer.table, layer.geometries, "GPKG", dataset_options=GEOPACKAGE_OPTIONS)
    styles = pa.concat_tables(create_style_table(layer.name, layer.create_style()) for layer in layers)
    for name, table in {**tables, Layer.STYLES: styles}.items():
        vector_io.write_arrow(table, path, layer=name, driver="GPKG")


def write_shapefile(temporary_path: Path, layer: ExportLayer) -> None:
    """Write `layer` and its QML style. The write is not atomic."""
    geometries = layer.geometries
    if unify_geometry_type(geometries)[1] == "Unknown":  # A Shapefile holds one geometry type.
        geometries = make_valid_polygons(geometries)
    names = list(map(_shorten_field_name, layer.table.schema.names))
    names = [
        short if names.count(short) == 1 else full for short, full in zip(names, layer.table.schema.names)
    ]
    shapefile_path = temporary_path.with_suffix(".shp")
    _write_layer(
        shapefile_path,
        layer,
        convert_to_text(layer.table, keep_dates=True).rename_columns(names),
        geometries,
        "ESRI Shapefile",
    )
    shapefile_path.with_suffix(".qml").write_text(
        layer.create_style(layer.styled_by[0][:SHAPEFILE_NAME_BYTES]), "utf-8"
    )
    shapefile_path.replace(temporary_path)


def _shorten_field_name(name: str) -> str:
    """Shorten the names whose suffix GDAL's truncation to `SHAPEFILE_NAME_BYTES` would remove."""
    if name.endswith("_m2"):
        return name.removesuffix("_m2")[: SHAPEFILE_NAME_BYTES - len("_m2")] + "_m2"
    return SHAPEFILE_NAMES.get(name, name)


def _write_kml(path: Path, layer: ExportLayer) -> None:
    styles = np.array([f"PEN(c:{entry.colour},w:3px)" for entry in layer.legend], object)[layer.classes]
    table = convert_to_text(layer.table)
    # GDAL's KML driver escapes values, but writes field names verbatim into XML attributes.
    names = [html.escape(XML_CONTROL_CHARACTERS.sub(" ", name)) for name in table.schema.names]
    # Google Earth shows a field called `description` as HTML, so no user field is mapped to it.
    options = {
        "NameField": Field.BUILDING_ID if Field.BUILDING_ID in names else names[0],
        "DescriptionField": "-",
    }
    table = table.rename_columns(names).append_column("OGR_STYLE", pa.array(styles, pa.string()))
    _write_layer(path, layer, table, _reproject_to_wgs84(layer), "KML", dataset_options=options)


def _reproject_to_wgs84(layer: ExportLayer) -> Array:
    return reproject(layer.geometries, layer.crs, LONGITUDE_LATITUDE)
