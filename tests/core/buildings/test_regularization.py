"""Regularised outlines, against the polygons that were rasterised."""

import cv2
import numpy as np
import pytest
import shapely
from building_damage.core.buildings.instance_segmentation import WatershedSegmenter
from building_damage.core.buildings.polygonization import merge_polygons, trace_instances
from building_damage.core.buildings.regularization import regularize_outlines, repair_outlines
from building_damage.core.grading.grader import MeanGrader
from fake_tiles import create_instance_scene, detect_buildings
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.features import rasterize
from rasterio.windows import Window
from scipy.ndimage import distance_transform_edt
from shapely.affinity import rotate

SIZE_PX = 160
EXTENT = shapely.box(0, 0, SIZE_PX, SIZE_PX)
TERRACE = [shapely.box(30 + 20 * index, 60, 50 + 20 * index, 95) for index in range(5)]


def rasterize_polygons(polygons, angle=0):
    rotated = [rotate(polygon, angle, (80, 80)) for polygon in polygons]
    return rotated, rasterize(zip(rotated, range(1, 99)), (SIZE_PX, SIZE_PX), dtype="int32")


def regularize_instances(instance_ids):
    polygons = trace_instances(instance_ids, Window(0, 0, SIZE_PX, SIZE_PX))
    traced = np.array([merge_polygons(polygons[index], 0.5) for index in sorted(polygons)])
    return regularize_outlines(traced, EXTENT)


def compute_turn_angles(outline):
    (polygon,) = shapely.get_parts(outline.simplify(1e-4))
    edges = np.diff(shapely.get_coordinates(polygon.exterior) @ [1, 1j])
    return sorted(abs(np.angle(edges / np.roll(edges, 1), deg=True)))


@pytest.mark.parametrize("angle", [0, 3, 17, 45, 71])
@pytest.mark.parametrize(
    ("polygon", "corner_count"),
    [(shapely.box(60, 65, 95, 88), 4), (shapely.box(50, 50, 100, 95) - shapely.box(75, 75, 100, 95), 6)],
    ids=["rectangle", "L shape"],
)
def test_rounded_corners_become_right_angles(polygon, corner_count, angle):
    rounded = polygon.buffer(-2.5).buffer(2.5)
    (outline,) = regularize_instances(rasterize_polygons([rounded], angle)[1])
    assert compute_turn_angles(outline) == pytest.approx([90] * corner_count)
    assert outline.hausdorff_distance(rotate(polygon, angle, (80, 80))) < 1.2


def test_oblique_wall_is_kept():
    trapezoid = shapely.Polygon([(30, 50), (130, 50), (100, 90), (30, 90)])
    (outline,) = regularize_instances(rasterize_polygons([trapezoid])[1])
    assert compute_turn_angles(outline) == pytest.approx([53.1, 90, 90, 126.9], abs=1.5)


def test_round_building_is_not_squared():
    (circle,), instance_ids = rasterize_polygons([shapely.Point(80, 80).buffer(30)])
    (outline,) = regularize_instances(instance_ids)
    assert outline.hausdorff_distance(circle) < 2.5


@pytest.mark.parametrize("angle", [0, 12, 33, 45])
def test_row_houses_share_their_party_walls(angle):
    houses, instance_ids = rasterize_polygons(TERRACE, angle)
    outlines = regularize_instances(instance_ids)
    assert shapely.hausdorff_distance(outlines, houses).max() < 1.2
    party_walls = shapely.intersection(outlines[:-1], outlines[1:])
    assert shapely.area(party_walls).max() == 0
    assert shapely.length(party_walls) == pytest.approx([35] * 4, abs=1.5)


@given(st.integers(0, 10_000))
def test_outlines_of_irregular_touching_blobs_are_valid_and_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    _, (rows, columns) = distance_transform_edt(rng.random((SIZE_PX, SIZE_PX)) > 0.001, return_indices=True)
    mask = cv2.resize(rng.random((20, 20)), (SIZE_PX, SIZE_PX), interpolation=cv2.INTER_CUBIC) > 0.35
    instance_ids = ((rows * SIZE_PX + columns + 1) * mask).astype(np.int32)
    outlines = regularize_instances(instance_ids)
    assert len(outlines) == len(np.unique(instance_ids[mask]))
    assert (shapely.is_valid(outlines) & (shapely.area(outlines) > 0)).all()
    assert shapely.covers(EXTENT.buffer(1e-5), outlines).all()
    assert shapely.area(outlines).sum() == pytest.approx(shapely.union_all(outlines).area, abs=1e-3)
    assert shapely.area(outlines).sum() == pytest.approx(mask.sum(), rel=0.05)


def test_crossed_walls_are_repaired_to_a_multipolygon():
    bowtie = shapely.MultiPolygon([shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])])
    (repaired,) = repair_outlines(np.array([bowtie]))
    assert (repaired.is_valid, repaired.geom_type, repaired.area) == (True, "MultiPolygon", 2)


@settings(max_examples=8)
@given(st.integers(0, 179), st.sampled_from([32, 48, 80]))
def test_outlines_are_independent_of_the_tiling(angle, core_px):
    scene = create_instance_scene(rasterize_polygons(TERRACE, angle)[1])
    tiled, untiled = (
        shapely.from_wkb(
            detect_buildings(scene, WatershedSegmenter(), MeanGrader(), size)["geom"].to_pylist()
        )
        for size in (core_px, 1024)
    )
    assert len(tiled) == len(untiled) == 5
    assert shapely.hausdorff_distance(tiled[:, None], untiled).min(1).max() < 0.25  # In metres.
