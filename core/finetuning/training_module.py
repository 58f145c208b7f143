"""The network under full fine-tuning, with its loss for each method."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...models.losses.builtin import compute_binary_loss, compute_partial_label_loss
from ...models.losses.strata import compute_strata_loss
from ...models.metadata import Description
from ...models.networks.builtin import DamageNetwork
from ...models.networks.sar import SarNetwork
from ...models.ops.layers import resize_like
from ..inference.enhancement import enhance_image
from ..protocol.options import STRATA
from ..training.class_targets import encode_three_class_targets
from ..training.patch import Patch
from ..training.sar_dataset import compute_sar_loss

NEW_HEAD_LR_MULTIPLIER = 10
DISTILLATION_WEIGHT = 2.0
INITIAL_BACKGROUND_LOGIT = -4.0


class TrainingModule(nn.Module):
    """A trainable copy of `base`. The footprint and cloud heads share its encoder, and distil from `base`."""

    def __init__(self, base: DamageNetwork | SarNetwork, method: str, description: Description) -> None:
        super().__init__()
        self.method, self.description = method, description
        self.network: Any = copy.deepcopy(base)
        self.teachers: list[Any] = [base]  # A list is not registered as a submodule.
        # Only STRATA's loss needs a background class, so its logit is no part of the saved network.
        self.background = nn.Conv2d(
            getattr(base.architecture, "strata_width", 1), 1, 1, device=base.mean.device
        )
        nn.init.zeros_(self.background.weight)
        nn.init.constant_(self.background.bias, INITIAL_BACKGROUND_LOGIT)  # type: ignore[arg-type]
        self.eval()  # Batches are small and correlated, so batch norm keeps the base model's statistics.

    def compute_loss(self, patches: Sequence[Patch], ring_weight: float) -> Tensor:
        """Return the scalar loss. `ring_weight` weights the pixels around footprints in STRATA's loss."""
        batch, network = self._collate_patches(patches), self.network
        if isinstance(network, SarNetwork):
            return compute_sar_loss(network, batch._replace(images=self._enhance_images(patches)))
        footprints = (batch.footprints > 0)[:, None].float()
        with self._create_autocast():
            feature_maps = self._encode_dates(patches)
            if self.method == STRATA:
                features = network.strata.features(feature_maps[-1], footprints)
                outputs = [self.background(features), network.strata.decoder.classifier(features)]
            else:
                outputs = [network.strata(feature_maps[-1], footprints)]
                if len(feature_maps) == 2:
                    outputs.append(network.change(*feature_maps))
        outputs = [resize_like(output.float(), footprints) for output in outputs]
        loss = self._compute_auxiliary_loss(batch, feature_maps[0], footprints)
        candidate_mask = batch.candidate_mask.float()
        if self.method == STRATA:
            background, grades = outputs
            return loss + _compute_strata_loss(
                background, grades, candidate_mask, batch.footprints > 0, ring_weight
            )
        return loss + sum(_compute_pixel_loss(logits, candidate_mask) for logits in outputs)

    @torch.no_grad()
    def predict_logits(self, patches: Sequence[Patch]) -> tuple[Tensor, Tensor]:
        """Return (batch, grades, size, size) logits, and the (batch, size, size) mask of each subject."""
        batch = self._collate_patches(patches)
        footprints = batch.footprints if self.network.uses_instance_ids else batch.footprints > 0
        footprints = footprints[:, None].float()
        with self._create_autocast():
            logits = self.network.grades(
                self._encode_dates(patches), footprints, self.description.change_weight
            )
        return resize_like(logits.float(), footprints), batch.subject

    def create_parameter_groups(self) -> list[dict[str, Any]]:
        """Return optimizer groups with an `lr_multiplier`, which is higher for a SAR network's new heads."""
        pretrained: list[nn.Parameter] = []
        new: list[nn.Parameter] = []
        for name, parameter in self.named_parameters():
            is_new = self.network.uses_instance_ids and ".encoder." not in name
            (new if is_new else pretrained).append(parameter)
        return [
            {"params": pretrained, "lr_multiplier": 1},
            {"params": new, "lr_multiplier": NEW_HEAD_LR_MULTIPLIER},
        ]

    def _compute_auxiliary_loss(self, batch: Patch, feature_maps: list[Tensor], footprints: Tensor) -> Tensor:
        """Supervise the footprint head where outlines were corrected, and distil it and the cloud head."""
        teacher = self.teachers[0]
        with self._create_autocast():
            outline_logits = self.network.footprint(feature_maps).float()
            cloud_logits = self.network.cloud(feature_maps).float()
            with torch.no_grad():
                teacher_maps = teacher.encode(batch.images[:, 0].permute(0, 3, 1, 2))
                teacher_outlines = teacher.footprint(teacher_maps).float().sigmoid()
                teacher_cloud = teacher.cloud(teacher_maps).float().sigmoid()
        border = F.max_pool2d(footprints, 3, 1, 1) + F.max_pool2d(-footprints, 3, 1, 1)
        outlines = torch.cat([footprints, border], 1)
        corrected = (batch.corrected[:, None] & (self.method != STRATA)).expand_as(outlines).float()
        return (
            compute_binary_loss(outline_logits, outlines, corrected)
            + DISTILLATION_WEIGHT * compute_binary_loss(outline_logits, teacher_outlines, 1 - corrected)
            + DISTILLATION_WEIGHT
            * compute_binary_loss(cloud_logits, teacher_cloud, torch.ones_like(teacher_cloud))
        )

    def _enhance_images(self, patches: Sequence[Patch]) -> Tensor:
        weights = self.description.enhancement
        return self._to_tensor(
            np.array([[enhance_image(image, weights) for image in patch.images] for patch in patches])
        )

    def _encode_dates(self, patches: Sequence[Patch]) -> list[list[Tensor]]:
        dates = self._enhance_images(patches).permute(1, 0, 4, 2, 3)
        return [
            self.network.encode_date(images, index == len(dates) - 1) for index, images in enumerate(dates)
        ]

    def _collate_patches(self, patches: Sequence[Patch]) -> Patch:
        return Patch(*(self._to_tensor(np.stack(arrays)) for arrays in zip(*patches)))

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.network.mean.device)

    def _create_autocast(self) -> torch.autocast:
        device_type = self.network.mean.device.type
        return torch.autocast(device_type, torch.bfloat16, enabled=device_type == "cuda")


def _compute_pixel_loss(logits: Tensor, candidate_mask: Tensor) -> Tensor:
    """Partial-label cross-entropy. Pixels with no candidate grade contribute nothing."""
    weights = torch.ones_like(candidate_mask[..., :1])
    return compute_partial_label_loss(logits.permute(0, 2, 3, 1), candidate_mask, weights)


def _compute_strata_loss(
    background: Tensor, grades: Tensor, candidate_mask: Tensor, is_building: Tensor, ring_weight: float
) -> Tensor:
    """STRATA's loss on background, intact, damaged and destroyed, plus no damage against minor."""
    logits = torch.cat([background, grades[:, :2].logsumexp(1, keepdim=True), grades[:, 2:]], 1)
    targets = encode_three_class_targets(candidate_mask) * is_building
    intact_loss = _compute_pixel_loss(grades[:, :2], candidate_mask[..., :2])
    return compute_strata_loss(logits, targets, is_building, ring_weight) + intact_loss
