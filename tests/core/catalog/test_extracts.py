import io
import zipfile
from urllib.parse import parse_qs

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import rasterio
import shapely
from building_damage.core.catalog.errors import ServiceError
from building_damage.core.catalog.footprints import fetch_footprints
from building_damage.core.catalog.population import fetch_population
from building_damage.core.errors import InputError
from catalog_server import create_catalog, create_cog
from pyproj import Transformer

AOI = shapely.box(10.05, 0, 10.35, 1)


def encode_parquet(rows, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer, **options)
    return buffer.getvalue()


def create_bbox(*bounds):
    return dict(zip(("xmin", "ymin", "xmax", "ymax"), bounds))


def read_buildings(extract):
    _, _, geometries, [ids] = pyogrio.raw.read(extract.path)
    return dict(zip(ids, shapely.from_wkb(geometries)))


@pytest.fixture
def overture_path(server):
    releases = "2025-01-22.0", "2024-12-18.0"
    links = [("child", f"./{release}/catalog.json") for release in releases]
    server.routes["/overture/catalog.json"] = create_catalog("Overture", links, latest=releases[0])
    boxes = [shapely.box(index / 10, 0.1, index / 10 + 0.01, 0.2).segmentize(0.002) for index in range(1000)]
    rows = [
        {"id": str(i), "geometry": box.wkb, "bbox": create_bbox(*box.bounds)} for i, box in enumerate(boxes)
    ]
    content = encode_parquet(
        rows, row_group_size=50, compression="none", write_statistics=[f"bbox.{n}" for n in rows[0]["bbox"]]
    )
    for release in releases:
        files = [
            ("buildings/type=building/a", 0),
            ("buildings/type=building/b", 120),
            ("places/type=place/a", 0),
        ]
        index = [
            {
                "collection": None,
                "bbox": create_bbox(west, 0, west + 100, 1),
                "assets": {
                    "aws": {"alternate": {"s3": {"href": f"s3://bucket/release/{release}/theme={name}"}}}
                },
            }
            for name, west in files
        ]
        server.routes[f"/overture/{release}/collections.parquet"] = encode_parquet(index)
        path = f"/overture_data/release/{release}/theme=buildings/type=building/a"
        server.routes[path] = content
    return path


def test_overture_reads_intersecting_row_groups_of_pre_event_release(server, create_client, overture_path):
    client = create_client()
    extract = fetch_footprints(client, "overture", AOI, "2025-01-07")
    assert list(read_buildings(extract)) == ["101", "102", "103"]
    metadata = pyogrio.read_info(extract.path)["layer_metadata"]
    assert (metadata["RELEASE"], metadata["LICENCE"]) == ("2024-12-18.0", "ODbL-1.0")
    assert "Overture" in metadata["CREDIT"] and not client.warnings
    assert sum(server.response_sizes) < len(server.routes[overture_path]) / 8
    server.is_offline = True
    assert fetch_footprints(create_client(document_max_age_s=0), "overture", AOI, "2025-01-07") == extract


def test_overture_warns_of_a_post_event_release(client, overture_path):
    assert fetch_footprints(client, "overture", AOI, "2020-01-01").release == "2024-12-18.0"
    assert "omit destroyed buildings" in client.warnings[0]


@pytest.mark.parametrize("defect", ["truncated", "outage"])
def test_overture_failure_is_an_error(server, client, overture_path, defect):
    if defect == "truncated":
        server.routes[overture_path] = server.routes[overture_path][:-100]
    else:
        server.faults[overture_path] = [None, 503, 503, 503]
    with pytest.raises(ServiceError, match="Overture"):
        fetch_footprints(client, "overture", AOI, "2025-01-07")


def create_way(*points):
    return {"type": "way", "id": 1, "geometry": [{"lon": x, "lat": y} for x, y in points]}


def test_osm_assembles_ways_and_relations_from_before_the_event(server, client):
    members = [
        create_way((10, 0), (14, 0), (14, 4)),
        create_way((14, 4), (10, 4), (10, 0)),
        create_way((11, 1), (12, 1), (12, 2), (11, 2), (11, 1)),
    ]
    elements = [
        create_way((10, 0), (11, 0), (11, 1), (10, 0)),
        {"type": "relation", "id": 2, "members": members},
        {**create_way((10, 0), (11, 1)), "id": 3},
    ]
    server.routes["/overpass"], server.faults["/overpass"] = {"elements": elements}, [429, 504]
    buildings = read_buildings(fetch_footprints(client, "osm", AOI, "2025-01-07"))
    assert {name: geometry.area for name, geometry in buildings.items()} == {"way/1": 0.5, "relation/2": 15}
    [query] = parse_qs(server.requests[-1].body.decode())["data"]
    assert '[date:"2025-01-06T00:00:00Z"]' in query and "(0.0000000,10.0500000,1.0000000,10.3500000)" in query


@pytest.mark.parametrize(
    ("members", "expected"), [({"remark": "Timed out."}, "truncated"), ({}, "no buildings")]
)
def test_osm_remark_or_empty_response_is_an_error(server, client, members, expected):
    server.routes["/overpass"] = {"elements": [], **members}
    with pytest.raises(InputError, match=f"Overpass.*{expected}"):
        fetch_footprints(client, "osm", AOI, "2025-01-07")


def test_population_copies_cells_across_tiles(server, create_client):
    name = "GHS_POP_E2025_GLOBE_R2023A_54009_100"
    to_degrees = Transformer.from_crs("ESRI:54009", "EPSG:4326", always_xy=True).transform
    aoi = shapely.transform(
        shapely.box(958_850, 4_500_050, 959_250, 4_500_150), to_degrees, interleaved=False
    )
    with pytest.raises(ServiceError, match="GHSL"):
        fetch_population(create_client(), aoi)
    for column, west in ((19, 958_000), (20, 959_000)):  # The tiles' boundary is at x = 959,000 m.
        cells = np.tile(np.arange(10.0) + column * 100, (1, 10, 1))
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            transform = rasterio.Affine(100, 0, west, 0, -100, 4_501_000)
            archive.writestr("tile.tif", create_cog(cells, crs="ESRI:54009", transform=transform))
        server.routes[f"/ghsl/{name}/V1-0/tiles/{name}_V1_0_R5_C{column}.zip"] = buffer.getvalue()
    with rasterio.open(fetch_population(create_client(), aoi).path) as dataset:
        assert dataset.read(1).tolist() == [[1908, 1909, 2000, 2001, 2002]] * 2
        assert tuple(dataset.bounds) == (958_800, 4_500_000, 959_300, 4_500_200)
