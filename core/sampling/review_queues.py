"""The review queues: which buildings to review, and in which order."""

from __future__ import annotations

import bisect
import heapq
import math
import random
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from ..domain.grades import DAMAGED_THRESHOLD, DESTROYED, GRADE_BY_NAME, NOT_ASSESSED
from .damage_estimate import Design

MAX_QUEUE_LENGTH = 1000
STRATUM_EDGES = (0.01, 0.03, 0.1, 0.3, 0.7, 0.9, 0.98)
VARIANCE_FLOOR = 0.02  # Added to a stratum's variance, since a model is overconfident.
STRATA = [f"{low:g} to {high:g}" for low, high in zip((0, *STRATUM_EDGES), (*STRATUM_EDGES, 1))]


class Queue:
    """The values of `queue` in the table `reviews`."""

    VARIED = "varied"
    UNCERTAIN = "uncertain"
    RANDOM = "random"
    CONTRADICTED = "contradicted"  # Reviews that the model contradicts on newer imagery.
    CHANGED = "changed"  # Regraded by a fine-tuned model.
    FALSE_DETECTIONS = "false_detections"
    GRADE = "grade"
    SELECTION = "selection"
    CELLS = "cells"
    MAP = "map"  # Edited directly, on the map or in the attribute table.


# These choose a building with no knowledge of its true grade.
MODEL_SELECTED_QUEUES = (
    Queue.VARIED,
    Queue.UNCERTAIN,
    Queue.RANDOM,
    Queue.GRADE,
    Queue.CHANGED,
    Queue.FALSE_DETECTIONS,
)


class Building(NamedTuple):
    """The fields of a building on which the queues depend."""

    building_id: int | None
    grade: str
    model_grade: str | None
    p_damaged: float | None
    reviewed: bool

    @property
    def is_graded(self) -> bool:
        """Whether a model has graded the building."""
        return self.model_grade not in (None, NOT_ASSESSED.name)


class QueueItem(NamedTuple):
    """A building in a queue. The fields after `fid` are set for a random sample."""

    fid: int
    stratum: str | None = None
    chance: float | None = None  # The inclusion probability in a random sample, as in `reviews.chance`.
    design: str | None = None


def select_most_uncertain(buildings: Mapping[int, Building]) -> list[QueueItem]:
    """Return the unreviewed buildings, by increasing distance of `p_damaged` from the threshold."""
    margins = (
        (abs(building.p_damaged - DAMAGED_THRESHOLD), fid)
        for fid, building in buildings.items()
        if building.p_damaged is not None and not building.reviewed
    )
    return [QueueItem(fid) for _, fid in heapq.nsmallest(MAX_QUEUE_LENGTH, margins)]


def select_by_grade(buildings: Mapping[int, Building], grade: str) -> list[QueueItem]:
    """Return the buildings with `grade`, unreviewed ones first."""
    order = ((building.reviewed, fid) for fid, building in buildings.items() if building.grade == grade)
    return [QueueItem(fid) for _, fid in heapq.nsmallest(MAX_QUEUE_LENGTH, order)]


def draw_random_sample(buildings: Mapping[int, Building], size: int, rng: random.Random) -> list[QueueItem]:
    """Draw `size` unreviewed buildings, stratified by `p_damaged`, with Neyman allocation.

    The order is random, so it does not reveal the model's grade, and any prefix is also a random sample.
    """
    strata: dict[str, dict[int, float]] = {name: {} for name in STRATA}
    for fid, building in buildings.items():
        if building.p_damaged is not None and not building.reviewed:
            strata[STRATA[bisect.bisect(STRATUM_EDGES, building.p_damaged)]][fid] = building.p_damaged
    design = Design(
        f"{rng.getrandbits(32):08x}",
        sum(building.is_graded for building in buildings.values()),
        sum(
            building.reviewed and GRADE_BY_NAME.get(building.grade, NOT_ASSESSED).damaged
            for building in buildings.values()
        ),
        {name: len(members) for name, members in strata.items() if members},
        sum(building.reviewed and building.grade == DESTROYED.name for building in buildings.values()),
    )
    means = {name: statistics.fmean(strata[name].values()) for name in design.strata}
    deviations = {name: math.sqrt(mean * (1 - mean) + VARIANCE_FLOOR) for name, mean in means.items()}
    sample_sizes = dict.fromkeys(design.strata, 0)
    for _ in range(min(size, sum(design.strata.values()))):
        unfilled = (name for name in sample_sizes if sample_sizes[name] < len(strata[name]))
        sample_sizes[
            min(unfilled, key=lambda name: sample_sizes[name] / (len(strata[name]) * deviations[name]))
        ] += 1
    items = [
        QueueItem(fid, name, sample_size / len(strata[name]), design.text())
        for name, sample_size in sample_sizes.items()
        for fid in rng.sample(list(strata[name]), sample_size)
    ]
    rng.shuffle(items)
    return items
