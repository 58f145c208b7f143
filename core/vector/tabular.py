"""Delimited text, workbooks and GeoParquet as geometries and attributes. No row is dropped."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import shapely
from pyproj import CRS

from ..array_types import Array
from ..errors import InputError
from . import vector_io

type NumberedRow = tuple[int, list[str]]  # The 1-based row number in the file, and the cells.
type Features = tuple[CRS, Array, pa.Table]  # The CRS, the geometries of shape (rows,), and the attributes.

WGS84 = CRS("EPSG:4326")
LONGITUDE_NAMES = ("longitude", "lon", "long", "lng", "x")
LATITUDE_NAMES = ("latitude", "lat", "y")
WKT_NAMES = ("wkt", "geometry", "geom", "the_geom", "geometry_wkt")
DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20
SAVE_AS_CSV = 'Save it as "CSV UTF-8", with the column names in the first line.'

csv.field_size_limit(2**30)  # The WKT of a district's boundary exceeds the default.


def read_delimited_text(path: Path, content: bytes) -> Features:
    """Parse `content`, the UTF-8 text of `path`, with a WKT column or longitude and latitude columns."""
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not UTF-8 text (line {line_number}). {SAVE_AS_CSV}") from error
    first_line = next((line for line in lines if any(map(line.__contains__, DELIMITERS))), ",")
    try:
        delimiter = csv.Sniffer().sniff(first_line, DELIMITERS).delimiter
    except csv.Error as error:
        raise InputError(f"The delimiter of {path} is not recognised. {SAVE_AS_CSV}") from error
    return _parse_rows(path, list(_split_lines(path, lines, delimiter)))


def read_workbook(path: Path, sheet_name: str) -> Features:
    """Read the worksheet `sheet_name`, or else the only one that has coordinate columns."""
    sheets = {}
    for name in [sheet_name] if sheet_name else [name for name, _ in vector_io.list_layers(path)]:
        table = vector_io.read_arrow(path, name, HEADERS="DISABLE", FIELD_TYPES="STRING")[1]
        cells = list(zip(*(column.to_pylist() for column in table.columns)))
        if table.schema.names[:1] != ["Field1"] or _find_header([(1, table.schema.names)]) is not None:
            cells.insert(0, table.schema.names)  # GDAL 3.12 applies HEADERS to the first sheet only.
        rows = [(row_number, [cell or "" for cell in row]) for row_number, row in enumerate(cells, 1)]
        if _find_header(rows) is not None:
            sheets[name] = rows
    if len(sheets) > 1:
        raise InputError(
            f"{path} has several sheets with coordinates: {', '.join(sheets)}. "
            f"Name one, as in '{path}|layername={next(iter(sheets))}'."
        )
    return _parse_rows(path, next(iter(sheets.values()), []))


def read_geoparquet(path: Path) -> Features:
    """Read a GeoParquet file whose geometries are WKB. The bundled GDAL has no Parquet driver."""
    with path.open("rb") as file:
        table = pyarrow.parquet.ParquetFile(file).read()
    metadata = json.loads((table.schema.metadata or {}).get(b"geo", "{}"))
    name = metadata.get("primary_column", "geometry")
    column = metadata.get("columns", {}).get(name, {})
    if name not in table.schema.names or column.get("encoding", "WKB") != "WKB":
        raise InputError(f"{path} has no WKB column '{name}'. Export it as GeoParquet or GeoPackage.")
    if (crs := column.get("crs", WGS84)) is None:
        raise InputError(f"{path} has no coordinate system. Export it with one.")
    crs = CRS.from_user_input(crs)
    geometries = shapely.from_wkb(np.array(table[name].to_pylist(), object), on_invalid="fix")
    table = table.drop_columns(name)
    attributes = pa.table(list(map(_to_scalar_column, table.columns)), table.schema.names)
    return WGS84 if crs.equals(WGS84, ignore_axis_order=True) else crs, geometries, attributes


def _to_scalar_column(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Convert `column` to a type that a GeoPackage field stores. Nested values become JSON."""
    if pa.types.is_nested(column.type):
        texts = (
            None if value is None else json.dumps(value, ensure_ascii=False, default=str)
            for value in column.to_pylist()
        )
        return pa.array(texts, pa.string())
    if pa.types.is_dictionary(column.type):
        return _to_scalar_column(column.cast(column.type.value_type))
    is_text = column.type in (pa.null(), pa.large_string(), pa.string_view())
    return column.cast(pa.string()) if is_text else column


def _split_lines(path: Path, lines: Sequence[str], delimiter: str) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            # Two stray quotes pair up, and make one cell of the rows between them.
            if len(cells) > 2 and any(
                line.count(delimiter) >= len(cells) - 1
                for cell in cells
                if "\n" in cell or "\r" in cell
                for line in cell.splitlines()[1:]
            ):
                raise csv.Error("a quoted value contains whole rows")
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'Row {line_number} of {path} has an unclosed or misplaced quote ("). Remove it, or save the '
            "file from a spreadsheet program."
        ) from error


def _find_column(header: Sequence[str], candidates: Sequence[str]) -> int | None:
    names = [name.strip().lower() for name in header]
    return next((names.index(name) for name in candidates if name in names), None)


def _find_coordinate_columns(header: Sequence[str]) -> list[int]:
    """Return the indices of the longitude and latitude columns, or an empty list unless both exist."""
    x, y = _find_column(header, LONGITUDE_NAMES), _find_column(header, LATITUDE_NAMES)
    return [] if x is None or y is None else [x, y]


def _find_header(rows: Sequence[NumberedRow]) -> int | None:
    """Return the index of the first row that names a WKT column or both coordinate columns."""
    for index, (_, cells) in enumerate(rows[:MAX_TITLE_ROWS]):
        if _find_column(cells, WKT_NAMES) is not None or _find_coordinate_columns(cells):
            return index
    return None


def _parse_rows(path: Path, rows: Sequence[NumberedRow]) -> Features:
    rows = [row for row in rows if any(map(str.strip, row[1]))]
    if (header_index := _find_header(rows)) is None:
        raise InputError(
            f"{path} needs the columns longitude and latitude, or a WKT column named geometry. {SAVE_AS_CSV}"
        )
    header, rows = rows[header_index][1], rows[header_index + 1 :]
    for row_number, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"Row {row_number} of {path} has {len(cells)} values for {len(header)} columns. Put double "
                "quotes around a value that contains the delimiter."
            )
        cells.extend([""] * (len(header) - len(cells)))
    names: list[str] = []
    for index, name in enumerate(map(str.strip, header), 1):
        names.append(f"{name or 'field'}_{index}" if not name or name in names else name)
    table = pa.table(
        {name: pa.array([row[1][i] for row in rows], pa.string()) for i, name in enumerate(names)}
    )
    wkt, coordinates = _find_column(header, WKT_NAMES), _find_coordinate_columns(header)
    if wkt is not None:
        texts = np.array([cells[wkt].strip() or None for _, cells in rows], object)
        with np.errstate(invalid="ignore"):
            geometries = shapely.from_wkt(texts, on_invalid="fix")
        if not coordinates or not shapely.is_missing(geometries).all():
            for index in np.flatnonzero(shapely.is_missing(geometries) & texts.astype(bool)).tolist():
                raise InputError(f"Row {rows[index][0]} of {path} has invalid WKT: {texts[index][:60]}.")
            return _read_crs(path, geometries), geometries, table.drop_columns(names[wkt])
    x, y = coordinates
    points = [_parse_point(path, row_number, cells[x], cells[y]) for row_number, cells in rows]
    return WGS84, np.array(points, object), table


def _read_crs(path: Path, geometries: Array) -> CRS:
    if (projection_path := path.with_suffix(".prj")).is_file():
        return CRS(projection_path.read_text("utf-8-sig"))
    if (np.abs(shapely.get_coordinates(geometries)) > (360, 90)).any():
        raise InputError(
            f"The WKT in {path} is not longitude and latitude in degrees. Export it as a GeoPackage, with "
            "its coordinate system."
        )
    return WGS84


def _parse_point(path: Path, row_number: int, longitude: str, latitude: str) -> shapely.Point | None:
    """Return None if a coordinate is empty. The caller accounts for rows without a geometry."""
    if not (longitude.strip() and latitude.strip()):
        return None
    try:
        x, y = (
            float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for text in (longitude, latitude)
        )
    except ValueError:
        x = y = math.inf
    if not (abs(x) <= 180 and abs(y) <= 90):
        raise InputError(
            f"Row {row_number} of {path} has the longitude '{longitude}' and the latitude '{latitude}'. "
            "Give both in decimal degrees."
        )
    return shapely.Point(x, y)
