"""STRATA's building-context attention and decoder: grades from the post-event image and footprints."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..ops.layers import conv_bn_relu, resize_like

# STRATA's published values.
RING_KERNEL = 9
ATTENTION_GAIN = 0.5
SMOOTHING_GAIN = 0.3


class BuildingAttention(nn.Module):
    """Gates a feature map by three masks: buildings, a ring around them, and the background."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.prior_encoder = nn.Sequential(
            *conv_bn_relu(3, channels // 4, 3), nn.Conv2d(channels // 4, channels, 1), nn.Sigmoid()
        )
        self.feature_gate = nn.Sequential(
            *conv_bn_relu(channels + 3, channels), nn.Conv2d(channels, channels, 1), nn.Sigmoid()
        )

    def forward(self, features: Tensor, footprints: Tensor) -> Tensor:
        """`footprints` is (batch, 1, height, width) of 0 and 1, at any size."""
        building = F.interpolate(footprints, features.shape[-2:], mode="nearest").to(features.dtype)
        dilated = F.max_pool2d(building, RING_KERNEL, stride=1, padding=RING_KERNEL // 2)
        prior = torch.cat([building, dilated - building, 1 - dilated], 1)
        gate = self.feature_gate(torch.cat([features, prior], 1))
        return features * (1 + ATTENTION_GAIN * self.prior_encoder(prior) * gate)


class StrataDecoder(nn.Module):
    """Fuses the feature maps at the size of the shallowest. The published width is 128."""

    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        for index, channel_count in enumerate(channels, 1):
            self.add_module(f"proj{index}", nn.Conv2d(channel_count, width, 1))
        self.fusion = nn.Sequential(
            *conv_bn_relu(len(channels) * width, 2 * width), *conv_bn_relu(2 * width, width, 3)
        )
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Return the input features of `classifier`."""
        first, *deeper = (self.get_submodule(f"proj{index}")(x) for index, x in enumerate(maps, 1))
        x = self.fusion(torch.cat([first, *(resize_like(level, first) for level in deeper)], 1))
        return x + SMOOTHING_GAIN * F.avg_pool2d(x, 3, stride=1, padding=1)


class StrataHead(nn.Module):
    """Returns grade logits (batch, classes, height / 4, width / 4) from feature maps and footprints."""

    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.building_attention = BuildingAttention(channels[-1])
        self.decoder = StrataDecoder(channels, width, classes)

    def forward(self, maps: Sequence[Tensor], footprints: Tensor) -> Tensor:
        return self.decoder.classifier(self.features(maps, footprints))

    def features(self, maps: Sequence[Tensor], footprints: Tensor) -> Tensor:
        """Return the decoder's features, before the classifier."""
        return self.decoder([*maps[:-1], self.building_attention(maps[-1], footprints)])
