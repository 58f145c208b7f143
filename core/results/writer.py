"""Writing a result, and checking that replacing the existing file loses no edits."""

from __future__ import annotations

import json
import sqlite3
import warnings
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import shapely
from pyproj import CRS

from ..domain.schema import Field, Layer
from ..errors import OutputError
from ..grading.arrow_schema import LOG_SCHEMA, LayerDefinition
from ..io.atomic_write import create_write_error, lock_output
from ..raster.grid import Area
from ..store.creation import copy_database, initialize_result
from ..store.database import open_database, read_metadata
from ..store.metadata import ResultMetadata
from ..store.migrations import (
    FORMAT_VERSION,
    check_table_names,
)
from ..store.queries import read_version_exclusively
from ..vector import vector_io
from .carried_tables import carry_tables
from .history import History
from .review_transfer import CarryOver, find_edited_buildings
from .spool import SpooledPredictions
from .style import create_area_styles, create_buildings_style, create_style_table
from .tables import Areas, encode_areas

GEOPACKAGE_OPTIONS = {"VERSION": "1.3"}  # The GDAL of QGIS 3.28 warns about 1.4.


def check_replaceable(output_path: Path, reviews_from: Path | None, area: Area) -> None:
    """Raise `InputError`, before inference, if the edits in `output_path` could not be carried over."""
    if reviews_from:
        read_metadata(reviews_from)
    replaced = output_path if is_result_file(output_path) else None
    for path in filter(None, (reviews_from, replaced)):
        with open_database(path) as database:
            check_table_names(database)
    if replaced:
        _check_edits_preserved(History(output_path, area.grid.crs), output_path, reviews_from, area)


def _check_edits_preserved(
    history: History, output_path: Path, reviews_from: Path | None, area: Area
) -> None:
    """`history` is that of `output_path`, in the grid's CRS."""
    # In formats 1 and 2, the fields of supplied footprints cannot be told from an analyst's.
    has_baseline = history.supplied_fields or not history.metadata.values.get("footprints")
    edited_geometries = history.outlines.current[
        find_edited_buildings(history, () if has_baseline else history.field_types)
    ]
    if (
        reviews_from
        and not output_path.samefile(reviews_from)
        and (history.log or len(edited_geometries) or history.user_layers)
    ):
        raise OutputError(
            f"{output_path} holds reviews of its own, or added fields or layers. Choose another name, "
            "so that they are kept."
        )
    if (
        len(edited_geometries)
        and not shapely.intersects(area.grid.to_map(area.search_region), edited_geometries).any()
    ):
        raise OutputError(
            f"{output_path} holds reviews of another area. Choose another name, so that they are kept."
        )


def is_result_file(path: Path) -> bool:
    """Return whether `path` is a result. Raise `OutputError` if it is in use, damaged or too new."""
    if not path.exists():
        return False
    in_use_error = OutputError(f"{path} is open in another program. Close it there, or choose another name.")
    try:
        version = read_version_exclusively(path)
    except sqlite3.OperationalError as error:
        raise in_use_error if "locked" in str(error) else create_write_error(path, error) from error
    except sqlite3.DatabaseError as error:
        raise OutputError(
            f"{path} is damaged or no GeoPackage. Delete it, or choose another name."
        ) from error
    # The last connection to close removes the write-ahead log, so a remaining one has an open connection.
    if Path(f"{path}-wal").exists():
        raise in_use_error
    if version is not None and version > FORMAT_VERSION:
        raise OutputError(f"{path} was made by a newer release. Upgrade, or choose another name.")
    return version is not None


def write_predictions(
    temporary_path: Path,
    output_path: Path,
    reviews_from: Path | None,
    predictions: SpooledPredictions,
    area: Area,
    metadata: Mapping[str, object],
    areas: Areas,
) -> list[str]:
    """Write a result, with the analyst's edits from `reviews_from`, or else from `output_path`.

    The edits are read here, after inference, so that reviews saved during the run are included.

    Args:
        temporary_path: The path that `write_atomically(output_path)` yields.
        output_path: The result's final path.
        reviews_from: An earlier result, or None.
        predictions: The rows and embeddings of this run.
        area: The area of this run.
        metadata: The entries of the table `assessment`.
        areas: The analysed area and the areas that were not analysed, in the grid's CRS.

    Returns:
        A description of each conflict between an edited value and the new footprints.
    """
    layer = predictions.layer
    try:
        area_rows, area_sizes = encode_areas(areas, area.grid.crs, layer.crs)
        entries = {**metadata, **area_sizes}
        source, is_replaced = _snapshot_source(temporary_path, output_path, reviews_from, area)
        with pa.OSFile(str(predictions.rows_path)) as file, pa.ipc.open_stream(file) as batches:
            carried = None
            if source:
                # Edits outside the area are dropped only if the file that holds them remains.
                history, clip_area = History(source, layer.crs), None if is_replaced else area
                carried = CarryOver(history, batches.read_all(), layer, ResultMetadata(entries), clip_area)
                entries |= carried.describe_origin()
            _write_features(
                temporary_path, Layer.BUILDINGS, carried.table if carried else batches, layer, indexed=True
            )
        log = carried.log if carried else LOG_SCHEMA.empty_table()
        _write_features(temporary_path, Layer.REVIEWS, log, layer, indexed=False)
        for name, table in _create_attribute_tables(layer, area.grid.crs, entries).items():
            vector_io.write_arrow(table, temporary_path, layer=name, driver="GPKG")
        id_by_run_id = carried.id_by_run_id if carried else None
        with initialize_result(
            temporary_path, predictions.embeddings_path, area_rows, id_by_run_id
        ) as database:
            return carry_tables(database, carried) if carried else []
    except (*vector_io.GDAL_ERRORS, sqlite3.Error) as error:
        raise create_write_error(output_path, error) from error


def _snapshot_source(
    temporary_path: Path, output_path: Path, reviews_from: Path | None, area: Area
) -> tuple[Path | None, bool]:
    """Lock `output_path`. Return a copy of the result to carry over, and whether that result is replaced."""
    snapshot = lock_output(output_path)
    replaced = snapshot if snapshot and is_result_file(snapshot) else None
    if not reviews_from or (replaced and output_path.samefile(reviews_from)):
        return replaced, True
    if replaced:
        _check_edits_preserved(History(replaced, area.grid.crs), output_path, reviews_from, area)
    copy_database(reviews_from, copy := temporary_path.with_suffix(".earlier.gpkg"))
    return copy, False


def _write_features(path: Path, name: str, rows: object, layer: LayerDefinition, indexed: bool) -> None:
    with warnings.catch_warnings():
        # A carried outline may be a polygon among multipolygons. GDAL stores it, and readers accept it.
        warnings.filterwarnings("ignore", "A geometry of type")
        vector_io.write_arrow(
            rows,
            path,
            layer=name,
            driver="GPKG",
            geometry_name=Field.GEOMETRY,
            geometry_type=layer.geometry_type,
            crs=layer.crs.to_wkt(),
            dataset_options=GEOPACKAGE_OPTIONS,
            layer_options={"SPATIAL_INDEX": "YES" if indexed else "NO"},
        )


def _create_attribute_tables(
    layer: LayerDefinition, metric_crs: CRS, entries: Mapping[str, object]
) -> dict[str, pa.Table]:
    entries = {"format_version": FORMAT_VERSION, **entries}
    grades = ResultMetadata(entries).grades
    summary = [
        {Field.GRADE: grade.name, Field.COUNT: 0, Field.AREA: 0.0, Field.REVIEWED: 0} for grade in grades
    ]
    assessment = [{"key": key, "value": json.dumps(value)} for key, value in entries.items()]
    styles = {Layer.BUILDINGS: create_buildings_style(layer.crs, metric_crs, grades), **create_area_styles()}
    return {
        Layer.SUMMARY: pa.Table.from_pylist(summary),
        Layer.ASSESSMENT: pa.Table.from_pylist(assessment),
        Layer.STYLES: pa.concat_tables(create_style_table(*style) for style in styles.items()),
    }
