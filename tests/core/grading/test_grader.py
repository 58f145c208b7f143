"""Grading one building from its mean logits."""

import numpy as np
import pytest
from building_damage.core.grading.grader import MeanGrader
from building_damage.core.grading.zonal_statistics import compute_zonal_statistics
from building_damage.core.inference.predictor import TilePrediction


def grade_building(probabilities, nodata_count=0, cloud_count=0):
    """Grade a building of ten pixels, whose hidden pixels have contradicting logits."""
    columns = np.arange(10)[None]
    is_hidden, has_data = columns < nodata_count + cloud_count, columns >= nodata_count
    logits = np.log(probabilities)[:, None, None] * np.where(is_hidden, -50, 1)
    prediction = TilePrediction(logits, has_data, has_data & is_hidden, np.zeros_like(columns))
    statistics = compute_zonal_statistics(prediction, np.zeros(10, int), (np.zeros(10, int), columns[0]), 1)
    graded = MeanGrader().grade_buildings(statistics, np.array([False]))
    return graded.grade[0], graded.p_damaged[0], graded.confidence[0], graded.reason[0]


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [
        ([0.4, 0.05, 0.3, 0.25], ("major", 0.55, 0.3, None)),
        ([0.25, 0.3, 0.05, 0.4], ("minor", 0.45, 0.3, None)),
    ],
)
def test_binary_class_is_chosen_before_the_grade(probabilities, expected):
    assert grade_building(probabilities) == pytest.approx(expected, abs=1e-3)


def test_half_visible_building_is_graded_from_its_visible_pixels():
    grade, p_damaged, _, _ = grade_building([0.1, 0.1, 0.1, 0.7], nodata_count=3, cloud_count=2)
    assert (grade, p_damaged) == ("destroyed", pytest.approx(0.8, abs=1e-3))


@pytest.mark.parametrize(
    ("nodata_count", "cloud_count", "expected_reason"),
    [(6, 0, "no_data"), (2, 4, "cloud"), (4, 2, "no_data")],
)
def test_less_than_half_visible_is_not_assessed(nodata_count, cloud_count, expected_reason):
    grade, p_damaged, _, reason = grade_building([0.1, 0.1, 0.1, 0.7], nodata_count, cloud_count)
    assert (grade, reason) == ("not_assessed", expected_reason)
    assert np.isnan(p_damaged)
