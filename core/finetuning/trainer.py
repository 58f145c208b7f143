"""The training loop of full fine-tuning: joint batches, early stopping, a time limit and checkpoints."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import jaccard_score
from torch.nn import functional as F

from ...models.losses.strata import SOURCE_RING, TARGET_RING
from ..array_types import Array
from ..datasets.label_layers import SEED, Labels
from ..datasets.tile_cache import TileCache
from ..domain.grades import MAJOR, SCALE
from ..protocol.messages import MessageCallback, Note, Progress, Score
from ..protocol.options import STRATA, FinetuneOptions
from ..training.patch import Patch
from . import schedule
from .checkpoint import TrainingState, load_checkpoint, save_checkpoint
from .patch_dataset import TargetPatchDataset, augment_patch, iterate_source_patches
from .training_module import TrainingModule

CHECKPOINT_INTERVAL_SECONDS = 30
CORRECTION_FRACTION = 0.25  # Of a two-stage batch: patches around corrected outlines.


@dataclass(frozen=True)
class TrainingTask:
    target: TargetPatchDataset
    training: Labels
    validation: Labels
    source: TileCache | None
    config: schedule.BatchConfig
    options: FinetuneOptions
    emit_message: MessageCallback

    def predict_logits(self, modules: Sequence[TrainingModule], rows: Array) -> Array:
        """Return (rows, grades) logits, averaged over each building's pixels and over `modules`."""
        return np.mean([self._predict_buildings(module, rows)[0] for module in modules], 0)

    def compute_validation_iou(self, module: TrainingModule) -> float:
        """Return STRATA's metric: the mean pixel IoU of the damaged grades, or of all if none is labelled."""
        pixel_counts = self._predict_buildings(module, self.validation.rows)[1]
        label_indices, predicted = np.nonzero(pixel_counts)
        if not len(predicted):
            return 0.0
        actual = self.validation[label_indices].resolve_grades(predicted)
        is_damaged = actual >= MAJOR.level
        grades = np.unique(actual[is_damaged] if is_damaged.any() else actual)
        weights = pixel_counts[label_indices, predicted]
        return float(jaccard_score(actual, predicted, labels=grades, average="macro", sample_weight=weights))

    def _predict_buildings(self, module: TrainingModule, rows: Array) -> tuple[Array, Array]:
        """Return each building's mean logits and its pixel count by predicted grade, both (rows, grades)."""
        mean_logits, pixel_counts, empty_mask = [], [], self.target.create_candidate_mask()
        for start in range(0, len(rows), self.config.micro_batch_size):
            batch_rows = rows[start : start + self.config.micro_batch_size]
            logits, subject_mask = module.predict_logits(
                [self.target.read_building_patch(row, empty_mask) for row in batch_rows]
            )
            weights = subject_mask[:, None].float()
            mean_logits.append((logits * weights).sum((2, 3)) / weights.sum((2, 3)).clamp(min=1))
            pixel_counts.append(
                (F.one_hot(logits.argmax(1), len(SCALE)) * subject_mask[..., None]).sum((1, 2))
            )
        return torch.cat(mean_logits).double().cpu().numpy(), torch.cat(pixel_counts).cpu().numpy()


def train_ensemble(
    task: TrainingTask, create_module: Callable[[], TrainingModule], checkpoint_path: Path, cache_key: str
) -> list[TrainingModule]:
    """Train `task.options.models` modules, and return each with the weights of its best validation score.

    Training resumes from `checkpoint_path` if that file has the same `cache_key`.
    """
    state = load_checkpoint(checkpoint_path, cache_key)
    if state.epoch:
        task.emit_message(Note(f"Resuming from epoch {state.epoch}."))
    for epoch, score in state.learning_curve:
        task.emit_message(Score(epoch, score, "epochs"))
    last_save_time, modules = time.monotonic(), []
    for member_index in range(task.options.models):
        module = create_module()
        if member_index == state.member_index:
            for _ in _train_epochs(task, module, state):
                if time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS:
                    save_checkpoint(checkpoint_path, cache_key, state)
                    last_save_time = time.monotonic()
            state = TrainingState([*state.completed_weights, state.best_weights])
        module.load_state_dict(state.completed_weights[member_index])
        modules.append(module)
    return modules


def _train_epochs(task: TrainingTask, module: TrainingModule, state: TrainingState) -> Iterator[None]:
    """Train one ensemble member. Yield after each epoch, with `state` up to date."""
    options, config = task.options, task.config
    optimizer = torch.optim.AdamW(module.create_parameter_groups(), schedule.INITIAL_LEARNING_RATE)
    if state.epoch:
        module.load_state_dict(state.weights)
        optimizer.load_state_dict(state.optimizer_state)
    time_limit_seconds = 60 * options.minutes / options.models
    start_time = time.monotonic() - state.elapsed_seconds
    patch_count = config.batch_size * config.accumulation_steps
    steps_per_epoch = math.ceil(len(task.training) / patch_count)

    def get_progress(step: int = 0) -> float:
        epoch_progress = (state.epoch + step / steps_per_epoch) / options.epochs
        return min(1, max(epoch_progress, (time.monotonic() - start_time) / time_limit_seconds))

    # The initial weights are a candidate too, so that training that only lowers the score is discarded.
    if not state.learning_curve:
        _validate_module(task, module, state)
    source_patches = None
    while get_progress() < 1 and state.checks_without_improvement < schedule.MAX_CHECKS_WITHOUT_IMPROVEMENT:
        rng = np.random.default_rng([SEED, state.member_index, state.epoch])
        source_weight = schedule.get_source_weight(state.epoch)
        if task.source and source_weight and source_patches is None:
            date_count = 2 if task.target.result.metadata.before else 1
            source_rng = np.random.default_rng(rng.integers(2**32))
            source_patches = iterate_source_patches(
                task.source, date_count, config.patch_px, task.target.pixel_m, source_rng
            )
        for step in range(steps_per_epoch):
            task.emit_message(
                Progress("Training", (state.member_index + get_progress(step)) / options.models)
            )
            for group in optimizer.param_groups:
                group["lr"] = group["lr_multiplier"] * schedule.get_learning_rate(get_progress(step))
            optimizer.zero_grad()
            patches = _sample_target_patches(task, patch_count, rng)
            _accumulate_gradients(task, module, patches, 1, TARGET_RING, rng)
            if source_patches:
                patches = list(islice(source_patches, 2 * patch_count))
                _accumulate_gradients(task, module, patches, source_weight, SOURCE_RING, rng)
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimizer.step()
            if get_progress(step + 1) >= 1:
                break
        state.epoch += 1
        if state.epoch % schedule.VALIDATION_INTERVAL_EPOCHS == 0 or get_progress() >= 1:
            _validate_module(task, module, state)
        state.elapsed_seconds = time.monotonic() - start_time
        state.weights, state.optimizer_state = module.state_dict(), optimizer.state_dict()
        yield


def _validate_module(task: TrainingTask, module: TrainingModule, state: TrainingState) -> None:
    score = task.compute_validation_iou(module)
    state.learning_curve.append((state.epoch, score))
    task.emit_message(Score(state.epoch, score, "epochs"))
    state.checks_without_improvement += 1
    if score > state.best_score:
        state.best_score, state.checks_without_improvement = score, 0
        state.best_weights = copy.deepcopy(module.state_dict())


def _sample_target_patches(task: TrainingTask, count: int, rng: np.random.Generator) -> list[Patch]:
    target, labels = task.target, task.training
    candidate_mask = target.create_candidate_mask(labels)
    corrections = target.corrections.geometries if task.options.method != STRATA else []
    correction_count = min(len(corrections), round(count * CORRECTION_FRACTION))
    rows = labels.rows[schedule.draw_balanced_indices(labels.grades, count - correction_count, rng)]
    patches = [target.read_building_patch(row, candidate_mask, rng) for row in rows]
    correction_indices = rng.permutation(len(corrections))[:correction_count]
    return patches + [
        target.read_patch(corrections[index], candidate_mask, rng) for index in correction_indices
    ]


def _accumulate_gradients(
    task: TrainingTask,
    module: TrainingModule,
    patches: Sequence[Patch],
    loss_weight: float,
    ring_weight: float,
    rng: np.random.Generator,
) -> None:
    for start in range(0, len(patches), task.config.micro_batch_size):
        batch = [augment_patch(patch, rng) for patch in patches[start : start + task.config.micro_batch_size]]
        (module.compute_loss(batch, ring_weight) * loss_weight * len(batch) / len(patches)).backward()
