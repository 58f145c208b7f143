"""STRATA's loss, with its published values."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..heads.strata import RING_KERNEL
from .builtin import UNLABELLED

TARGET_RING, SOURCE_RING = 0.5, 0.25
TVERSKY_WEIGHT, BOUNDARY_WEIGHT = 1.2, 0.4
FALSE_POSITIVE, FALSE_NEGATIVE, EXPONENT = 0.7, 0.3, 1.5
CLASS_WEIGHTS = (1.0, 2.0, 2.0)  # Intact, damaged, destroyed.


def compute_strata_loss(logits: Tensor, target: Tensor, footprints: Tensor, ring_weight: float) -> Tensor:
    """Return STRATA's loss. `logits` is (batch, 4, height, width), background first.

    `target` and `footprints` are (batch, height, width).
    """
    building = footprints.float()
    is_labelled = (target != UNLABELLED).float()
    dilated = _dilate(building, RING_KERNEL) * is_labelled
    entropy = F.cross_entropy(logits, target, ignore_index=UNLABELLED, reduction="none")

    probabilities = logits.softmax(1)[:, 1:] * is_labelled[:, None]
    truth = torch.stack([target == class_index for class_index in (1, 2, 3)], 1).float()
    true_positives, false_positives, false_negatives = (
        (a * b).sum((0, 2, 3))
        for a, b in ((probabilities, truth), (probabilities, 1 - truth), (1 - probabilities, truth))
    )
    tversky = (true_positives + 1e-6) / (
        true_positives + FALSE_POSITIVE * false_positives + FALSE_NEGATIVE * false_negatives + 1e-6
    )
    focal = ((1 - tversky).clamp(min=1e-9) ** EXPONENT * tversky.new_tensor(CLASS_WEIGHTS)).mean()

    edges = (_dilate(target.float(), 3) != -_dilate(-target.float(), 3)).float()
    weights = (building + ring_weight * (dilated - building)) * is_labelled
    return (
        (entropy * weights).sum() / weights.sum().clamp(min=1)
        + TVERSKY_WEIGHT * focal
        + BOUNDARY_WEIGHT * (entropy * (1 + edges) * dilated).sum() / dilated.sum().clamp(min=1)
    )


def _dilate(mask: Tensor, kernel: int) -> Tensor:
    return F.max_pool2d(mask[:, None], kernel, 1, kernel // 2)[:, 0]
