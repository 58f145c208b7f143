"""Reading the user's footprints, zones, AOI or labels, with their geometry and attributes unchanged."""

from __future__ import annotations

import codecs
import gzip
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from ..array_types import Array
from ..domain.schema import Field, Layer
from ..errors import InputError
from . import geojson, tabular, vector_io
from .geometry import make_valid_polygons
from .projection import reproject

LAYER_SEPARATOR = "|layername="
BUILDING_ROLES = ("footprints", "labels")
MAX_FEATURE_COUNT = 5_000_000
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".geojsonl", ".geojsons", ".ndjson", ".jsonl")
READ_ERRORS = (*vector_io.GDAL_ERRORS, OSError, EOFError, zlib.error, ValueError, CRSError, pa.ArrowException)


@dataclass(frozen=True)
class VectorLayer:
    """Every row of a layer. `geometries` has shape (rows,), with None where a row has no geometry."""

    source: str
    crs: CRS
    geometries: Array
    attributes: pa.Table
    is_result: bool = False  # The buildings of a result, where each row is known to be one building.

    def field(self, name: str) -> str:
        """Return the name of the field that matches `name` in any letter case, or raise `InputError`."""
        names = self.attributes.schema.names
        matches = [
            candidate for candidate in names if candidate.strip().casefold() == name.strip().casefold()
        ]
        if not matches:
            raise InputError(f"There is no field '{name}'. The fields are: {', '.join(names) or 'none'}.")
        return name if name in matches else matches[0]

    def shapes(self, crs: CRS) -> Array:
        """Return valid 2D polygons in `crs`, shape (rows,). A row without a polygon gets an empty one."""
        return make_valid_polygons(reproject(self.geometries, self.crs, crs))

    def check_polygons(self) -> VectorLayer:
        """Return this layer, or raise `InputError` if a row has no polygon and would have no effect."""
        for index in np.flatnonzero(shapely.is_empty(make_valid_polygons(self.geometries))):
            raise InputError(f"Feature {index + 1} of {self.source} is not a polygon. Repair or delete it.")
        return self


def get_layer_path(source: str) -> str:
    """Return the file path of `source`, which is a file or FILE|layername=LAYER."""
    return source.partition(LAYER_SEPARATOR)[0]


def read_layer(source: str, role: str, points: bool = False, allow_empty: bool = False) -> VectorLayer:
    """Read every row of a layer of polygons. A row without a geometry is kept, with None.

    Args:
        source: A file, or FILE|layername=LAYER.
        role: What the layer is for, in the plural, for error messages.
        points: Whether points are accepted too.
        allow_empty: Whether a layer with no rows is accepted.

    Raises:
        InputError: The file, or one of its rows, cannot be read.
    """
    file_name, _, layer_name = source.partition(LAYER_SEPARATOR)
    if "://" in file_name:  # The URL is not repeated, as it may hold a token.
        raise InputError(f"The {role} cannot be read from a URL. Download them, and give the file.")
    if not Path(file_name).exists():
        raise InputError(f"{file_name} does not exist. Check the path of the {role}.")
    geometry_types = "points or polygons" if points else "polygons"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's warnings about what it repaired, such as repeated ids.
            layer = _read_file(source, Path(file_name), layer_name, role, geometry_types)
    except READ_ERRORS as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"The text in {source} is not UTF-8, and its encoding is not declared (a Shapefile does that "
                "in a .cpg file). Set the layer's encoding in QGIS, and export it as a GeoPackage."
            ) from error
        raise InputError(
            f"{source} cannot be read as a vector layer. Export it again, as a GeoPackage. ({error})"
        ) from error
    if layer and allow_empty and not len(layer.geometries):
        return layer
    if not layer or not np.isin(shapely.get_dimensions(layer.geometries), (0, 2) if points else 2).any():
        raise InputError(f"{source} holds no {geometry_types}. The {role} must be {geometry_types}.")
    _check_row_count(source, len(layer.geometries), role)
    return layer


def _read_file(
    source: str, path: Path, layer_name: str, role: str, geometry_types: str
) -> VectorLayer | None:
    """Return None if the file has no layer of the `geometry_types`."""
    file_name = path.name.lower()
    if file_name.endswith((".parquet", ".geoparquet")):
        with path.open("rb") as file:
            _check_row_count(source, pyarrow.parquet.read_metadata(file).num_rows, role)
        return VectorLayer(source, *tabular.read_geoparquet(path))
    if file_name.endswith((".xlsx", ".ods")):
        return VectorLayer(source, *tabular.read_workbook(path, layer_name))
    if file_name.removesuffix(".gz").endswith(TEXT_SUFFIXES):
        content = gzip.decompress(path.read_bytes()) if file_name.endswith(".gz") else path.read_bytes()
        content = content.removeprefix(codecs.BOM_UTF8)
        if content.startswith((b"{", b"\x1e")):  # Microsoft publishes GeoJSON lines under the name .csv.gz.
            return VectorLayer(source, *_read_with_gdal(source, geojson.join_lines(content), 0, role))
        return VectorLayer(source, *tabular.read_delimited_text(path, content))
    if file_name.endswith(".shp"):
        vector_io.check_shapefile_size(path)
    layers = vector_io.list_layers(path)
    is_result = {Layer.BUILDINGS, Layer.REVIEWS} <= {name for name, _ in layers}
    layer_name = layer_name or (
        Layer.BUILDINGS if is_result else _choose_layer(path, layers, role, geometry_types)
    )
    if not layer_name and len(layers) != 1:
        return None
    layer_name = layer_name or layers[0][0]  # It may be empty, whatever its geometry type.
    features = _read_with_gdal(source, path, layer_name, role)
    return VectorLayer(source, *features, is_result and layer_name == Layer.BUILDINGS)


def _choose_layer(path: Path, layers: list[tuple[str, str | None]], role: str, geometry_types: str) -> str:
    excluded = ("Line",) if "points" in geometry_types else ("Line", "Point")
    names = [
        name
        for name, geometry_type in layers
        if geometry_type and not any(word in geometry_type for word in excluded)
    ]
    if role in BUILDING_ROLES:  # A Copernicus product has its area of interest beside its buildings.
        names = [name for name in names if "builtUp" in name] or names
    if len(names) > 1:
        raise InputError(
            f"{path} has several layers of {geometry_types}: {', '.join(names)}. "
            f"Name one, as in '{path}{LAYER_SEPARATOR}{names[0]}'."
        )
    return "".join(names)


def _read_with_gdal(source: str, dataset: Path | bytes, layer: str | int, role: str) -> tabular.Features:
    info = vector_io.read_info(dataset, layer)
    if info["features"] == 0:
        return tabular.WGS84, np.array([], object), pa.table({})
    if not info["geometry_type"]:
        raise ValueError("It is a table without geometry")
    if not info["crs"] or not CRS(info["crs"]).geodetic_crs:
        raise InputError(
            f"{source} has no coordinate system. Export it with one; a Shapefile needs its .prj."
        )
    _check_row_count(source, info["features"], role)
    # Arrow keeps every field's type and empty values. The plain reader turns curves into straight segments.
    has_key_column = info["fid_column"] not in ("", Field.SNAPSHOT_KEY, *info["fields"])
    wkb = vector_io.read_wkb(dataset, layer)
    if info["driver"] == "GeoJSON" and (isinstance(dataset, bytes) or dataset.suffix.lower() != ".zip"):
        geojson.check_feature_count(dataset if isinstance(dataset, bytes) else dataset.read_bytes(), len(wkb))
    attributes = pa.table({})
    if has_key_column or len(info["fields"]):
        attributes = vector_io.read_arrow(dataset, layer, read_geometry=False, return_fids=has_key_column)[1]
        attributes.validate(full=True)
        if len(attributes) != len(wkb):
            raise ValueError(f"It has {len(wkb):,} geometries and {len(attributes):,} rows of attributes")
    return CRS(info["crs"]), shapely.from_wkb(wkb, on_invalid="fix"), attributes


def _check_row_count(source: str, row_count: int, role: str) -> None:
    if row_count > MAX_FEATURE_COUNT:
        raise InputError(
            f"{source} has {row_count:,} {role}; the limit is {MAX_FEATURE_COUNT:,}. Clip it to the area."
        )
