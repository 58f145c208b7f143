"""The built-in network: one encoder, shared by both dates and by every head."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ..backbones.convnext import ConvNeXt
from ..heads.change import ChangeDecoder, ScannedDates, StackedDates
from ..heads.footprint import FootprintHead
from ..heads.strata import StrataHead
from ..ops.layers import ChannelNorm
from .base import Network


@dataclass(frozen=True)
class Architecture:
    """The defaults are three stages of ConvNeXt-T, with narrow heads."""

    widths: Sequence[int] = (96, 192, 384)
    depths: Sequence[int] = (3, 3, 9)
    footprint_widths: Sequence[int] = (64, 128, 192)
    change_width: int = 48
    scanned_stages: int = 1
    strata_width: int = 48
    classes: int = 4


PICO_ARCHITECTURE = Architecture((64, 128, 256), (2, 2, 6), (48, 96, 128))  # Three stages of ConvNeXt-Pico.


class DamageNetwork(Network):
    """A ConvNeXt encoder with footprint, change, STRATA and cloud heads."""

    stride = 16
    finds_buildings = True
    finds_cloud = True
    is_lightweight = True

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths = architecture.widths
        self.encoder = ConvNeXt(widths, architecture.depths)
        self.norms = nn.ModuleList(ChannelNorm(width) for width in widths)
        self.footprint = FootprintHead(widths, architecture.footprint_widths)
        # Only the deepest stages are scanned. The published decoder scans all, at width 128.
        join_types = [
            ScannedDates if depth < architecture.scanned_stages else StackedDates
            for depth in range(len(widths))
        ]
        self.change_decoder = ChangeDecoder(widths, architecture.change_width, join_types)
        self.change_classifier = nn.Conv2d(architecture.change_width, architecture.classes, 1)
        self.strata = StrataHead(widths, architecture.strata_width, architecture.classes)
        self.cloud_classifier = nn.Conv2d(widths[-1], 1, 1)

    def encode(self, image: Tensor) -> list[Tensor]:
        return [norm(level) for norm, level in zip(self.norms, self.encoder(self.normalize(image)))]

    def outlines(self, maps: Sequence[Tensor]) -> Tensor:
        return self.footprint(maps)

    def change(self, pre: Sequence[Tensor], post: Sequence[Tensor]) -> Tensor:
        """Return the change head's grade logits, at stride 4."""
        return self.change_classifier(self.change_decoder(pre, post))

    def grades(self, dates: Sequence[Sequence[Tensor]], footprints: Tensor, change_weight: float) -> Tensor:
        """Return the STRATA head's logits at stride 4, blended with the change head's for two dates."""
        logits = self.strata(dates[-1], footprints)
        return (
            logits.lerp(self.change(*dates), change_weight) if len(dates) == 2 and change_weight else logits
        )

    def cloud(self, maps: Sequence[Tensor]) -> Tensor:
        """Return the logit of opaque cloud, at the size of the deepest feature map."""
        return self.cloud_classifier(maps[-1])
