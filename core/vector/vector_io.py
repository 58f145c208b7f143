"""Vector I/O by literal file path. This is the only module that calls pyogrio.

pyogrio parses every path as a URI, so that `a!b.gpkg` means `b.gpkg` and `;` ends a file name. These
functions take the arguments of their pyogrio namesakes, and pass the path to GDAL unchanged.
"""

from __future__ import annotations

import errno
import io
import math
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyogrio
import pyogrio.raw
import pyogrio.util
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from ..array_types import Array

type FilePath = str | os.PathLike[str]
type Source = FilePath | bytes  # A path, or the content of a file.

GDAL_ERRORS = (DataSourceError, DataLayerError)
# GDAL ignores write errors in these formats, so they are serialised in memory and written by Python.
BUFFERED_DRIVERS = ("GeoJSON", "KML")
DRIVER_ARCHIVE_SUFFIXES = (".gpkg.zip", ".shp.zip")  # Their drivers open these without /vsizip/.
READ_ONLY_WAL_WARNING = r".*this file is a WAL-enabled database.*Retrying with IMMUTABLE=YES"

# GDAL writes only temporary files, which `write_atomically` flushes once, before the rename.
pyogrio.set_gdal_config_options({"OGR_SQLITE_SYNCHRONOUS": "OFF"})
# GDAL then opens the file as immutable. The filter is global because `catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", READ_ONLY_WAL_WARNING, RuntimeWarning)


class _LiteralPath(Path):
    """A path that is exempt from pyogrio's URI parsing."""


def _get_gdal_path(path: str | Path, parse_uri: Any = pyogrio.util.vsi_path) -> str:
    if not isinstance(path, _LiteralPath):
        return parse_uri(path)
    # An absolute path cannot be mistaken for a connection string, such as `CSV:name`.
    absolute_path, name = str(path.absolute()), path.name.lower()
    is_archive = name.endswith(".zip") and not name.endswith(DRIVER_ARCHIVE_SUFFIXES) and path.is_file()
    return f"/vsizip/{absolute_path}" if is_archive else absolute_path


# pyogrio has no option that disables the parsing. Other callers in this process are not affected.
pyogrio.util.vsi_path = pyogrio.raw.vsi_path = _get_gdal_path


def _to_dataset(source: Source) -> _LiteralPath | bytes:
    return source if isinstance(source, bytes) else _LiteralPath(source)


def list_layers(path: Source) -> list[tuple[str, str | None]]:
    """Return each layer's name and geometry type, which is None for a table without geometry."""
    return [(name, geometry_type) for name, geometry_type in pyogrio.list_layers(_to_dataset(path))]


def read_info(path: Source, layer: str | int | None = None, **options: Any) -> dict[str, Any]:
    """Return a layer's metadata, as `pyogrio.read_info` does."""
    return pyogrio.read_info(_to_dataset(path), layer=layer, **options)


def read_arrow(
    path: Source, layer: str | int | None = None, **options: Any
) -> tuple[dict[str, Any], pa.Table]:
    """Return a layer's metadata and rows, as `pyogrio.read_arrow` does."""
    return pyogrio.read_arrow(_to_dataset(path), layer=layer, **options)


def open_arrow(path: Source, layer: str | None = None, **options: Any) -> AbstractContextManager[Any]:
    """Open a layer as its metadata and a stream of record batches, as `pyogrio.open_arrow` does."""
    return pyogrio.open_arrow(_to_dataset(path), layer=layer, **options)


def read_wkb(path: Source, layer: str | int | None = None, **options: Any) -> Array:
    """Return a layer's geometries as WKB, shape (features,), with curves converted to line segments."""
    return pyogrio.raw.read(_to_dataset(path), layer=layer, columns=[], **options)[2]


def write_arrow(
    rows: pa.Table | pa.RecordBatchReader,
    path: FilePath,
    layer: str | None = None,
    driver: str | None = None,
    **options: Any,
) -> None:
    """Create a layer, as `pyogrio.write_arrow` does, and verify that it holds every row.

    Raises:
        OSError: The layer is incomplete, as on a full disk. GDAL does not report a failed final flush.
    """
    driver = driver or pyogrio.detect_write_driver(Path(path).name)
    layer = layer or Path(path).stem
    if driver in BUFFERED_DRIVERS:
        buffer = io.BytesIO()
        pyogrio.write_arrow(rows, buffer, layer=layer, driver=driver, **options)
        Path(path).write_bytes(buffer.getbuffer())
        return
    row_count = 0

    def count_rows() -> Iterator[pa.RecordBatch]:
        nonlocal row_count
        for batch in rows.to_batches() if isinstance(rows, pa.Table) else rows:
            row_count += len(batch)
            yield batch

    batches = pa.RecordBatchReader.from_batches(rows.schema, count_rows())
    pyogrio.write_arrow(batches, _LiteralPath(path), layer=layer, driver=driver, **options)
    if driver == "ESRI Shapefile":
        check_shapefile_size(Path(path))
    info = read_info(path, layer if driver == "GPKG" else None, force_feature_count=True)
    if info["features"] < row_count:
        raise OSError(errno.EIO, f"only {info['features']:,} of {row_count:,} rows were written")


def write_geometries(path: FilePath, geometries: Array, geometry_type: str, crs: str, **fields: Any) -> None:
    """Create a layer of shapely `geometries`, shape (features,), with one column for each of `fields`."""
    table = pa.table({**fields, "geom": pa.array(shapely.to_wkb(geometries), pa.binary())})
    write_arrow(table, path, "features", geometry_name="geom", geometry_type=geometry_type, crs=crs)


def check_shapefile_size(path: Path) -> None:
    """Raise `OSError` if the .shp, .shx or .dbf file is shorter than its header states."""
    for file_path in filter(Path.exists, [path, path.with_suffix(".shx"), path.with_suffix(".dbf")]):
        with file_path.open("rb") as file:
            header = file.read(28).ljust(28, b"\xff")
        if file_path.suffix == ".dbf":
            record_count, header_size, record_size = struct.unpack_from("<IHH", header, 4)
            # After a failed write, GDAL leaves both sizes at 0.
            expected_size = header_size + record_count * record_size if record_size else math.inf
        else:
            expected_size = 2 * int.from_bytes(header[24:], "big")  # Stored in 16-bit words.
        if file_path.stat().st_size < expected_size:
            raise OSError(errno.EIO, f"{file_path.name} is truncated")
