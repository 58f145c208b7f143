"""Describing XYZ, WMTS and WMS layers as a grid of image URLs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urljoin, urlsplit

import shapely
from owslib.util import ServiceException
from owslib.wmts import WebMapTileService
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from ..domain.uris import redact_url
from ..errors import InputError
from .client import Client
from .errors import translate_parse_errors
from .geometry import METRES_PER_DEGREE
from .transport import Request, is_http_url

MERCATOR = "EPSG:3857"
MERCATOR_HALF_SIDE_M = math.pi * 6_378_137
TARGET_PIXEL_M = 0.5  # The coarsest level that is at least this fine is read.
OGC_PIXEL_M = 0.00028  # Converts a WMTS scale denominator to a pixel size.
XYZ_TILE_PX, WMS_TILE_PX = 256, 1024


@dataclass(frozen=True)
class TileLayer:
    """A web map layer. `url` is an XYZ template, a WMTS capabilities URL or a WMS endpoint."""

    protocol: str  # xyz, wmts or wms.
    url: str = field(repr=False)
    layer: str | None = None
    style: str | None = None
    crs: str | None = None  # WMS only. The default is EPSG:3857.
    image_format: str | None = None
    matrix_set: str | None = None
    max_zoom: int = 22  # XYZ only.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # Sent to the origin of `url` only.
    date: str | None = None
    credit: str | None = None

    @property
    def service(self) -> str:
        return f"{self.protocol.upper()} service {urlsplit(redact_url(self.url)).netloc}"


@dataclass(frozen=True)
class TileGrid:
    crs: str
    west: float  # With `north`, the corner of tile (0, 0), in CRS units.
    north: float
    pixel_size: float  # In CRS units.
    tile_width: int
    tile_height: int
    format_url: Callable[[int, int], str]  # From a column and a row.
    column_count: float = math.inf
    row_count: float = math.inf


def parse_tile_layer(source: str, headers: Mapping[str, str] | None = None) -> TileLayer | None:
    """Recognise a layer's URL, or return None for any other source.

    XYZ has `{z}`, `{x}` and `{y}` or `{-y}`. WMS has `SERVICE=WMS` and `LAYERS`. WMTS has `SERVICE=WMTS` or
    ends in `WMTSCapabilities.xml`. A fragment sets other fields: `#layer=ortho&max_zoom=18&date=2024-02-06`.
    """
    if not is_http_url(source):
        return None
    url, _, fragment = source.partition("#")
    query = {name.upper(): value for name, value in parse_qsl(url.partition("?")[2])}
    protocol = "xyz" if "{z}" in url else query.get("SERVICE", "").lower()
    if redact_url(url).lower().endswith("wmtscapabilities.xml"):
        protocol = "wmts"
    if protocol not in ("xyz", "wmts", "wms"):
        return None
    options: dict[str, Any] = {
        "layer": query.get("LAYERS") or query.get("LAYER"),
        "style": query.get("STYLES") or query.get("STYLE"),
        "crs": query.get("CRS") or query.get("SRS"),
        "image_format": query.get("FORMAT"),
        "matrix_set": query.get("TILEMATRIXSET"),
        "max_zoom": str(TileLayer.max_zoom),
        "date": None,
        "credit": None,
    }
    overrides = dict(parse_qsl(fragment))
    if overrides.keys() - options.keys() or not overrides.get("max_zoom", "0").isdecimal():
        raise InputError(f"A layer URL's fragment may set only {', '.join(options)}; max_zoom is an integer.")
    options |= overrides
    options["max_zoom"] = int(options["max_zoom"])
    return TileLayer(protocol, url, headers=headers or {}, **options)


def build_tile_grid(client: Client, layer: TileLayer, centre: shapely.Point) -> TileGrid:
    """Choose the level for TARGET_PIXEL_M at `centre` (EPSG:4326). Only WMTS requires a request."""
    if layer.protocol == "xyz":
        return _build_xyz_grid(layer, centre)
    if layer.protocol == "wms":
        return _build_wms_grid(layer, centre)
    url = layer.url
    if not redact_url(url).lower().endswith(".xml"):
        url = _set_query(url, SERVICE="WMTS", REQUEST="GetCapabilities")
    request = Request(layer.service, url, layer.headers, has_private_path=True)

    def parse_capabilities(content: bytes) -> TileGrid:
        with translate_parse_errors(f"The response of {request}", SyntaxError, ServiceException, ProjError):
            return _build_wmts_grid(layer, centre, WebMapTileService(layer.url, xml=content))

    return client.fetch_cached(request, parse_capabilities)


def _build_xyz_grid(layer: TileLayer, centre: shapely.Point) -> TileGrid:
    if "{x}" not in layer.url or not ("{y}" in layer.url or "{-y}" in layer.url):
        raise InputError(f"The URL of {layer.service} must contain {{z}}, {{x}} and {{y}} or {{-y}}.")
    root_pixel_size = 2 * MERCATOR_HALF_SIDE_M / XYZ_TILE_PX
    zoom = min(math.ceil(math.log2(root_pixel_size / _get_target_size(MERCATOR, centre))), layer.max_zoom)
    count = 2**zoom

    def format_url(column: int, row: int) -> str:
        return _fill_template(layer.url, {"z": zoom, "x": column, "y": row, "-y": count - 1 - row})

    corner = -MERCATOR_HALF_SIDE_M, MERCATOR_HALF_SIDE_M
    return TileGrid(
        MERCATOR, *corner, root_pixel_size / count, XYZ_TILE_PX, XYZ_TILE_PX, format_url, count, count
    )


def _build_wms_grid(layer: TileLayer, centre: shapely.Point) -> TileGrid:
    if not layer.layer:
        raise InputError(f"The URL of {layer.service} requires the parameter LAYERS.")
    crs_name = layer.crs or MERCATOR
    crs = "OGC:CRS84" if crs_name.upper() == "CRS:84" else crs_name
    try:
        pixel_size = _get_target_size(crs, centre)
    except ProjError:
        raise InputError(f"The CRS {crs_name!r} of {layer.service} is unknown.") from None
    version = {k.upper(): v for k, v in parse_qsl(urlsplit(layer.url).query)}.get("VERSION", "1.3.0")
    is_swapped = version == "1.3.0" and _is_northing_first(crs)
    side = pixel_size * WMS_TILE_PX
    west, north = -(2**20) * side, 2**20 * side  # Any origin north-west of every coordinate.

    def format_url(column: int, row: int) -> str:
        x, y = (column - 2**20) * side, (2**20 - row - 1) * side
        x, y = (y, x) if is_swapped else (x, y)
        return _set_query(
            layer.url,
            SERVICE="WMS",
            REQUEST="GetMap",
            VERSION=version,
            LAYERS=layer.layer,
            STYLES=layer.style or "",
            FORMAT=layer.image_format or "image/png",
            TRANSPARENT="TRUE",
            WIDTH=WMS_TILE_PX,
            HEIGHT=WMS_TILE_PX,
            BBOX=f"{x},{y},{x + side},{y + side}",
            **{"CRS" if version == "1.3.0" else "SRS": crs_name},
        )

    return TileGrid(crs, west, north, pixel_size, WMS_TILE_PX, WMS_TILE_PX, format_url)


def _build_wmts_grid(layer: TileLayer, centre: shapely.Point, service: Any) -> TileGrid:
    names = list(service.contents)
    name = layer.layer or (names[0] if len(names) == 1 else None)
    if name not in names:
        raise InputError(f"{layer.service} has no layer {name!r}. Append #layer=NAME, one of {names[:20]}.")
    content = service[name]
    set_name = layer.matrix_set or next(iter(content.tilematrixsetlinks), "")
    if set_name not in content.tilematrixsetlinks:
        raise InputError(f"The layer {name!r} of {layer.service} has no tile matrix set {set_name!r}.")
    matrix_set = service.tilematrixsets[set_name]
    # Servers commonly write the EPSG database's version with an extra colon, which PROJ rejects.
    crs = f"EPSG:{matrix_set.crs.rpartition(':')[2]}" if ":EPSG:" in matrix_set.crs else matrix_set.crs
    crs = MERCATOR if crs == "EPSG:900913" else crs
    degree_m = MERCATOR_HALF_SIDE_M / 180
    unit_m = degree_m if CRS(crs).is_geographic else CRS(crs).axis_info[0].unit_conversion_factor
    limits = content.tilematrixsetlinks[set_name].tilematrixlimits
    levels = sorted(
        (level for level in matrix_set.tilematrix.values() if not limits or level.identifier in limits),
        key=lambda level: level.scaledenominator,
    )
    target_scale = _get_target_size(crs, centre) * unit_m / OGC_PIXEL_M
    matrix = [levels[0], *(level for level in levels if level.scaledenominator <= target_scale)][-1]
    default_styles = (key for key, style in content.styles.items() if style["isDefault"])
    values = {
        "Layer": name,
        "Style": layer.style or next(default_styles, None) or next(iter(content.styles), ""),
        "TileMatrixSet": set_name,
        "TileMatrix": matrix.identifier,
    }
    image_format = layer.image_format or content.formats[0]
    resources = [resource for resource in content.resourceURLs if resource["resourceType"] == "tile"]
    resources.sort(key=lambda resource: resource["format"] != image_format)

    def format_url(column: int, row: int) -> str:
        tile = {**values, "TileRow": row, "TileCol": column}
        if resources and redact_url(layer.url).lower().endswith(".xml"):
            return urljoin(layer.url, _fill_template(resources[0]["template"], tile))
        parameters = {key.upper(): value for key, value in tile.items()}
        return _set_query(
            layer.url, SERVICE="WMTS", REQUEST="GetTile", VERSION="1.0.0", FORMAT=image_format, **parameters
        )

    west, north = matrix.topleftcorner[:: -1 if _is_northing_first(crs) else 1]
    pixel_size = matrix.scaledenominator * OGC_PIXEL_M / unit_m
    tile_size = matrix.tilewidth, matrix.tileheight
    return TileGrid(
        crs, west, north, pixel_size, *tile_size, format_url, matrix.matrixwidth, matrix.matrixheight
    )


def _get_target_size(crs: str, centre: shapely.Point) -> float:
    """Return TARGET_PIXEL_M of northing at `centre`, in the units of `crs`."""
    transform = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform
    return math.dist(
        transform(centre.x, centre.y), transform(centre.x, centre.y + TARGET_PIXEL_M / METRES_PER_DEGREE)
    )


def _is_northing_first(crs: str) -> bool:
    return CRS(crs).axis_info[0].direction == "north"


def _fill_template(template: str, values: Mapping[str, object]) -> str:
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", quote(str(value), safe=":"))
    return template


def _set_query(url: str, **parameters: object) -> str:
    base, _, query = url.partition("?")
    kept = [pair for pair in parse_qsl(query, keep_blank_values=True) if pair[0].upper() not in parameters]
    return f"{base}?{urlencode([*kept, *parameters.items()])}"
