"""ChangeMamba's encoder. The identity layers keep the tensor names of the authors' checkpoints."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from ..ops.layers import ChannelNorm
from ..ops.scan import ScanBlock


class Stage(nn.Module):
    """Scan blocks of one width, and the downsampling layer that follows them."""

    def __init__(self, width: int, depth: int, is_last: bool) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(ScanBlock(width) for _ in range(depth)))
        self.downsample = (
            nn.Identity() if is_last else nn.Sequential(nn.Identity(), *_create_downsampler(width, 2 * width))
        )


class VMamba(nn.Module):
    """Maps (batch, 3, height, width) to one feature map for each stage, at strides 4, 8, 16 and 32."""

    def __init__(self, width: int, depths: Sequence[int]) -> None:
        super().__init__()
        self.widths = [width * 2**index for index in range(len(depths))]
        self.patch_embed = nn.Sequential(
            *_create_downsampler(3, width // 2),
            nn.Identity(),
            nn.GELU(),
            *_create_downsampler(width // 2, width),
        )
        self.layers = nn.ModuleList(
            Stage(size, depth, size == self.widths[-1]) for size, depth in zip(self.widths, depths)
        )
        for index, size in enumerate(self.widths):
            self.add_module(f"outnorm{index}", ChannelNorm(size))

    def forward(self, image: Tensor) -> list[Tensor]:
        x, maps = self.patch_embed(image), []
        for index, stage in enumerate(self.layers):
            x = stage.get_submodule("blocks")(x)
            maps.append(self.get_submodule(f"outnorm{index}")(x))
            x = stage.get_submodule("downsample")(x)
        return maps


def _create_downsampler(input_channels: int, output_channels: int) -> list[nn.Module]:
    return [nn.Conv2d(input_channels, output_channels, 3, 2, 1), nn.Identity(), ChannelNorm(output_channels)]
