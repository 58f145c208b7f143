"""Mosaicking an AOI's XYZ, WMTS or WMS tiles into a local GeoTIFF."""

from __future__ import annotations

import hashlib
import io
import math
from dataclasses import dataclass

import numpy as np
import shapely
import shapely.affinity
from PIL import Image
from rasterio import Affine
from rasterio.windows import Window

from ..errors import InputError
from ..protocol.messages import Progress
from .client import DOWNLOAD_THREAD_COUNT, Client
from .errors import LimitError, NotFoundError, ServiceError
from .geometry import add_margin, project_aoi
from .geotiff import create_geotiff
from .items import parse_date, remove_private_text
from .records import Extract
from .tile_grids import TileGrid, TileLayer, build_tile_grid
from .transport import Request, is_same_origin

IMAGE_FORMATS = ("PNG", "JPEG", "WEBP")
SAMPLE_TILE_COUNT = 8
MAX_TILE_PIXELS = 4096**2


@dataclass(frozen=True)
class _Tile:
    request: Request
    window: Window  # In the grid's pixels.


def fetch_tile_layer(client: Client, layer: TileLayer, aoi: shapely.Geometry | None) -> Extract:
    """Cache the layer's pixels under `aoi` (EPSG:4326) as an RGB GeoTIFF in the layer's CRS.

    Missing tiles (HTTP 204 or 404) and transparent pixels are masked. Raises ServiceError if all are missing.
    """
    if aoi is None:
        raise InputError(f"{layer.service} requires --aoi, because a web map layer has no usable extent.")
    if layer.date and not parse_date(layer.date):
        raise InputError(f"The date of {layer.service} must have the form YYYY-MM-DD, not {layer.date!r}.")
    region = add_margin(aoi)
    grid = build_tile_grid(client, layer, region.representative_point())
    transform = Affine(grid.pixel_size, 0, grid.west, 0, -grid.pixel_size, grid.north)
    outline = shapely.affinity.affine_transform(project_aoi(region, grid.crs), (~transform).to_shapely())
    tiles = _list_tiles(client, layer, grid, outline)
    digests = _download_tiles(client, layer, tiles)
    if not any(digests):
        raise ServiceError(
            f"{layer.service} has no tiles in --aoi. Check the URL; for XYZ, append #max_zoom=N."
        )
    left, top = (math.floor(value) for value in outline.bounds[:2])
    width, height = math.ceil(outline.bounds[2]) - left, math.ceil(outline.bounds[3]) - top
    credit = remove_private_text(layer.credit) or layer.service
    key = grid.crs, transform, outline.bounds, digests, layer.date, credit
    path = client.cache.get_path(key, f"{layer.service}.tif")
    extract = Extract(str(path), layer.service, credit, None, parse_date(layer.date))
    if path.exists():
        return extract
    profile = {"crs": grid.crs, "transform": transform @ Affine.translation(left, top), "photometric": "rgb"}
    profile |= {"count": 3, "dtype": "uint8", "width": width, "height": height}
    present = [tile for tile, digest in zip(tiles, digests) if digest]
    with create_geotiff(client, extract, profile) as output:
        for index, tile in enumerate(present, 1):
            image = client.fetch_cached(tile.request, _decode_image, math.inf)
            if image.size != (grid.tile_width, grid.tile_height):  # High-DPI XYZ tiles have 512 pixels.
                image = image.resize((grid.tile_width, grid.tile_height), Image.Resampling.BOX)
            part = tile.window.intersection(Window(left, top, width, height))
            x, y = part.col_off - tile.window.col_off, part.row_off - tile.window.row_off
            pixels = np.asarray(image)[y : y + part.height, x : x + part.width].transpose(2, 0, 1)
            target = Window(part.col_off - left, part.row_off - top, part.width, part.height)
            output.write(pixels[:3], window=target)
            output.write_mask(pixels[3] > 127, window=target)
            client.emit_message(Progress(f"Caching imagery from {layer.service}", index / len(present)))
    client.cache.reserve_space()
    return extract


def _list_tiles(client: Client, layer: TileLayer, grid: TileGrid, outline: shapely.Geometry) -> list[_Tile]:
    width, height = grid.tile_width, grid.tile_height
    left, top, right, bottom = outline.bounds
    if not math.isfinite(left + top + right + bottom):
        raise InputError(f"--aoi is outside the coordinate system of {layer.service}.")
    columns = range(max(int(left // width), 0), int(min(math.ceil(right / width), grid.column_count)))
    rows = range(max(int(top // height), 0), int(min(math.ceil(bottom / height), grid.row_count)))
    if (count := len(columns) * len(rows)) > (limit := client.settings.limits.tiles):
        raise LimitError(f"--aoi spans {count:,} tiles of {layer.service}; the limit is {limit:,}.")
    shapely.prepare(outline)
    tiles = []
    for row in rows:
        for column in columns:
            x, y = column * width, row * height
            if outline.intersects(shapely.box(x, y, x + width, y + height)):
                url = grid.format_url(column, row)
                headers = layer.headers if is_same_origin(url, layer.url) else {}
                tiles.append(
                    _Tile(
                        Request(layer.service, url, headers, has_private_path=True),
                        Window(x, y, width, height),
                    )
                )
    return tiles


def _download_tiles(client: Client, layer: TileLayer, tiles: list[_Tile]) -> list[bytes | None]:
    """Return each tile's digest, or None if it is missing. The size is estimated from a sample first."""
    response_sizes: dict[int, int] = {}  # Only of the tiles that were not cached.

    def hash_tile(content: bytes) -> bytes | None:
        if not content:
            return None
        _decode_image(content)  # An error page must not be cached.
        return hashlib.sha256(content).digest()

    def download_tile(index: int) -> bytes | None:
        def record_size(byte_count: int, _: int) -> None:
            response_sizes[index] = byte_count

        try:
            digest = client.fetch_cached(
                tiles[index].request, hash_tile, client.settings.extract_max_age_s, record_size
            )
        except NotFoundError:
            return None
        if (
            len(response_sizes) % 100 == 0
            and sum(list(response_sizes.values())) > client.settings.limits.download_bytes
        ):
            raise LimitError(
                f"{layer.service} exceeds the limit of {client.settings.limits.download_bytes:,} bytes."
            )
        return digest

    indices = range(len(tiles))
    sample = indices[:: max(math.ceil(len(tiles) / SAMPLE_TILE_COUNT), 1)]
    stage = f"Estimating the download from {layer.service}"
    digests = dict(zip(sample, client.map_with_progress(stage, download_tile, sample, DOWNLOAD_THREAD_COUNT)))
    if response_sizes:
        client.announce_download(
            layer.service, sum(response_sizes.values()) * len(tiles) // len(sample), True
        )
    others = [index for index in indices if index not in digests]
    stage = f"Downloading from {layer.service}"
    digests.update(zip(others, client.map_with_progress(stage, download_tile, others, DOWNLOAD_THREAD_COUNT)))
    return [digests[index] for index in indices]


def _decode_image(content: bytes) -> Image.Image:
    """Raise ValueError, which the client reports with the service's name, for anything but a whole image."""
    try:
        image = Image.open(io.BytesIO(content), formats=IMAGE_FORMATS)
        if image.width * image.height > MAX_TILE_PIXELS:
            raise ValueError("The tile is too large")
        return image.convert("RGBA")
    except OSError, SyntaxError, Image.DecompressionBombError:
        raise ValueError("Not a complete PNG, JPEG or WebP image") from None
