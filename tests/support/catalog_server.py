"""A loopback HTTP server, and builders of catalog documents and COGs in the providers' forms."""

import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass, fields
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import numpy as np
import rasterio.shutil
import shapely
from building_damage.core.catalog.settings import Endpoints, Settings
from pyproj import Transformer
from rasterio import Affine
from rasterio.io import MemoryFile

UTM = "EPSG:32611"
WEST, NORTH = 346_000, 3_799_000  # Inside Maxar's tile 11/031311102001.
TO_DEGREES = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True).transform


@dataclass
class Received:
    path: str
    query: dict
    headers: dict
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(path, dict(parse_qsl(query)), dict(self.headers), body)
        server.requests.append(request)
        time.sleep(server.latency_s)
        fault = server.faults[path].pop(0) if server.faults.get(path) else None
        if server.is_offline or fault == "drop":
            self.close_connection = True
            return
        content = fault if isinstance(fault, int) else server.routes.get(path, server.default_route)
        content = content(request) if callable(content) else content
        status, headers = 200, {}
        if isinstance(content, int):
            status, content = content, b""
        elif isinstance(content, str):
            status, headers, content = 302, {"Location": content}, b""
        elif not isinstance(content, bytes):
            content = json.dumps(content).encode()
        match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if match and status == 200 and fault != "ignore-range":
            start, stop = int(match[1]), min(int(match[2]) + 1, len(content))
            status, headers = 206, {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}
            content = content[start:stop]
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if fault == "truncate":
            content, self.close_connection = content[: len(content) // 2], True
        server.response_sizes.append(len(content))
        with contextlib.suppress(OSError):
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class CatalogServer(ThreadingHTTPServer):
    """A route is bytes, JSON data, a status, a redirect's URL, or a function that returns one of these."""

    request_queue_size = 128

    def __init__(self, latency_s=0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes, self.faults, self.requests, self.response_sizes = {}, {}, [], []
        self.default_route, self.is_offline, self.latency_s = 404, False, latency_s

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass

    def create_settings(self, cache_directory):
        """Point every endpoint at this server."""
        urls = {field.name: f"{self.url}/{field.name}" for field in fields(Endpoints)}
        urls |= {name: f"{urls[name]}/catalog.json" for name in ("vantor", "maxar", "overture")}
        return Settings(cache_directory, endpoints=Endpoints(**urls), retry_delays_s=(0, 0))

    def add_vantor_event(self, name, items, event_date="2025-01-07T00:00:00:00Z"):
        """Item links repeat, the date is malformed, and the children pre.json and post.json are absent."""
        base = f"/vantor/{name}"
        catalog = self.routes.setdefault("/vantor/catalog.json", create_catalog("vantor-opendata"))
        catalog["links"].append({"rel": "child", "href": f"{self.url}{base}/collection.json"})
        links = [("item", f"{self.url}{base}/{item['id']}.json") for item in items * 2]
        links += [("child", f"{self.url}{base}/{phase}.json") for phase in ("pre", "post")]
        collection = create_catalog(name, links, type="Collection", **{"odp:event_date": event_date})
        self.routes[f"{base}/collection.json"] = collection
        self.routes |= {f"{base}/{item['id']}.json": item for item in items}


def create_catalog(name, links=(), **members):
    links = [{"rel": relation, "href": href} for relation, href in links]
    return {
        "type": "Catalog",
        "stac_version": "1.0.0",
        "id": name,
        "description": "",
        "links": links,
        **members,
    }


def create_box(left, top, right, bottom):
    """Return an EPSG:4326 polygon from metres east and south of (WEST, NORTH)."""
    box = shapely.box(WEST + left, NORTH - bottom, WEST + right, NORTH - top)
    return shapely.transform(box, TO_DEGREES, interleaved=False)


def create_item(name, date, geometry=None, href=None, **properties):
    geometry = geometry or create_box(0, 0, 512, 512)
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "bbox": geometry.bounds,
        "geometry": shapely.geometry.mapping(geometry),
        "properties": {
            "datetime": date and f"{date}T18:00:00Z",
            **{key.replace("__", ":"): value for key, value in properties.items()},
        },
        "assets": {"visual": {"href": href or f"/{name}.tif", "roles": ["thumbnail"]}},
        "links": [{"rel": "root", "href": "../missing.json"}],
    }


def create_pixels(side=1024, seed=0):
    return np.random.default_rng(seed).integers(1, 255, (3, side, side), np.uint8)


def create_cog(pixels, valid=None, pixel_m=0.5, crs=UTM, transform=None, driver="COG", **options):
    count, height, width = pixels.shape
    transform = transform or Affine(pixel_m, 0, WEST, 0, -pixel_m, NORTH)
    profile = {"count": count, "height": height, "width": width, "crs": crs, "transform": transform}
    options = (
        {"blocksize": 128, "compress": "none", "resampling": "nearest", **options}
        if driver == "COG"
        else options
    )
    with MemoryFile() as source, MemoryFile() as target:
        with source.open(driver="GTiff", dtype=pixels.dtype, **profile) as dataset:
            dataset.write(pixels)
            if valid is not None:
                dataset.write_mask(valid)
        rasterio.shutil.copy(source.name, target.name, driver=driver, **options)
        return target.read()
