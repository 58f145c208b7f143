"""GHS-POP population cells for an AOI. Values are people per cell, so they are copied, never resampled."""

from __future__ import annotations

import io
import math
import zipfile
import zlib
from functools import partial

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.errors import RasterioError
from rasterio.io import MemoryFile
from rasterio.windows import Window, from_bounds, intersect

from .client import Client
from .errors import LimitError, NotFoundError, translate_parse_errors
from .geometry import check_aoi, project_aoi
from .geotiff import create_geotiff
from .records import Extract
from .transport import Request

SERVICE = "GHSL"
CREDIT = "European Commission, Joint Research Centre: GHS-POP R2023A"
PRODUCT = "GHS_POP_E2025_GLOBE_R2023A_54009_100"
CRS = "ESRI:54009"
CELL_M, TILE_M = 100, 1_000_000
GRID_WEST_M, GRID_NORTH_M = -18_041_000, 9_000_000
NODATA = -200.0
MAX_CELLS = 25_000_000
MAX_UNZIPPED_BYTES = 10**9

type Bounds = tuple[int, int, int, int]


def fetch_population(client: Client, aoi: shapely.Geometry) -> Extract:
    """Cache the 100 m cells in the bounds of `aoi` (EPSG:4326) as a float64 GeoTIFF in ESRI:54009."""
    check_aoi(aoi)
    west, south, east, north = project_aoi(aoi, CRS).bounds
    west, south = (math.floor(value / CELL_M) * CELL_M for value in (west, south))
    east, north = (math.ceil(value / CELL_M) * CELL_M for value in (east, north))
    bounds = west, south, east, north
    height, width = (north - south) // CELL_M, (east - west) // CELL_M
    if height * width > MAX_CELLS:
        raise LimitError(f"--aoi spans {height * width:,} population cells; the limit is {MAX_CELLS:,}.")
    base_url = f"{client.settings.endpoints.ghsl.rstrip('/')}/{PRODUCT}/V1-0/tiles/{PRODUCT}_V1_0"
    path = client.cache.get_path((base_url, bounds), f"{PRODUCT}.tif")
    extract = Extract(str(path), SERVICE, CREDIT, "CC-BY-4.0", release=PRODUCT)
    if path.exists():
        return extract
    requests = [
        Request(SERVICE, f"{base_url}_R{row + 1}_C{column + 1}.zip")
        for row in range((GRID_NORTH_M - north) // TILE_M, (GRID_NORTH_M - south - 1) // TILE_M + 1)
        for column in range((west - GRID_WEST_M) // TILE_M, (east - 1 - GRID_WEST_M) // TILE_M + 1)
    ]
    cells = np.full((height, width), NODATA)
    missing_count = 0
    for request in requests:
        try:
            client.download_file(request, partial(_copy_cells, request, bounds, cells))
        except NotFoundError:  # Ocean tiles do not exist.
            missing_count += 1
            if missing_count == len(requests):
                raise
            client.add_warning(f"{request} does not exist; its cells have no data.")
    profile = {"crs": CRS, "transform": Affine(CELL_M, 0, west, 0, -CELL_M, north), "nodata": NODATA}
    profile |= {"count": 1, "dtype": "float64", "height": height, "width": width}
    with create_geotiff(client, extract, profile) as output:
        output.write(cells, 1)
    client.cache.reserve_space()
    return extract


def _copy_cells(request: Request, bounds: Bounds, cells: NDArray[np.float64], content: bytes) -> None:
    """Copy the cells within `bounds` from a zipped tile into `cells`."""
    with translate_parse_errors(f"The response of {request}", zipfile.BadZipFile, zlib.error, RasterioError):
        archive = zipfile.ZipFile(io.BytesIO(content))
        [member] = [entry for entry in archive.infolist() if entry.filename.endswith(".tif")]
        if member.file_size > MAX_UNZIPPED_BYTES:
            raise LimitError(f"{request} unzips to more than the limit of {MAX_UNZIPPED_BYTES:,} bytes.")
        with MemoryFile(archive.read(member)) as file, file.open(driver="GTiff") as tile:
            offsets = from_bounds(*bounds, tile.transform)
            left, top = round(offsets.col_off), round(offsets.row_off)
            window, extent = Window(left, top, *cells.shape[::-1]), Window(0, 0, tile.width, tile.height)
            if intersect(window, extent):
                part = window.intersection(extent)
                target = Window(part.col_off - left, part.row_off - top, part.width, part.height)
                cells[target.toslices()] = tile.read(1, window=part, masked=True).filled(NODATA)
