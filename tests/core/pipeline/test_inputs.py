"""Every encoding of an image gives the network the same input, so these tests do not run the network."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
from affine import Affine
from building_damage.core.pipeline.inputs import open_inputs
from building_damage.core.pipeline.method import load_method
from building_damage.core.protocol.options import InputOptions, MethodOptions
from building_damage.core.raster.mosaic import Mosaic
from building_damage.core.registration.estimation import preprocess_scene
from files import LEFT, TOP, resave_raster, warp_raster
from PIL import Image
from rasterio.control import GroundControlPoint

RESAMPLED = ("degrees", "web mercator", "feet", "drone")


def write_tile_directory(source, directory):
    directory.mkdir()
    for top, left in np.ndindex(2, 2):
        window = np.s_[:, top * 240 : top * 240 + 240, left * 240 : left * 240 + 240]
        transform = Affine(0.5, 0, LEFT + left * 120, 0, -0.5, TOP - top * 120)
        resave_raster(
            source,
            directory / f"Tuile é {top}{left}.TIF",
            lambda bands, window=window: bands[window],
            transform=transform,
        )
    Image.new("RGB", (8, 8)).save(directory / "browse.jpg")
    return directory


def write_with_control_points(source, target):
    points = [
        GroundControlPoint(row, column, LEFT + column / 2, TOP - row / 2)
        for row in (0, 480)
        for column in (0, 480)
    ]
    return resave_raster(source, target, transform=None, gcps=points)


def write_with_palette(source, target):
    with rasterio.open(source) as file:
        image = Image.fromarray(file.read().transpose(1, 2, 0)).quantize(256)
    resave_raster(source, target, lambda _: np.array(image)[None])
    with rasterio.open(target, "r+") as file:
        file.write_colormap(1, dict(enumerate(map(tuple, np.reshape(image.getpalette(), (-1, 3)).tolist()))))
    return target


ENCODINGS = {
    "11-bit": lambda source, target: resave_raster(
        source, target, lambda bands: bands.astype(np.uint16) * 6 + 200
    ),
    "reflectance": lambda source, target: resave_raster(
        source, target, lambda bands: bands.astype(np.float32) / 900
    ),
    "alpha": lambda source, target: resave_raster(
        source, target, lambda bands: np.concatenate([bands, np.full_like(bands[:1], 255)]), alpha="yes"
    ),
    "JPEG 2000": lambda source, target: resave_raster(
        source, target.with_suffix(".jp2"), driver="JP2OpenJPEG", quality=100, reversible=True
    ),
    "VRT": lambda source, target: (
        rasterio.shutil.copy(source, target.with_suffix(".vrt"), driver="VRT") or target.with_suffix(".vrt")
    ),
    "dark": lambda source, target: resave_raster(source, target, lambda bands: bands // 3),
    "blue first": lambda source, target: resave_raster(
        source,
        target,
        lambda bands: bands[[2, 1, 0, 1]].astype(np.uint16),
        colours=["blue", "green", "red", "undefined"],
    ),
    "eight bands": lambda source, target: resave_raster(
        source, target, lambda bands: bands[[2, 2, 1, 1, 0, 0, 1, 1]].astype(np.uint16)
    ),
    "degrees": lambda source, target: warp_raster(source, target, "EPSG:4326"),
    "web mercator": lambda source, target: warp_raster(source, target, "EPSG:3857"),
    "feet": lambda source, target: warp_raster(
        source, target, "+proj=utm +zone=31 +datum=WGS84 +units=us-ft"
    ),
    "south up": lambda source, target: resave_raster(
        source, target, lambda bands: bands[:, ::-1], transform=Affine(0.5, 0, LEFT, 0, 0.5, TOP - 240)
    ),
    "rotated": lambda source, target: resave_raster(
        source, target, lambda bands: bands.swapaxes(1, 2), transform=Affine(0, 0.5, LEFT, -0.5, 0, TOP)
    ),
    "control points": write_with_control_points,
    "drone": lambda source, target: resave_raster(
        source,
        target,
        lambda bands: bands.repeat(5, 1).repeat(5, 2),
        transform=Affine(0.1, 0, LEFT, 0, -0.1, TOP),
    ),
    "directory": write_tile_directory,
}


def fill_east_half(value, dtype=np.uint8):
    return lambda bands: np.where(np.arange(480) >= 240, value, bands.astype(dtype))


NODATA_ENCODINGS = {
    "no-data value": {"change": fill_east_half(-9999, np.int16), "nodata": -9999},
    "NaN": {"change": fill_east_half(np.nan, np.float32)},
    "alpha": {
        "change": lambda bands: np.concatenate([bands, fill_east_half(0)(np.full_like(bands[:1], 255))]),
        "alpha": "yes",
    },
    "black collar": {"change": fill_east_half(0)},
    "white collar": {"change": fill_east_half(255)},
    "no file": {"change": lambda bands: bands[..., :240]},
}


@pytest.fixture(scope="module")
def preprocess(scene):
    """Return a function that opens and preprocesses a post-event image, and gives the imagery and grid."""
    method = load_method(MethodOptions())

    def preprocess_image(post, **options):
        inputs = open_inputs(InputOptions(pre=str(scene.pre), post=str(post), **options), method)
        mosaics = (Mosaic(rasters, inputs.area.grid.crs) for rasters in (inputs.pre, inputs.post))
        return preprocess_scene(*mosaics, inputs.area, None, lambda _: None), inputs.area.grid

    return preprocess_image


@pytest.fixture(scope="module")
def original(scene, preprocess):
    """The grid of the unmodified scene, and its normalised post-event image."""
    imagery, grid = preprocess(scene.post)
    return grid, imagery.post.read(grid)[0]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encoding_does_not_change_the_normalised_image(scene, preprocess, original, tmp_path, encoding):
    grid, expected = original
    imagery, _ = preprocess(ENCODINGS[encoding](scene.post, tmp_path / "après.tif"))
    mosaic = Mosaic(imagery.post.mosaic.rasters, grid.crs)  # The run may have chosen another CRS.
    actual, has_data, _ = replace(imagery.post, mosaic=mosaic).read(grid)
    assert has_data[2:-2, 2:-2].all()
    assert np.abs(actual - expected)[has_data].mean() < (0.03 if encoding in RESAMPLED else 0.015)
    assert imagery.date_offset.mean == pytest.approx([0, 0], abs=0.3)


def test_palette_is_expanded_to_its_colours(scene, preprocess, original, tmp_path):
    indexed = write_with_palette(scene.post, tmp_path / "indexed.tif")
    colours = np.array(Image.open(indexed).convert("RGB")).transpose(2, 0, 1)
    rgb = resave_raster(scene.post, tmp_path / "rgb.tif", lambda _: colours)
    actual, expected = (preprocess(path)[0].post.read(original[0])[0] for path in (indexed, rgb))
    np.testing.assert_array_equal(actual, expected)


def test_post_bands_selects_the_band_order(scene, preprocess, original, tmp_path):
    grid, expected = original
    reversed_path = resave_raster(scene.post, tmp_path / "bgr.tif", lambda bands: bands[::-1])
    imagery, _ = preprocess(reversed_path, post_bands="3, 2, 1")
    np.testing.assert_array_equal(imagery.post.read(grid)[0], expected)


@pytest.mark.parametrize("encoding", NODATA_ENCODINGS)
def test_nodata_encoding_masks_the_east_half(scene, preprocess, original, tmp_path, encoding):
    imagery, _ = preprocess(resave_raster(scene.post, tmp_path / "half.tif", **NODATA_ENCODINGS[encoding]))
    has_data = imagery.post.read(original[0])[1]
    assert has_data[2:-2, 2:232].all()
    assert not has_data[:, 244:].any()
