import io
import math
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from building_damage.core.catalog.errors import LimitError, ServiceError
from building_damage.core.catalog.tile_grids import parse_tile_layer
from building_damage.core.catalog.tiles import fetch_tile_layer
from building_damage.core.errors import InputError
from PIL import Image
from pyproj import Transformer

LONGITUDE, LATITUDE = -94.5132, 37.0612
AOI = shapely.Point(LONGITUDE, LATITUDE).buffer(0.0004)
HALF_SIDE_M = 20037508.342789244
CAPABILITIES = """<Capabilities xmlns="http://www.opengis.net/wmts/1.0"
xmlns:ows="http://www.opengis.net/ows/1.1">
<Contents><Layer><ows:Identifier>ortho</ows:Identifier>
<Style isDefault="true"><ows:Identifier>default</ows:Identifier></Style><Format>image/png</Format>
<TileMatrixSetLink><TileMatrixSet>degrees</TileMatrixSet></TileMatrixSetLink>
<ResourceURL format="image/png"
resourceType="tile" template="/rest/{TileMatrix}/{TileCol}/{TileRow}"/></Layer>
<TileMatrixSet><ows:Identifier>degrees</ows:Identifier>
<ows:SupportedCRS>urn:ogc:def:crs:EPSG::4326</ows:SupportedCRS>
%s</TileMatrixSet></Contents></Capabilities>""" % "".join(  # noqa: UP031
    f"<TileMatrix><ows:Identifier>{zoom}</ows:Identifier><ScaleDenominator>{279541132.0143589 / 2**zoom}"
    "</ScaleDenominator><TopLeftCorner>90 -180</TopLeftCorner><TileWidth>256</TileWidth>"
    "<TileHeight>256</TileHeight>"
    f"<MatrixWidth>{2 * 2**zoom}</MatrixWidth><MatrixHeight>{2**zoom}</MatrixHeight></TileMatrix>"
    for zoom in range(21)
)


def render_tile(crs, west, north, side, size=256):
    """Red is 255 east of the AOI's centre, and green is 255 north of it."""
    x, y = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(LONGITUDE, LATITUDE)
    offsets = (np.arange(size) + 0.5) * side / size
    pixels = np.zeros((size, size, 3), np.uint8)
    pixels[:, west + offsets > x, 0] = pixels[north - offsets > y, :, 1] = 255
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def serve_tile(request):
    query = request.query
    if request.path.endswith(".xml") or query.get("REQUEST") == "GetCapabilities":
        return CAPABILITIES.encode()
    if query.get("REQUEST") == "GetMap":
        bounds = [float(value) for value in query["BBOX"].split(",")]
        west, _, east, north = (
            [bounds[i] for i in (1, 0, 3, 2)] if query.get("CRS") == "EPSG:4326" else bounds
        )
        return render_tile(query.get("CRS") or query["SRS"], west, north, east - west, int(query["WIDTH"]))
    if query.get("REQUEST") == "GetTile":
        kind, *indices = "rest", query["TILEMATRIX"], query["TILECOL"], query["TILEROW"]
    else:
        _, kind, *indices = request.path.split("/")
    zoom, column, row = map(int, indices)
    if kind == "rest":
        side = 180 / 2**zoom
        return render_tile("EPSG:4326", column * side - 180, 90 - row * side, side)
    side, row = 2 * HALF_SIDE_M / 2**zoom, 2**zoom - 1 - row if kind == "tms" else row
    return render_tile("EPSG:3857", column * side - HALF_SIDE_M, HALF_SIDE_M - row * side, side)


@pytest.mark.parametrize(
    "path",
    [
        "/xyz/{z}/{x}/{y}?key=SECRET",
        "/tms/{z}/{x}/{-y}",
        "/WMTSCapabilities.xml",
        "/wmts?service=WMTS&key=SECRET",
        "/wms?SERVICE=WMS&LAYERS=ortho",
        "/wms?SERVICE=WMS&LAYERS=ortho&CRS=EPSG:4326",
        "/wms?SERVICE=WMS&LAYERS=ortho&SRS=EPSG:4326&VERSION=1.1.1",
    ],
)
def test_layer_is_georeferenced_cropped_and_cached(server, create_client, messages, path):
    server.default_route = serve_tile
    layer = parse_tile_layer(f"{server.url}{path}#date=2025-01-09", {"Authorization": "Bearer SECRET"})
    extract = fetch_tile_layer(create_client(), layer, AOI)
    with rasterio.open(extract.path) as dataset:
        x, y = Transformer.from_crs("EPSG:4326", dataset.crs, always_xy=True).transform(LONGITUDE, LATITUDE)
        row, column = dataset.index(x, y)
        pixels = dataset.read()
        assert pixels[:2, row - 1, column + 1].tolist() == [255, 255]
        assert pixels[:2, row + 1, column - 1].tolist() == [0, 0]
        assert 290 < dataset.height < 600  # 149 m at 0.25 to 0.5 m.
        assert dataset.tags()["ACQUISITIONDATETIME"] == "2025-01-09"
    assert all(request.headers["Authorization"] == "Bearer SECRET" for request in server.requests)
    assert "SECRET" not in f"{extract}{layer}{messages}" and b"SECRET" not in Path(extract.path).read_bytes()
    server.is_offline = True
    assert fetch_tile_layer(create_client(extract_max_age_s=0, document_max_age_s=0), layer, AOI) == extract


@pytest.mark.parametrize("status", [204, 404])
def test_missing_tile_is_masked(server, create_client, status):
    column = int((LONGITUDE + 180) / 360 * 2**18)
    row = int((1 - math.asinh(math.tan(math.radians(LATITUDE))) / math.pi) * 2**17)
    server.default_route, server.routes[f"/xyz/18/{column}/{row}"] = serve_tile, status
    layer = parse_tile_layer(server.url + "/xyz/{z}/{x}/{y}")
    extract = fetch_tile_layer(create_client(), layer, AOI)
    with rasterio.open(extract.path) as dataset:
        mask = dataset.dataset_mask()
    assert mask.any() and not mask[mask.shape[0] // 2, mask.shape[1] // 2]
    server.is_offline = True
    assert fetch_tile_layer(create_client(extract_max_age_s=0), layer, AOI) == extract


@pytest.mark.parametrize(
    "response", [404, 401, 503, b"<ServiceException/>", render_tile("EPSG:4326", 0, 0, 1)[:200]]
)
def test_failing_service_is_an_error(server, client, response):
    server.default_route = response
    with pytest.raises(ServiceError, match="XYZ service") as error:
        fetch_tile_layer(client, parse_tile_layer(server.url + "/SECRET/{z}/{x}/{y}"), AOI)
    assert "SECRET" not in str(error.value)


def test_missing_or_excessive_aoi_is_refused_without_a_request(server, client):
    layer = parse_tile_layer(server.url + "/{z}/{x}/{y}")
    with pytest.raises(InputError, match="requires --aoi"):
        fetch_tile_layer(client, layer, None)
    with pytest.raises(LimitError, match="50,000"):
        fetch_tile_layer(client, layer, shapely.box(0, 0, 5, 5))
    assert not server.requests


def test_other_sources_are_not_tile_layers(server):
    assert parse_tile_layer("post.tif") is None and parse_tile_layer(f"{server.url}/post.tif?a=b") is None
