"""Copying the blocks of a remote GeoTIFF that intersect an AOI into a local file."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import rasterio
import shapely
import shapely.affinity
import tifffile
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from ..protocol.messages import Progress
from .client import Client
from .errors import ServiceError, translate_parse_errors
from .geometry import METRES_PER_DEGREE, project_aoi
from .geotiff import check_pixel_count, create_geotiff
from .records import Extract
from .remote_file import RemoteFile, RemoteReader

MAX_OVERVIEW_PIXEL_M = 0.31  # Finer imagery, such as a drone's, is read from an overview.
TIFF_TILE_UNIT_PX = 16
MAX_BLOCK_SAMPLES = 2**28
BLOCK_FRAME_BYTES = 4  # A COG's leader and trailer.
ARD_CLOUD_VALUE = 2  # In `cloud-mask-raster`: 0 no data, 1 clear, 2 cloud, 3 shadow.
VIRTUAL_NAME = "remote.tif"


class NotGeoreferencedError(ServiceError):
    """The file has no CRS, like NOAA's tiles of 2009 to 2011."""


class CogWindow:
    """The part of a remote GeoTIFF under `region` (EPSG:4326). Construction reads only the header."""

    def __init__(self, client: Client, service: str, url: str, region: shapely.Geometry) -> None:
        self.client = client
        self.file = RemoteFile(client, service, url)
        self.blocks: list[Window] = []
        self.uncompressed_bytes = 0
        self._options: dict[str, int] = {}
        with self._open_dataset() as dataset:
            if not dataset.crs or dataset.transform.is_degenerate:
                raise NotGeoreferencedError(f"{self.file.request} has no coordinate system.")
            crs = CRS(dataset.crs.to_wkt())
            unit_m = METRES_PER_DEGREE if crs.is_geographic else crs.axis_info[0].unit_conversion_factor
            # An overview that is not inside the file could name a local path.
            with tifffile.TiffFile(RemoteReader(self.file), name=VIRTUAL_NAME) as tiff:  # type: ignore[arg-type]
                pages = [page.aspage() for page in tiff.pages]
                levels = [pages[0], *(page for page in pages if page.is_reduced and not page.is_mask)]
                pixel_m = max(dataset.res) * unit_m
                level = 0
                for index, page in enumerate(levels):
                    if pixel_m * dataset.width / page.imagewidth <= MAX_OVERVIEW_PIXEL_M:
                        level = index
                image = levels[level]
                masks = [page for page in pages if page.is_mask and page.imagewidth == image.imagewidth]
                scale = dataset.width / image.imagewidth, dataset.height / image.imagelength
                to_pixels = ~(dataset.transform @ rasterio.Affine.scale(*scale))
                outline = shapely.affinity.affine_transform(
                    project_aoi(region, crs.to_wkt()), to_pixels.to_shapely()
                )
                self._plan_blocks(
                    outline & shapely.box(0, 0, image.imagewidth, image.imagelength), [image, *masks]
                )
            pixel_count = sum(block.width * block.height for block in self.blocks)
            self.uncompressed_bytes = pixel_count * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        self._options = {"overview_level": level - 1} if level else {}

    def write_geotiff(self, extract: Extract, cloud_mask: CogWindow | None = None) -> None:
        """Write the window to `extract.path`, masking no-data, omitted blocks and `cloud_mask`'s cloud."""
        window = self._window
        # The sources close first, so that the output is discarded if one of them raises on exit.
        with contextlib.ExitStack() as output_stack, contextlib.ExitStack() as source_stack:
            with self._open_dataset() as source:
                profile = {key: source.profile[key] for key in ("crs", "count", "dtype", "nodata")}
                profile |= {"width": window.width, "height": window.height}
                profile["transform"] = source.window_transform(window)
            output = output_stack.enter_context(create_geotiff(self.client, extract, profile))
            clouds = None
            if cloud_mask and cloud_mask.blocks:
                grid = {key: profile[key] for key in ("crs", "transform", "width", "height")}
                mask_dataset = source_stack.enter_context(cloud_mask._open_dataset())
                clouds = source_stack.enter_context(WarpedVRT(mask_dataset, **grid))
            source = source_stack.enter_context(self._open_dataset())
            if source.colorinterp[0] == ColorInterp.palette:
                output.write_colormap(1, source.colormap(1))
            output.colorinterp, output.descriptions = source.colorinterp, source.descriptions
            for index, block in enumerate(self.blocks, 1):
                target = Window(
                    block.col_off - window.col_off, block.row_off - window.row_off, block.width, block.height
                )
                valid = source.dataset_mask(window=block) > 0
                if clouds is not None:
                    valid &= clouds.read(1, window=target) != ARD_CLOUD_VALUE
                output.write(source.read(window=block), window=target)
                output.write_mask(valid, window=target)
                self.client.emit_message(
                    Progress(f"Caching imagery from {extract.service}", index / len(self.blocks))
                )

    def _plan_blocks(self, outline: shapely.Geometry, pages: list[Any]) -> None:
        """Plan the download of the blocks of `pages` (an image and its mask) under `outline`, in pixels."""
        if not outline.area:
            return
        left, top, right, bottom = outline.bounds
        # Whole tiles cost no extra download, and keep the network's stride aligned as in the source file.
        step_x, step_y = pages[0].tilewidth or TIFF_TILE_UNIT_PX, pages[0].tilelength or TIFF_TILE_UNIT_PX
        left, top = int(left // step_x) * step_x, int(top // step_y) * step_y
        right = min(math.ceil(right / step_x) * step_x, pages[0].imagewidth)
        bottom = min(math.ceil(bottom / step_y) * step_y, pages[0].imagelength)
        self._window = Window(left, top, right - left, bottom - top)
        check_pixel_count(self.client, str(self.file.request), (right - left) * (bottom - top))
        if not pages[0].tilewidth:  # Include the strips that the alignment added to the window.
            outline = outline.buffer(TIFF_TILE_UNIT_PX, join_style="mitre")
        shapely.prepare(outline)
        ranges = []
        for page in pages:
            width, height = page.tilewidth or page.imagewidth, page.tilelength or page.rowsperstrip
            if width * height * page.samplesperpixel > MAX_BLOCK_SAMPLES:
                raise ServiceError(
                    f"{self.file.request} has blocks of {width} × {height} pixels; it is not a COG."
                )
            column_count = math.ceil(page.imagewidth / width)
            plane_size = column_count * math.ceil(page.imagelength / height)
            rows, columns = np.mgrid[top // height : -(-bottom // height), left // width : -(-right // width)]
            boxes = shapely.box(columns * width, rows * height, (columns + 1) * width, (rows + 1) * height)
            is_required = shapely.intersects(outline, boxes)
            for row, column in zip(rows[is_required].tolist(), columns[is_required].tolist()):
                if page is pages[0]:
                    self.blocks.append(
                        Window(column * width, row * height, width, height).intersection(self._window)
                    )
                for index in range(row * column_count + column, len(page.dataoffsets), plane_size):
                    if size := page.databytecounts[index]:
                        start, stop = page.dataoffsets[index], page.dataoffsets[index] + size
                        framed_stop = max(stop, min(stop + BLOCK_FRAME_BYTES, self.file.size))
                        ranges.append((start - BLOCK_FRAME_BYTES, framed_stop))
        self.file.plan_segments(ranges)

    @contextlib.contextmanager
    def _open_dataset(self) -> Iterator[Any]:
        """GDAL receives a file object and only the GTiff driver, so a VRT cannot reference local files."""
        errors: list[BaseException] = []

        def open_file(path: str, mode: str = "rb") -> RemoteReader:
            if path != VIRTUAL_NAME:
                raise FileNotFoundError(path)
            return RemoteReader(self.file, errors)

        try:
            with (
                translate_parse_errors(
                    f"The GeoTIFF from {self.file.request}",
                    RasterioError,
                    ProjError,
                    struct.error,
                    ArithmeticError,
                ),
                rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_ERROR_ON_LIBJPEG_WARNING=True),
                rasterio.open(VIRTUAL_NAME, driver="GTiff", opener=open_file, **self._options) as dataset,
            ):
                yield dataset
        finally:
            if errors:
                raise errors[0]
