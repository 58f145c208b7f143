"""The SSIM threshold that is fitted to a scene."""

import numpy as np
import pytest
from building_damage.core.grading.ssim_threshold import SsimRule, fit_ssim_rule
from files import assess_scene, resave_raster
from hypothesis import given
from hypothesis import strategies as st
from locations import DATA, needs_shared

NONE_UNMATCHED = np.zeros(4, bool)


@pytest.mark.parametrize(
    ("similarity", "p_damaged", "expected"),
    [
        ([0.1, 0.2, 0.3, 0.4], [0.9, 0.8, 0.1, 0.2], 0.3),
        ([0.1, 0.2, 0.3, 0.4], [0.1, 0.1, 0.9, 0.1], 0.1),
        ([0.1, 0.2, 0.8, 0.9], [0.9, 0.9, 0.9, 0.1], 0.6),
    ],
)
def test_threshold_separates_the_damaged_up_to_the_published_value(similarity, p_damaged, expected):
    assert fit_ssim_rule(np.array(similarity), NONE_UNMATCHED, np.array(p_damaged)) == SsimRule(expected)


@given(st.lists(st.tuples(st.floats(-1, 1), st.booleans(), st.booleans()), max_size=30))
def test_rule_is_never_worse_than_predicting_all_intact(buildings):
    similarity, unmatched, damaged = np.reshape(buildings, (-1, 3)).T
    rule = fit_ssim_rule(similarity, unmatched > 0, damaged)
    predicted = (similarity < rule.threshold) | ((unmatched > 0) & rule.unmatched_is_damaged)
    assert (predicted != damaged).sum() <= damaged.sum()


@needs_shared
def test_unchanged_town_is_not_damaged_under_another_sun(out):
    pre, post = (
        resave_raster(
            DATA / f"validation/california-unchanged/images/santa-monica_0_{phase}_disaster.tif",
            out.with_name(f"{phase}.tif"),
            lambda bands: bands[:, :384, :384],
        )
        for phase in ("pre", "post")
    )
    damaged = assess_scene(out, pre=pre, post=post, fusion="ssim").damaged
    assert len(damaged) > 30
    assert damaged.mean() < 0.05
