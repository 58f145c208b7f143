"""Simulate the random sample on real labels: the coverage and the width of its interval.

    .venv/bin/python benchmarks/intervals.py DATA MODEL EVENT_OR_TILE[:COLUMN]... [--size 100] [--earlier 0]

`--earlier` uncertain buildings are reviewed first. The poor model is the same one with its outputs shuffled.
The good one is simulated: calibrated probabilities with an AUROC of 0.96, drawn for the real labels.
"Reviews" are the fraction of those that simple random sampling, with no model, needs for the same width.
The calibration error is the model's, and that on the other buildings after fine-tuning on a sample of 60.
"""

from __future__ import annotations

import argparse
import random
from pathlib import Path

import numpy as np
from building_damage.core.array_types import Array, Mask
from building_damage.core.evaluation.metrics import compute_calibration_error
from building_damage.core.grading.grader import grade_logits
from building_damage.core.inference.embeddings import compute_logits
from building_damage.core.sampling.damage_estimate import (
    DAMAGED_GRADES,
    StratumCount,
    compute_interval,
    estimate_count,
    read_draws,
)
from building_damage.core.sampling.review_queues import Building, draw_random_sample, select_most_uncertain
from scipy.special import expit, logit, ndtri
from tuning import Event, read_events

DRAW_COUNT = 2000
GOOD_AUROC = 0.96
FINETUNE_REPEAT_COUNT, FINETUNE_SAMPLE_SIZE = 10, 60


def simulate_sampling(probabilities: Array, truth: Mask, size: int, earlier: int) -> str:
    rng, grades = random.Random(0), np.where(truth, "destroyed", "no_damage").tolist()  # noqa: S311
    buildings = {
        fid: Building(fid, "minor", "minor", probability, False)
        for fid, probability in enumerate(probabilities)
    }
    for fid, *_ in select_most_uncertain(buildings)[:earlier]:
        buildings[fid] = buildings[fid]._replace(grade=grades[fid], reviewed=True)
    reviewed = np.array([building.reviewed for building in buildings.values()])
    bounds = []
    for _ in range(DRAW_COUNT):
        items = draw_random_sample(buildings, size, rng)
        log = [
            {**item._asdict(), "building_id": item.fid, "grade": grades[item.fid], "action": ""}
            for item in items
        ]
        is_known = reviewed | np.isin(np.arange(len(truth)), [item.fid for item in items])
        draws, confirmed, unreviewed = (
            read_draws(log, len(truth)),
            int(truth[is_known].sum()),
            int((~is_known).sum()),
        )
        known_counts = [draw.design.known for draw in draws]
        if estimate := estimate_count(
            draws, known_counts, DAMAGED_GRADES, confirmed=confirmed, unreviewed=unreviewed
        ):
            bounds.append((estimate.value, estimate.low, estimate.high))
    values, low, high = np.transpose(bounds)
    unreviewed_truth, known = truth[~reviewed], int(truth[reviewed].sum())

    def compute_unstratified_width(count: int) -> float:
        hits = (
            np.random.default_rng(0)
            .hypergeometric(unreviewed_truth.sum(), (~unreviewed_truth).sum(), count, 200)
            .tolist()
        )
        return float(
            np.mean(
                [
                    np.ptp(
                        compute_interval(
                            [(known, [StratumCount(len(unreviewed_truth), count, k)])], 0, len(truth)
                        )
                    )
                    for k in hits
                ]
            )
        )

    required_count = next(
        count
        for count in range(10, len(unreviewed_truth) + 1, 2)
        if compute_unstratified_width(count) <= np.mean(high - low)
    )
    covered = np.mean((low <= truth.sum()) & (truth.sum() <= high))
    return (
        f"{truth.sum()} of {len(truth)}; mean estimate {values.mean():.1f}, width {np.mean(high - low):.0f}, "
        f"coverage {covered:.1%}, reviews {size / required_count:.2f}"
    )


def simulate_good_model(truth: Mask) -> Array:
    separation = 2**0.5 * ndtri(GOOD_AUROC)
    scores = np.random.default_rng(0).normal(separation * truth)
    return expit(separation * (scores - separation / 2) + logit(truth.mean()))


def format_calibration(event: Event, probabilities: Array) -> str:
    buildings = {
        fid: Building(fid, "minor", "minor", probability, False)
        for fid, probability in enumerate(probabilities)
    }
    truth, errors = event.truth > 1, []
    for seed in range(FINETUNE_REPEAT_COUNT):
        rows = np.array(
            [item.fid for item in draw_random_sample(buildings, FINETUNE_SAMPLE_SIZE, random.Random(seed))]  # noqa: S311
        )
        others = np.setdiff1d(np.arange(len(truth)), rows)
        tuned = grade_logits(compute_logits(event.embeddings[others], event.fit_head(rows, False)))[1]
        errors.append(compute_calibration_error(truth[others], tuned))
    before = compute_calibration_error(truth, probabilities)
    return f"calibration error {before:.3f} -> {np.mean(errors):.3f} (worst {max(errors):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--earlier", type=int, default=0)
    arguments = parser.parse_args()
    for name, event in read_events(arguments.data, arguments.model, arguments.names).items():
        probabilities = grade_logits(compute_logits(event.embeddings, None))[1]
        print(f"{name}: {format_calibration(event, probabilities)}")
        truth, shuffled = event.truth > 1, np.random.default_rng(0).permutation(probabilities)
        for label, model_probabilities in (
            ("", probabilities),
            (", poor model", shuffled),
            (", good model", simulate_good_model(truth)),
        ):
            figures = simulate_sampling(model_probabilities, truth, arguments.size, arguments.earlier)
            print(f"{name}{label}: {figures}", flush=True)


if __name__ == "__main__":
    main()
