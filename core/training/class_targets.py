"""Class-index targets for the published losses, from masks of candidate grades."""

from __future__ import annotations

import torch
from torch import Tensor

from ...models.losses.builtin import UNLABELLED


def encode_class_targets(candidate_mask: Tensor) -> Tensor:
    """Map a (..., classes) mask to (...) class indices from 1; `UNLABELLED` unless exactly one is set."""
    return torch.where(candidate_mask.sum(-1) == 1, candidate_mask.argmax(-1) + 1, UNLABELLED)


def encode_three_class_targets(candidate_mask: Tensor) -> Tensor:
    """Map a (..., 4) mask of grades to STRATA's classes: 1 intact, 2 damaged, 3 destroyed."""
    is_intact = candidate_mask[..., :2].amax(-1, keepdim=True)
    return encode_class_targets(torch.cat([is_intact, candidate_mask[..., 2:]], -1))
