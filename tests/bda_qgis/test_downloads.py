"""Catalog search, downloaded imagery and web map layers, against servers on loopback."""

import base64
import json
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import processing
import pytest
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsAuthMethodConfig,
    QgsDataSourceUri,
    QgsNetworkAccessManager,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsRasterLayer,
    QgsSettings,
    QgsVectorLayer,
)

EXTENT = "200000,200160,99840,100000 [EPSG:32631]"  # Of the generated scene.
MERCATOR_HALF_SIDE_M = 20_037_508.342789244


@pytest.fixture
def qgis_proxy(server):
    """Make `server` QGIS's HTTP proxy."""
    settings = QgsSettings()
    values = {"Enabled": True, "Type": "HttpProxy", "Host": "127.0.0.1", "Port": str(server.server_port)}
    for name, value in values.items():
        settings.setValue(f"proxy/proxy{name}", value)
    QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
    yield
    settings.remove("proxy")
    QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()


def create_web_map(**parameters):
    uri = QgsDataSourceUri()
    for name, value in parameters.items():
        uri.setParam(name, value)
    return QgsRasterLayer(bytes(uri.encodedUri()).decode(), "web map", "wms")


def test_search_lists_acquisitions_through_the_qgis_proxy(catalog, server, qgis_proxy):
    outputs = processing.run("bda:search", {**catalog, "OUTPUT": "TEMPORARY_OUTPUT"})
    layer = QgsVectorLayer(outputs["OUTPUT"])
    assert [(row["date"], row["phase"], row["cloud_percent"]) for row in layer.getFeatures()] == [
        ("2024-02-07", "post", 3),
        ("2024-01-05", "pre", 3),
    ]
    assert layer.extent().width() == pytest.approx(160 / 111_320, rel=0.02)
    assert [event["name"] for event in json.loads(outputs["RESULTS"])["events"]] == ["Storm-2024"]
    assert {path[: len(server.url)] for path, _ in server.requests} == {server.url}


def test_catalog_and_xyz_imagery_are_assessed_and_loaded(catalog, server, scene, project, out, engines):
    def render_tile(path):
        zoom, column, row = map(int, path.removesuffix(".png").split("/")[-3:])
        size_m = 2 * MERCATOR_HALF_SIDE_M / 2**zoom
        west, north = column * size_m - MERCATOR_HALF_SIDE_M, MERCATOR_HALF_SIDE_M - row * size_m
        bounds, tile_path = (west, north - size_m, west + size_m, north), f"{out}-{column}-{row}.png"
        options = {"dstSRS": "EPSG:3857", "outputBounds": bounds, "width": 256, "height": 256}
        tile = gdal.Warp("", scene.pre, format="MEM", dstAlpha=True, resampleAlg="bilinear", **options)
        gdal.Translate(tile_path, tile, format="PNG")
        return Path(tile_path).read_bytes()

    server.default_route = lambda path: render_tile(path) if path.startswith("/tiles/") else b""
    manager, config = QgsApplication.authManager(), QgsAuthMethodConfig("Basic")
    assert manager.setMasterPassword("for the test", True)
    config.setName("tiles")
    config.setConfigMap({"username": "user", "password": "SECRET"})
    assert manager.storeAuthenticationConfig(config)[0]
    pre = create_web_map(
        type="xyz", url=server.url + "/tiles/{z}/{x}/{y}.png", zmax="19", authcfg=config.id()
    )
    feedback, login = QgsProcessingFeedback(), base64.b64encode(b"user:SECRET").decode()
    processing.runAndLoadResults("bda:assess", {**catalog, "PRE": pre, "OUTPUT": out}, feedback=feedback)

    assert QgsVectorLayer(out).featureCount() == pytest.approx(24, abs=2)
    assert {
        (path.startswith("/tiles/"), headers.get("Authorization")) for path, headers in server.requests
    } == {
        (True, f"Basic {login}"),
        (False, None),
    }
    assert login not in f"{engines[-1].args} {feedback.textLog()} {Path(out).read_bytes()}"
    assert [(group.name(), len(group.children())) for group in project.layerTreeRoot().findGroups()][1:] == [
        ("Post-event 2024-02-07", 1),
        ("Pre-event", 1),
    ]
    assert project.layerTreeRoot().findGroups()[0].name() == "Damage assessment: Storm-2024, 2024-02-07"


@pytest.mark.parametrize(
    ("parameters", "expected_query", "expected_options"),
    [
        ({"styles": "true"}, {"SERVICE": "WMS"}, {"style": "true"}),
        ({"tileMatrixSet": "a b"}, {"SERVICE": "WMTS"}, {"matrix_set": "a b"}),
    ],
)
def test_ogc_layer_becomes_a_url_with_headers(server, parameters, expected_query, expected_options):
    from building_damage.bda_qgis.project.web_maps import describe_web_map

    common = {"layers": "ortho", "crs": "EPSG:4326", "format": "image/jpeg", "username": "u", "password": "p"}
    layer = create_web_map(
        url=f"{server.url}/ows?map=a", **common, **parameters, **{"http-header:X-Key": "1"}
    )
    url, headers = describe_web_map(layer)
    assert dict(parse_qsl(urlsplit(url).query)) == {"map": "a", **expected_query}
    assert dict(parse_qsl(urlsplit(url).fragment)) == {
        **{"layer": "ortho", "crs": "EPSG:4326", "image_format": "image/jpeg"},
        **expected_options,
    }
    assert {name.lower(): value for name, value in headers.items()} == {
        "authorization": "Basic dTpw",
        "x-key": "1",
    }


def test_web_map_with_a_missing_authcfg_is_rejected(server, out):
    post = create_web_map(type="xyz", url=server.url + "/{z}/{x}/{y}.png", authcfg="missing")
    with pytest.raises(QgsProcessingException, match="authcfg=missing"):
        processing.run("bda:assess", {"POST": post, "EXTENT": EXTENT, "OUTPUT": out})


def test_footprint_source_and_acquisition_ids_reach_the_engine(out, mock_engine):
    parameters = {"EVENT": "storm", "ACQUISITIONS": "a\n b \n", "FOOTPRINT_SOURCE": 1, "EXTENT": EXTENT}
    processing.run("bda:assess", {**parameters, "OUTPUT": out})
    options = mock_engine.requests[0].options
    assert (options.event, options.acquisition_ids, options.footprints) == ("storm", ["a", "b"], "osm")


def test_footprints_and_a_footprint_source_together_are_rejected(scene, out, mock_engine):
    parameters = {"POST": scene.post, "FOOTPRINTS": scene.truth, "FOOTPRINT_SOURCE": 0, "OUTPUT": out}
    with pytest.raises(QgsProcessingException, match="FOOTPRINTS or FOOTPRINT_SOURCE"):
        processing.run("bda:assess", parameters)
