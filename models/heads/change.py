"""ChangeMamba's damage decoder. Tensor names are those of the authors' files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..ops.layers import ResidualUnit, conv_bn_relu, resize_like
from ..ops.scan import ScanBlock


class ScannedDates(nn.Module):
    """Scans three arrangements of the two dates, and stacks the five maps that result."""

    maps = 5

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        # The identity layer keeps the tensor names of the authors' checkpoints.
        self.cat, self.interleave, self.split = (
            nn.Sequential(nn.Conv2d(input_channels, width, 1), nn.Identity(), ScanBlock(width))
            for input_channels in (2 * channels, channels, channels)
        )

    def forward(self, pre: Tensor, post: Tensor) -> Tensor:
        stacked = self.cat(torch.cat([pre, post], 1))
        alternating = self.interleave(torch.stack([pre, post], -1).flatten(-2))
        side_by_side = self.split(torch.cat([pre, post], -1))
        return torch.cat(
            [stacked, alternating[..., 0::2], alternating[..., 1::2], *side_by_side.chunk(2, -1)], 1
        )


class StackedDates(nn.Module):
    """Joins the two dates without a scan, which would be slow on the large, shallow maps."""

    maps = 1

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.cat = conv_bn_relu(2 * channels, width, bias=True)

    def forward(self, pre: Tensor, post: Tensor) -> Tensor:
        return self.cat(torch.cat([pre, post], 1))


class ScannedStack(StackedDates):
    """The SAR form scans only the stacked dates."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels, width)
        self.cat = nn.Sequential(nn.Conv2d(2 * channels, width, 1), nn.Identity(), ScanBlock(width))


class ChangeDecoder(nn.Module):
    """Decodes both dates' feature maps, shallowest first, to features at the size of the shallowest."""

    def __init__(self, channels: Sequence[int], width: int, join_types: Sequence[Any]) -> None:
        """`join_types` gives the module that joins the dates at each stage, the deepest first."""
        super().__init__()
        self.stage_blocks = nn.ModuleList(
            join_type(channel_count, width) for join_type, channel_count in zip(join_types, channels[::-1])
        )
        self.fuse_layers = nn.ModuleList(
            conv_bn_relu(join_type.maps * width, width, bias=True) for join_type in join_types
        )
        self.smooth_layers = nn.ModuleList(ResidualUnit(width) for _ in channels[1:])

    def forward(self, pre: Sequence[Tensor], post: Sequence[Tensor]) -> Tensor:
        x, *shallower = (
            fuse(join(pre_map, post_map))
            for join, fuse, pre_map, post_map in zip(
                self.stage_blocks, self.fuse_layers, pre[::-1], post[::-1]
            )
        )
        for smooth, level in zip(self.smooth_layers, shallower):
            x = smooth(level + resize_like(x, level))
        return x
