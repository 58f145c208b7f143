"""Score quick fine-tuning on labelled events that a model did not train on.

    .venv/bin/python benchmarks/tuning.py DATA MODEL EVENT_OR_TILE[:COLUMN]... [--seeds 20]

Each event's buildings are assessed in their labelled outlines and pooled as one scene. Scores are macro-F1 on
the buildings that were not labelled, with major and destroyed as one grade. Where an event has no minor
label, minor is one with no damage too.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from building_damage.core.array_types import Array
from building_damage.core.datasets.discovery import find_tiles, select_held_out_tiles
from building_damage.core.datasets.label_layers import Labels
from building_damage.core.domain.hazards import HAZARDS
from building_damage.core.evaluation.samples import assess_labelled_tiles
from building_damage.core.finetuning.active_learning import select_uncertain_diverse
from building_damage.core.finetuning.linear_probe import LinearProbe, predict_grades
from building_damage.core.grading.grader import grade_logits
from building_damage.core.inference.embeddings import EMBEDDING_DTYPE, compute_logits
from building_damage.core.protocol.options import MethodOptions
from sklearn.metrics import f1_score

BUDGETS = (10, 20, 40, 80)
LABELS_PER_GRADE = 10


@dataclass(frozen=True)
class Event:
    embeddings: Array
    truth: Array
    probe: LinearProbe

    def fit_head(self, rows: Array, is_targeted: bool) -> Array:
        return self.probe.fit(
            Labels(rows, np.eye(4, dtype=bool)[self.truth[rows]], np.full(len(rows), is_targeted))
        )

    def score_head(self, head: Array | None, rows: Array) -> tuple[float, float]:
        """Macro-F1, and the relative error of the damaged count."""
        merged = np.array([0, int(1 in self.truth), 2, 2])
        truth, predicted = merged[self.truth[rows]], merged[predict_grades(self.embeddings[rows], head)]
        score = f1_score(truth, predicted, labels=np.unique(truth), average="macro")
        return score, abs((predicted == 2).sum() / max((truth == 2).sum(), 1) - 1)


def read_events(data: Path, model: str, names: list[str]) -> dict[str, Event]:
    arrays_by_event = defaultdict(list)
    tiles = {
        tile: column for tile, column in select_held_out_tiles(find_tiles(data), names).items() if tile.post
    }
    for sample in assess_labelled_tiles(tiles, MethodOptions(model=model), True, True, lambda _: None):
        for building_id, content in sample.embeddings.items():
            if (code := sample.true_codes[building_id - 1]) <= 4 and sample.codes[building_id - 1] <= 4:
                arrays_by_event[sample.event].append((np.frombuffer(content, EMBEDDING_DTYPE), code - 1))
    events = {}
    for event, pairs in arrays_by_event.items():
        embeddings, truth = map(np.array, zip(*pairs))
        hazard = next((hazard for hazard in HAZARDS if hazard.is_among([event])), HAZARDS[-1])
        events[event] = Event(embeddings, truth, LinearProbe(embeddings, None, hazard.profile))
    return events


def score_balanced_labels(event: Event, seeds: int) -> str:
    """Ten labels of each grade, or half of its buildings if that is fewer."""
    scores = []
    for seed in range(seeds):
        order = np.random.default_rng(seed).permutation(len(event.truth))
        members = [order[event.truth[order] == grade] for grade in range(4)]
        rows = np.concatenate(
            [grade_rows[: min(LABELS_PER_GRADE, len(grade_rows) // 2)] for grade_rows in members]
        )
        test_rows = np.setdiff1d(order, rows)
        scores.append(
            [*event.score_head(None, test_rows), *event.score_head(event.fit_head(rows, True), test_rows)]
        )
    before, error_before, after, error_after = np.transpose(scores)
    return (
        f"macro-F1 {before.mean():.3f} -> {after.mean():.3f} (worst change {(after - before).min():+.3f}); "
        f"median count error {np.median(error_before):.0%} -> {np.median(error_after):.0%}"
    )


def score_learning_curve(
    event: Event, select_rows: Callable[[Array, Array, int, int], Array], seeds: int
) -> str:
    """Label in rounds, and score the map with its reviewed grades, on a random 80% of the scene."""
    scores = np.zeros((seeds, len(BUDGETS)))
    for seed in range(seeds):
        is_included = np.random.default_rng(seed).random(len(event.truth)) < 0.8
        scene = Event(
            event.embeddings[is_included],
            event.truth[is_included],
            LinearProbe(event.embeddings[is_included], None, event.probe.hazard_priors),
        )
        reviewed, head = np.zeros(len(scene.truth), bool), None
        merged = np.array([0, int(1 in scene.truth), 2, 2])
        for index, budget in enumerate(BUDGETS):
            confidence = grade_logits(compute_logits(scene.embeddings, head))[2]
            reviewed[
                select_rows(
                    scene.embeddings, np.where(reviewed, np.nan, confidence), budget - reviewed.sum(), seed
                )
            ] = True
            head = scene.fit_head(np.flatnonzero(reviewed), False)
            predicted = np.where(reviewed, scene.truth, predict_grades(scene.embeddings, head))
            scores[seed, index] = f1_score(merged[scene.truth], merged[predicted], average="macro")
    return "  ".join(f"{mean:.3f}" for mean in scores.mean(0))


SELECTORS: dict[str, Callable[[Array, Array, int, int], Array]] = {
    "random": lambda _, confidence, count, seed: np.random.default_rng([seed, count]).permutation(
        np.flatnonzero(confidence >= 0)
    )[:count],
    "uncertain": lambda _, confidence, count, seed: np.argsort(confidence)[:count],
    "uncertain and varied": lambda embeddings, confidence, count, seed: np.array(
        select_uncertain_diverse(embeddings, np.nan_to_num(confidence), np.isnan(confidence), count, seed),
        int,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    for name, event in read_events(arguments.data, arguments.model, arguments.names).items():
        print(f"{name}: {np.bincount(event.truth, minlength=4).tolist()} of each grade")
        print(f"  ten labels a grade: {score_balanced_labels(event, arguments.seeds)}")
        for label, select_rows in SELECTORS.items() if len(event.truth) > 1.25 * BUDGETS[-1] else ():
            print(
                f"  {label:<22} at {BUDGETS}: {score_learning_curve(event, select_rows, arguments.seeds)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
