"""Grades from SAR after the event, with or without an optical image from before it.

Each sensor has an encoder. They are joined late, as by the BRIGHT challenge's second entry, and each building
attends to the fused features around it, since layover puts much of its echo outside its footprint.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbones.convnext import ConvNeXt
from ..heads.kernel import KernelLayer
from ..metadata import SAR_FAMILY
from ..ops.layers import ChannelNorm
from .base import Network, expand_to_four_grades

ATTENTION_GRID_SIZE = 7  # Each building attends to this many sample points on each axis,
ATTENTION_RADIUS_PX = 16  # up to this far outside its bounding box.
KEY_WIDTH, LANDMARK_COUNT = 16, 512
ATTENTION_GAIN = 1 / 64  # Attention starts as a mean, and needs many labels to depart from it.
SHAPE_WEIGHT = 0.12  # Shape's fraction of the kernel distance. The levels divide the rest equally.
INITIAL_GAIN = 0.1


@dataclass(frozen=True)
class SarArchitecture:
    widths: Sequence[int] = (96, 192, 384)
    depths: Sequence[int] = (3, 3, 9)
    width: int = 48  # Of each fused level.
    paired: bool = False  # Whether it has the optical encoder.
    trained: bool = True  # Otherwise it is only the SAR encoder, which gives embeddings and no grades.
    zooms: Sequence[int] = (1,)  # The SAR image is encoded at each upsampling factor.
    family: str = SAR_FAMILY


class Encoder(nn.Module):
    """An encoder with the same tensor names as the built-in network's."""

    def __init__(self, architecture: SarArchitecture) -> None:
        super().__init__()
        self.encoder = ConvNeXt(architecture.widths, architecture.depths)
        self.norms = nn.ModuleList(ChannelNorm(width) for width in architecture.widths)

    def forward(self, image: Tensor, zoom: int = 1) -> list[Tensor]:
        """Return feature maps at strides 4, 8 and 16 of `image`, for any `zoom`."""
        if zoom == 1:
            return [norm(level) for norm, level in zip(self.norms, self.encoder(image))]
        enlarged = F.interpolate(image, scale_factor=zoom, mode="bicubic")
        return [F.avg_pool2d(level, zoom) for level in self(enlarged)]


class LateFusion(nn.Module):
    """Fuses one level. It is initialised to pass the optical features, plus a small difference term."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.optical, self.radar = nn.Conv2d(channels, width, 1), nn.Conv2d(channels, width, 1)
        self.join = nn.Conv2d(2 * width, width, 1, bias=False)
        self.join.weight.data = torch.eye(width, 2 * width)[..., None, None]
        self.difference = nn.Sequential(
            nn.Conv2d(4 * width, width, 3, padding=1), nn.GELU(), nn.Conv2d(width, width, 1)
        )
        self.gain = nn.Parameter(torch.tensor([INITIAL_GAIN]))

    def forward(self, optical: Tensor, radar: Tensor) -> Tensor:
        optical, radar = self.optical(optical), self.radar(radar)
        change = self.difference(torch.cat([optical, radar, radar - optical, (radar - optical).abs()], 1))
        return self.join(torch.cat([optical, radar], 1)) + self.gain * change


class BuildingGrader(nn.Module):
    """Classifies each building from its own features, the attended features around it, and its shape."""

    emphasis: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        """`widths` are the channel counts of the concatenated levels."""
        super().__init__()
        width, channel_weights = sum(widths), [1 / level for level in widths for _ in range(level)] * 2
        levels = torch.tensor(channel_weights) * (1 - SHAPE_WEIGHT) / sum(channel_weights)
        emphasis = F.pad(levels, (0, 2), value=SHAPE_WEIGHT / 2).sqrt()
        self.register_buffer("emphasis", emphasis, persistent=False)
        self.query, self.key = nn.Linear(width, KEY_WIDTH, bias=False), nn.Linear(width, KEY_WIDTH)
        nn.init.zeros_(self.query.weight)
        self.places = nn.Parameter(torch.zeros(ATTENTION_GRID_SIZE**2))
        self.hidden = KernelLayer(2 * width + 2, LANDMARK_COUNT)
        self.classifier = nn.Linear(LANDMARK_COUNT, 3)
        nn.init.zeros_(self.classifier.weight)

    def forward(self, features: Tensor, instance_ids: Tensor) -> Tensor:
        """Map features (channels, rows, columns) and instance ids to logits (3, height, width)."""
        logits = self.places.new_zeros(3, *instance_ids.shape)
        if not instance_ids.any():
            return logits + 0 * self.places.sum()
        descriptors, (rows, columns), pixel_rows = self.compute_descriptors(features, instance_ids)
        logits[:, rows, columns] = (
            self.classifier(self.hidden(descriptors, self.emphasis)).float()[pixel_rows].T
        )
        return logits

    def compute_descriptors(
        self, features: Tensor, instance_ids: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor], Tensor]:
        """Return one descriptor for each building, the (rows, columns) of their pixels, and each pixel's
        building.
        """
        features, (height, width) = features.float(), instance_ids.shape
        rows, columns = instance_ids.nonzero(as_tuple=True)
        _, pixel_rows, sizes = instance_ids[rows, columns].unique(return_inverse=True, return_counts=True)
        points = torch.stack([columns, rows], 1).float()

        def average_by_building(values: Tensor, row_indices: Tensor = pixel_rows) -> Tensor:
            return (
                values.new_zeros(len(sizes), values.shape[1]).index_add(0, row_indices, values)
                / sizes[:, None]
            )

        stride, cells = height // features.shape[1], features.flatten(1).T
        cell_indices = rows // stride * features.shape[2] + columns // stride
        covered, counts = (pixel_rows * len(cells) + cell_indices).unique(return_counts=True)
        own_features = average_by_building(
            cells[covered % len(cells)] * counts[:, None], covered // len(cells)
        )

        x, y = (points - average_by_building(points)[pixel_rows]).T
        variance_x, variance_y, covariance = average_by_building(torch.stack([x * x, y * y, x * y], 1)).T
        difference = torch.hypot(variance_x - variance_y, 2 * covariance)
        shape = (
            torch.stack([variance_x + variance_y + difference, variance_x + variance_y - difference], 1) / 2
        ).log1p()  # The principal axes' variances.

        low, high = (
            points.new_zeros(len(sizes), 2).scatter_reduce(
                0, pixel_rows[:, None].expand(-1, 2), points, reduction, include_self=False
            )[:, None]
            for reduction in ("amin", "amax")
        )
        steps = torch.linspace(-1, 1, ATTENTION_GRID_SIZE, device=points.device)
        sample_points = (low + high + 1) / 2 + torch.cartesian_prod(steps, steps) * (
            (high - low) / 2 + ATTENTION_RADIUS_PX
        )
        smooth = F.avg_pool2d(features[None], 3, 1, 1, count_include_pad=False)
        grid = 2 * sample_points[None] / points.new_tensor([width, height]) - 1
        sampled = F.grid_sample(smooth, grid, "bilinear", "reflection", False)[0].permute(1, 2, 0)
        attention = (
            ATTENTION_GAIN * (self.key(sampled) * self.query(own_features)[:, None]).sum(2) + self.places
        ).softmax(1)

        return (
            torch.cat([own_features, (attention[..., None] * sampled).sum(1), shape], 1),
            (rows, columns),
            pixel_rows,
        )


class SarNetwork(Network):
    """The built-in network for a SAR post-event image."""

    stride = 16
    uses_instance_ids = True

    def __init__(self, architecture: SarArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.radar = Encoder(architecture)
        widths, width = architecture.widths, architecture.width
        if architecture.trained:
            fused_widths = [len(widths) * width] * architecture.paired
            self.grader = BuildingGrader([*widths] * len(architecture.zooms) + fused_widths)
        if architecture.paired:
            self.optical = Encoder(architecture)
            self.fusions = nn.ModuleList(LateFusion(channels, width) for channels in widths)

    def with_heads(self, paired: bool, zooms: Sequence[int] = (1,)) -> SarNetwork:
        """Return a copy with a classifier. A new optical encoder is initialised from the SAR encoder."""
        architecture = replace(self.architecture, trained=True, paired=paired, zooms=zooms)
        network = SarNetwork(self.architecture if self.architecture.trained else architecture)
        own_features: Mapping[str, Tensor] = self.state_dict()
        optical_state = {
            name.replace("radar.", "optical."): own_features[name]
            for name in own_features
            if name.startswith("radar.")
        }
        network.load_state_dict({**optical_state, **own_features}, strict=False)
        return network

    def encode_date(self, image: Tensor, is_post_event: bool) -> list[Tensor]:
        if is_post_event:
            return [
                level for zoom in self.architecture.zooms for level in self.radar(self.normalize(image), zoom)
            ]
        with torch.no_grad():  # The optical encoder is frozen: SAR labels are too few to improve it.
            return self.optical.eval()(self.normalize(image)) if self.architecture.paired else []

    def grades(self, dates: Sequence[Sequence[Tensor]], footprints: Tensor, change_weight: float) -> Tensor:
        if not self.architecture.trained:
            return expand_to_four_grades(footprints.new_zeros(len(footprints), 3, 1, 1))
        return expand_to_four_grades(
            torch.stack(list(map(self.grader, self.fuse_dates(dates), footprints[:, 0].long())))
        )

    def fuse_dates(self, dates: Sequence[Sequence[Tensor]]) -> Tensor:
        levels, size = list(dates[-1]), list(dates[-1][1].shape[-2:])
        if self.architecture.paired:
            absent_optical = [levels[0].new_zeros(len(levels[0]), self.architecture.width, *size)] * len(
                self.fusions
            )
            levels += (
                [fuse(*pair) for fuse, *pair in zip(self.fusions, *dates)]
                if len(dates) == 2
                else absent_optical
            )
        return torch.cat([F.interpolate(level, size, mode="bilinear") for level in levels], 1)
