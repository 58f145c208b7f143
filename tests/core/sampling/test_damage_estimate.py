"""Totals with intervals, from random samples."""

import random
import shutil

import numpy as np
import pytest
from building_damage.core.domain.edits import Edit
from building_damage.core.results.edit_writer import apply_edit
from building_damage.core.sampling.damage_estimate import (
    DAMAGED_GRADES,
    POWER,
    Estimate,
    StratumCount,
    compute_interval,
    estimate_count,
    read_draws,
)
from building_damage.core.sampling.review_queues import Building, draw_random_sample, select_most_uncertain
from files import Result, assert_cli_succeeds, assess_scene, read_rows, read_truth
from scipy.special import expit
from scipy.stats import power_divergence


def estimate_from_items(truth, items):
    grades = np.where(truth, "destroyed", "minor")
    log = [
        {**item._asdict(), "building_id": item.fid, "grade": grades[item.fid], "action": "graded"}
        for item in items
    ]
    draws = read_draws(log, len(truth))
    known_counts = [draw.design.known for draw in draws]
    return estimate_count(draws, known_counts, DAMAGED_GRADES, confirmed=0, unreviewed=len(truth))


@pytest.mark.parametrize("damaged", [3, 20, 39])
def test_single_stratum_bounds_have_a_p_value_of_5_percent(damaged):
    value, *bounds = compute_interval([(0, [StratumCount(10**6, 40, damaged)])], 0, 10**6)
    assert bounds[0] < value == damaged * 25_000 < bounds[1]
    for rate in np.divide(bounds, 1e6):
        test = power_divergence([damaged, 40 - damaged], [40 * rate, 40 - 40 * rate], lambda_=POWER)
        assert test.pvalue == pytest.approx(0.05, abs=1e-3)


def test_a_stratum_with_no_damage_found_still_widens_the_interval():
    assert compute_interval(
        [(0, [StratumCount(4000, 40, 0), StratumCount(9, 9, 9)])], 0, 4009
    ) == pytest.approx([9, 9, 260], abs=15)


def test_census_is_exact_and_sample_size_scales_with_inverse_squared_margin():
    assert compute_interval([(5, [StratumCount(30, 30, 7), StratumCount(4, 4, 4)])], 0, 99) == (16, 16, 16)
    assert Estimate(500, 300, 700, 50, 10**9).estimate_additional_reviews(100) == 150


@pytest.mark.parametrize("separation", [0, 3])
def test_coverage_and_no_bias_from_other_reviews_or_a_change_of_model(separation):
    """Uncertain and some damaged buildings are reviewed first. The second sample is incomplete."""
    generator, rng = np.random.default_rng(0), random.Random(0)
    truth = generator.random(1500) < 0.2
    grades, probabilities = (
        np.where(truth, "destroyed", "minor"),
        expit(separation * truth + generator.normal(-2.5, 1, 1500)),
    )

    def apply_reviews(buildings, fids):
        return buildings | {fid: buildings[fid]._replace(grade=grades[fid], reviewed=True) for fid in fids}

    start = {
        fid: Building(fid, "minor", "minor", probability, False)
        for fid, probability in enumerate(probabilities.tolist())
    }
    start = apply_reviews(
        start, [*(item.fid for item in select_most_uncertain(start)[:40]), *np.flatnonzero(truth)[:40]]
    )
    tuned = {fid: building._replace(p_damaged=building.p_damaged**0.5) for fid, building in start.items()}
    estimates = []
    for _ in range(500):
        first = draw_random_sample(start, 60, rng)
        second = draw_random_sample(apply_reviews(tuned, [item.fid for item in first]), 80, rng)[:50]
        estimates.append(estimate_from_items(truth, [*first, *second]))
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(truth.sum(), rel=0.03)
    assert 0.93 <= np.mean([estimate.low <= truth.sum() <= estimate.high for estimate in estimates]) <= 0.97


def test_a_good_model_halves_the_reviews():
    generator, rng = np.random.default_rng(0), random.Random(0)
    truth = generator.random(3000) < 0.2
    probabilities = expit(2.5 * generator.normal(2.5 * truth) - 4.5)  # Calibrated, with an AUROC of 0.96.

    def compute_mean_width(probabilities, size):
        buildings = {
            fid: Building(fid, "minor", "minor", probability, False)
            for fid, probability in enumerate(probabilities)
        }
        estimates = [estimate_from_items(truth, draw_random_sample(buildings, size, rng)) for _ in range(40)]
        return np.mean([estimate.high - estimate.low for estimate in estimates])

    assert compute_mean_width(probabilities, 100) < compute_mean_width([0.5] * 3000, 200)


def test_interval_is_exported_survives_reassessment_and_is_absent_from_a_part(scene, supplied, out):
    inputs = {"pre": scene.pre, "post": scene.post, "footprints": scene.truth}
    result, truth = Result(shutil.copy(supplied.path, out)), read_truth(scene)[1].tolist()
    assert "not validated" in assert_cli_succeeds("summarize", out)
    rows = dict(enumerate(result.table().to_pylist(), 1))
    buildings = {
        fid: Building(fid, row["grade"], row["grade"], row["p_damaged"], False) for fid, row in rows.items()
    }
    items = draw_random_sample(buildings, 24, random.Random(0))
    log = [
        {"geom": rows[fid]["geom"].hex(), "building_id": fid, "action": "graded", "grade": truth[fid - 1]}
        | {"queue": "random", "stratum": stratum, "chance": probability, "design": design}
        for fid, stratum, probability, design in items
    ]
    changed = [{"fid": item.fid, "grade": truth[item.fid - 1], "reviewed": True} for item in items]
    apply_edit(out, Edit("", changed, log=log))
    assess_scene(out, **inputs, overwrite=True)
    assert "from a random sample of 24" in assert_cli_succeeds("summarize", out)

    assert_cli_succeeds("summarize", out, "--hexagons", 150, "--out", table := out.with_name("zones.gpkg"))
    assert all(row["damaged_low"] <= row["damaged_high"] <= row["assessed"] for row in read_rows(table))
    low, high = (sum(row[name] for row in read_rows(table)) for name in ("damaged_low", "damaged_high"))
    assert 0 < low <= np.isin(truth, ["major", "destroyed"]).sum() <= high < len(truth)
    assert_cli_succeeds("export", out, "--hexagons", 150, "--out", report := out.with_suffix(".html"))
    assert "<th>95% interval</th>" in report.read_text("utf-8")
    assert_cli_succeeds("split", out, "--parts", 2)
    assert "random sample" not in assert_cli_succeeds("summarize", out.with_name("result-part-1.gpkg"))
