"""Obscured buildings are not assessed; white roofs, ash and shadow are not mistaken for cloud."""

import numpy as np
import pytest
import shapely
from building_damage.core.demo.synthetic import TRANSFORM
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.raster.mosaic import Mosaic
from files import (
    LEFT,
    TOP,
    Result,
    add_haze,
    assert_cli_succeeds,
    assess_scene,
    generate_smooth_noise,
    read_image,
    read_truth,
    resave_raster,
    write_layer,
)
from rasterio.features import rasterize

OPACITY = ((generate_smooth_noise() - 0.1) * 3).clip(0, 1)
CLOUDS = {
    "white": 225 + 12 * generate_smooth_noise(seed=1),
    "grey": 170 + 8 * generate_smooth_noise(seed=2),
    "saturated": 255,
    "grainy": np.random.default_rng(0).normal(240, 3, (480, 480)),
}


def rasterize_polygons(polygons):
    return rasterize(polygons, (480, 480), transform=TRANSFORM) > 0


def compute_covered_fractions(mask, houses):
    return np.array([mask[rasterize_polygons([house])].mean() for house in houses])


@pytest.mark.parametrize(("cloud", "date"), [*((cloud, "post") for cloud in CLOUDS), ("white", "pre")])
def test_houses_under_cloud_get_no_grade_and_the_rest_keep_theirs(scene, supplied, out, cloud, date):
    images = {"pre": scene.pre, "post": scene.post}
    images[date] = resave_raster(
        images[date], out.with_name("a.tif"), lambda x: add_haze(x, OPACITY, CLOUDS[cloud])
    )
    result = assess_scene(out, **images, footprints=scene.truth, accept_pair=cloud != "white")
    is_covered, is_clear = (
        compute_covered_fractions(mask, result.shapes) > 0.7 for mask in (OPACITY > 0.95, OPACITY < 0.1)
    )
    assert min(is_covered.sum(), is_clear.sum()) >= 10
    assert (result["grade"] == "not_assessed")[is_covered].mean() >= 0.97
    assert (result["grade"] != "not_assessed")[is_clear].all()
    assert (result.damaged == supplied.damaged)[is_clear].mean() >= 0.95


def test_white_roofs_ash_and_deep_shadow_are_assessed(scene, out):
    houses = read_truth(scene)[0]
    white, ash, shadow = (
        rasterize_polygons(houses[:10]),
        rasterize_polygons(shapely.buffer(houses[20:34], 9)),
        np.zeros((480, 480)),
    )
    shadow[330:] = 0.88
    embers = np.random.default_rng(0).normal(195, 25, (240, 240)).repeat(2, 0).repeat(2, 1)
    pre = resave_raster(scene.pre, out.with_name("pre.tif"), lambda x: add_haze(x, white, 255))
    post = resave_raster(
        scene.post,
        out.with_name("post.tif"),
        lambda x: add_haze(add_haze(add_haze(x, white, 255), ash, embers), shadow, 0),
    )
    result = assess_scene(out, pre=pre, post=post, footprints=scene.truth)
    assert (result["grade"] != "not_assessed").all()
    assert result.damaged[20:34].mean() > 0.9


@pytest.mark.parametrize("roof", [255, 190])
def test_a_300_m_warehouse_across_tiles_is_one_assessed_polygon(scene, out, roof):
    def add_warehouse(bands):
        bands = np.concatenate([bands[:, :288], bands[:, :288, :240]], 2)
        bands[:, 88:228, 54:654] = 20
        bands[:, 80:220, 60:660] = roof - (roof < 255) * 6 * np.sin(np.arange(600) / 2)
        return bands

    pre, post = (
        resave_raster(image, out.with_name(image.name), add_warehouse) for image in (scene.pre, scene.post)
    )
    result = assess_scene(out, core_px=400, pre=pre, post=post, accept_pair=True)
    warehouse = shapely.box(LEFT + 30, TOP - 110, LEFT + 330, TOP - 40)
    (inside,) = np.flatnonzero(shapely.intersects(result.shapes, warehouse.buffer(-4)))
    assert (
        result.shapes[inside].intersection(warehouse).area > 0.9 * result.shapes[inside].union(warehouse).area
    )
    assert result["grade"][inside] != "not_assessed"


def test_buildings_under_a_cloud_mask_are_not_assessed(scene, supplied, out):
    mask = write_layer(out.with_name("m.geojson"), [shapely.box(LEFT + 120, TOP - 300, LEFT + 300, TOP + 50)])
    inputs = "--pre", scene.pre, "--post", scene.post, "--footprints", scene.truth, "--cloud-mask", mask
    assert_cli_succeeds("assess", *inputs, "--accept-pair", "--out", out)
    result = Result(out)
    east_m = shapely.get_x(shapely.centroid(result.shapes)) - LEFT - 120
    assert set(result["reason"][east_m > 5]) == {"cloud"}
    assert (result["grade"] == supplied["grade"])[east_m < -10].all()


def write_half_clouded_scenes(scene, directory, max_opacity):
    """Write the post-event image twice: clouded in the west on 6 February, and in the east on the 7th."""
    west = np.broadcast_to(((230 - np.arange(480)) / 20).clip(0, 1) * max_opacity, (480, 480))
    return [
        str(
            resave_raster(
                scene.post,
                directory / f"{day}.tif",
                lambda bands, opacity=opacity: add_haze(bands, opacity, CLOUDS["white"]),
                {"ACQUISITIONDATETIME": f"{day} 10:00:00"},
            )
        )
        for day, opacity in {"2024-02-06": west, "2024-02-07": west[:, ::-1]}.items()
    ]


@pytest.mark.parametrize("max_opacity", [1, 0.7])
def test_a_mosaic_takes_each_pixel_from_the_clearer_scene(scene, tmp_path, max_opacity):
    rasters = open_rasters(write_half_clouded_scenes(scene, tmp_path, max_opacity))
    grid = plan_area([], rasters, 0.5).grid
    image, day_indexes = Mosaic(rasters, grid.crs).read(grid)
    assert (day_indexes[:, :190] == 1).all()
    assert (day_indexes[:, 250:] == 0).all()
    for columns in (np.s_[:, :190], np.s_[:, 250:]):
        np.testing.assert_allclose(image[columns], read_image(scene.post)[columns], atol=1)


def test_each_building_gets_the_date_of_the_clearer_scene(scene, supplied, out):
    posts = write_half_clouded_scenes(scene, out.parent, 1)
    result = assess_scene(out, pre=scene.pre, post=posts, footprints=scene.truth, accept_pair=True)
    east_m = shapely.get_x(shapely.centroid(result.shapes)) - LEFT - 120
    assert (result["grade"] != "not_assessed").all()
    assert (result.damaged == supplied.damaged).mean() >= 0.95
    assert set(result["image_date"][east_m < -25]) == {"2024-02-07"}
    assert set(result["image_date"][east_m > 5]) == {"2024-02-06"}


def test_a_footprint_on_open_ground_gets_no_grade_and_houses_without_one_are_counted(scene, out):
    houses = read_truth(scene)[0]
    lawn = shapely.box(LEFT + 60, TOP - 84, LEFT + 72, TOP - 76)
    footprints = write_layer(out.with_name("f.gpkg"), [*np.delete(houses, [21, 22, 26, 29]), lawn])
    output = assert_cli_succeeds(
        "assess", "--pre", scene.pre, "--post", scene.post, "--footprints", footprints, "--out", out
    )
    assert Result(out)["reason"].tolist() == [None] * (len(houses) - 4) + ["no_building"]
    assert "4 detected buildings are missing" in output
    assert "4 detected buildings are missing" in assert_cli_succeeds("summarize", out)
