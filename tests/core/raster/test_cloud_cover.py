"""Opaque cloud, cloud masks, and the analysed area."""

import numpy as np
import pytest
import shapely
from affine import Affine
from building_damage.core.pipeline.assess import run_assessment
from building_damage.core.protocol.messages import Note, Progress
from building_damage.core.protocol.options import AssessOptions
from building_damage.core.raster.cloud_mask import CloudMask
from building_damage.core.raster.coverage import CoverageCollector, trace_hidden
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import Area, plan_area
from building_damage.core.raster.tiling import plan_tiles
from building_damage.core.results.tables import read_areas
from files import CRS, LEFT, TOP, add_haze, assess_scene, read_truth, resave_raster, warp_raster, write_layer
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS as ProjCRS

SIZE_PX = 480
COLUMNS = np.broadcast_to(np.arange(SIZE_PX), (SIZE_PX, SIZE_PX))
CLOUD = np.random.default_rng(0).normal(238, 6, (3, SIZE_PX, SIZE_PX))


@pytest.fixture(scope="module")
def area(scene):
    return plan_area([], open_rasters(str(scene.post)), 0.5)


@pytest.mark.parametrize("covered_px", [240, 420, 480])
def test_opaque_cloud_on_a_hazy_image_hides_its_buildings(scene, out, covered_px):
    post = resave_raster(
        scene.post,
        out.with_name("a.tif"),
        lambda x: add_haze(add_haze(x, 0.6, 200), covered_px > COLUMNS, CLOUD),
    )
    result = assess_scene(out, pre=scene.pre, post=post, footprints=scene.truth, accept_pair=covered_px < 480)
    west_px, _, east_px, _ = (shapely.bounds(result.shapes).T - LEFT) * 2
    assert set(result["reason"][east_px < covered_px]) == {"cloud"}
    assert (result["grade"] != "not_assessed")[west_px > covered_px + 10].all()


@pytest.mark.parametrize("has_pre", [True, False])
def test_an_image_wholly_under_exactly_grey_cloud_is_not_assessed(scene, out, has_pre):
    post = resave_raster(scene.post, out.with_name("a.tif"), lambda bands: add_haze(bands, 1, CLOUD[0]))
    footprints = write_layer(out.with_name("f.gpkg"), read_truth(scene)[0][:4])
    inputs = {"pre": scene.pre} if has_pre else {}
    result = assess_scene(out, **inputs, post=post, footprints=footprints)
    assert set(zip(result["grade"], result["reason"])) == {("not_assessed", "cloud")}


@pytest.mark.parametrize(("date", "footprint_count"), [("pre", 0), ("post", 2)])
def test_cloud_and_no_data_are_not_analysed_where_no_building_is_known(scene, out, date, footprint_count):
    def add_cloud_and_nodata(bands):
        bands = add_haze(bands, COLUMNS >= 240, CLOUD)
        bands[:, 400:] = 0
        return bands

    inputs = {"pre": scene.pre, "post": scene.post}
    inputs[date] = resave_raster(inputs[date], out.with_name("a.tif"), add_cloud_and_nodata, nodata=0)
    if footprint_count:
        inputs["footprints"] = write_layer(out.with_name("f.gpkg"), read_truth(scene)[0][:footprint_count])
    assess_scene(out, **inputs)
    areas = {name: geometry.area for name, geometry in read_areas(out, ProjCRS(CRS)).items()}
    assert areas == pytest.approx({"analysed": 120 * 200, "cloud": 120 * 200, "no_data": 240 * 40}, rel=0.08)


def test_the_hidden_area_survives_resuming(scene, out):
    pre = resave_raster(
        scene.pre, out.with_name("a.tif"), lambda bands: add_haze(bands, COLUMNS.T < 240, CLOUD)
    )
    options, messages = AssessOptions(post=str(scene.post), out=str(out), pre=str(pre), accept_pair=True), []

    def interrupt_halfway(message):
        if isinstance(message, Progress) and message.stage.startswith("Assessing") and message.done >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_assessment(options, interrupt_halfway, 240)
    run_assessment(options, messages.append, 240)
    assert any(isinstance(message, Note) and "Resuming: 2 of 4" in message.text for message in messages)
    assert read_areas(out, ProjCRS(CRS))["cloud"].area == pytest.approx(240 * 120, rel=0.08)


@given(st.integers(5, 100), st.integers(5, 100), st.integers(64, 480))
def test_coverage_partitions_the_aoi_whatever_the_tiles(area, cloud_cells, missing_cells, core_px):
    aoi = shapely.box(0, 0, SIZE_PX + 100, SIZE_PX)
    collector = CoverageCollector(Area(area.grid, area.overlap, area.search_region, aoi))
    footprints = shapely.STRtree([shapely.box(30, 30, 200, 150), shapely.box(400, 400, 420, 420)])
    tiles = collector.add_scan_tiles(list(plan_tiles(area.grid, footprints, core_px)))
    cloud, has_data = 4 * cloud_cells > COLUMNS, 4 * missing_cells <= COLUMNS.T
    tile_results = [
        trace_hidden(tile, cloud[tile.window.toslices()], has_data[tile.window.toslices()]) for tile in tiles
    ]
    assert list(collector.collect(zip(tiles, tile_results))) == []
    coverage, cloud_m, missing_m = collector.get_coverage(), 2 * cloud_cells, 2 * missing_cells
    assert coverage.analysed.area == pytest.approx((240 - cloud_m) * (240 - missing_m))
    assert {reason: geometry.area for reason, geometry in coverage.not_analysed.items()} == pytest.approx(
        {"cloud": cloud_m * (240 - missing_m), "no_data": 240 * missing_m, "outside": 240 * 50}
    )


@pytest.mark.parametrize(
    ("name", "quarters", "expected"),
    [
        ("10300100F4D2A100-clouds.tif", (0, 1, 2, 3), (False, False, True, True)),
        ("10300100F4D2A100-clouds.tif", (0, 1, 1, 1), (False, False, False, False)),
        ("tile-clouds.tif", (1, 1, 1, 1), (False, False, False, False)),
        ("renamed.tif", (1, 1, 2, 1), (False, False, True, False)),
        ("binary-clouds.tif", (0, 1, 1, 0), (False, True, True, False)),
        ("thick-thin-shadow.tif", (0, 1, 2, 3), (False, True, True, True)),
        ("mask.tif", (0, 255, 0, 0), (False, True, False, False)),
    ],
)
def test_a_mask_raster_is_read_by_its_classes(scene, area, tmp_path, name, quarters, expected):
    path = resave_raster(
        scene.post, tmp_path / name, lambda _: np.array(quarters, np.uint8)[COLUMNS // 120][None]
    )
    assert (CloudMask.open(str(path), area).read(area.grid) == np.array(expected)[COLUMNS // 120]).all()


def test_a_coarse_mask_raster_in_degrees_is_reprojected(scene, area, tmp_path):
    cloud = np.broadcast_to(np.arange(48) >= 24, (1, 48, 48)).astype(np.uint8)
    transform = Affine(5, 0, LEFT, 0, -5, TOP)
    coarse = resave_raster(scene.post, tmp_path / "a.tif", lambda _: cloud, transform=transform)
    mask = CloudMask.open(str(warp_raster(coarse, tmp_path / "b.tif", "EPSG:4326")), area).read(area.grid)
    assert mask[10:-10, 250:-10].all()
    assert not mask[:, :220].any()


@pytest.mark.parametrize("name", ["clouds.gpkg", "clouds.geojson", "clouds.shp"])
def test_an_empty_cloud_layer_masks_nothing(area, tmp_path, name):
    path = write_layer(tmp_path / name, np.array([], object), kind="Polygon")
    assert not CloudMask.open(str(path), area).read(area.grid).any()
