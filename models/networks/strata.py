"""STRATA as its authors publish it, on SegFormer-B2."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ..heads.strata import BuildingAttention, StrataDecoder
from ..ops.layers import resize_like
from .base import Network, expand_to_four_grades


@dataclass(frozen=True)
class StrataArchitecture:
    """The defaults are SegFormer-B2's."""

    widths: Sequence[int] = (64, 128, 320, 512)
    depths: Sequence[int] = (3, 4, 6, 3)
    heads: Sequence[int] = (1, 2, 5, 8)
    decoder_width: int = 128
    family: str = "strata"


class Strata(Network):
    """A SegFormer encoder with STRATA's attention and decoder, for the post-event image."""

    def __init__(self, architecture: StrataArchitecture) -> None:
        from transformers import SegformerConfig, SegformerModel  # It takes seconds to import.

        super().__init__()
        self.architecture = architecture
        sizes = {
            "hidden_sizes": architecture.widths,
            "depths": architecture.depths,
            "num_attention_heads": architecture.heads,
        }
        config = SegformerConfig.from_dict({name: list(values) for name, values in sizes.items()})
        self.encoder = nn.ModuleDict({"backbone": SegformerModel(config)})
        self.building_attention = BuildingAttention(architecture.widths[-1])
        self.decoder = StrataDecoder(architecture.widths, architecture.decoder_width, 4)

    def forward(self, image: Tensor, footprints: Tensor) -> Tensor:
        """Return the published logits at the image's size: background, intact, damaged, destroyed."""
        return resize_like(self._compute_logits(self.encode(image), footprints), image)

    def encode(self, image: Tensor) -> list[Tensor]:
        # The authors do not normalise.
        return list(self.encoder["backbone"](pixel_values=image, output_hidden_states=True).hidden_states)

    def encode_date(self, image: Tensor, is_post_event: bool) -> list[Tensor]:
        return self.encode(image) if is_post_event else []

    def grades(self, dates: Sequence[Sequence[Tensor]], footprints: Tensor, change_weight: float) -> Tensor:
        return expand_to_four_grades(self._compute_logits(dates[-1], footprints)[:, 1:])

    def _compute_logits(self, maps: Sequence[Tensor], footprints: Tensor) -> Tensor:
        return self.decoder.classifier(
            self.decoder([*maps[:-1], self.building_attention(maps[-1], footprints)])
        )
