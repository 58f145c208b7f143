"""The graders of Insta-BDA's three fusion methods: SSIM, rules and a learned MLP."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..array_types import Array, Mask
from ..domain.grades import DAMAGED_THRESHOLD
from ..inference.embeddings import compute_logits
from ..protocol.options import MEAN, MLP, RULES, SSIM
from .fusion_rules import (
    FusionFeatures,
    classify_by_rules,
    compute_ssim_confidence,
    get_ssim_inputs,
    predict_with_mlp,
)
from .grader import Classification, Grader, MeanGrader, grade_logits
from .ssim import compute_ssim_map
from .ssim_threshold import SsimRule, fit_ssim_rule
from .visibility import select_visible_buildings
from .zonal_statistics import IS_DAMAGED, PixelMaps, Statistic, ZonalStatistics

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile

MASK_THRESHOLD = 0.5  # Building probability of the change network's mask.
MIN_MLP_PROBABILITY = 1e-6  # Keeps the log odds finite.


@dataclass(frozen=True)
class FusionGrader(Grader):
    """Combines the network's logits with the instance branch's `FusionFeatures`."""

    ssim_rule: SsimRule | None = None  # If None, it is fitted to each batch of buildings.

    @property
    def compares_dates(self) -> bool:
        return self.has_pre_image

    def compute_pixel_maps(self, encoded: EncodedTile, footprint_mask: Mask) -> PixelMaps:
        pixel_maps: PixelMaps = {}
        if self.compares_dates:
            pixel_maps[Statistic.SSIM] = compute_ssim_map(*encoded.images)
        if self.uses_pixel_classes:
            # In a post-event image, the footprint head would take destroyed buildings for background.
            pixel_maps[Statistic.BUILDING_COUNT] = (
                encoded.predict_outlines(0)[0] > MASK_THRESHOLD if self.has_pre_image else footprint_mask
            )
        return pixel_maps

    def get_ssim_samples(self, statistics: ZonalStatistics) -> Array:
        """Return (count, 3): SSIM, whether it is pre-event only, and `p_damaged`, for visible buildings."""
        similarity, is_pre_only, is_post_only = get_ssim_inputs(statistics)
        logits = compute_logits(self._compute_embeddings(statistics), self.head)
        samples = np.column_stack([similarity, is_pre_only, grade_logits(logits, self.grades).p_damaged])
        return samples[select_visible_buildings(statistics) & ~is_post_only]

    def choose_ssim_rule(self, samples: Array) -> SsimRule:
        """Return the rule for `samples`, from `get_ssim_samples`, unless `ssim_threshold` is set."""
        if not math.isnan(self.settings.ssim_threshold):
            return SsimRule(self.settings.ssim_threshold)
        if self._requires_published_rule:
            return SsimRule()
        similarity, is_pre_only, p_damaged = samples.T
        return fit_ssim_rule(similarity, is_pre_only > 0, p_damaged)

    @property
    def _requires_published_rule(self) -> bool:
        return self.observer is not None  # The MLP is trained on the published rule's labels.

    def _classify(
        self, statistics: ZonalStatistics, logits: Array, detection_scores: Array, change_ratio: float
    ) -> Classification:
        rule = self.ssim_rule or self.choose_ssim_rule(self.get_ssim_samples(statistics))
        features = FusionFeatures.from_statistics(
            statistics, detection_scores, self.has_pre_image, change_ratio, rule
        )
        if self.observer:
            self.observer(features)
        return self._fuse(features, rule, logits, grade_logits(logits, self.grades).p_damaged)

    @abstractmethod
    def _fuse(
        self, features: FusionFeatures, rule: SsimRule, logits: Array, p_damaged: Array
    ) -> Classification:
        """Classify each building. `logits` and `p_damaged` are the network's."""


class SsimGrader(FusionGrader):
    """A building is damaged if its SSIM between the dates is low, or it has no post-event match."""

    adds_post_only_buildings = True

    def _fuse(
        self, features: FusionFeatures, rule: SsimRule, logits: Array, p_damaged: Array
    ) -> Classification:
        grade = grade_logits(logits, self.grades, features.is_ssim_damaged).grade
        return Classification(grade, p_damaged, compute_ssim_confidence(features, rule))


class RulesGrader(FusionGrader):
    """The more confident branch, SSIM or the network's pixel vote, decides each building."""

    uses_pixel_classes = True

    def _fuse(
        self, features: FusionFeatures, rule: SsimRule, logits: Array, p_damaged: Array
    ) -> Classification:
        is_damaged = classify_by_rules(features, p_damaged >= DAMAGED_THRESHOLD, self.settings)
        return grade_logits(logits, self.grades, is_damaged)


class MlpGrader(FusionGrader):
    """An MLP gives each binary class its probability, which is divided among grades as by the network."""

    uses_pixel_classes = True

    @property
    def _requires_published_rule(self) -> bool:
        return True

    def _fuse(
        self, features: FusionFeatures, rule: SsimRule, logits: Array, p_damaged: Array
    ) -> Classification:
        predicted = predict_with_mlp(features.to_matrix(), self.mlp_layers)
        fused = np.where(features.has_building_pixels, predicted, p_damaged)
        fused = fused.clip(MIN_MLP_PROBABILITY, 1 - MIN_MLP_PROBABILITY)
        network_log_odds = np.logaddexp(*logits.T[IS_DAMAGED]) - np.logaddexp(*logits.T[~IS_DAMAGED])
        bias = np.log(fused / (1 - fused)) - network_log_odds
        return grade_logits(logits + bias[:, None] * IS_DAMAGED, self.grades)


GRADER_CLASSES: dict[str, type[Grader]] = {
    MEAN: MeanGrader,
    SSIM: SsimGrader,
    RULES: RulesGrader,
    MLP: MlpGrader,
}
