import json

import numpy as np
import pytest
import rasterio
import shapely
from building_damage.core.catalog.imagery import fetch_best_imagery
from building_damage.core.catalog.items import parse_item
from building_damage.core.catalog.search import search_catalogs
from catalog_server import create_item
from locations import DATA, needs_shared
from rasterio.warp import transform_bounds

pytestmark = needs_shared


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vantor-item-gezani", ("B140001100103610", "2026-02-15", 0.48, 12, "post")),
        ("maxar-item-los-angeles", ("103001010A705C00", "2024-12-14", 0.58, 0, None)),
        ("oam-item", ("59e62b903d6412ef7220a02f", "2016-05-01", None, None, None)),
        ("noaa-item-nashville", ("20200307aC0853900w361030", "2020-03-07", None, None, None)),
    ],
)
def test_recorded_items_parse(server, name, expected):
    document = json.loads((DATA / "stac" / f"{name}.json").read_text())
    item = parse_item(document, server.url, "Example", {})
    date = item.acquired.date().isoformat()
    assert (item.acquisition_id, date, item.resolution_m, item.cloud_percent, item.declared_phase) == expected
    assert item.image_url.endswith(".tif") and "@" not in repr(item)


def test_joplin_served_as_a_catalog_has_the_pixels_of_the_local_files(server, client):
    items, paths = [], []
    for phase, date in (("pre", "2009-08-01"), ("post", "2011-05-24")):
        for path in sorted((DATA / "joplin" / phase).glob("*.tif"))[:2]:
            with rasterio.open(path) as dataset:
                outline = shapely.box(*transform_bounds(dataset.crs, "EPSG:4326", *dataset.bounds))
            items.append(create_item(f"{phase}-{path.stem}", date, outline, catalog_id=phase))
            server.routes[f"/{phase}-{path.stem}.tif"] = path.read_bytes()
            paths.append(path)
    server.add_vantor_event("Joplin", items, "2011-05-22")
    aoi = shapely.union_all([shapely.box(*item["bbox"]) for item in items])
    imagery = fetch_best_imagery(client, search_catalogs(client, "joplin", aoi, catalogs=["vantor"]), aoi)
    for extract, path in zip(imagery.pre + imagery.post, paths, strict=True):
        with rasterio.open(extract.path) as cached, rasterio.open(path) as local:
            assert (cached.crs, cached.transform) == (local.crs, local.transform)
            assert np.array_equal(cached.read(), local.read())
            assert np.array_equal(cached.dataset_mask(), local.dataset_mask())
