import math

import pytest
import torch
from building_damage.models.losses.builtin import UNLABELLED
from building_damage.models.losses.strata import compute_strata_loss


def test_loss_equals_the_analytic_value():
    """One row: 2 destroyed pixels, a ring of 4, then 6 of background. Every class has probability 1/4."""
    target = torch.tensor([[[3, 3] + [0] * 10]])
    loss = compute_strata_loss(torch.zeros(1, 4, 1, 12), target, target > 0, 0.5)
    tversky = 0.5 / (0.5 + 0.7 * 2.5 + 0.3 * 1.5)
    focal = (1 + 2 + 2 * (1 - tversky) ** 1.5) / 3
    boundary = math.log(4) * (6 + 2) / 6  # Two of the six near pixels are on the edge.
    assert loss.item() == pytest.approx(math.log(4) + 1.2 * focal + 0.4 * boundary, abs=1e-4)


def test_ring_is_weighted_and_unlabelled_buildings_are_ignored():
    target = torch.tensor([[[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, UNLABELLED]]])
    logits = torch.zeros(1, 4, 1, 11)
    logits[0, 1, 0, 0] = 30  # The building is right, and the 8 pixels of ring cost log 4 each.
    half, quarter = (compute_strata_loss(logits, target, target > 0, weight) for weight in (0.5, 0.25))
    assert (half - quarter).item() == pytest.approx(math.log(4) * (4 / 5 - 2 / 3), abs=1e-4)
    logits[0, 3, 0, 10] = 30
    assert compute_strata_loss(logits, target, target > 0, 0.5) == half
