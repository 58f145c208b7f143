"""From a building's zonal statistics to its grade.

The fusion method chooses the binary class (damaged or intact), and the network the grade within that class.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from scipy.special import softmax

from ..array_types import Array, Mask
from ..domain.grades import DAMAGED_THRESHOLD, GRADES, NOT_ASSESSED, SCALE, Grade, Reason, get_grade_at_level
from ..inference.embeddings import EMBEDDING_DTYPE, compute_logits
from ..protocol.options import Settings
from .visibility import find_unassessed_reasons
from .zonal_statistics import IS_DAMAGED, PixelMaps, Statistic, ZonalStatistics

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile
    from .fusion_rules import FusionFeatures


class Classification(NamedTuple):
    """One value for each building."""

    grade: Array  # The grade's name.
    p_damaged: Array
    confidence: Array  # The probability of `grade`.


@dataclass(frozen=True)
class BuildingPredictions:
    """One value for each building."""

    grade: Array
    p_damaged: Array  # NaN where it is not assessed.
    confidence: Array  # NaN where it is not assessed.
    reason: Array  # None where it is assessed.
    image_date: Array  # None where it is not assessable, or the imagery has no date.
    embedding: Array  # Bytes, or None where it is not assessable.


@dataclass(frozen=True)
class Grader(ABC):
    """Grades buildings from their zonal statistics. There is one subclass for each fusion method."""

    has_pre_image: bool = False
    settings: Settings = field(default_factory=Settings)
    grades: Sequence[Grade] = GRADES
    temperature: float = 1.0
    head: Array | None = None  # A fine-tuned linear head, of HEAD_SHAPE.
    mlp_layers: Mapping[str, Array] = field(default_factory=dict)
    days: Sequence[str | None] = (None,)  # The post-event mosaic's acquisition dates.
    ungraded: bool = False  # The model is only an encoder: store the embeddings, and assign no grade.
    observer: Callable[[FusionFeatures], None] | None = None  # Receives each batch's features, for training.

    uses_pixel_classes: ClassVar[bool] = False  # It reads the change network's mask and per-pixel grades.
    adds_post_only_buildings: ClassVar[bool] = False

    @property
    def compares_dates(self) -> bool:
        """Whether it needs the SSIM map and the post-event instances."""
        return False

    def compute_pixel_maps(self, encoded: EncodedTile, footprint_mask: Mask) -> PixelMaps:
        """Return the additional (height, width) maps that this method needs in the zonal statistics."""
        return {}

    def grade_buildings(
        self,
        statistics: ZonalStatistics,
        is_outside: Mask,
        detection_scores: Array | None = None,
        change_ratio: float = 1,
    ) -> BuildingPredictions:
        """Return the predictions for the rows of `statistics`.

        `is_outside` marks the buildings outside the overlap of the images. `detection_scores` is NaN for a
        building that has none. `change_ratio` is the scene's, from `compute_change_ratio`.
        """
        embeddings = self._compute_embeddings(statistics)
        scores = np.full(len(statistics), np.nan) if detection_scores is None else detection_scores
        classified = self._classify(statistics, compute_logits(embeddings, self.head), scores, change_ratio)
        is_assessable, reasons = find_unassessed_reasons(statistics, is_outside)
        is_graded = is_assessable
        if self.ungraded:
            reasons[is_assessable] = Reason.NO_MODEL
            is_graded = np.zeros_like(is_assessable)
        day_indices = np.rint(statistics.compute_mean(Statistic.DAY_INDEX)).astype(int)
        return BuildingPredictions(
            np.where(is_graded, classified.grade, NOT_ASSESSED.name),
            np.where(is_graded, classified.p_damaged, np.nan),
            np.where(is_graded, classified.confidence, np.nan),
            reasons,
            np.where(is_assessable, np.array(self.days, object)[day_indices], np.array(None)),
            np.array(
                [row.tobytes() if keep else None for row, keep in zip(embeddings, is_assessable)], object
            ),
        )

    def _compute_embeddings(self, statistics: ZonalStatistics) -> Array:
        embeddings = statistics.compute_mean_embeddings()
        embeddings[:, : len(SCALE)] /= self.temperature
        # Grading at the stored precision lets `regrade` reproduce the same grades.
        return embeddings.astype(EMBEDDING_DTYPE)

    @abstractmethod
    def _classify(
        self, statistics: ZonalStatistics, logits: Array, detection_scores: Array, change_ratio: float
    ) -> Classification:
        """Classify every building, visible or not. `logits` is (building count, 4)."""


class MeanGrader(Grader):
    """Grades each building by the mean of the network's logits over its pixels."""

    def _classify(
        self, statistics: ZonalStatistics, logits: Array, detection_scores: Array, change_ratio: float
    ) -> Classification:
        return grade_logits(logits, self.grades)


def choose_grades(probabilities: Array, is_damaged: Mask | None = None) -> Array:
    """Return the index in SCALE of each building's most probable grade within its binary class.

    `probabilities` is (count, 4). The class is `is_damaged` if given, or else the more probable class.
    """
    if is_damaged is None:
        is_damaged = probabilities[:, IS_DAMAGED].sum(1) >= DAMAGED_THRESHOLD
    return np.where(np.equal(IS_DAMAGED, is_damaged[:, None]), probabilities, -1).argmax(1)


def grade_logits(
    logits: Array, grades: Sequence[Grade] = GRADES, is_damaged: Mask | None = None
) -> Classification:
    """Classify (count, 4) `logits` on the scale `grades`. See `choose_grades` for `is_damaged`."""
    probabilities = softmax(logits, axis=1)
    names = np.array([get_grade_at_level(grades, grade.level).name for grade in SCALE], object)
    chosen = names[choose_grades(probabilities, is_damaged)]
    confidence = (probabilities * (names == chosen[:, None])).sum(1)
    return Classification(chosen, probabilities[:, IS_DAMAGED].sum(1), confidence)
