"""Insta-BDA's rules, on cases worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from building_damage.core.buildings.instance_segmentation import (
    Instances,
    find_unmatched_instances,
    smooth_instances,
)
from building_damage.core.grading.fusion_graders import GRADER_CLASSES
from building_damage.core.grading.fusion_rules import FusionFeatures
from building_damage.core.grading.ssim import compute_ssim_map
from building_damage.core.protocol.options import Settings
from fake_tiles import FakeEncodedTile, detect_buildings
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

SIZE_PX = 192
TEXTURE = np.random.default_rng(0).random((SIZE_PX, SIZE_PX, 3), np.float32)
EMPTY = np.zeros((SIZE_PX, SIZE_PX))
NETWORK_CONFIDENCE = 0.8


def draw_squares(*squares):
    """Each square is (top, left, size, value)."""
    array = np.zeros((SIZE_PX, SIZE_PX), np.float32)
    for top, left, size, value in squares:
        array[top : top + size, left : left + size] = value
    return array


class ScoreSegmenter:
    """Each distinct score is one instance."""

    min_score = 0

    def find_instances(self, encoded, time_index, has_data, pixel_m):
        scores = encoded.instance_scores[time_index]
        return Instances(np.searchsorted(np.union1d(0, scores), scores).astype(np.int32), scores)


def run_fusion(method, pre_scores, post_scores, network_mask, destroyed=EMPTY, changed=EMPTY, core_px=1024):
    """Return the rows, by detection score. The network predicts no damage, except where `destroyed`."""
    is_top_grade = np.arange(4)[:, None, None] == 3 * (destroyed > 0)
    probabilities = np.where(is_top_grade, NETWORK_CONFIDENCE, (1 - NETWORK_CONFIDENCE) / 3)
    images = np.stack([TEXTURE, np.where(changed[..., None] > 0, TEXTURE[::-1], TEXTURE)])
    scene = FakeEncodedTile(
        images, (network_mask > 0)[None], np.log(probabilities), np.stack([pre_scores, post_scores])
    )
    grader = GRADER_CLASSES[method](has_pre_image=True, settings=Settings(ssim_threshold=0.6))
    rows = detect_buildings(scene, ScoreSegmenter(), grader, core_px).to_pylist()
    return sorted(rows, key=lambda row: row["detection_score"] or 0)


def test_ssim_grades_changed_and_missing_buildings_as_damaged():
    pre_scores = draw_squares((10, 10, 20, 0.4), (10, 100, 20, 0.5), (100, 10, 20, 0.6))
    post_scores = draw_squares((10, 10, 20, 0.4), (10, 100, 20, 0.5), (150, 150, 20, 0.7))
    changed = draw_squares((5, 95, 30, 1), (145, 145, 30, 1))
    rows = run_fusion("ssim", pre_scores, post_scores, pre_scores, changed=changed)
    assert [row["grade"] for row in rows] == ["no_damage", "major", "major", "no_damage"]
    unchanged, _, pre_only, _ = rows
    assert unchanged["confidence"] == pytest.approx((0.4 + 1 / (1 + np.exp(0.4))) / 2, abs=1e-3)
    assert pre_only["p_damaged"] == pytest.approx(0.4 / 3, abs=1e-3)


@pytest.mark.parametrize(("distance_px", "is_unmatched"), [(29, False), (30, True)])
def test_instances_match_within_30_pixels(distance_px, is_unmatched):
    first, second = (draw_squares((10, left, 9, 1)).astype(int) for left in (10, 10 + distance_px))
    assert find_unmatched_instances(first, second, Settings().partner_m / 0.5)[1] == is_unmatched
    assert find_unmatched_instances(first, np.zeros_like(second), 30)[1]


def test_more_confident_branch_decides():
    houses = draw_squares((10, 10, 20, 0.79), (10, 100, 20, 0.81))
    by_network, by_ssim = run_fusion("rules", houses, houses, houses, destroyed=houses)
    assert (by_network["grade"], by_ssim["grade"]) == ("destroyed", "no_damage")


@pytest.mark.parametrize(
    ("destroyed_rows", "mask_rows", "is_damaged"),
    [(10, 30, True), (9, 30, False), (6, 10, True), (4, 10, False)],
)
def test_pixel_vote_needs_a_third_or_a_majority_of_the_mask(destroyed_rows, mask_rows, is_damaged):
    house, rows = draw_squares((0, 10, 30, 0.5)), np.arange(SIZE_PX)[:, None]
    (row,) = run_fusion("rules", house, house, house * (rows < mask_rows), house * (rows < destroyed_rows))
    assert (row["grade"] == "destroyed") == is_damaged


@pytest.mark.parametrize(("size_px", "expected_scores"), [(22, [None, 0.5]), (21, [0.5])])
def test_mask_components_are_added_if_the_change_ratio_exceeds_a_half(size_px, expected_scores):
    house = draw_squares((10, 10, 30, 0.5))  # 900 pixels, against 484 or 441.
    rows = run_fusion("rules", house, house, draw_squares((100, 100, size_px, 1)))
    assert [row["detection_score"] for row in rows] == expected_scores


def test_instances_under_a_tenth_of_the_median_area_are_dropped():
    houses = draw_squares(
        (10, 10, 30, 0.5), (10, 50, 30, 0.51), (10, 90, 30, 0.52), (100, 10, 9, 0.53), (100, 50, 10, 0.54)
    )
    scores = [row["detection_score"] for row in run_fusion("rules", houses, houses, houses)]
    assert scores == pytest.approx([0.5, 0.51, 0.52, 0.54])


def test_opening_removes_a_spur_and_closing_fills_a_hole():
    expected = draw_squares((10, 10, 12, 7)).astype(np.int32)
    noisy = expected.copy()
    noisy[15, 15], noisy[12, 22:30] = 0, 7
    assert np.array_equal(smooth_instances(noisy), expected)


@settings(max_examples=20)
@given(st.sampled_from(["rules", "ssim"]), st.integers(48, 100), st.integers(0, 30))
def test_grades_are_independent_of_the_tiling(method, core_px, offset):
    houses = draw_squares(
        *((offset + 40 * (i // 3), offset + 45 * (i % 3), 14 + 2 * i, 0.7 + i / 40) for i in range(9))
    )
    post_scores = houses * (houses != houses.max())
    arguments = method, houses, post_scores, houses, houses < 0.8, draw_squares((60, 0, 90, 1))
    tiled, untiled = run_fusion(*arguments, core_px), run_fusion(*arguments)
    assert [row["grade"] for row in tiled] == [row["grade"] for row in untiled]


def test_ssim_map_equals_scikit_image():
    blended = (TEXTURE + TEXTURE[::-1] * 0.4) / 1.4
    grey_images = [image @ [0.299, 0.587, 0.114] for image in (TEXTURE, blended)]
    _, expected = structural_similarity(*grey_images, data_range=1, full=True)
    np.testing.assert_allclose(compute_ssim_map(TEXTURE, blended), expected, atol=1e-3)


def test_mlp_input_has_the_eight_published_features():
    features = FusionFeatures(*np.array([[0.9], [0.5], [0.3], [0.6], [0.2]]), np.array([True]), 0.7)
    assert features.to_matrix()[0] == pytest.approx([0.9, 0.5, 0.3, 0.2, 0.6, 1, 0.7, 0.3])
    incomplete = replace(features, detection_score=np.array([np.nan]), similarity=np.array([np.nan]))
    assert incomplete.to_matrix()[0, 4:] == pytest.approx([0, 0.5, 0.7, 0.9])
