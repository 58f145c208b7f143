"""The grades as a cloud-optimised GeoTIFF: 0 is no building, and a building has its grade's level plus 1."""

from __future__ import annotations

import math
import zlib
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
import shapely
from PIL import ImageColor
from rasterio.errors import RasterioError
from rasterio.features import rasterize
from rasterio.windows import Window

from ..domain.grades import NOT_ASSESSED
from ..domain.uris import to_gdal_path
from ..errors import InputError
from ..io.atomic_write import create_write_error, write_atomically
from ..protocol.messages import MessageCallback, Progress
from ..raster.grid import Grid
from ..raster.tiling import window_to_polygon
from ..results.reader import Result
from ..vector.projection import reproject

DEFAULT_PIXEL_M = 0.5
MAX_PIXEL_COUNT = 4_000_000_000
BLOCK_PX = 2048
BLOCK_CACHE_BYTES = 64 * 2**20


def write_grade_raster(
    result: Result, output_path: Path, pixel_m: float | None, emit_message: MessageCallback
) -> None:
    """Rasterize the grades in the metric CRS. `pixel_m` (metres) defaults to that of the assessment."""
    geometries = reproject(result.shapes, result.crs, result.metric_crs)
    grid = _create_grid(
        result,
        geometries,
        result.metadata.settings.get("pixel_m", DEFAULT_PIXEL_M) if pixel_m is None else pixel_m,
    )
    geometries, codes = grid.to_pixels(geometries), result.grade_index + 1
    tree = shapely.STRtree(geometries)
    severity = np.where(result.grade_index == NOT_ASSESSED.level, 0, codes)
    profile = {
        "crs": grid.crs.to_wkt(),
        "transform": grid.transform,
        "height": grid.height,
        "width": grid.width,
    }
    creation_options = {"tiled": True, "sparse_ok": True, "compress": "packbits", "bigtiff": "if_safer"}
    checksums: list[tuple[Window, int]] = []
    # GDAL's default block cache is 5% of the machine's memory, and the copy fills it.
    with write_atomically(output_path) as temporary_path, rasterio.Env(GDAL_CACHEMAX=BLOCK_CACHE_BYTES):
        intermediate_path = to_gdal_path(temporary_path.with_name("draft"))
        try:
            with rasterio.open(
                intermediate_path,
                "w",
                "GTiff",
                count=1,
                dtype="uint8",
                nodata=0,
                **profile,
                **creation_options,
            ) as dataset:
                dataset.write_colormap(
                    1, {grade.level + 1: ImageColor.getrgb(grade.colour) for grade in result.grades}
                )
                dataset.update_tags(**{f"grade_{grade.level + 1}": grade.name for grade in result.grades})
                dataset.update_tags(
                    totals=result.totals().headline(), model=result.metadata.format_model_notice()
                )
                for top in range(0, grid.height, BLOCK_PX):
                    emit_message(Progress("Drawing", top / grid.height))
                    for left in range(0, grid.width, BLOCK_PX):
                        window = Window(left, top, BLOCK_PX, BLOCK_PX).crop(grid.height, grid.width)
                        if len(indices := tree.query(window_to_polygon(window))):
                            # Where polygons overlap, the higher grade is drawn last.
                            indices = indices[np.argsort(severity[indices])]
                            block = np.zeros((window.height, window.width), np.uint8)
                            origin = rasterio.Affine.translation(left, top)
                            rasterize(zip(geometries[indices], codes[indices]), out=block, transform=origin)
                            dataset.write(block, 1, window=window)
                            checksums.append((window, zlib.crc32(block.tobytes())))
            emit_message(Progress("Writing", 0))
            rasterio.shutil.copy(
                intermediate_path,
                to_gdal_path(temporary_path),
                driver="COG",
                compress="deflate",
                resampling="nearest",
                num_threads="all_cpus",
                bigtiff="if_safer",
            )
            _verify_blocks(temporary_path, checksums)
        except (RasterioError, rasterio._err.CPLE_BaseError) as error:
            raise create_write_error(output_path, error) from error


def _verify_blocks(path: Path, checksums: list[tuple[Window, int]]) -> None:
    """Raise RasterioError unless each window has its CRC-32. GDAL raises nothing when a final flush fails."""
    with rasterio.open(to_gdal_path(path)) as dataset:
        if any(zlib.crc32(dataset.read(1, window=window).tobytes()) != crc for window, crc in checksums):
            raise RasterioError("the file is incomplete")


def _create_grid(result: Result, geometries: np.ndarray, pixel_m: float) -> Grid:
    if not 0 < pixel_m < math.inf:
        raise InputError(f"--pixel-size must be a number of metres above 0; got {pixel_m:g}.")
    if shapely.is_empty(geometries).all():
        raise InputError("There are no buildings to draw. Export to another format.")
    bounds = shapely.total_bounds(geometries)
    width_m, height_m = bounds[2:] - bounds[:2]
    # Pixel counts overflow for a tiny pixel size, so the comparison is in metres.
    if pixel_m < (min_pixel_m := math.sqrt(width_m * height_m / MAX_PIXEL_COUNT)):
        raise InputError(
            f"At {pixel_m:g} m the raster would have over {MAX_PIXEL_COUNT:,} pixels. Give a pixel size of "
            f"{math.ceil(min_pixel_m * 100) / 100:g} m or more (--pixel-size)."
        )
    if pixel_m > (extent_m := max(width_m, height_m)):
        raise InputError(
            f"The pixel size {pixel_m:g} m (--pixel-size) exceeds the {extent_m:,.0f} m that the buildings "
            "span. Give a smaller one."
        )
    return Grid.around(bounds, result.metric_crs, pixel_m)
