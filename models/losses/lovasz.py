"""The Lovász-softmax loss (Berman, Triki and Blaschko 2018), and ChangeMamba's use of it."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from .builtin import UNLABELLED

BUILDING_LOVASZ_WEIGHT, DAMAGE_LOVASZ_WEIGHT = 0.5, 0.75


def compute_lovasz_softmax(logits: Tensor, target: Tensor) -> Tensor:
    """Return a convex surrogate of 1 - IoU, averaged over the classes that are present.

    `logits` is (batch, classes, height, width), and `target` (batch, height, width).
    """
    is_labelled = target != UNLABELLED
    probabilities, target = logits.softmax(1).movedim(1, -1)[is_labelled], target[is_labelled]
    losses = []
    for class_index in target.unique():
        truth = (target == class_index).float()
        errors, order = (truth - probabilities[:, class_index]).abs().sort(descending=True)
        sorted_truth, total = truth[order].cumsum(0), truth.sum()
        jaccard = 1 - (total - sorted_truth) / (
            total + torch.arange(1, len(sorted_truth) + 1, device=sorted_truth.device) - sorted_truth
        )
        losses.append(errors @ jaccard.diff(prepend=jaccard.new_zeros(1)))
    return torch.stack(losses).mean() if losses else logits.sum() * 0


def compute_changemamba_loss(
    building: Tensor, damage: Tensor, building_target: Tensor, grades: Tensor
) -> Tensor:
    """Return cross-entropy plus Lovász-softmax, for the building and the damage logits."""
    loss = building.new_zeros(())
    for logits, target, lovasz_weight in (
        (building, building_target, BUILDING_LOVASZ_WEIGHT),
        (damage, grades, DAMAGE_LOVASZ_WEIGHT),
    ):
        entropy = F.cross_entropy(logits, target, ignore_index=UNLABELLED, reduction="sum")
        loss = (
            loss
            + entropy / (target != UNLABELLED).sum().clamp(min=1)
            + lovasz_weight * compute_lovasz_softmax(logits, target)
        )
    return loss
