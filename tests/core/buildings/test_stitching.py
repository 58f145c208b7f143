"""Tiling and stitching, with known buildings in place of the network."""

import numpy as np
import pytest
import shapely
from building_damage.core.buildings.instance_segmentation import WatershedSegmenter
from building_damage.core.grading.grader import MeanGrader
from building_damage.core.raster.tiling import plan_tiles
from fake_tiles import create_area, create_instance_scene, detect_buildings
from hypothesis import given, settings
from hypothesis import strategies as st


def detect_instances(instance_ids, core_px, destroyed_mask=False):
    scene = create_instance_scene(instance_ids, destroyed_mask)
    return detect_buildings(scene, WatershedSegmenter(), MeanGrader(), core_px)


@given(st.integers(1, 700), st.integers(1, 700), st.integers(32, 400))
def test_every_pixel_lies_in_one_core(height, width, core_px):
    area = create_area(height, width)
    core_counts = np.zeros((height, width), int)
    for tile in plan_tiles(area.grid, shapely.STRtree([area.search_region]), core_px):
        core_counts[tile.window.toslices()][tile.inner] += 1
    assert (core_counts == 1).all()


def test_tiles_follow_the_shapes():
    shapes = shapely.STRtree([shapely.box(5000, 7000, 5030, 7020)])
    (tile,) = plan_tiles(create_area(20_000, 20_000).grid, shapes)
    assert tile.window.width * tile.window.height < 160**2


@pytest.mark.parametrize(("halo_px", "count"), [(48, 2), (160, 1)])
def test_tile_is_split_only_if_that_saves_more_than_the_halos_cost(halo_px, count):
    shapes = shapely.STRtree([shapely.box(400, 400, 416, 416), shapely.box(800, 400, 816, 416)])
    assert len(list(plan_tiles(create_area(1000, 1000).grid, shapes, halo_px=halo_px))) == count


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([32, 48, 80, 112]))
def test_touching_houses_are_complete_and_separate(seed, core_px):
    rng = np.random.default_rng(seed)
    heights, widths = rng.integers(8, 45, (2, 6))
    plots = np.arange(1, 37).reshape(6, 6) * (rng.random((6, 6)) < 0.8)
    instance_ids = np.pad(plots.repeat(heights, 0).repeat(widths, 1), 3)
    expected = np.outer(heights, widths)[plots > 0] * 0.25
    assert sorted(detect_instances(instance_ids, core_px)["area_m2"].to_pylist()) == pytest.approx(
        sorted(expected), abs=1.5
    )


def test_building_larger_than_a_tile_keeps_its_courtyard_and_gets_one_grade():
    instance_ids = np.zeros((700, 700), int)
    instance_ids[50:650, 50:650] = 1
    instance_ids[200:500, 200:500] = 0
    destroyed_mask = np.zeros(instance_ids.shape, bool)
    destroyed_mask[:, 250:] = True
    (row,) = detect_instances(instance_ids, 128, destroyed_mask).to_pylist()
    expected = shapely.box(25, -325, 325, -25) - shapely.box(100, -250, 250, -100)
    assert shapely.from_wkb(row["geom"]).equals(expected)
    assert row["grade"] == "destroyed"


@given(st.integers(0, 1000), st.integers(1, 60), st.sampled_from([200, 1024]))
def test_each_pixel_of_a_footprint_lies_in_one_core(seed, count, core_px):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 960, (count, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 40, (count, 2))])
    core_counts, processed_px = np.zeros((1000, 1000), int), 0
    for tile in plan_tiles(create_area(1000, 1000).grid, shapely.STRtree(shapely.box(*boxes.T)), core_px):
        core_counts[tile.core.toslices()] += 1
        processed_px += tile.window.width * tile.window.height
    assert core_counts.max() == 1
    assert all(core_counts[top:bottom, left:right].all() for left, top, right, bottom in boxes)
    assert core_px < 1024 or processed_px <= count * 200**2
