"""The footprint head: a feature pyramid that segments buildings and their borders."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from torch import Tensor, nn

from ..ops.layers import ResidualUnit, conv_bn_relu, resize_like

FINEST_STRIDE = 4


class FootprintHead(nn.Module):
    """Returns logits (batch, 2, height, width) at the image's size: building, then border."""

    def __init__(self, channels: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            conv_bn_relu(channel_count, width) for channel_count, width in zip(channels, widths)
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(deep, shallow, 1) for shallow, deep in itertools.pairwise(widths)
        )
        self.smooth = nn.ModuleList(ResidualUnit(width) for width in widths[:-1])
        # Sub-pixel convolution, because interpolation would blur the gap between touching roofs.
        self.pixels = nn.Sequential(
            nn.Conv2d(widths[0], 2 * FINEST_STRIDE**2, 3, padding=1), nn.PixelShuffle(FINEST_STRIDE)
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        x = self.lateral[-1](maps[-1])
        for level in reversed(range(len(self.smooth))):
            lateral = self.lateral[level](maps[level])
            x = self.smooth[level](lateral + resize_like(self.narrow[level](x), lateral))
        return self.pixels(x)
