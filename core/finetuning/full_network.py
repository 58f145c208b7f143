"""Full fine-tuning: train all weights on the imagery, by the STRATA or the two-stage method."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np
import shapely
import torch
from scipy.special import softmax

from ...models.io.serialization import Model, build_model, serialize_model
from ...models.io.stored_model import StoredModel
from ...models.metadata import SAR, Description
from ...models.networks.builtin import DamageNetwork
from ...models.networks.sar import SarNetwork
from ..array_types import Array
from ..datasets.discovery import find_tiles
from ..datasets.label_layers import SEED, Labels, create_candidate_label_mask
from ..datasets.tile_cache import TileCache
from ..domain.grades import GRADE_BY_NAME, SCALE, Reason
from ..domain.hazards import Hazard
from ..domain.schema import Field
from ..domain.temporary_paths import get_checkpoint_path
from ..errors import InputError
from ..grading.class_priors import STEPS, estimate_class_priors
from ..grading.grader import choose_grades
from ..inference.devices import choose_device
from ..inference.embeddings import create_identity_head
from ..inference.enhancement import parse_enhancement
from ..protocol.messages import FinetuneResult, MessageCallback, Note, Progress
from ..protocol.options import STRATA, FinetuneOptions
from ..results.reader import Result
from . import schedule
from .comparison import compare_predictions, compute_macro_f1
from .head_only import estimate_scene_priors
from .patch_dataset import TargetPatchDataset
from .prior_correction import SceneSample, fit_calibration
from .trainer import TrainingTask, train_ensemble
from .training_module import TrainingModule

MIN_LABEL_COUNT = 4
SCENE_SAMPLE_SIZE = 300
MIN_PSEUDO_LABEL_CONFIDENCE = 0.9
PSEUDO_LABELS_PER_LABEL = 3  # Within each grade.
THRESHOLD_OFFSETS = (0, -0.5, 0.5, -1, 1, -2, 2)  # In logits, ordered by magnitude to break ties.
SCORING = "held out from training, which also chose the epoch and thresholds"


def finetune_full_network(
    result: Result,
    labels: Labels,
    base_model: StoredModel,
    description: Description,
    hazard: Hazard,
    options: FinetuneOptions,
    emit_message: MessageCallback,
) -> tuple[bytes, FinetuneResult]:
    """Return the serialised model, and its scores on the validation labels."""
    training, validation = _split_labels(labels[shapely.area(result.shapes[labels.rows]) > 0], options.budget)
    device = choose_device(options.device, training=True)
    network = _build_trainable_network(base_model, result)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    config = schedule.BATCH_CONFIGS[device.type]
    config = replace(config, batch_size=options.batch_size or config.batch_size)
    imagery_paths = [*options.pre, *options.post, *options.imagery]
    target = TargetPatchDataset(result, imagery_paths, config.patch_px, description.resolution_m)
    source = (
        TileCache(find_tiles(Path(options.source), description.sensor == SAR)) if options.source else None
    )
    description = replace(
        description,
        temperature=1.0,
        # STRATA trains on the post-event image only, so the change head no longer matches the encoder.
        change_weight=0.0 if options.method == STRATA else Description.change_weight,
        enhancement=parse_enhancement(options.enhance) if options.enhance else description.enhancement,
        sources=list(dict.fromkeys([*description.sources, *(source.events if source else ())])),
    )
    if options.self_train:
        training_with_pseudo_labels = _add_pseudo_labels(result, training, labels, emit_message)
    else:
        training_with_pseudo_labels = training
    task = TrainingTask(
        target, training_with_pseudo_labels, validation, source, config, options, emit_message
    )

    emit_message(Progress("Scoring the base model", 0))
    base_module = TrainingModule(network, options.method, base_model.description)
    before = choose_grades(softmax(task.predict_logits([base_module], validation.rows), 1))
    modules = train_ensemble(
        task,
        lambda: TrainingModule(network, options.method, description),
        get_checkpoint_path(Path(options.out)),
        _compute_cache_key(task, base_model),
    )

    emit_message(Progress("Calibrating thresholds", 0))
    head, logits = create_identity_head(), task.predict_logits(modules, validation.rows)
    if options.thresholds == "f1":
        head[-1] = _find_best_f1_bias(logits, validation)
    elif options.thresholds == "shares" and len(sample_rows := _sample_graded_rows(result)):
        sample_logits = task.predict_logits(modules, sample_rows)
        # Training oversamples damage, so the linear probe's priors are preferred to the network's.
        priors = estimate_scene_priors(result, labels, hazard)
        priors = estimate_class_priors(sample_logits) if priors is None else priors
        scene = SceneSample(sample_logits, priors, hazard.profile)
        calibration = fit_calibration(scene, logits, validation)
        head *= calibration.scale
        head[-1] = calibration.bias
    after = choose_grades(softmax(logits @ head[: len(SCALE)] + head[-1], 1))
    first_network, *other_networks = (module.network for module in modules)
    content = serialize_model(Model(first_network, description, head, other_networks), small=False)
    return content, compare_predictions(options.out, training, validation, before, after, SCORING)


def _split_labels(labels: Labels, budget: int | None) -> tuple[Labels, Labels]:
    """Return stratified training and validation labels. The validation labels do not depend on `budget`."""
    validation_counts = np.round(schedule.VALIDATION_FRACTION * np.array(labels.count_by_grade()))
    is_held_out = labels.compute_ranks() < validation_counts[labels.grades]
    if len(labels) < MIN_LABEL_COUNT or not is_held_out.any():
        raise InputError(
            f"Full fine-tuning requires at least {MIN_LABEL_COUNT} labels, two of them of one grade; got "
            f"{len(labels)}. Label more buildings."
        )
    return labels[~is_held_out].limit_per_grade(budget), labels[is_held_out]


def _build_trainable_network(base_model: StoredModel, result: Result) -> DamageNetwork | SarNetwork:
    network = build_model(base_model).network
    torch.manual_seed(SEED)
    if isinstance(network, SarNetwork):
        return network.with_heads(paired=bool(result.metadata.before))
    if not isinstance(network, DamageNetwork):
        raise InputError(
            f"--model {base_model.description.name} is a published network. Use --method quick, or "
            "`bda train --model`."
        )
    return network


def _sample_graded_rows(result: Result) -> Array:
    is_graded = np.isfinite(result[Field.P_DAMAGED].astype(float)) | (result[Field.REASON] == Reason.NO_MODEL)
    return np.random.default_rng(SEED).permutation(np.flatnonzero(is_graded))[:SCENE_SAMPLE_SIZE]


def _add_pseudo_labels(
    result: Result, training: Labels, all_labels: Labels, emit_message: MessageCallback
) -> Labels:
    """Append the result's confident predictions, limited in proportion to each grade's real labels."""
    is_confident = np.nan_to_num(result[Field.CONFIDENCE].astype(float)) >= MIN_PSEUDO_LABEL_CONFIDENCE
    rows = np.setdiff1d(np.flatnonzero(is_confident & ~result.reviewed()), all_labels.rows)
    levels = np.array([GRADE_BY_NAME[name].level for name in result[Field.MODEL_GRADE][rows]], int)
    pseudo_labels = Labels(rows, create_candidate_label_mask(result.grades, levels), np.ones(len(rows), bool))
    limits = PSEUDO_LABELS_PER_LABEL * np.array(training.count_by_grade())
    pseudo_labels = pseudo_labels[pseudo_labels.compute_ranks() < limits[pseudo_labels.grades]]
    emit_message(Note(f"Self-training adds {len(pseudo_labels):,} buildings with confident predictions."))
    return training.concatenate(pseudo_labels)


def _find_best_f1_bias(logits: Array, labels: Labels) -> Array:
    biases = [np.array(offsets) @ STEPS for offsets in product(THRESHOLD_OFFSETS, repeat=len(STEPS))]
    return max(biases, key=lambda bias: compute_macro_f1(labels, choose_grades(softmax(logits + bias, 1))))


def _compute_cache_key(task: TrainingTask, base_model: StoredModel) -> str:
    """Hash the inputs of training. --minutes is excluded, so that a resumed run may change it."""
    options = {
        name: getattr(task.options, name) for name in ("method", "enhance", "source", "models", "epochs")
    }
    labels = [
        (task.target.result.fids[split.rows].tolist(), split.candidate_mask.tolist())
        for split in (task.training, task.validation)
    ]
    imagery = task.target.result.metadata.post_imagery_history[0].details.get("fingerprints")
    inputs = [options, labels, imagery, asdict(task.config), base_model.network_id]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()
