"""Fitting Insta-BDA's learned fusion, as published, on tiles that the network did not train on."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_linear_bn_eval

from ..array_types import Array, Mask
from ..datasets.discovery import TileFiles
from ..datasets.reader import DAMAGED_CODES, Code
from ..domain.grades import DAMAGED_THRESHOLD
from ..errors import InputError
from ..evaluation.samples import assess_labelled_tiles
from ..grading.fusion_rules import FusionFeatures
from ..protocol.messages import MessageCallback, Note
from ..protocol.options import RULES, MethodOptions
from ..results.matching import find_best_matches

HIDDEN_WIDTHS = (64, 32)
DROPOUT = 0.3
FOCAL_GAMMA = 2
LEARNING_RATE, FINAL_LEARNING_RATE, WEIGHT_DECAY = 1e-3, 1e-6, 1e-4
BATCH_SIZE, MAX_EPOCHS, MAX_EPOCHS_WITHOUT_IMPROVEMENT, FOLDS = 512, 200, 20, 5
THRESHOLDS = np.arange(0.05, 0.96, 0.01)
SCORE_TOLERANCE = 0.005
MIN_UNCERTAINTY = 0.02


def fit_fusion(
    base: MethodOptions, tiles: Mapping[TileFiles, int], needs_pre: bool, emit_message: MessageCallback
) -> dict[str, Array]:
    """Return the MLP's layers. Each tile is assessed with and without footprints and the pre-event image."""
    features, damaged, p_damaged = [], [], []
    fusion_features: list[FusionFeatures] = []
    for supplied in (True, False):
        for with_pre in (True,) if needs_pre else (True, False):
            chosen = {
                files: column for files, column in tiles.items() if files.post and (files.pre or not with_pre)
            }
            for sample in assess_labelled_tiles(
                chosen, replace(base, fusion=RULES), supplied, with_pre, emit_message, fusion_features.append
            ):
                match = find_best_matches(sample.shapes, sample.true_shapes)
                is_labelled = (
                    (match >= 0)
                    & ~np.isnan(sample.p_damaged)
                    & (np.append(sample.true_codes, 0)[match] != Code.UNGRADED)
                )
                features += (
                    [np.concatenate([item.to_matrix() for item in fusion_features])[is_labelled]]
                    if fusion_features
                    else []
                )
                damaged.append(np.isin(sample.true_codes[match[is_labelled]], DAMAGED_CODES))
                p_damaged.append(sample.p_damaged[is_labelled])
                fusion_features.clear()
    truth = np.concatenate([*damaged, []]).astype(bool)
    if min(truth.sum(), (~truth).sum()) < FOLDS:
        raise InputError(
            f"Fitting a fusion needs at least {FOLDS} damaged and {FOLDS} intact buildings. Add tiles."
        )
    real = np.concatenate(features)
    synthetic_features, predicted = synthesize_scene_variation(real, np.concatenate(p_damaged))
    layers, threshold, score = fit_mlp(
        np.vstack([real, synthetic_features]), np.append(truth, predicted), len(truth)
    )
    emit_message(
        Note(
            f"Fitted on {len(truth):,} cases: threshold {threshold:.2f}, cross-validated macro-F1 "
            f"{score:.3f}."
        )
    )
    return layers


def synthesize_scene_variation(features: Array, p_damaged: Array) -> tuple[Array, Mask]:
    """Resample uncertain buildings with random scene-dependent features, labelled by the network.

    With only a few events, the MLP would otherwise identify the event from those features.
    """
    rng, count = np.random.default_rng(0), len(features)
    uncertainty = p_damaged * (1 - p_damaged) + MIN_UNCERTAINTY
    rows = rng.choice(count, count, p=uncertainty / uncertainty.sum())
    top, damaged, intact, _, score, *_ = features[rows].T
    covered = rng.uniform(0.1, 1.5, count).clip(max=1)
    similarity = rng.choice([0, np.nan, 1], count)
    fusion_features = FusionFeatures(
        top,
        damaged * covered,
        intact * covered,
        score,
        similarity,
        similarity == 0,
        rng.uniform(0.3, 1, count),
    )
    return fusion_features.to_matrix(), p_damaged[rows] >= DAMAGED_THRESHOLD


def fit_mlp(features: Array, damaged: Mask, real: int | None = None) -> tuple[dict[str, Array], float, float]:
    """Return the layers for `predict_with_mlp`, the threshold folded into them, and its cross-validated
    macro-F1.

    `features` is (buildings, features). Only the first `real` rows select the threshold.
    """
    torch.manual_seed(0)
    mean, deviation = features.mean(0), features.std(0) + 0.01
    x, y = torch.tensor((features - mean) / deviation, dtype=torch.float32), torch.tensor(damaged).long()
    probabilities, epochs = np.zeros(len(y)), []
    for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(features, damaged):
        network, epoch = _train_mlp(x[train], y[train], MAX_EPOCHS, (x[test], y[test]))
        probabilities[test] = network(x[test]).softmax(1)[:, 1].detach().numpy()
        epochs.append(epoch)
    scores = np.array(
        [f1_score(damaged[:real], probabilities[:real] >= at, average="macro") for at in THRESHOLDS]
    )
    # The lowest threshold that matches the best score, since recall falls on a new event.
    chosen = np.argmax(scores >= scores.max() - SCORE_TOLERANCE)
    score, threshold = scores[chosen], THRESHOLDS[chosen]

    network = _train_mlp(x, y, round(np.median(epochs)))[0]
    parts: list[Any] = list(network)
    linear = [*map(fuse_linear_bn_eval, parts[:-1:4], parts[1::4]), parts[-1]]
    layers = {
        f"{index}.{name}": value.double().numpy()
        for index, item in enumerate(linear)
        for name, value in item.state_dict().items()
    }
    layers["0.weight"] /= deviation
    layers["0.bias"] -= layers["0.weight"] @ mean
    layers[f"{len(HIDDEN_WIDTHS)}.bias"][1] -= np.log(threshold / (1 - threshold))
    return {name: array.astype(np.float32) for name, array in layers.items()}, float(threshold), float(score)


def compute_focal_loss(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Return the class-weighted focal loss of `logits` (rows, 2)."""
    log_likelihood = logits.log_softmax(1).gather(1, target[:, None])[:, 0]
    return -(weights[target] * (1 - log_likelihood.exp()) ** FOCAL_GAMMA * log_likelihood).mean()


def _train_mlp(
    x: Tensor, y: Tensor, epochs: int, validation: tuple[Tensor, Tensor] | None = None
) -> tuple[nn.Sequential, int]:
    """Return the network and its epoch count. With `validation`, these are of the best epoch."""
    sizes = x.shape[1], *HIDDEN_WIDTHS
    hidden = [
        (nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU(), nn.Dropout(DROPOUT))
        for a, b in itertools.pairwise(sizes)
    ]
    network = nn.Sequential(*(layer for block in hidden for layer in block), nn.Linear(sizes[-1], 2))
    weights = len(y) / (2 * y.bincount())
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, MAX_EPOCHS, FINAL_LEARNING_RATE)
    best, best_epoch, best_loss = network, 0, np.inf
    for epoch in range(1, epochs + 1):
        network.train()
        for batch in torch.randperm(len(y)).tensor_split(-(-len(y) // BATCH_SIZE)):
            optimizer.zero_grad()
            compute_focal_loss(network(x[batch]), y[batch], weights).backward()
            optimizer.step()
        schedule.step()
        network.eval()
        if (
            validation
            and (loss := compute_focal_loss(network(validation[0]), validation[1], weights).item())
            < best_loss
        ):
            best, best_epoch, best_loss = copy.deepcopy(network), epoch, loss
        if validation and epoch - best_epoch >= MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            break
    return best, best_epoch
