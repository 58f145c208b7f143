"""Small layers that several networks share. Maps are (batch, channels, height, width)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CHUNK_ELEMENTS = 200_000


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of a map."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Mlp(nn.Module):
    """Two linear layers around a GELU, on the last axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(x)))

    def apply_normalized(self, norm: nn.Module, x: Tensor) -> Tensor:
        """Return `self(norm(x))`. CPU inference runs in chunks of rows, which fit in the cache."""
        if not x.is_cpu or torch.is_grad_enabled():
            return self(norm(x))
        output, width = x.new_empty(x.shape), x.shape[-1]
        for chunk, output_chunk in zip(
            *(rows.reshape(-1, width).split(CHUNK_ELEMENTS // width) for rows in (x, output))
        ):
            output_chunk.copy_(self(norm(chunk)))
        return output


class ResidualUnit(nn.Module):
    """Two 3 × 3 convolutions with batch normalisation, and a shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))


def conv_bn_relu(
    input_channels: int, output_channels: int, kernel: int = 1, bias: bool = False
) -> nn.Sequential:
    """Create a convolution that keeps the map's size, with batch normalisation and a ReLU."""
    convolution = nn.Conv2d(input_channels, output_channels, kernel, padding=kernel // 2, bias=bias)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True))


def resize_like(x: Tensor, like: Tensor) -> Tensor:
    """Resize `x` bilinearly to the height and width of `like`."""
    return F.interpolate(x, like.shape[-2:], mode="bilinear", align_corners=False)
