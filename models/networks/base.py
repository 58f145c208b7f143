"""The interface between the pipeline and any network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class Network(nn.Module):
    """Encode each date once with `encode`, then pass its maps to the heads that are needed."""

    stride: ClassVar[int] = 32  # An input's height and width are multiples of this.
    finds_buildings: ClassVar[bool] = False
    finds_cloud: ClassVar[bool] = False
    uses_instance_ids: ClassVar[bool] = False  # `footprints` holds instance ids instead of a binary mask.
    is_lightweight: ClassVar[bool] = (
        False  # Several tiles fit in memory, and 16-bit inference is accurate enough.
    )
    needs_pre: ClassVar[bool] = False

    architecture: Any  # A dataclass, from which the network can be built again.
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(IMAGENET_DEVIATION).view(3, 1, 1), persistent=False)

    def normalize(self, image: Tensor) -> Tensor:
        """Apply ImageNet's normalisation to (batch, 3, height, width) from 0 to 1."""
        return ((image - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)

    def encode(self, image: Tensor) -> list[Tensor]:
        """Encode (batch, 3, height, width), RGB from 0 to 1, to feature maps at strides 4, 8 and so on."""
        raise NotImplementedError

    def encode_date(self, image: Tensor, is_post_event: bool) -> list[Tensor]:
        """As `encode`. A network for two sensors has an encoder for each date."""
        return self.encode(image)

    def grades(self, dates: Sequence[Sequence[Tensor]], footprints: Tensor, change_weight: float) -> Tensor:
        """Return logits (batch, 4, rows, columns) at any stride. `dates` is ordered by time."""
        raise NotImplementedError

    def outlines(self, maps: Sequence[Tensor]) -> Tensor:
        """Return building and border logits, (batch, 2, height, width)."""
        raise NotImplementedError

    def cloud(self, maps: Sequence[Tensor]) -> Tensor:
        """Return the logit of opaque cloud, (batch, 1, rows, columns) at any stride."""
        raise NotImplementedError


def expand_to_four_grades(logits: Tensor) -> Tensor:
    """Convert logits of intact, damaged and destroyed, on axis 1, to four grades.

    Intact's probability is divided equally between the first two.
    """
    half = logits[:, :1] - math.log(2)
    return torch.cat([half, half, logits[:, 1:]], 1)
