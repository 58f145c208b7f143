"""Offsets that vary across a scene."""

import cv2
import numpy as np
import pytest
import shapely
from building_damage.core.demo.synthetic import TRANSFORM
from building_damage.core.domain.offsets import Offset, OffsetField
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.raster.mosaic import Mosaic, apply_offset
from building_damage.core.registration.estimation import preprocess_scene
from building_damage.core.store.database import read_metadata
from files import LEFT, TOP, assess_scene, generate_smooth_noise, resave_raster, write_layer
from hypothesis import given
from hypothesis import strategies as st
from locations import DATA, needs_shared

JOPLIN = DATA / "labelled/joplin-tornado/images"
# Metres east and north, from the fractions of the width and the height.
FIELDS = {
    "none": lambda x, y: (0 * x, 0 * y),
    "constant": lambda x, y: (0 * x + 11, 0 * y - 10),
    "tilted": lambda x, y: (14 * x - 2, 3 - 12 * y),
    "bent": lambda x, y: (12 * np.sin(3 * y), 8 * np.cos(3 * x)),
}


def displace_raster(source, target, field):
    """Write a copy of `source` whose co-registration offset is `field`."""

    def change(bands):
        rows, columns = np.indices(bands.shape[1:], np.float32)
        east, north = field(columns / columns.max(), rows / rows.max())
        positions = columns + 2 * east, rows - 2 * north
        return np.stack(
            [cv2.remap(band, *positions, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT) for band in bands]
        )

    return resave_raster(source, target, change)


def preprocess_pair(pre, post, footprints=None):
    pre_rasters, post_rasters = open_rasters(str(pre)), open_rasters(str(post))
    area = plan_area(pre_rasters, post_rasters, 0.5)
    mosaics = (Mosaic(rasters, area.grid.crs) for rasters in (pre_rasters, post_rasters))
    index = None if footprints is None else shapely.STRtree(area.grid.to_pixels(footprints))
    return preprocess_scene(*mosaics, area, index, lambda _: None), area.grid


def compute_errors(offset, field, grid, y_fractions):
    positions = [(x, y) for x in np.linspace(0.15, 0.85, 6) for y in y_fractions]
    estimated = [offset.at(*(grid.transform @ (x * grid.width, y * grid.height))) for x, y in positions]
    return np.hypot(*(np.array(estimated) - [field(x, y) for x, y in positions]).T)


@needs_shared
@pytest.mark.parametrize("name", FIELDS)
def test_joplin_is_aligned_in_its_razed_south_too(tmp_path, name):
    pre, post = (JOPLIN / f"joplin-tornado_000_{date}_disaster.tif" for date in ("pre", "post"))
    scenes, grid = preprocess_pair(displace_raster(pre, tmp_path / "pre.tif", FIELDS[name]), post)
    assert bool(scenes.date_offset.is_spatially_varying) == (name in ("tilted", "bent"))
    for y_fractions in ((0.15, 0.3, 0.45), (0.6, 0.75, 0.85)):
        assert compute_errors(scenes.date_offset, FIELDS[name], grid, y_fractions).mean() < 1.5


@pytest.fixture(scope="module")
def town(scene, tmp_path_factory):
    """Randomly positioned houses, since regular rows match at many offsets."""
    rng = np.random.default_rng(0)
    image = (70 + 12 * generate_smooth_noise((1400, 1400))).astype(np.uint8)
    corners = np.indices((28, 28)).reshape(2, -1).T * 50 + rng.integers(0, 22, (784, 2))
    boxes = np.hstack([corners, corners + rng.integers(14, 28, (784, 2))])
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right] = rng.integers(130, 220)
    path = resave_raster(
        scene.pre, tmp_path_factory.mktemp("town") / "a.tif", lambda _: np.stack([image] * 3)
    )
    return path, shapely.box(*(TRANSFORM @ boxes.T[:2]), *(TRANSFORM @ boxes.T[2:]))


def test_dates_and_footprints_get_independent_offset_fields(town, tmp_path):
    image, houses = town
    x, y = (shapely.get_coordinates(shapely.centroid(houses)) - (LEFT, TOP)).T / [[700], [-700]]
    displaced_houses = [
        shapely.affinity.translate(house, -east, -north)
        for house, east, north in zip(houses, *FIELDS["tilted"](x, y))
    ]
    scenes, grid = preprocess_pair(
        displace_raster(image, tmp_path / "pre.tif", FIELDS["bent"]), image, np.array(displaced_houses)
    )
    assert compute_errors(scenes.date_offset, FIELDS["bent"], grid, (0.15, 0.5, 0.85)).max() < 1.5
    assert compute_errors(scenes.footprint_offset, FIELDS["tilted"], grid, (0.15, 0.5, 0.85)).max() < 1.5
    pre_image, post_image = (
        scene.read(grid).image[200:-200, 200:-200] for scene in (scenes.pre, scenes.post)
    )
    assert np.abs(pre_image - post_image).mean() < 0.04


def test_an_offset_field_is_stored_in_the_result(town, out):
    image, houses = town
    pre = displace_raster(image, out.with_name("pre.tif"), FIELDS["tilted"])
    footprints = write_layer(out.with_name("f.gpkg"), houses[::197])
    assess_scene(out, pre=pre, post=image, footprints=footprints, sensor="optical", accept_pair=True)
    offset = read_metadata(out).before.offset
    assert offset.at(LEFT + 140, TOP - 140) == pytest.approx(np.negative(FIELDS["tilted"](0.2, 0.2)), abs=1)
    assert offset.at(LEFT + 560, TOP - 560) == pytest.approx(np.negative(FIELDS["tilted"](0.8, 0.8)), abs=1)


@given(st.floats(-50, 150), st.floats(-150, 50))
def test_offsets_add_and_round_trip_through_metadata(x, y):
    offset = Offset((1, 2), (OffsetField(0, 0, 100, [[0, 4], [0, 4]], [[0, 0], [-2, -2]]),))
    east, north = 1 + 0.04 * np.clip(x, 0, 100), 2 + 0.02 * np.clip(y, -100, 0)
    assert Offset.recorded(offset.to_metadata("a"), "a").at(x, y) == pytest.approx((east, north))
    assert (offset + offset + -offset).at(x, y) == pytest.approx((east, north))
    moved = apply_offset(np.array([shapely.Polygon(), shapely.Point(x, y).buffer(3)]), offset)
    assert moved[1].centroid.coords[0] == pytest.approx((x + east, y + north), abs=1e-6)
