import json
from dataclasses import asdict

import pytest
import shapely
from building_damage.core.catalog.errors import LimitError, ServiceError
from building_damage.core.catalog.search import search_catalogs
from building_damage.core.catalog.settings import Limits
from building_damage.core.catalog.static_catalog import decode_quadkey
from building_damage.core.errors import InputError
from building_damage.core.protocol.search_results import SearchResult
from catalog_server import create_box, create_catalog, create_item
from files import invoke_cli

AOI = create_box(0, 0, 512, 512)


def get_phases(search):
    return {acquisition.id: acquisition.phase for acquisition in search.result.acquisitions}


def test_event_matching(server, client):
    for name in ("Nepal-Flooding-2026", "Nepal-Flooding-2026-Update", "Spokane-Wildfire"):
        server.add_vantor_event(name, [create_item("a", "2025-01-09")])

    def search_events(text):
        return search_catalogs(client, text, AOI, catalogs=["vantor"]).result

    assert [(event.name, event.date) for event in search_events("WILDF").events] == [
        ("Spokane-Wildfire", "2025-01-07")
    ]
    ambiguous = search_events("nepal flood")
    assert (ambiguous.is_ambiguous, len(ambiguous.events), ambiguous.acquisitions) == (True, 2, ())
    assert len(search_events("nepal-flooding-2026").acquisitions) == 1
    with pytest.raises(InputError, match="'tornado' matches none"):
        search_events("tornado")
    assert all(request.path.startswith("/vantor/") for request in server.requests)


def test_vantor_properties(server, client):
    properties = {"phase": "post", "pan_gsd": 0.48, "eo__cloud_cover": 12, "view__off_nadir": 34.28}
    server.add_vantor_event(
        "Fire", [create_item("a", "2025-01-09", create_box(0, 0, 128, 512), **properties)], None
    )
    result = search_catalogs(client, "fire", AOI, catalogs=["vantor"]).result
    expected = {"phase": "post", "resolution_m": 0.48, "cloud_percent": 12, "off_nadir_degrees": 34.28}
    expected |= {
        "licence": "CC-BY-NC-4.0",
        "credit": "Vantor Open Data",
        "coverage": pytest.approx(0.25, abs=1e-3),
    }
    [acquisition] = result.acquisitions
    assert {key: asdict(acquisition)[key] for key in expected} == expected
    assert not result.warnings
    assert SearchResult.from_dict(json.loads(result.to_json())) == result


@pytest.mark.parametrize(
    ("quadkey", "expected"),
    [
        ("031311102001", (344843.75, 3794843.75, 350156.25, 3800156.25)),
        ("211331002112", (209843.75, 8029843.75 - 1e7, 215156.25, 8035156.25 - 1e7)),
    ],
)
def test_quadkey_extent_equals_published_tile_extent(quadkey, expected):
    assert decode_quadkey(quadkey).bounds == expected


def test_maxar_hierarchy_is_pruned_and_dated(server, client):
    server.routes["/maxar/catalog.json"] = create_catalog(
        "maxar-opendata", [("child", "./LA/collection.json")]
    )
    server.routes["/maxar/event_info.json"] = [
        {"title": "Wildfires", "date": "2025-01-07", "s3_directory": "LA"}
    ]
    dates = {"A": "2024-12-14", "B": "2025-01-06", "C": "2025-01-07", "D": "2025-01-09", "FAR": "2025-01-09"}
    links = [("child", f"./ard/acquisition_collections/{name}_collection.json") for name in dates]
    server.routes["/maxar/LA/collection.json"] = create_catalog("LA", links, type="Collection")
    for name, date in dates.items():
        paths = [f"11/{quadkey}/{date}/{name}.json" for quadkey in ("031311102001", "031311102033")]
        extent = {"spatial": {"bbox": [[0, 0, 1, 1] if name == "FAR" else [-119, 34, -118, 35]]}}
        server.routes[f"/maxar/LA/ard/acquisition_collections/{name}_collection.json"] = create_catalog(
            name, [("item", f"../{path}") for path in paths], type="Collection", extent=extent
        )
        server.routes[f"/maxar/LA/ard/{paths[0]}"] = create_item(
            f"11/031311102001/{name}",
            date,
            href=f"./{name}.tif",
            catalog_id=name,
            platform="WV01",
            tile__clouds_percent=101,
        )
    search = search_catalogs(client, "wildfires", AOI, catalogs=["maxar"])
    assert get_phases(search) == {"A": "pre", "B": "pre", "C": None, "D": "post"}
    newest = search.result.acquisitions[0]
    assert newest.image_urls == (f"{server.url}/maxar/LA/ard/11/031311102001/2025-01-09/D.tif",)
    assert (newest.cloud_percent, newest.is_panchromatic) == (100, True)
    assert not [r for r in server.requests if "031311102033" in r.path or r.path.endswith("FAR.json")]
    overridden = search_catalogs(client, "wildfires", AOI, "2025-01-05", ["maxar"])
    assert get_phases(overridden) == {"A": "pre", "B": "post", "C": "post", "D": "post"}


def test_openaerialmap_paging_and_privacy(server, client):
    providers = [{"name": "Mapper, mapper@example.org", "description": "mapper@example.org"}]
    properties = {"start_datetime": "2025-01-09T00:00:00Z", "gsd": 3e-7, "providers": providers}
    first = create_item("a", None, href="/a.tif?token=SECRET", **properties)
    link = {
        "rel": "next",
        "href": f"{server.url}/openaerialmap",
        "method": "POST",
        "body": {"page": 2},
        "merge": True,
    }
    pages = [
        {"features": [first], "links": [link]},
        {"features": [create_item("b", "2020-01-01", license="CC-BY-4.0")]},
    ]
    server.routes["/openaerialmap"] = lambda request: pages[json.loads(request.body).get("page", 1) - 1]
    result = search_catalogs(client, None, AOI, "2025-01-07", ["openaerialmap"]).result
    assert [(a.id, a.phase, a.licence, a.resolution_m) for a in result.acquisitions] == [
        ("a", "post", None, None),
        ("b", "pre", "CC-BY-4.0", None),
    ]
    assert result.acquisitions[0].credit == "Mapper"
    assert "@" not in result.to_json() and "SECRET" not in result.to_json()
    assert "openaerialmap" in json.loads(server.requests[1].body)["collections"]


def test_api_error_document_and_endless_paging_are_errors(server, create_client):
    server.routes["/openaerialmap"] = {"code": "DatabaseError"}
    with pytest.raises(ServiceError, match="OpenAerialMap"):
        search_catalogs(create_client(), None, AOI, catalogs=["openaerialmap"])
    page = {"features": [create_item("a", "2025-01-09")], "links": [{"rel": "next", "href": "openaerialmap"}]}
    server.routes["/openaerialmap"] = page
    with pytest.raises(LimitError, match="3 pages"):
        search_catalogs(create_client(limits=Limits(pages=3)), None, AOI, catalogs=["openaerialmap"])


def test_generic_api_lists_collections_as_events(server, client):
    server.routes["/api"] = create_catalog("api", [("search", "/search"), ("data", "/collections")])
    server.routes["/collections"] = {"collections": [create_catalog("storm", license="CC0-1.0")]}
    server.routes["/search"] = {"features": [{**create_item("a", "2025-01-09"), "collection": "storm"}]}
    result = search_catalogs(client, "STORM", AOI, "2025-01-07", [f"{server.url}/api"]).result
    assert [(a.id, a.event, a.licence) for a in result.acquisitions] == [("a", "storm", "CC0-1.0")]
    assert server.requests[-1].query["collections"] == "storm"


def test_noaa_listing(server, client):
    event, flight = "2020_Nashville_Tornado/", "2020_Nashville_Tornado/20200307a_RGB/"
    template = '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{}</ListBucketResult>'
    prefix, key = "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>", "<Contents><Key>{}</Key></Contents>"
    pages = {
        ("", None): prefix.format(event),
        (event, None): prefix.format(flight) + prefix.format(f"{event}downloads/"),
        (flight, None): key.format(f"{flight}20200307a_RGB.tif")
        + key.format(f"{flight}20200307aC0852700w360900n.tif")
        + "<IsTruncated>true</IsTruncated><NextContinuationToken>2</NextContinuationToken>",
        (flight, "2"): key.format(f"{flight}20200307aC0853900w361030n.tif"),
    }
    server.routes["/noaa/"] = lambda request: template.format(
        pages[request.query.get("prefix", ""), request.query.get("continuation-token")]
    ).encode()
    aoi = shapely.box(-85.64, 36.16, -85.63, 36.17)
    [acquisition] = search_catalogs(client, "nashville", aoi, catalogs=["noaa"]).result.acquisitions
    assert (acquisition.date, acquisition.phase, acquisition.coverage) == ("2020-03-07", "post", 1)
    assert shapely.from_wkt(acquisition.outline_wkt).bounds == pytest.approx((-85.65, 36.15, -85.625, 36.175))
    assert search_catalogs(client, None, aoi, "2020-03-03", ["noaa"]).result.acquisitions == (acquisition,)


def test_default_sources_are_deduplicated_and_an_outage_is_an_error(server, create_client):
    item = create_item("a", "2025-01-09")
    server.add_vantor_event("Fire", [item])
    server.routes["/maxar/catalog.json"] = create_catalog("maxar-opendata")
    server.routes["/noaa/"] = b"<ListBucketResult/>"
    server.routes["/openaerialmap"] = 503
    with pytest.raises(ServiceError, match=r"OpenAerialMap.*503"):
        search_catalogs(create_client(), "fire", AOI)
    server.routes["/openaerialmap"] = {
        "features": [item, create_item("earlier-event", "2024-01-01", phase="post")]
    }
    search = search_catalogs(create_client(), "fire", AOI)
    assert [(a.service, a.phase) for a in search.result.acquisitions] == [
        ("Vantor Open Data", "post"),
        ("OpenAerialMap", "pre"),
    ]


@pytest.mark.parametrize("relation", ["asset", "item"])
def test_links_to_local_files_are_refused(server, client, tmp_path, relation):
    path = tmp_path / "local.json"
    path.write_text(json.dumps(create_item("a", "2025-01-09")))
    server.routes["/item"] = create_item("a", "2025-01-09", href=path.as_uri())
    server.routes["/root"] = create_catalog(
        "event", [("item", path.as_uri() if relation == "item" else "/item")]
    )
    with pytest.raises(ServiceError, match="not an http"):
        search_catalogs(client, "event", AOI, catalogs=[f"{server.url}/root"])


def test_document_limit_is_checked_before_fetching(server, create_client):
    server.add_vantor_event("Fire", [create_item(str(index), "2025-01-09") for index in range(5)])
    with pytest.raises(LimitError, match="limit is 3"):
        search_catalogs(create_client(limits=Limits(documents=3)), "fire", AOI, catalogs=["vantor"])
    assert len(server.requests) == 2


def test_command_prints_tables_json_and_errors(server, tmp_path, monkeypatch):
    monkeypatch.setenv("BDA_DOWNLOAD_CACHE", str(tmp_path / "cache"))
    server.add_vantor_event("Fire", [create_item("strip", "2025-01-09", eo__cloud_cover=12)])
    (tmp_path / "aoi.geojson").write_text(shapely.to_geojson(AOI))

    def run_command(*arguments):
        return invoke_cli("search", "--catalog", f"{server.url}/vantor/catalog.json", *arguments)

    assert run_command().stdout.splitlines()[1].split()[:2] == ["Fire", "2025-01-07"]
    arguments = "--event", "fire", "--aoi", str(tmp_path / "aoi.geojson")
    row = run_command(*arguments).stdout.splitlines()[1]
    assert row.split()[:7] == ["strip", "2025-01-09", "post", "unknown", "12%", "unknown", "100.0%"]
    assert json.loads(run_command(*arguments, "--json").stdout)["acquisitions"][0]["id"] == "strip"
    assert run_command("--event-date", "yesterday").exit_code == 2
