from pathlib import Path

import numpy as np
import pytest
import rasterio
from building_damage.core.catalog.errors import LimitError, ServiceError
from building_damage.core.catalog.imagery import fetch_best_imagery, fetch_newest_imagery
from building_damage.core.catalog.search import search_catalogs
from building_damage.core.catalog.settings import Limits
from building_damage.core.errors import InputError
from building_damage.core.protocol.messages import Note, Progress
from catalog_server import NORTH, WEST, create_box, create_cog, create_item, create_pixels
from rasterio.io import MemoryFile

AOI = create_box(170, 170, 280, 280)  # With the margin, 3 × 3 blocks of 64 m.
PIXELS = create_pixels()


def fetch_imagery(client, **options):
    return fetch_best_imagery(
        client, search_catalogs(client, "fire", AOI, catalogs=["vantor"]), AOI, **options
    )


def read_extract(extract, pixel_m=0.5):
    """Return the pixels, the mask, and the slices of the source that they should equal."""
    with rasterio.open(extract.path) as dataset:
        row, column = (
            round((NORTH - dataset.bounds.top) / pixel_m),
            round((dataset.bounds.left - WEST) / pixel_m),
        )
        slices = np.s_[..., row : row + dataset.height, column : column + dataset.width]
        return dataset.read(), dataset.dataset_mask() > 0, slices


@pytest.fixture
def post_item(server):
    item = create_item("post", "2025-01-09")
    server.add_vantor_event("Fire", [item])
    server.routes["/post.tif"] = create_cog(PIXELS)
    return item


@pytest.mark.parametrize(
    "options", [{}, {"compress": "jpeg"}, {"driver": "GTiff", "interleave": "band"}, {"bigtiff": "yes"}]
)
def test_window_equals_source_with_mask_and_provenance(server, client, post_item, options):
    valid = np.ones((1024, 1024), bool)
    valid[400:450, 380:] = False
    server.routes["/post.tif"] = create_cog(PIXELS, valid, **options)
    [extract] = fetch_imagery(client).post
    pixels, mask, slices = read_extract(extract)
    with MemoryFile(server.routes["/post.tif"]) as file, file.open() as source:
        assert np.array_equal(pixels, source.read()[slices])
    assert np.array_equal(mask, valid[slices])
    assert mask.shape == ((352, 352) if "interleave" in options else (384, 384))
    with rasterio.open(extract.path) as dataset:
        tags = dataset.tags()
    assert (tags["ACQUISITIONDATETIME"][:10], tags["CREDIT"], tags["LICENCE"]) == (
        "2025-01-09",
        "Vantor Open Data",
        "CC-BY-NC-4.0",
    )


def test_only_aoi_blocks_are_downloaded_after_announcing_their_size(server, client, post_item, messages):
    fetch_imagery(client)
    block_bytes = 9 * 128 * 128 * 3
    assert block_bytes < sum(server.response_sizes) < block_bytes + 40_000
    index = messages.index(Note("Downloading 0.4 MB from Vantor Open Data."))
    assert Progress("Downloading from Vantor Open Data", 1) in messages[index:]
    assert "best of 1" in messages[index - 1].text


def test_fine_imagery_is_read_from_an_overview(server, client, post_item):
    server.routes["/post.tif"] = create_cog(PIXELS[:, :512, :512].repeat(4, 1).repeat(4, 2), pixel_m=0.125)
    pixels, _, slices = read_extract(fetch_imagery(client).post[0], 0.25)
    assert np.array_equal(pixels, PIXELS[:, :512, :512].repeat(2, 1).repeat(2, 2)[slices])


def test_cloud_mask_hides_cloud_and_keeps_clear_and_shadow(server, client, post_item):
    classes = np.ones((1, 256, 256), np.uint8)
    classes[:, 100:110], classes[:, 120:130] = 2, 3
    post_item["assets"]["cloud-mask-raster"] = {"href": "/clouds.tif"}
    server.routes["/clouds.tif"] = create_cog(classes, pixel_m=2)
    _, mask, slices = read_extract(fetch_imagery(client).post[0])
    assert np.array_equal(mask, (classes[0] != 2).repeat(4, 0).repeat(4, 1)[slices])


def test_missing_asset_is_replaced_and_second_run_works_offline(server, create_client):
    dates = {"pre": "2024-12-01", "missing": "2025-01-08", "post": "2025-01-20"}
    server.add_vantor_event("Fire", [create_item(name, date) for name, date in dates.items()])
    server.routes["/pre.tif"] = server.routes["/post.tif"] = create_cog(PIXELS)
    client = create_client()
    imagery = fetch_imagery(client)
    assert [choice.acquisition.id for choice in imagery.choices] == ["pre", "post"]
    assert "missing.tif" in client.warnings[0]
    server.is_offline = True
    assert fetch_imagery(create_client(document_max_age_s=0)) == imagery


def test_user_selection_and_newest(server, client):
    server.add_vantor_event("Fire", [create_item("first", "2025-01-08"), create_item("last", "2025-02-20")])
    server.routes["/last.tif"] = create_cog(PIXELS)
    chosen = fetch_imagery(client, acquisition_ids=["last"])
    search = search_catalogs(client, "fire", AOI, catalogs=["vantor"])
    assert fetch_newest_imagery(client, search, AOI).post == chosen.post
    assert chosen.post[0].date.startswith("2025-02-20")


def test_imagery_from_the_event_day_is_not_assumed_to_be_post_event(server, client):
    server.add_vantor_event("Fire", [create_item("a", "2025-01-07")])
    with pytest.raises(InputError, match="phase of 1 is unknown"):
        fetch_imagery(client)


def test_interrupted_download_resumes(server, create_client, post_item, monkeypatch):
    monkeypatch.setattr("building_damage.core.catalog.remote_file.DOWNLOAD_THREAD_COUNT", 1)
    server.faults["/post.tif"] = [None, None, None, "truncate", "drop", 503]
    with pytest.raises(ServiceError, match="Vantor"):
        fetch_imagery(create_client())
    server.requests.clear()
    pixels, _, slices = read_extract(fetch_imagery(create_client()).post[0])
    assert np.array_equal(pixels, PIXELS[slices])
    assert len(server.requests) == 2  # The header, and the last of the three rows of blocks.


@pytest.mark.parametrize("defect", ["truncated", "corrupt", "html", "vrt", "ignore-range"])
def test_invalid_image_is_an_error_and_is_not_cached(server, client, post_item, tmp_path, defect):
    content = create_cog(PIXELS, compress="deflate", level=1)
    (tmp_path / "local.tif").write_bytes(content)
    rasterio.shutil.copy(tmp_path / "local.tif", tmp_path / "other.vrt", driver="VRT")
    vrt = (tmp_path / "other.vrt").read_text().replace('"1">local.tif', f'"0">{tmp_path / "local.tif"}')
    server.routes["/post.tif"] = {
        "truncated": content[: len(content) // 3],
        "corrupt": content[:40_000].ljust(len(content), b"\xff"),
        "html": b"<html>Sign in</html>",
        "vrt": vrt.encode(),
    }.get(defect, content)
    server.faults["/post.tif"] = [defect]
    with pytest.raises(ServiceError, match="Vantor Open Data"):
        fetch_imagery(client)
    assert not [path for path in Path(client.cache.directory).glob("*/*") if path.name != "response"]


def test_download_limit_is_checked_before_downloading(server, create_client, post_item):
    with pytest.raises(LimitError, match=r"0\.4 MB"):
        fetch_imagery(create_client(limits=Limits(download_bytes=100_000)))
    assert sum(server.response_sizes) < 40_000


def test_blocks_between_the_parts_of_an_aoi_are_masked_and_not_downloaded(server, client, post_item):
    aoi = create_box(40, 40, 80, 80) | create_box(430, 430, 470, 470)
    search = search_catalogs(client, "fire", aoi, catalogs=["vantor"])
    pixels, mask, slices = read_extract(fetch_best_imagery(client, search, aoi).post[0])
    assert mask[:200, :200].all() and mask[-200:, -200:].all()
    assert not mask[:768, 256:].any()
    assert np.array_equal(pixels[:, mask], PIXELS[slices][:, mask])
    assert sum(server.response_sizes) < 8 * 128 * 128 * 3 + 40_000


def test_cache_limit_is_checked_against_the_decompressed_size(server, create_client, post_item):
    server.routes["/post.tif"] = create_cog(np.ones_like(PIXELS), compress="deflate")
    with pytest.raises(LimitError, match="BDA_DOWNLOAD_CACHE_GB"):
        fetch_imagery(create_client(cache_bytes=100_000))
