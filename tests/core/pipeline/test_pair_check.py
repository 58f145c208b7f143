"""Swapped dates, large offsets and images of different areas."""

import numpy as np
import pytest
import rasterio
import shapely
from building_damage.core.errors import InputError
from building_damage.core.pipeline.pair_check import check_pair
from building_damage.core.pipeline.tile_processor import TileProcessor
from building_damage.core.protocol.options import MethodOptions
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.raster.mosaic import Mosaic
from building_damage.core.registration.estimation import preprocess_scene
from files import assert_cli_rejects, assert_cli_succeeds, read_truth, resave_raster
from locations import DATA, needs_shared

JOPLIN = "labelled/joplin-tornado/images/joplin-tornado_000"
IDA = "labelled/hurricane-ida/images/hurricane-ida_5-4"
FLOOD = "validation/harvey-flood/images/harvey-flood_00"
UNCHANGED = "validation/california-unchanged/images/santa-monica_0"


@pytest.fixture(scope="module")
def processor():
    return TileProcessor(MethodOptions(device="cpu"))


@pytest.fixture
def preprocess_pair(scene, tmp_path):
    """Georeference two arrays at the generated scene's origin, and preprocess them."""

    def preprocess_arrays(pre_bands, post_bands, footprints=None):
        pre = open_rasters(str(resave_raster(scene.pre, tmp_path / "pre.tif", lambda _: pre_bands)))
        post = open_rasters(str(resave_raster(scene.pre, tmp_path / "post.tif", lambda _: post_bands)))
        area = plan_area(pre, post, 0.5)
        index = None if footprints is None else shapely.STRtree(area.grid.to_pixels(footprints))
        mosaics = Mosaic(pre, area.grid.crs), Mosaic(post, area.grid.crs)
        return preprocess_scene(*mosaics, area, index, lambda _: None), area.grid

    return preprocess_arrays


def read_bands(path):
    with rasterio.open(path) as file:
        return file.read()


def read_window(name, date, row=0, column=0):
    return read_bands(DATA / f"{name}_{date}_disaster.tif")[:, row : row + 448, column : column + 448]


@pytest.mark.parametrize("footprints_date", ["pre", "post"])
def test_a_30_m_offset_is_found_among_rows_of_similar_houses(scene, preprocess_pair, footprints_date):
    footprints = read_truth(scene)[0]
    if footprints_date == "pre":
        footprints = shapely.transform(footprints, lambda points: points - (30, 0))
    scenes, _ = preprocess_pair(
        read_bands(scene.pre)[..., 60:], read_bands(scene.post)[..., :-60], footprints
    )
    assert scenes.date_offset.mean == pytest.approx((30, 0), abs=0.5)
    assert scenes.footprint_offset.mean == pytest.approx((30 * (footprints_date == "pre"), 0), abs=1)


@needs_shared
@pytest.mark.parametrize(("east_m", "north_m"), [(-56, -94), (100, 0)])
def test_offsets_of_up_to_100_m_are_found_in_joplin(preprocess_pair, east_m, north_m):
    pre = read_window(JOPLIN, "pre", 200 - 2 * north_m, 512 + 2 * east_m)
    scenes, _ = preprocess_pair(pre, read_window(JOPLIN, "post", 200, 512))
    assert scenes.date_offset.mean == pytest.approx((east_m, north_m), abs=2)


def test_swapped_dates_are_rejected_unless_the_pair_is_accepted(scene, out):
    arguments = "assess", "--pre", scene.post, "--post", scene.pre, "--out", out
    assert "swapped" in assert_cli_rejects(*arguments)
    assert not out.exists()
    assert_cli_succeeds(*arguments, "--accept-pair")


def test_new_buildings_on_empty_lots_are_accepted(scene, preprocess_pair, processor):
    town = read_bands(scene.pre)
    lots = town.copy()
    lots[:, :320] = np.random.default_rng(0).normal([[[140]], [[120]], [[95]]], 3, (3, 320, 480))
    check_pair(processor, *preprocess_pair(lots, town))


def test_a_featureless_pair_is_accepted(preprocess_pair, processor):
    pre, post = np.random.default_rng(0).normal(100, 3, (2, 3, 256, 256)).astype(np.uint8)
    check_pair(processor, *preprocess_pair(pre, post))


@needs_shared
def test_joplin_is_rejected_with_its_dates_swapped(preprocess_pair, processor):
    pair = preprocess_pair(read_window(JOPLIN, "post", 512, 512), read_window(JOPLIN, "pre", 512, 512))
    with pytest.raises(InputError, match="Swap --pre and --post"):
        check_pair(processor, *pair)


@needs_shared
@pytest.mark.parametrize("post", [(JOPLIN, "post", 0, 700), (IDA, "post")])
def test_another_district_is_rejected(preprocess_pair, processor, post):
    with pytest.raises(InputError, match="do not match"):
        check_pair(processor, *preprocess_pair(read_window(JOPLIN, "pre"), read_window(*post)))


@needs_shared
@pytest.mark.parametrize(("name", "offset"), [(JOPLIN, 900), (FLOOD, 0), (UNCHANGED, 0)])
def test_destroyed_flooded_and_unchanged_towns_are_accepted(preprocess_pair, processor, name, offset):
    check_pair(
        processor, *preprocess_pair(*(read_window(name, date, offset, offset) for date in ("pre", "post")))
    )
