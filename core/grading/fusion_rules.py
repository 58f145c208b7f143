"""Insta-BDA's per-building features, and its binary classifiers: SSIM, rules and an MLP."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ..array_types import Array, Mask
from ..protocol.options import Settings
from .ssim_threshold import SsimRule
from .zonal_statistics import Statistic, ZonalStatistics


@dataclass(frozen=True)
class FusionFeatures:
    """One value for each building."""

    top_probability: Array  # The change network's mean top probability over its building mask.
    damaged_fraction: Array  # Of the visible pixels.
    intact_fraction: Array
    detection_score: Array  # NaN for a supplied footprint, and for a component of the network's mask.
    similarity: Array  # The mean SSIM. NaN without a pre-event image.
    is_ssim_damaged: Mask
    change_ratio: float | Array

    @classmethod
    def from_statistics(
        cls,
        statistics: ZonalStatistics,
        detection_scores: Array,
        has_pre_image: bool,
        change_ratio: float,
        rule: SsimRule,
    ) -> FusionFeatures:
        """Compute the features of the rows of `statistics`, with the SSIM labels of `rule`."""
        similarity, is_pre_only, is_post_only = get_ssim_inputs(statistics)
        is_missing = is_pre_only & rule.unmatched_is_damaged
        similarity = (
            np.where(is_missing, 0, similarity) if has_pre_image else np.full(len(statistics), np.nan)
        )
        building_count = statistics[Statistic.BUILDING_COUNT]
        return cls(
            statistics[Statistic.TOP_PROBABILITY] / np.maximum(building_count, 1),
            statistics.compute_mean(Statistic.DAMAGED_COUNT),
            (building_count - statistics[Statistic.DAMAGED_COUNT]) / np.maximum(statistics.visible_count, 1),
            detection_scores,
            similarity,
            ~is_post_only & (is_missing | (similarity < rule.threshold)),
            change_ratio,
        )

    @property
    def has_building_pixels(self) -> Mask:
        """Whether the change network's building mask covers any visible pixel."""
        return self.damaged_fraction + self.intact_fraction > 0

    def to_matrix(self) -> Array:
        """Return the MLP's input, (count, 8). A missing score is 0, and a missing SSIM label is 0.5."""
        score = np.nan_to_num(self.detection_score)
        return np.column_stack(
            [
                self.top_probability,
                self.damaged_fraction,
                self.intact_fraction,
                1 - self.damaged_fraction - self.intact_fraction,
                score,
                np.where(np.isnan(self.similarity), 0.5, self.is_ssim_damaged),
                np.full(len(score), self.change_ratio),
                self.top_probability - score,
            ]
        )


def get_ssim_inputs(statistics: ZonalStatistics) -> tuple[Array, Mask, Mask]:
    """Return each building's mean SSIM, whether it is pre-event only, and whether it is post-event only."""
    return (
        statistics.compute_mean(Statistic.SSIM),
        statistics.compute_mean(Statistic.PRE_ONLY_COUNT) > 0.5,
        statistics.compute_mean(Statistic.POST_ONLY_COUNT) > 0.5,
    )


def compute_change_ratio(scene_sums: Array) -> float:
    """Return Insta-BDA's rho: the area of the network's mask over that of the instances, at most 1.

    `scene_sums`, (STATISTICS_WIDTH,), sums the whole scene, so that the ratio is independent of the tiling.
    """
    mask_area = scene_sums[Statistic.BUILDING_COUNT]
    instance_area = scene_sums[Statistic.PIXEL_COUNT] - scene_sums[Statistic.UNSCORED_COUNT]
    return float(mask_area / max(instance_area, mask_area, 1))


def compute_ssim_confidence(features: FusionFeatures, rule: SsimRule) -> Array:
    """Return the mean of each building's detection score and the sigmoid of its SSIM deficit."""
    return (np.nan_to_num(features.detection_score, nan=1) + expit(rule.threshold - features.similarity)) / 2


def classify_by_rules(features: FusionFeatures, is_mean_damaged: Mask, settings: Settings) -> Mask:
    """Return whether each building is damaged, by steps 2 and 3 of the published rules.

    `is_mean_damaged` is the fallback for a building that neither branch classifies.
    """
    fraction = features.damaged_fraction
    pixel_vote = (fraction >= settings.damaged_share) | (fraction > features.intact_fraction)
    is_network_damaged = np.where(features.has_building_pixels, pixel_vote, is_mean_damaged)
    prefers_ssim = (features.detection_score > features.top_probability) & ~np.isnan(features.similarity)
    return np.where(prefers_ssim, features.is_ssim_damaged, is_network_damaged)


def predict_with_mlp(features: Array, layers: Mapping[str, Array]) -> Array:
    """Return the probability of damage for (count, 8) `features`.

    Standardisation, batch normalisation and the tuned threshold are folded into `layers`.
    """
    activations = features
    for index in range(len(layers) // 2):
        if index:
            activations = np.maximum(activations, 0)
        activations = activations @ layers[f"{index}.weight"].T + layers[f"{index}.bias"]
    return expit(activations[:, 1] - activations[:, 0])
