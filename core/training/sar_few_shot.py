"""Few-shot SAR training: the encoder is frozen, and the classifier is fitted by L-BFGS.

SGD alone leaves the classifier unconverged, and dependent on the seed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ...models.heads.kernel import GAIN
from ...models.io.serialization import Model, serialize_model
from ...models.losses.builtin import compute_partial_label_loss
from ...models.networks.base import expand_to_four_grades
from ...models.networks.sar import SarNetwork
from ..datasets.discovery import TileFiles
from ..datasets.tile_cache import TileCache
from ..protocol.messages import MessageCallback, Note, Progress
from ..protocol.options import TrainOptions
from .patch import Patch
from .sar_dataset import SarCropDataset, count_buildings, encode_dates
from .trainer import get_batch_size
from .validation import Scores, validate_model

ZOOMS = (1, 2)
SGD_EPOCHS = 0.5  # For the attention and the fusion,
SGD_TIME_FRACTION = 0.2  # within this fraction of the time limit.
CROPS_PER_BUILDING = 6
INVERSE_WEIGHT_PENALTY, INVERSE_SCALE_PENALTY = (
    60,
    4,
)  # The inverse L2 penalties on the classifier's weights and on its logit scale.
FOLDS = 5
ITERATIONS = 100


def limit_schedule(options: TrainOptions, tile_cache: TileCache, device: torch.device) -> TrainOptions:
    """Return `options` with the steps and minutes of the short SGD stage."""
    steps = math.ceil(SGD_EPOCHS * count_buildings(tile_cache) / get_batch_size(options, device))
    return replace(
        options, steps=min(steps, options.steps or steps), minutes=SGD_TIME_FRACTION * options.minutes
    )


def fit_final_classifier(
    model: Model,
    crops: SarCropDataset,
    held_out: Mapping[TileFiles, int],
    options: TrainOptions,
    temporary_path: Path,
    emit_message: MessageCallback,
) -> tuple[Scores | None, Model]:
    """Fit the classifier. An automatically held-out part of the event is scored, then trained on."""
    classifier = ClassifierFitter(cast(SarNetwork, model.network))
    tile_caches, scores = [crops.tile_cache], None
    if held_out and not options.hold_out and {tile.event for tile in held_out} == {*crops.tile_cache.events}:
        tile_caches.append(TileCache(list(held_out)))
    minutes = (1 - SGD_TIME_FRACTION) * options.minutes / sum(map(count_buildings, tile_caches))
    for index, tile_cache in enumerate(filter(count_buildings, tile_caches)):
        if index:
            temporary_path.write_bytes(serialize_model(model, small=False))
            emit_message(Progress("Validating", 0))
            scores = validate_model(str(temporary_path), held_out, options.device)
            emit_message(
                Note("The scores are of a fifth of the tiles, from before the model learnt those too.")
            )
        dataset = replace(crops, tile_cache=tile_cache, seed=crops.seed + 1)
        for done in classifier.collect_descriptors(dataset, minutes * count_buildings(tile_cache)):
            emit_message(Progress("Fitting the classifier", done))
        classifier.fit()
    count = model.description.crops + len(classifier.descriptors)
    return scores, replace(model, description=replace(model.description, crops=count))


class ClassifierFitter:
    """Collects descriptors of labelled buildings, and fits the network's last two layers to them."""

    def __init__(self, network: SarNetwork) -> None:
        self.network = network.eval()
        self.descriptors: list[Tensor] = []  # For each crop, a row for each of its buildings.
        self.candidate_mask: list[Tensor] = []
        self.building_indices: list[int] = []  # Of each row.
        self.buildings: dict[tuple[TileFiles, int], int] = {}

    def collect_descriptors(self, crops: SarCropDataset, minutes: float) -> Iterator[float]:
        """Collect descriptors for at most `minutes`, and yield the completed fraction after each crop."""
        started, target_count, initial_count = (
            time.monotonic(),
            CROPS_PER_BUILDING * count_buildings(crops.tile_cache),
            len(self.building_indices),
        )
        for tile, crop in crops.iterate_with_tiles():
            if not crop.footprints.any():
                continue
            self._add_descriptors(
                Patch(*(torch.as_tensor(part).to(self.network.mean.device) for part in crop))
            )
            for index in np.unique(crop.footprints[crop.footprints > 0]).tolist():
                self.building_indices.append(
                    self.buildings.setdefault((tile.files, index), len(self.buildings))
                )
            done = max(
                (len(self.building_indices) - initial_count) / target_count,
                (time.monotonic() - started) / (60 * minutes),
            )
            yield min(done, 1)
            if done >= 1:
                return

    @torch.no_grad()
    def _add_descriptors(self, crop: Any) -> None:
        fuse_dates = self.network.fuse_dates(encode_dates(self.network, crop.images[None]))[0]
        descriptors, pixels, rows = self.network.grader.compute_descriptors(
            fuse_dates, crop.footprints.long()
        )
        candidate_mask = descriptors.new_zeros(len(descriptors), crop.candidate_mask.shape[-1])
        candidate_mask[rows] = crop.candidate_mask[pixels].float()
        self.descriptors.append(descriptors)
        self.candidate_mask.append(candidate_mask)

    def fit(self) -> None:
        """Fit the weights, and calibrate the logit scale and bias on out-of-fold predictions."""
        descriptors, candidate_mask, grader = (
            torch.cat(self.descriptors),
            torch.cat(self.candidate_mask),
            self.network.grader,
        )
        building_indices = torch.tensor(self.building_indices, device=descriptors.device)
        # A building's mean descriptor is a less noisy landmark than any single crop's.
        means = descriptors.new_zeros(len(self.buildings), descriptors.shape[1]).index_add(
            0, building_indices, descriptors
        )
        means /= building_indices.bincount()[:, None]
        landmarks = torch.cat([rows[torch.randperm(len(rows))] for rows in (means, descriptors)])
        grader.hidden.reset_landmarks(landmarks, grader.emphasis)
        with torch.no_grad():
            hidden = grader.hidden(descriptors, grader.emphasis) / GAIN

        def fit_weights(rows: Tensor) -> Tensor:
            weight = torch.zeros_like(grader.classifier.weight)
            return self._minimize_loss(
                weight, lambda weight: hidden[rows] @ weight.T, candidate_mask[rows], INVERSE_WEIGHT_PENALTY
            )[0]

        folds, held_out_logits = building_indices % FOLDS, hidden.new_zeros(len(hidden), 3)
        for fold in range(FOLDS):
            held_out_logits[folds == fold] = hidden[folds == fold] @ fit_weights(folds != fold).T
        log_scale, bias = self._minimize_loss(
            hidden.new_zeros(1),
            lambda log_factor: held_out_logits * log_factor.exp(),
            candidate_mask,
            INVERSE_SCALE_PENALTY,
        )
        grader.classifier.load_state_dict(
            {"weight": fit_weights(folds >= 0) * log_scale.exp() / GAIN, "bias": bias}
        )

    def _minimize_loss(
        self,
        values: Tensor,
        compute_logits: Callable[[Tensor], Tensor],
        candidate_mask: Tensor,
        inverse_penalty: float,
    ) -> tuple[Tensor, Tensor]:
        """Return the `values` and the bias that minimise the penalised loss."""
        bias = values.new_zeros(3, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [values.requires_grad_(), bias], max_iter=ITERATIONS, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            logits = expand_to_four_grades(compute_logits(values) + bias)
            total = compute_partial_label_loss(logits, candidate_mask, torch.ones_like(candidate_mask))
            total = total + values.square().sum() / (inverse_penalty * len(self.buildings))
            total.backward()
            return total

        optimizer.step(loss)
        return values.detach(), bias.detach()
