"""Measure catalog search and remote assessment against a loopback server with 100 ms of latency.

    .venv/bin/python benchmarks/catalog.py [--side 1280]

The event has 8,000 items in Maxar's layout: 80 acquisitions of the same 100 tiles, so that no acquisition can
be skipped by its extent. Times exclude Python's imports. The server shares this process, and its bandwidth is
unlimited.
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import rasterio
import shapely
from building_damage.core.catalog.client import Client
from building_damage.core.catalog.imagery import fetch_best_imagery
from building_damage.core.catalog.search import search_catalogs
from building_damage.core.demo.synthetic import generate_scene
from building_damage.core.pipeline.assess import run_assessment
from building_damage.core.protocol.options import AssessOptions
from building_damage.core.vector.aoi import Aoi
from pyproj import CRS
from rasterio.io import MemoryFile

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from catalog_server import CatalogServer, create_box, create_catalog, create_cog, create_item

LATENCY_S = 0.1
BLOCK_PX = 512
WGS84 = CRS("OGC:CRS84")


def ignore_message(_: object) -> None:
    pass


def add_large_event(server: CatalogServer) -> None:
    quadkeys = {
        "".join(str((column >> bit & 1) + 2 * (row >> bit & 1)) for bit in reversed(range(12))): create_box(
            *(5000 * index - 1000 for index in (column - 2017, row - 1288, column - 2016, row - 1287))
        )
        for column, row in itertools.product(range(2012, 2022), range(1283, 1293))
    }
    names = [f"ID{index}" for index in range(80)]
    server.routes["/maxar/catalog.json"] = create_catalog(
        "maxar-opendata", [("child", "Large/collection.json")]
    )
    children = [("child", f"ard/acquisition_collections/{name}.json") for name in names]
    server.routes["/maxar/Large/collection.json"] = create_catalog("Large", children)
    for name in names:
        links = []
        for quadkey, geometry in quadkeys.items():
            path = f"11/{quadkey}/2025-01-09/{name}.json"
            server.routes[f"/maxar/Large/ard/{path}"] = create_item(
                path, "2025-01-09", geometry, f"{name}.tif", catalog_id=name
            )
            links.append(("item", f"../{path}"))
        server.routes[f"/maxar/Large/ard/acquisition_collections/{name}.json"] = create_catalog(name, links)


def measure_search(server: CatalogServer, directory: Path) -> None:
    add_large_event(server)
    aoi = create_box(2000, 2000, 6000, 6000)  # 4 km square, on four tiles.
    for label, target_s in (("cold", 10), ("cached", 1)):
        server.requests.clear()
        start = time.perf_counter()
        with Client(server.create_settings(directory / "cache"), ignore_message) as client:
            count = len(search_catalogs(client, "large", aoi, catalogs=["maxar"]).candidates)
        print(
            f"Search, {label}: {time.perf_counter() - start:.2f} s (target {target_s} s), "
            f"{len(server.requests)} requests, {count} acquisitions"
        )


def measure_assessment(server: CatalogServer, directory: Path, side: int) -> None:
    scene = generate_scene(directory, side)
    first, last = side // 5, side * 4 // 5  # The AOI's pixels.
    items, paths, block_bytes = [], [], 0
    for name, date, source in (("pre", "2025-01-01", scene.pre), ("post", "2025-01-09", scene.post)):
        with rasterio.open(source) as dataset:
            crs, transform = CRS(dataset.crs.to_wkt()), dataset.transform
            content = create_cog(
                dataset.read(), crs=dataset.crs, transform=transform, blocksize=BLOCK_PX, compress="jpeg"
            )
            items.append(create_item(name, date, Aoi(shapely.box(*dataset.bounds), crs).to_crs(WGS84)))
        server.routes[f"/{name}.tif"] = content
        paths.append(directory / f"{name}.tif")
        paths[-1].write_bytes(content)
        with MemoryFile(content) as file, file.open() as dataset:
            indices = range(first // BLOCK_PX, (last - 1) // BLOCK_PX + 1)
            block_bytes += sum(dataset.block_size(1, row, column) for row in indices for column in indices)
    server.add_vantor_event("Storm", items)
    aoi = Aoi(shapely.box(*transform @ (first, last), *transform @ (last, first)), crs)

    def time_assessment(name: str, pre: list[str], post: list[str]) -> float:
        start = time.perf_counter()
        totals = run_assessment(
            AssessOptions(pre=pre, post=post, out=str(directory / f"{name}.gpkg")), ignore_message, aoi=aoi
        )
        print(f"Counts, {name}: {totals.counts}")
        return time.perf_counter() - start

    local_paths = [str(paths[0])], [str(paths[1])]
    time_assessment("warm-up", *local_paths)
    local_s = time_assessment("local", *local_paths)
    server.response_sizes.clear()
    start = time.perf_counter()
    with Client(server.create_settings(directory / "cache"), ignore_message) as client:
        geometry = aoi.to_crs(WGS84)
        imagery = fetch_best_imagery(
            client, search_catalogs(client, "storm", geometry, catalogs=["vantor"]), geometry
        )
    fetch_s = time.perf_counter() - start
    remote_s = fetch_s + time_assessment(
        "remote", [e.path for e in imagery.pre], [e.path for e in imagery.post]
    )
    print(
        f"Assessment: local {local_s:.1f} s, remote {remote_s:.1f} s (search and download {fetch_s:.1f} s), "
        f"ratio {remote_s / local_s:.2f} (target 1.3)"
    )
    fetched_bytes = sum(server.response_sizes)
    print(
        f"Bytes: {fetched_bytes:,} for blocks of {block_bytes:,}, "
        f"ratio {fetched_bytes / block_bytes:.2f} (target 1.5)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1280, help="The scene's width and height in pixels.")
    side = parser.parse_args().side
    with tempfile.TemporaryDirectory() as directory, CatalogServer(LATENCY_S) as server:
        measure_search(server, Path(directory))
        measure_assessment(server, Path(directory), side)


if __name__ == "__main__":
    main()
