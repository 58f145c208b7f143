"""Checkpoints of full fine-tuning, from which the same command resumes."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..io.atomic_write import write_atomically

logger = logging.getLogger(__name__)

StateDict = dict[str, Any]


@dataclass
class TrainingState:
    """The progress of one ensemble member, and the final weights of the members before it."""

    completed_weights: list[StateDict] = field(default_factory=list)
    epoch: int = 0
    elapsed_seconds: float = 0.0
    best_score: float = -1.0
    checks_without_improvement: int = 0
    learning_curve: list[tuple[int, float]] = field(default_factory=list)  # (epoch, validation score)
    best_weights: StateDict = field(default_factory=dict)
    weights: StateDict = field(default_factory=dict)
    optimizer_state: StateDict = field(default_factory=dict)

    @property
    def member_index(self) -> int:
        return len(self.completed_weights)


def save_checkpoint(path: Path, cache_key: str, state: TrainingState) -> None:
    """Write `state` atomically. `cache_key` hashes the inputs of the run."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save({"cache_key": cache_key, "state": vars(state)}, file)


def load_checkpoint(path: Path, cache_key: str) -> TrainingState:
    """Return the saved state, or an initial one if the file is absent, corrupt or has another `cache_key`."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if checkpoint["cache_key"] == cache_key:
            return TrainingState(**checkpoint["state"])
    except Exception as error:  # The restricted unpickler raises many unrelated types on a corrupt file.
        logger.debug("Not resuming from %s: %s", path, error)
    return TrainingState()
