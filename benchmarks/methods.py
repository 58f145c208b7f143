"""Score and time each building source with each fusion method, on tiles that a model was not trained on.

    .venv/bin/python benchmarks/methods.py DATA MODEL EVENT_OR_TILE[:COLUMN]...

Each time covers assessing and scoring all the tiles, and is also given as a ratio to the first row's. With
no arguments, only the fusion methods themselves are timed, on a random tile of 200 buildings.
"""

from __future__ import annotations

import argparse
import time
import timeit
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from building_damage.core.datasets.discovery import find_tiles, select_held_out_tiles
from building_damage.core.evaluation.evaluate import OVERALL, run_evaluation
from building_damage.core.grading.fusion_graders import GRADER_CLASSES
from building_damage.core.grading.grader import Grader
from building_damage.core.grading.zonal_statistics import compute_zonal_statistics
from building_damage.core.inference.predictor import TilePrediction
from building_damage.core.pipeline.factory import BUNDLED_FUSION
from building_damage.core.protocol.options import BUILTIN, FUSIONS, SSIM, SUPPLIED, EvaluateOptions
from safetensors.numpy import load_file

SIZE_PX, BUILDING_COUNT = 1024, 200


def time_fusions() -> None:
    """Print the time that each grader takes on one tile, given the network's outputs."""
    rng, shape = np.random.default_rng(0), (SIZE_PX, SIZE_PX)
    instance_ids = np.kron(np.arange(1, 257).reshape(16, 16), np.pad(np.ones((28, 28), int), 18))
    rows, columns = np.nonzero((instance_ids > 0) & (instance_ids <= BUILDING_COUNT))
    building_indices, full_mask = instance_ids[rows, columns] - 1, np.ones(shape, bool)
    logits, images = rng.random((4, *shape), np.float32), rng.random((2, *shape, 3), np.float32)
    prediction = TilePrediction(logits, full_mask, ~full_mask, np.zeros(shape, np.int16))
    encoded: Any = SimpleNamespace(images=images, predict_outlines=lambda _: full_mask[None])

    def grade_tile(grader: Grader) -> None:
        pixel_maps = grader.compute_pixel_maps(encoded, full_mask)
        statistics = compute_zonal_statistics(
            prediction, building_indices, (rows, columns), BUILDING_COUNT, pixel_maps
        )
        grader.grade_buildings(statistics, np.zeros(BUILDING_COUNT, bool), np.zeros(BUILDING_COUNT))

    baseline_s = 0.0
    for method in FUSIONS:
        grader = GRADER_CLASSES[method](has_pre_image=True, mlp_layers=load_file(BUNDLED_FUSION))
        seconds = min(timeit.repeat(partial(grade_tile, grader), number=1, repeat=20))
        baseline_s = baseline_s or seconds
        print(
            f"{method:<6}{1000 * seconds:6.1f} ms for {BUILDING_COUNT} buildings{seconds / baseline_s:5.1f}"
        )


def score_methods(data: str, model: str, names: list[str]) -> None:
    """Print the time and the F1 scores of each building source and fusion method on the tiles `names`."""
    tiles, baseline_s = select_held_out_tiles(find_tiles(Path(data)), names), 0.0
    for buildings in (SUPPLIED, BUILTIN):
        for fusion in FUSIONS:
            only = [f"{tile.name}:{column}" for tile, column in tiles.items() if tile.pre or fusion != SSIM]
            options = EvaluateOptions(
                subject=data, model=model, only=only, buildings=buildings, fusion=fusion
            )
            start = time.perf_counter()
            scores = run_evaluation(options, lambda _: None).scores
            seconds = time.perf_counter() - start
            baseline_s = baseline_s or seconds
            event_scores = ", ".join(
                f"{event} {metrics.get('damaged F1', 0):.2f}/{metrics['building F1']:.2f}"
                for event, metrics in scores.items()
                if event != OVERALL
            )
            timing = f"{seconds:6.1f} s{seconds / baseline_s:5.2f}"
            print(f"{buildings:<9}{fusion:<6}{timing}  damaged/building F1: {event_scores}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("arguments", nargs="*")
    data, model, *names = parser.parse_args().arguments or ["", ""]
    time_fusions()
    if names:
        score_methods(data, model, names)


if __name__ == "__main__":
    main()
