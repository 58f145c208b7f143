"""Reading and writing a result's log and area layers, in any format."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..array_types import Array
from ..domain.edits import Row
from ..domain.schema import Field, Layer
from ..grading.arrow_schema import LOG_SCHEMA
from ..store.queries import read_area_geometries, read_rows
from ..store.sql import extract_wkb
from ..vector import vector_io
from ..vector.projection import reproject

ANALYSED = "analysed"  # The key of the analysed area, beside the reasons for which an area was not analysed.
MAX_SEGMENT_M = 100.0  # The maximum edge length before reprojection, which curves long edges.

type Areas = Mapping[str, shapely.Geometry]


def read_crs(path: Path) -> CRS:
    """Return the CRS of the result's layers."""
    return CRS(vector_io.read_info(path, Layer.BUILDINGS)["crs"])


def decode_geometries(blobs: list[bytes | None], source_crs: CRS, crs: CRS) -> Array:
    """Return GeoPackage geometries as shapely geometries in `crs`, shape (blobs,)."""
    geometries = shapely.from_wkb(np.array([extract_wkb(blob) for blob in blobs], object), on_invalid="fix")
    return geometries if source_crs == crs else reproject(geometries, source_crs, crs)


def read_log(path: Path, crs: CRS) -> pa.Table:
    """Return the table `reviews` in `LOG_SCHEMA`, in order, with its geometry as WKB in `crs`."""
    rows = read_rows(path, Layer.REVIEWS, LOG_SCHEMA.names)
    columns = {name: [row[name] for row in rows] for name in LOG_SCHEMA.names}
    geometries = decode_geometries(columns[Field.GEOMETRY], read_crs(path), crs)
    columns[Field.GEOMETRY] = shapely.to_wkb(geometries, flavor="iso").tolist()
    columns["possibly_damaged"] = [True if flag else None for flag in columns["possibly_damaged"]]
    return pa.table(columns, LOG_SCHEMA)


def read_areas(path: Path, crs: CRS) -> dict[str, shapely.Geometry]:
    """Return the areas in `crs`: `ANALYSED`, and one for each reason. Formats 1 and 2 give none."""
    rows = read_area_geometries(path, ANALYSED)
    geometries = shapely.make_valid(decode_geometries([row[1] for row in rows], read_crs(path), crs))
    keys = np.array([row[0] for row in rows], object)
    return {key: keep_polygons(shapely.union_all(geometries[keys == key])) for key in dict.fromkeys(keys)}


def keep_polygons(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Return `geometry` without the lines and points that an overlay can leave."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(parts[shapely.area(parts) > 0].tolist())


def encode_areas(areas: Areas, metric_crs: CRS, crs: CRS) -> tuple[dict[str, list[Row]], Row]:
    """Return `areas`, which are in `metric_crs`, as `Edit.areas` in `crs` and entries of `Edit.metadata`."""
    rows: dict[str, list[Row]] = {Layer.ANALYSED_AREA: [], Layer.NOT_ANALYSED_AREA: []}
    sizes_m2 = {}
    for key, area in areas.items():
        geometry = keep_polygons(area)
        if geometry.area < 1:
            continue
        sizes_m2[key] = round(geometry.area, 1)
        if crs != metric_crs:
            geometry = reproject(shapely.segmentize(geometry, MAX_SEGMENT_M), metric_crs, crs)
        row = {Field.GEOMETRY: shapely.to_wkb(geometry, flavor="iso").hex()}
        if key == ANALYSED:
            rows[Layer.ANALYSED_AREA].append(row)
        else:
            rows[Layer.NOT_ANALYSED_AREA].append({**row, Field.REASON: key})
    return rows, {"analysed_m2": sizes_m2.pop(ANALYSED, 0.0), "not_analysed_m2": sizes_m2}


def combine_areas(first: Areas, second: Areas) -> dict[str, shapely.Geometry]:
    """Return the areas of two runs as one: analysed by either, or else with the first one's reason."""
    empty = shapely.Polygon()
    assigned = first.get(ANALYSED, empty).union(second.get(ANALYSED, empty))
    combined = {ANALYSED: assigned}
    for key, area in (*first.items(), *second.items()):
        if key != ANALYSED:
            combined[key] = combined.get(key, empty).union(keep_polygons(area.difference(assigned)))
            assigned = assigned.union(area)
    return combined
