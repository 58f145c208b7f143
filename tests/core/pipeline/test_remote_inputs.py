"""Assessments whose imagery and footprints come from services on loopback."""

import json
import math
import sqlite3
from contextlib import closing
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import shapely
from building_damage.core import worker
from building_damage.core.catalog.settings import Settings
from building_damage.core.domain.downloads import Credit, find_cached_files, list_credits
from building_damage.core.protocol.messages import decode_message, encode_message
from building_damage.core.protocol.options import SearchOptions
from building_damage.core.results.reader import read_result
from building_damage.core.results.source_imagery import SourceImagery
from building_damage.core.version import VERSION
from catalog_server import CatalogServer, create_cog, create_item
from files import (
    CRS,
    LEFT,
    TOP,
    Result,
    assert_cli_rejects,
    assert_cli_succeeds,
    assess_scene,
    read_truth,
    resave_raster,
    write_layer,
)
from locations import DATA, needs_shared
from pyproj import Transformer
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

EXTENT = shapely.box(LEFT, TOP - 120, LEFT + 160, TOP)
MERCATOR_HALF_SIDE_M = math.pi * 6_378_137


def to_degrees(geometry):
    transform = Transformer.from_crs(CRS, "EPSG:4326", always_xy=True).transform
    return shapely.transform(geometry, transform, interleaved=False)


@pytest.fixture(scope="module")
def local(scene, tmp_path_factory):
    """A crop of the generated scene, an AOI around it, and the footprints inside it."""
    directory = tmp_path_factory.mktemp("local")
    pre, post = (
        resave_raster(image, directory / image.name, lambda bands: bands[:, :240, :320])
        for image in (scene.pre, scene.post)
    )
    houses = read_truth(scene)[0]
    aoi = write_layer(directory / "aoi.gpkg", [EXTENT])
    return SimpleNamespace(pre=pre, post=post, aoi=aoi, houses=houses[shapely.within(houses, EXTENT)])


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Every endpoint points at this server, and the cache is empty."""
    with CatalogServer() as server:
        monkeypatch.setenv("BDA_DOWNLOAD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(Settings, "from_environment", lambda: server.create_settings(tmp_path / "cache"))
        yield server


def publish_event(server, images_by_date):
    """Serve the event Storm-2025, of 2025-01-07, with one acquisition for each date."""
    items = []
    for date, path in images_by_date.items():
        with rasterio.open(path) as file:
            server.routes[f"/{date}.tif"] = create_cog(file.read(), crs=file.crs, transform=file.transform)
        items.append(create_item(date, date, to_degrees(EXTENT), license="CC-BY-NC-4.0", platform="WV03"))
    server.add_vantor_event("Storm-2025", items)


def publish_osm(server, houses):
    rings = [shapely.get_coordinates(house).tolist() for house in to_degrees(houses)]
    ways = [
        {"type": "way", "id": index, "geometry": [{"lon": x, "lat": y} for x, y in ring]}
        for index, ring in enumerate(rings)
    ]
    server.routes["/overpass"] = {"osm3s": {"timestamp_osm_base": "2025-03-01T00:00:00Z"}, "elements": ways}


def test_event_gives_the_local_result_with_credits_and_then_works_offline(server, local, out):
    publish_event(server, {"2024-12-01": local.pre, "2025-01-09": local.post})
    arguments = "assess", "--event", "storm", "--catalog", "vantor", "--aoi", local.aoi, "--out", out
    output = assert_cli_succeeds(*arguments)
    assert "Using 2025-01-09 (Vantor Open Data) as post: best of 1" in output

    expected = assess_scene(out.with_name("local.gpkg"), pre=local.pre, post=local.post, aoi=local.aoi)
    result = read_result(str(out))
    assert result["grade"].tolist() == expected["grade"].tolist() != []
    assert set(result["image_date"]) == {"2025-01-09"}
    metadata = result.metadata.values
    assert (metadata["event"], metadata["event_date"]) == ("Storm-2025", "2025-01-07")
    assert [
        (credit.role, credit.date, credit.licence, credit.platform) for credit in list_credits(metadata)
    ] == [
        ("pre", "2024-12-01", "CC-BY-NC-4.0", "WV03"),
        ("post", "2025-01-09", "CC-BY-NC-4.0", "WV03"),
    ]
    assert str(out.parent) not in json.dumps(metadata)

    server.is_offline = True
    assert_cli_succeeds(*arguments, "--overwrite")
    assert Result(out)["grade"].tolist() == expected["grade"].tolist()
    (exported := out.parent / "elsewhere").mkdir()
    moved = read_result(str(out.rename(exported / out.name)))
    imagery = SourceImagery(moved, [])
    assert imagery.open(moved.metadata.before) and imagery.open(moved.metadata.after(None))


def test_osm_footprints_are_graded_saved_and_credited(server, local, out):
    publish_event(server, {"2024-12-01": local.pre, "2025-01-09": local.post})
    publish_osm(server, local.houses)
    inputs = {"event": "storm", "catalogs": ["vantor"], "aoi": local.aoi, "footprints": "osm"}
    result = assess_scene(out, pre=local.pre, **inputs)
    assert "/2024-12-01.tif" not in [request.path for request in server.requests]
    assert sorted(result["source_id"]) == sorted(f"way/{index}" for index in range(len(local.houses)))
    assert "not_assessed" not in result["grade"]
    assert result.recorded("warnings") == result.recorded("download_notes") == []
    source = result.recorded("footprints_source")
    assert (source["licence"], source["date"]) == ("ODbL-1.0", "2025-01-06")
    assert "OpenStreetMap" in source["credit"]

    saved = out.with_name("result-footprints.gpkg")
    repeated = assess_scene(out.with_name("repeated.gpkg"), post=local.post, footprints=saved)
    assert repeated.recorded("footprints_source") == source


def test_footprints_that_may_postdate_the_event_qualify_the_totals(server, local, out):
    publish_osm(server, local.houses)
    assess_scene(out, post=local.post, aoi=local.aoi, footprints="osm")
    assert "may postdate the event" in assert_cli_succeeds("summarize", out)


def test_xyz_layer_is_pre_event_imagery_and_its_secrets_are_not_stored(server, local, out, monkeypatch):
    def render_tile(request):
        if request.headers.get("Authorization") != "Bearer SECRET":
            return 401
        zoom, column, row = map(int, request.path.split("/")[2:])
        side = 2 * MERCATOR_HALF_SIDE_M / 2**zoom
        west, north = column * side - MERCATOR_HALF_SIDE_M, MERCATOR_HALF_SIDE_M - row * side
        grid = {
            "width": 256,
            "height": 256,
            "transform": rasterio.Affine(side / 256, 0, west, 0, -side / 256, north),
        }
        with (
            rasterio.open(local.pre) as file,
            WarpedVRT(file, crs="EPSG:3857", add_alpha=True, **grid) as warped,
            MemoryFile(ext="png") as png,
        ):
            rasterio.shutil.copy(warped, png.name, driver="PNG")
            return png.read()

    server.default_route, url = render_tile, server.url + "/xyz/{z}/{x}/{y}"
    monkeypatch.setenv("BDA_LAYER_HEADERS", json.dumps({url: {"Authorization": "Bearer SECRET"}}))
    layer = f"{url}?key=SECRET#date=2024-06-01&credit=County"
    output = assert_cli_succeeds(
        "assess", "--pre", layer, "--post", local.post, "--aoi", local.aoi, "--out", out
    )
    result = read_result(str(out))
    assert len(result) == pytest.approx(len(local.houses), rel=0.25)
    assert result.metadata.values["shift_m"] == pytest.approx([0, 0], abs=0.5)
    service = f"XYZ service 127.0.0.1:{server.server_port}"
    assert list_credits(result.metadata.values) == [
        Credit("pre", "County", None, service, None, "2024-06-01")
    ]
    assert "SECRET" not in output and b"SECRET" not in out.read_bytes()


def test_monitor_takes_the_newest_acquisition_and_the_cached_pre_event_imagery(server, local, out):
    dates = {"2024-12-01": local.pre, "2025-01-09": local.post, "2025-02-01": local.post}
    publish_event(server, {**dates, "2025-03-01": local.post})
    building_count = len(assess_scene(out, event="storm", catalogs=["vantor"], aoi=local.aoi).shapes)
    assert "Using 2025-03-01" in assert_cli_succeeds("monitor", out, "--catalog", "vantor")
    with closing(sqlite3.connect(out)) as database:
        counts = dict(database.execute("SELECT image_date, count(*) FROM observations GROUP BY 1"))
    assert counts == {"2025-01-09": building_count, "2025-03-01": building_count}
    assert list_credits(read_result(str(out)).metadata.values)[-1].date == "2025-03-01"
    assert "after 2025-03-01" in assert_cli_rejects("monitor", out, "--catalog", "vantor")


def test_search_job_result_survives_the_json_protocol(server, local):
    publish_event(server, {"2024-12-01": local.pre, "2025-01-09": local.post})
    options = SearchOptions(event="storm", catalogs=["vantor"], aoi=str(local.aoi))
    sent = worker.run_job({"version": VERSION, "job": "SearchOptions", "options": asdict(options)})
    received = decode_message(encode_message(sent))
    assert received == sent
    assert [(item.date, item.phase) for item in received.acquisitions] == [
        ("2025-01-09", "post"),
        ("2024-12-01", "pre"),
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("", "Pass --post, or --event"),
        ("--event storm", "--aoi is required"),
        ("--post a.tif --footprints osm", "--aoi is required"),
        ("--post {url}/{{z}}/{{x}}/{{y}}.png", "--aoi is required"),
        ("--event storm --post a.tif --aoi {aoi}", "Omit --post"),
        ("--event storm --event-date 7/1/2025 --aoi {aoi}", "got '7/1/2025'"),
        ("--event storm --aoi {aoi}", "exists"),
    ],
)
def test_invalid_request_is_rejected_before_any_download(server, local, out, arguments, expected_message):
    out.write_bytes(b"earlier")
    arguments = [argument.format(url=server.url, aoi=local.aoi) for argument in arguments.split()]
    assert expected_message in assert_cli_rejects("assess", *arguments, "--out", out)
    assert (server.requests, out.read_bytes()) == ([], b"earlier")


def test_outage_names_the_service_and_writes_nothing(server, local, out):
    publish_event(server, {"2025-01-09": local.post})
    server.routes["/2025-01-09.tif"] = 503
    arguments = "--event", "storm", "--catalog", "vantor", "--aoi", local.aoi
    assert "Error: Vantor" in assert_cli_rejects("assess", *arguments, "--out", out)
    assert not list(out.parent.glob("*result*"))


def test_stored_cache_path_cannot_name_a_file_outside_the_cache(server, tmp_path):
    entry = tmp_path / "cache" / f"bda-{'0' * 32}"
    entry.mkdir(parents=True)
    for path in (entry / "a.tif", tmp_path / "outside.tif"):
        path.touch()
    names = (
        f"{entry.name}/a.tif",
        f"{entry.name}/evicted.tif",
        "../outside.tif",
        str(tmp_path / "outside.tif"),
    )
    assert find_cached_files({"sources": [{"cache_path": name} for name in names]}) == [str(entry / "a.tif")]


@needs_shared
def test_joplin_served_as_a_catalog_gives_the_counts_of_the_local_files(server, out):
    paths = {"pre": DATA / "joplin/pre/tile_337-10160.tif", "post": DATA / "joplin/post/tile_31500-6161.tif"}
    items = []
    for (phase, path), date in zip(paths.items(), ("2009-08-01", "2011-05-24")):
        with rasterio.open(path) as file:
            outline = shapely.box(*transform_bounds(file.crs, "EPSG:4326", *file.bounds))
        items.append(create_item(phase, date, outline))
        server.routes[f"/{phase}.tif"] = path.read_bytes()
    server.add_vantor_event("Joplin-Tornado-2011", items, "2011-05-22")
    extent = shapely.union_all([shapely.box(*item["bbox"]) for item in items])
    aoi = write_layer(out.with_name("aoi.gpkg"), [extent], "EPSG:4326")

    actual = assess_scene(out, event="joplin", catalogs=[f"{server.url}/vantor/catalog.json"], aoi=aoi)
    expected = assess_scene(out.with_name("local.gpkg"), **paths, aoi=aoi)
    assert actual.summary == expected.summary
    assert np.count_nonzero(actual.damaged) > 50
    server.is_offline = True
    assert_cli_succeeds("export", out, "--out", report := out.with_suffix(".html"))
    assert "data:image/jpeg" in report.read_text()
