"""ChangeMamba as its authors publish it, in its optical and its SAR form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbones.vmamba import VMamba
from ..heads.change import ChangeDecoder, ScannedDates, ScannedStack, StackedDates
from ..ops.layers import ResidualUnit, conv_bn_relu, resize_like
from ..ops.scan import ScanBlock
from .base import Network, expand_to_four_grades

SIZES = {"tiny": (96, (2, 2, 4, 2)), "small": (96, (2, 2, 15, 2)), "base": (128, (2, 2, 15, 2))}
NO_BORDER = -30.0  # It predicts no borders, so touching buildings stay joined.


@dataclass(frozen=True)
class MambaArchitecture:
    width: int
    depths: Sequence[int]
    sar: bool = False
    decoder_width: int = 128
    family: str = "changemamba"


class BuildingDecoder(nn.Module):
    """Decodes the pre-event feature maps for building segmentation."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        deepest, *shallower = channels[::-1]
        first = nn.Sequential(nn.Conv2d(deepest, width, 1), nn.Identity(), ScanBlock(width))
        self.stage_blocks = nn.ModuleList(
            [first, *(nn.Sequential(nn.Identity(), ScanBlock(width)) for _ in shallower)]
        )
        self.transition_layers = nn.ModuleList(
            conv_bn_relu(channel_count, width, bias=True) for channel_count in shallower
        )
        self.smooth_layers = nn.ModuleList(ResidualUnit(width) for _ in channels)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        x = self.stage_blocks[0](maps[-1])
        for index, level in enumerate(maps[-2::-1]):
            level = self.transition_layers[index](level)
            x = self.stage_blocks[index + 1](self.smooth_layers[index](level + resize_like(x, level)))
        return self.smooth_layers[-1](x)


class ChangeMamba(Network):
    """MambaBDA. The SAR form has a separate encoder for each date."""

    finds_buildings = True
    needs_pre = True

    def __init__(self, architecture: MambaArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self._encoders = ("encoder_1", "encoder_2") if architecture.sar else ("encoder", "encoder")
        for name in dict.fromkeys(self._encoders):
            self.add_module(name, encoder := VMamba(architecture.width, architecture.depths))
        width, stages = architecture.decoder_width, len(encoder.widths)
        join_types = (
            [*[ScannedStack] * (stages - 1), StackedDates] if architecture.sar else [ScannedDates] * stages
        )
        self.decoder_damage = ChangeDecoder(encoder.widths, width, join_types)
        self.decoder_building = BuildingDecoder(encoder.widths, width)
        self.main_clf = nn.Conv2d(width, 4 if architecture.sar else 5, 1)
        self.aux_clf = nn.Conv2d(width, 2, 1)

    def forward(self, pre: Tensor, post: Tensor) -> tuple[Tensor, Tensor]:
        """Return the published building and damage logits, at the images' size. Class 0 is background."""
        dates = self.encode_date(pre, False), self.encode_date(post, True)
        return self._segment_buildings(dates[0]), resize_like(self.main_clf(self.decoder_damage(*dates)), pre)

    def encode_date(self, image: Tensor, is_post_event: bool) -> list[Tensor]:
        return self.get_submodule(self._encoders[is_post_event])(self.normalize(image))

    def grades(self, dates: Sequence[Sequence[Tensor]], footprints: Tensor, change_weight: float) -> Tensor:
        logits = self.main_clf(self.decoder_damage(*dates))[:, 1:]
        return expand_to_four_grades(logits) if self.architecture.sar else logits

    def outlines(self, maps: Sequence[Tensor]) -> Tensor:
        building = self._segment_buildings(maps).diff(dim=1)
        return torch.cat([building, torch.full_like(building, NO_BORDER)], 1)

    def _segment_buildings(self, maps: Sequence[Tensor]) -> Tensor:
        return F.interpolate(self.aux_clf(self.decoder_building(maps)), scale_factor=4, mode="bilinear")
