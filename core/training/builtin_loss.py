"""The built-in network's loss on one batch: supervised, and optionally distilled from a teacher."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...models.losses.builtin import compute_binary_loss, compute_grade_loss, compute_mask_loss
from ...models.networks.builtin import DamageNetwork
from ...models.ops.layers import resize_like
from .crop_dataset import WEIGHT_UNIT, Sample
from .photometric_augmentation import augment_photometry

# Cloud opacities. Ground is hidden above the first, visible below the second, and unlabelled between.
OPAQUE = 0.88
TRANSLUCENT = 0.6

GRADE_LOSS_WEIGHT = 0.5
CLOUD_LOSS_WEIGHT = 0.3
GRADE_STRIDE = 2  # Grade logits have stride 4, so every second pixel is sufficient.
OUTLINE_DISTILLATION_WEIGHT, GRADE_DISTILLATION_WEIGHT, FEATURE_DISTILLATION_WEIGHT = 2.0, 0.5, 1.0
DISTILLATION_TEMPERATURE = 2.0


class Outputs(NamedTuple):
    """Float32 logits. The image axis is ordered as by `stack_dates`."""

    outlines: Tensor  # (images, 2, size, size)
    cloud: Tensor  # (images, 1, size / 16, size / 16)
    change: Tensor  # (pairs, grades, size / 4, size / 4)
    strata: Tensor  # (samples, grades, size / 4, size / 4)
    feature_maps: list[Tensor]


class Distiller(nn.Module):
    """A frozen teacher, and the learned projection from the student's deepest features to the teacher's."""

    def __init__(self, teacher: DamageNetwork, student: DamageNetwork) -> None:
        super().__init__()
        self.teacher = teacher.eval().requires_grad_(False)
        self.projection = nn.Conv2d(student.architecture.widths[-1], teacher.architecture.widths[1], 1)

    def forward(self, batch: Sample, outputs: Outputs, visible: Tensor) -> Tensor:
        """The teacher sees the images without photometric augmentation, and the student with it."""
        with torch.no_grad():
            targets = run_network(self.teacher, batch, stack_dates(batch.images) / 255)
        loss = OUTLINE_DISTILLATION_WEIGHT * compute_binary_loss(
            outputs.outlines, targets.outlines.sigmoid(), visible.expand_as(outputs.outlines)
        )
        roofs = F.avg_pool2d((batch.buildings > 0).float(), 4)
        visible_pre, visible_post = visible[:, 0, ::4, ::4].split(_count_images(batch))
        for logits, target, weight in (
            (outputs.change, targets.change, roofs[::2] * visible_pre * visible_post[::2]),
            (outputs.strata, targets.strata, roofs * visible_post),
        ):
            student, teacher = (
                (values / DISTILLATION_TEMPERATURE).log_softmax(1) for values in (logits, target)
            )
            divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1)
            loss += GRADE_DISTILLATION_WEIGHT * DISTILLATION_TEMPERATURE**2 * _average(divergence, weight)
        features = self.projection(outputs.feature_maps[-1].float())
        distance = 1 - F.cosine_similarity(features, F.avg_pool2d(targets.feature_maps[1].float(), 2), 1)
        return loss + FEATURE_DISTILLATION_WEIGHT * _average(distance, F.avg_pool2d(visible, 16)[:, 0])


def compute_batch_loss(network: DamageNetwork, batch: Sample, distiller: Distiller | None = None) -> Tensor:
    """Augment the batch's images, run every head, and return the scalar loss."""
    images, opacity = augment_photometry(stack_dates(batch.images) / 255)
    building, border, building_weight, border_weight, cloudless = stack_dates(batch.outlines).split(1, 1)
    visible, hidden = (opacity < TRANSLUCENT).float(), (opacity > OPAQUE).float()
    outputs = run_network(network, batch, images)

    loss = compute_mask_loss(outputs.outlines[:, :1], building, visible * building_weight / WEIGHT_UNIT)
    loss += compute_mask_loss(outputs.outlines[:, 1:], border, visible * border_weight / WEIGHT_UNIT)
    loss += CLOUD_LOSS_WEIGHT * compute_binary_loss(
        resize_like(outputs.cloud, hidden), hidden, hidden + visible * cloudless
    )

    buildings = batch.buildings[:, ::GRADE_STRIDE, ::GRADE_STRIDE].long()
    visible_pre, visible_post = visible[:, 0, ::GRADE_STRIDE, ::GRADE_STRIDE].split(_count_images(batch))
    unchanged = F.pad(batch.candidate_mask.amax(-1, keepdim=True), (0, batch.candidate_mask.shape[-1] - 1))
    changes = torch.where(batch.is_identical_pair[:, None, None], unchanged, batch.candidate_mask)
    pairs, visible_pair = buildings[::2], visible_pre * visible_post[::2]
    loss += GRADE_LOSS_WEIGHT * compute_grade_loss(
        resize_like(outputs.change, pairs), pairs, changes[::2], visible_pair
    )
    loss += GRADE_LOSS_WEIGHT * compute_grade_loss(
        resize_like(outputs.strata, buildings), buildings, batch.candidate_mask, visible_post
    )
    return loss + distiller(batch, outputs, visible) if distiller else loss


def run_network(network: DamageNetwork, batch: Sample, images: Tensor) -> Outputs:
    """`images` is (images, 3, size, size) from 0 to 1, ordered as by `stack_dates`."""
    with torch.autocast(images.device.type, torch.bfloat16, enabled=images.is_cuda):
        feature_maps = network.encode(images)
        pre, post = zip(*(level.split(_count_images(batch)) for level in feature_maps))
        return Outputs(
            network.footprint(feature_maps).float(),
            network.cloud(feature_maps).float(),
            network.change(pre, [level[::2] for level in post]).float(),
            network.strata(post, (batch.buildings > 0)[:, None].float()).float(),
            feature_maps,
        )


def stack_dates(array: Tensor) -> Tensor:
    """Convert (batch, 2, size, size, channels) of bytes to (images, channels, size, size) of floats.

    The pre-event images of the even samples, which are the pairs, come first. All post-event images follow.
    """
    return torch.cat([array[::2, 0], array[:, 1]]).permute(0, 3, 1, 2).float().contiguous()


def _count_images(batch: Sample) -> list[int]:
    return [len(batch.images[::2]), len(batch.images)]


def _average(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum() / weight.sum().clamp(min=1)
