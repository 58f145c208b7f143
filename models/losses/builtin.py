"""Losses for the built-in network. A weight of 0 marks a pixel as unlabelled."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

UNLABELLED = 255  # The ignored value in a class map.
LABEL_SMOOTHING = 0.02
# Added to a label's probability, which bounds the loss of a wrong label.
LABEL_NOISE = 0.05
FULL_WEIGHT_PIXELS = 40  # A building with fewer visible pixels gets proportionally less weight.
PIXEL_LOSS_WEIGHT = 0.5


def compute_binary_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted mean binary cross-entropy. The three tensors have one shape."""
    losses = F.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum")
    return losses / weight.sum().clamp(min=1)


def compute_mask_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice over the batch."""
    probability = logits.sigmoid()
    dice = (2 * (weight * probability * target).sum() + 1) / ((weight * (probability + target)).sum() + 1)
    return compute_binary_loss(logits, target, weight) + 1 - dice


def compute_grade_loss(logits: Tensor, buildings: Tensor, candidate_mask: Tensor, weight: Tensor) -> Tensor:
    """Return the cross-entropy of each building's mean logits, plus that of its pixels.

    `logits` is (batch, grades, height, width). `buildings` (batch, height, width) holds each pixel's row in
    `candidate_mask` (batch, rows, grades), which marks the grades that its label permits, if it has one.
    """
    pixels = logits.flatten(2).mT
    index = buildings.flatten(1)[..., None].expand_as(pixels)
    weight = weight.flatten(1)[..., None]
    sums = torch.zeros_like(candidate_mask).scatter_add(1, index, pixels * weight)
    areas = torch.zeros_like(candidate_mask[..., :1]).scatter_add(1, index[..., :1], weight)
    building_weight = (areas / FULL_WEIGHT_PIXELS).clamp(max=1) * candidate_mask.amax(-1, keepdim=True)
    # A crop of a dense town would otherwise outweigh a dozen of a suburb.
    building_weight = building_weight * building_weight.sum(1, keepdim=True).clamp(min=1).rsqrt()
    building_loss = compute_partial_label_loss(sums / areas.clamp(min=1), candidate_mask, building_weight)
    return building_loss + PIXEL_LOSS_WEIGHT * compute_partial_label_loss(
        pixels, candidate_mask.gather(1, index), weight
    )


def compute_partial_label_loss(logits: Tensor, candidate_mask: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted mean negative log probability of the candidate grades, on the last axis."""
    log_probabilities = logits.log_softmax(-1)
    label_probability = (log_probabilities.exp() * candidate_mask).sum(-1)
    losses = -(label_probability + LABEL_NOISE).log() - LABEL_SMOOTHING * log_probabilities.mean(-1)
    weight = weight[..., 0] * candidate_mask.amax(-1)
    return (losses * weight).sum() / weight.sum().clamp(min=1)
