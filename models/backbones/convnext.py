"""The ConvNeXt encoder.

Tensor names are timm's, so that its pretrained files load. timm itself is not used because it needs
torchvision, which must match each build of torch and adds seconds to every start.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ..ops.layers import ChannelNorm, Mlp

NORM_EPSILON = 1e-6
MAX_DROP_RATE = 0.2  # Stochastic depth, rising from none at the first block.


class Block(nn.Module):
    """A ConvNeXt block, with stochastic depth at `drop_rate` during training."""

    def __init__(self, width: int, drop_rate: float) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, eps=NORM_EPSILON)
        self.mlp = Mlp(width)
        self.gamma = nn.Parameter(torch.full((width,), 1e-6))
        self.drop_rate = drop_rate

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.mlp.apply_normalized(self.norm, self.conv_dw(x).permute(0, 2, 3, 1))
        scale = self.gamma.view(1, -1, 1, 1)
        if self.training:
            keep_probability = 1 - self.drop_rate
            scale = scale * scale.new_empty(len(x), 1, 1, 1).bernoulli_(keep_probability) / keep_probability
        return torch.addcmul(x, mixed.permute(0, 3, 1, 2), scale.to(x.dtype))


class Stage(nn.Module):
    """A downsampling layer, unless `input_width` is None, and then one block for each drop rate."""

    def __init__(self, input_width: int | None, width: int, drop_rates: Sequence[float]) -> None:
        super().__init__()
        self.downsample = (
            nn.Sequential(
                ChannelNorm(input_width, eps=NORM_EPSILON), nn.Conv2d(input_width, width, 2, stride=2)
            )
            if input_width
            else nn.Identity()
        )
        self.blocks = nn.Sequential(*(Block(width, rate) for rate in drop_rates))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.downsample(x))


class ConvNeXt(nn.Module):
    """Returns one feature map for each stage, at strides 4, 8, 16 and so on."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, widths[0], 4, stride=4), ChannelNorm(widths[0], eps=NORM_EPSILON)
        )
        rates = torch.linspace(0, MAX_DROP_RATE, sum(depths)).split(list(depths))
        self.stages = nn.ModuleList(
            Stage(input_width, width, stage_rates.tolist())
            for input_width, width, stage_rates in zip([None, *widths], widths, rates)
        )

    def load_pretrained(self, tensors: Mapping[str, Tensor]) -> None:
        """Load this encoder's stages from a timm state dict, whose MLPs may be 1 × 1 convolutions."""
        self.load_state_dict(
            {name: tensors[name].view_as(parameter) for name, parameter in self.state_dict().items()}
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        x = self.stem(image)
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps
