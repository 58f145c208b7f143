"""One generated tile, saved in the layout of each public data set."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from building_damage.core.datasets import ebd_download, tile_cache
from building_damage.core.datasets.discovery import find_tiles
from building_damage.core.datasets.reader import read_tile
from building_damage.core.demo.synthetic import TRANSFORM
from building_damage.core.inference.model_loader import read_model
from building_damage.core.vector.projection import apply_affine
from files import assert_cli_rejects, assert_cli_succeeds, read_truth, resave_raster
from locations import DATA, needs_shared
from PIL import Image
from rasterio.features import rasterize

SUBTYPES = {
    "no_damage": "no-damage",
    "minor": "minor-damage",
    "major": "major-damage",
    "destroyed": "destroyed",
}


@pytest.fixture(scope="module")
def tile(scene):
    footprints, truth = read_truth(scene)
    codes = [list(SUBTYPES).index(grade) + 1 for grade in truth]
    images = {}
    for date in ("pre", "post"):
        with rasterio.open(getattr(scene, date)) as file:
            images[date] = file.read().transpose(1, 2, 0)
    mask = rasterize(zip(footprints, codes), (480, 480), transform=TRANSFORM, dtype=np.uint8)
    return SimpleNamespace(
        images=images, mask=mask, footprints=apply_affine(footprints, ~TRANSFORM), truth=truth, scene=scene
    )


def crop_tile(tile, size_px):
    images = {date: image[:size_px, :size_px] for date, image in tile.images.items()}
    return SimpleNamespace(images=images, mask=tile.mask[:size_px, :size_px])


def save_tile(tile, root, name, label_directory="masks"):
    for directory in ("images", label_directory):
        (root / directory).mkdir(parents=True, exist_ok=True)
    for date, image in tile.images.items():
        Image.fromarray(image).save(root / "images" / f"{name}_{date}_disaster.png", compress_level=1)
        mask = tile.mask if date == "post" else (tile.mask > 0).astype(np.uint8)
        if label_directory == "labels":
            features = [
                {
                    "wkt": footprint.wkt,
                    "properties": {
                        "feature_type": "building",
                        **({"subtype": SUBTYPES[grade]} if date == "post" else {}),
                    },
                }
                for footprint, grade in zip(tile.footprints, tile.truth)
            ]
            (root / label_directory / f"{name}_{date}_disaster.json").write_text(
                json.dumps({"features": {"lng_lat": [], "xy": features}})
            )
        else:
            Image.fromarray(mask).save(
                root
                / label_directory
                / f"{name}_{date}_disaster{'_target' if label_directory == 'targets' else ''}.png"
            )


@pytest.mark.parametrize(
    ("directory", "name", "label_directory", "event"),
    [
        ("HURRICANE-IAN", "HURRICANE-IAN_000042", "masks", "HURRICANE-IAN"),
        ("train", "made-up-fire_00000007", "labels", "made-up-fire"),
        ("test", "made-up-fire_00000007", "targets", "made-up-fire"),
        ("PRJ-3563/data", "AOI1-tile_1-3", "masks", "hurricane-ida-bd"),
    ],
)
def test_each_layout_gives_same_tile(tile, tmp_path, directory, name, label_directory, event):
    save_tile(tile, tmp_path / directory, name, label_directory)
    (files,) = find_tiles(tmp_path)
    actual = read_tile(files)
    assert (files.event, actual.pixel_m, actual.pre.shape) == (event, 0.5, (480, 480, 3))
    assert np.array_equal(actual.codes, tile.mask)
    assert len(np.unique(actual.buildings)) - 1 == len(tile.footprints)


def test_xbd_int16_geographic_geotiff_matches_png(tile, tmp_path):
    save_tile(tile, tmp_path, "made-up_00000001", "labels")
    expected = read_tile(*find_tiles(tmp_path))
    for date in tile.images:
        path = tmp_path / "images" / f"made-up_00000001_{date}_disaster.tif"
        resave_raster(
            getattr(tile.scene, date),
            path,
            lambda bands: bands.astype(np.int16),
            crs="EPSG:4326",
            transform=rasterio.Affine.scale(4e-6, -4e-6),
        )
    actual = read_tile(*find_tiles(tmp_path))
    assert (actual.files.post.suffix, actual.pixel_m) == (".tif", 0.5)
    assert np.array_equal(actual.post, expected.post)


def test_strata_npz_trains_and_validates_on_held_out_event(tile, tiny, tmp_path):
    class_mask = np.array([0, 1, 1, 2, 3], np.uint8)[tile.mask]
    for event, top in (("STORM-A", 0), ("STORM-B", 200)):
        window = np.s_[top : top + 256, :256]
        np.savez(
            tmp_path / f"{event}_000001_{top}_0.npz",
            image=tile.images["post"][window],
            damage_mask=class_mask[window],
            building_mask=class_mask[window].clip(0, 1),
        )
    assert np.array_equal(
        read_tile(find_tiles(tmp_path)[0]).codes, np.array([0, 7, 7, 3, 4])[tile.mask[:256, :256]]
    )
    output = assert_cli_succeeds(
        "train",
        tmp_path,
        "--model",
        tiny,
        "--steps",
        2,
        "--hold-out",
        "storm-b",
        "--out",
        tmp_path / "m.safetensors",
    )
    assert "STORM-B, post-event only: buildings" in output


@needs_shared
def test_sar_patches_are_rejected_for_optical_model(tiny, tmp_path):
    assert "radar" in assert_cli_rejects(
        "train", DATA / "quickquake", "--model", tiny, "--out", tmp_path / "m.safetensors"
    )


def test_pools_cover_data_set_larger_than_memory_limit(tile, tmp_path, monkeypatch):
    tile = crop_tile(tile, 96)
    for event, count in (("LARGE", 12), ("SMALL", 1)):
        for index in range(count):
            save_tile(tile, tmp_path / event, f"{event}_{index:06}")
    monkeypatch.setattr(tile_cache, "POOL_BYTES", 4 * 11 * 96**2)
    tile_names = set()
    for tiles, _ in islice(
        tile_cache.TileCache(find_tiles(tmp_path)).iterate_pools(np.random.default_rng(0)), 20
    ):
        assert len(tiles) == 4
        tile_names |= {pooled_tile.files.name for pooled_tile in tiles}
    assert len(tile_names) == 13


@pytest.fixture
def figshare(tile, tmp_path, monkeypatch):
    """A mock Figshare server, which truncates its first response for each archive."""
    archives, tile = {}, crop_tile(tile, 256)
    for event in ("HURRICANE-IAN", "TONGA-VOLCANO"):
        save_tile(tile, tmp_path / "source" / event, f"{event}_000001")
        archives[f"{event}.zip"] = Path(
            shutil.make_archive(tmp_path / event, "zip", tmp_path / "source", event)
        ).read_bytes()
    digests = {name: hashlib.md5(content).hexdigest() for name, content in archives.items()}
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start, name = int(self.headers.get("Range", "bytes=0-")[6:-1]), self.path[1:]
            file_records = [
                {
                    "name": file_name,
                    "size": len(content),
                    "computed_md5": digests[file_name],
                    "download_url": f"{ebd_download.API_URL}/{file_name}",
                }
                for file_name, content in archives.items()
            ]
            body = (
                json.dumps({"files": file_records}).encode()
                if name == "articles/25285009/versions/2"
                else archives[name][start:]
            )
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            is_truncated = name in archives and name not in dict(requests)
            requests.append((name, start))
            self.wfile.write(body[: len(body) // 2] if is_truncated else body)

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(ebd_download, "API_URL", f"http://127.0.0.1:{server.server_port}")
    yield SimpleNamespace(requests=requests, digests=digests)
    server.shutdown()


def test_ebd_download_resumes_and_verifies_checksum(figshare, tiny, tmp_path, monkeypatch):
    model = tmp_path / "ebd.safetensors"
    arguments = (
        "train",
        "ebd",
        "--download-to",
        tmp_path / "ebd",
        "--model",
        tiny,
        "--steps",
        1,
        "--out",
        model,
        "--overwrite",
    )
    monkeypatch.setattr(ebd_download, "RETRY_COUNT", 0)
    assert "It has: HURRICANE-IAN, TONGA-VOLCANO" in assert_cli_rejects(*arguments, "--event", "ian")
    assert "again to resume" in " ".join(assert_cli_rejects(*arguments, "--event", "hurricane-ian").split())
    assert_cli_succeeds(*arguments, "--event", "hurricane-ian")
    assert [start > 0 for name, start in figshare.requests if name.endswith(".zip")] == [False, True]

    monkeypatch.setattr(ebd_download, "RETRY_COUNT", 1)
    valid_digest, figshare.digests["TONGA-VOLCANO.zip"] = figshare.digests["TONGA-VOLCANO.zip"], "0" * 32
    assert "checksum mismatch" in assert_cli_rejects(*arguments)
    figshare.digests["TONGA-VOLCANO.zip"] = valid_digest
    assert "TONGA-VOLCANO, both dates" in assert_cli_succeeds(*arguments)
    assert read_model(str(model)).description.sources == ["HURRICANE-IAN"]
    assert sorted(path.name for path in (tmp_path / "ebd").iterdir()) == ["HURRICANE-IAN", "TONGA-VOLCANO"]
