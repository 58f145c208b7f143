"""The metrics that training prints for its held-out tiles. `bda evaluate` gives all of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ..datasets.discovery import TileFiles
from ..evaluation.confusion import ConfusionCounts, count_confusion
from ..evaluation.metrics import compute_damage_metrics, compute_outline_metrics
from ..evaluation.samples import assess_labelled_tiles
from ..inference.model_loader import load_model
from ..protocol.options import MethodOptions

MAX_TILES_PER_EVENT = 100

Scores = dict[str, dict[str, float]]  # By event and task, then by the name of the score.


def subsample_tiles(held_out: Mapping[TileFiles, int]) -> dict[TileFiles, int]:
    """Return at most MAX_TILES_PER_EVENT evenly spaced tiles of each event."""
    by_event = defaultdict(list)
    for files in held_out:
        by_event[files.event].append(files)
    return {
        files: held_out[files]
        for event_tiles in by_event.values()
        for files in event_tiles[:: math.ceil(len(event_tiles) / MAX_TILES_PER_EVENT)]
    }


def validate_model(model: str, held_out: Mapping[TileFiles, int], device: str) -> Scores:
    """Return metrics by event and task. Grades are scored in the true outlines.

    `held_out` maps each tile to its first column that was not trained on.
    """
    held_out = {files: column for files, column in held_out.items() if not files.config.swap_dates}
    tiles, needs_pre = subsample_tiles(held_out), bool(held_out) and load_model(model).network.needs_pre
    outline_tiles = {
        replace(files, post=files.pre if needs_pre else None): column
        for files, column in tiles.items()
        if files.pre and not files.is_sar
    }
    graded_tiles = {files: column for files, column in tiles.items() if files.post}
    tasks = {
        "outlines": (outline_tiles, False, needs_pre),
        "post-event only": ({} if needs_pre else graded_tiles, True, False),
        "both dates": ({files: column for files, column in graded_tiles.items() if files.pre}, True, True),
    }
    scores = {}
    for task, (task_tiles, supplied, with_pre) in tasks.items():
        by_event: dict[str, ConfusionCounts] = defaultdict(ConfusionCounts)
        for sample in assess_labelled_tiles(
            task_tiles, MethodOptions(model=model, device=device), supplied, with_pre, lambda _: None
        ):
            by_event[sample.event].add(count_confusion(sample))
        for event, counts in by_event.items():
            scores[f"{event}, {task}"] = (
                compute_damage_metrics(counts) if supplied else compute_outline_metrics(counts)
            )
    return {name: scores[name] for name in sorted(scores) if scores[name]}
