"""Warping, stretching and nodata in a mosaic."""

from dataclasses import asdict

import numpy as np
import pytest
import rasterio
from building_damage.core.raster.collars import find_blank_pixels
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.raster.mosaic import Mosaic
from building_damage.core.raster.normalization import Stretch
from files import resave_raster, warp_raster
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import Resampling, reproject


def test_the_warp_agrees_with_gdal(scene, tmp_path):
    rasters = open_rasters(str(warp_raster(scene.pre, tmp_path / "a.tif", "EPSG:3035")))
    grid = plan_area([], open_rasters(str(scene.pre)), 0.5).grid
    expected = np.zeros((grid.height, grid.width), np.float32)
    with rasterio.open(rasters[0].path) as file:
        reproject(
            rasterio.band(file, 1),
            expected,
            dst_transform=grid.transform,
            dst_crs=grid.crs,
            resampling=Resampling.cubic,
        )
    difference = np.abs(Mosaic(rasters, grid.crs).read(grid)[0][..., 0] - expected)[8:-8, 8:-8]
    assert difference.mean() < 0.25 * np.abs(np.diff(expected)).mean()


@given(st.floats(0.001, 300), st.floats(0, 500))
def test_the_stretch_does_not_depend_on_the_units(gain, offset):
    image = np.random.default_rng(0).gamma(4, 20, (40, 50, 3)).astype(np.float32)
    rescaled = (image + np.float32(offset)) * np.float32(gain)
    expected, actual = (Stretch.fit(x.reshape(-1, 3)).apply(x) for x in (image, rescaled))
    np.testing.assert_allclose(expected, actual, atol=0.005)
    assert np.median(expected) == pytest.approx(0.4, abs=0.03)


def test_a_stretch_keeps_the_keys_that_results_store():
    stored = {"low": (10, 20, 30), "high": (110, 220, 430), "gamma": 2, "grey": False}
    assert asdict(Stretch(**stored)) == stored
    assert Stretch(**stored).apply(np.float32([[[60, 70, 430]]]))[0, 0] == pytest.approx([0.25, 0.0625, 1])
    assert not Stretch(low=(0,) * 3, high=(1,) * 3, gamma=1).grey  # Older results lack this key.


def test_a_white_roof_and_a_black_shadow_are_not_blank():
    bands = np.full((3, 300, 300), 90, np.uint8)
    bands[:, 20:100, 20:180] = 255
    bands[:, 100:116, 20:180] = 0
    bands[:, 200:] = 1
    assert (find_blank_pixels(bands, 0.5) == (np.arange(300) >= 200)[:, None]).all()


@pytest.mark.parametrize("pixel_m", [0.27, 0.3, 0.15])
def test_stripes_too_fine_for_the_grid_are_filtered_without_darkening_the_nodata_edge(
    pixel_m, scene, tmp_path
):
    bands = np.tile(np.float32([80, 160]), (3, 400, 200))
    bands[:, 200:] = -1
    transform = rasterio.Affine(pixel_m, 0, 500_000, 0, -pixel_m, 100_000)
    stripes = resave_raster(scene.pre, tmp_path / "a.tif", lambda _: bands, transform=transform, nodata=-1)
    rasters = open_rasters(str(stripes), "1,2,3")
    grid = plan_area([], rasters, 0.5).grid
    image = Mosaic(rasters, grid.crs).read(grid)[0][:, 4:-4]
    assert np.isnan(image).mean() == pytest.approx(0.5, abs=0.02)
    assert np.nanmax(np.abs(image - 120)) < 15
