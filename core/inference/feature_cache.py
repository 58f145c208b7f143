"""The encoder's feature maps of one tile, computed on demand and shared by all heads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from itertools import cycle, product
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...models.io.serialization import Model
from ...models.networks.base import Network
from ..array_types import Array
from ..raster.grid import STRIDE_PX
from .devices import get_half_dtype
from .embeddings import STRIDES_PX
from .enhancement import enhance_image

FLIP_AXES = ((), (-1,), (-2,), (-2, -1))

type Slices = tuple[slice, slice]
# Called with a network, the feature maps of each requested image, and the axes that were flipped.
type HeadFunction = Callable[[Network, list[list[Tensor]], Sequence[int]], Tensor]


class FeatureCache:
    """Encodes each image at most once for each view. A view is one network of the model with one flip."""

    def __init__(self, model: Model, images: Sequence[Array]) -> None:
        """`images` are (height, width, 3) float32 from 0 to 1, in time order."""
        self.model, self.images = model, images
        self.shape: tuple[int, int] = images[0].shape[:2]
        self._views = list(product(model.networks, FLIP_AXES if model.flips else FLIP_AXES[:1]))
        self._feature_maps: dict[tuple[int, int], list[Tensor]] = {}  # By view index and time index.

    @property
    def is_croppable(self) -> bool:
        """Whether `crop` keeps the feature maps that are already computed."""
        return self.model.network.stride == STRIDE_PX and not self.model.flips

    def is_encoded(self, time_index: int) -> bool:
        """Return whether the feature maps of the image at `time_index` are cached."""
        return (0, time_index) in self._feature_maps

    def crop(self, slices: Slices) -> FeatureCache:
        """Return the cache of a window. `slices` (rows, columns) start on multiples of STRIDE_PX."""
        cropped = FeatureCache(self.model, [image[slices] for image in self.images])
        if self.is_croppable:
            level_slices = [[_scale_slice(span, stride) for span in slices] for stride in STRIDES_PX]
            for key, levels in self._feature_maps.items():
                cropped._feature_maps[key] = [
                    level[..., rows, columns] for level, (rows, columns) in zip(levels, cycle(level_slices))
                ]
        return cropped

    def swap_dates(self) -> FeatureCache:
        """Return the cache with its two images reversed. Both images must share one encoder."""
        swapped = FeatureCache(self.model, self.images[::-1])
        for (view_index, time_index), levels in self._feature_maps.items():
            swapped._feature_maps[view_index, 1 - time_index] = levels
        return swapped

    def get_feature_arrays(self, time_index: int) -> list[Array]:
        """Return an encoded image's feature maps in the first view, each (height, width, channels)."""
        levels = self._feature_maps[0, time_index]
        return [np.asarray(level[0].permute(1, 2, 0).float().cpu()) for level in levels]

    @torch.inference_mode()
    def run_head(self, head: HeadFunction, time_indices: Sequence[int]) -> Array:
        """Return the mean of `head` over all views, resampled to (channels, height, width)."""
        device = self.model.network.mean.device
        half_dtype = get_half_dtype(device) if self.model.network.is_lightweight else None
        outputs = []
        with torch.autocast(device.type, half_dtype) if half_dtype else contextlib.nullcontext():
            for view_index, (network, flip_axes) in enumerate(self._views):
                feature_maps = [self._encode_image(view_index, time_index) for time_index in time_indices]
                outputs.append(head(network, feature_maps, flip_axes).float().flip(flip_axes))
        return self._resample_to_tile(torch.stack(outputs).mean(0))

    def pad_to_stride(self, array: Array, mode: Literal["symmetric", "constant"]) -> Tensor:
        """Return (channels, height, width) `array` as a batch of one, padded to the network's stride."""
        network = self.model.network
        padding = [(0, 0), *((0, -size % network.stride) for size in self.shape)]
        return torch.from_numpy(np.pad(array, padding, mode)).to(network.mean.device, torch.float32)[None]

    def _encode_image(self, view_index: int, time_index: int) -> list[Tensor]:
        if (view_index, time_index) not in self._feature_maps:
            network, flip_axes = self._views[view_index]
            image = enhance_image(self.images[time_index], self.model.description.enhancement)
            # Edge padding would make streaks that are detected as roofs.
            padded = self.pad_to_stride(image.transpose(2, 0, 1), "symmetric").flip(flip_axes)
            is_post_event = time_index == len(self.images) - 1
            self._feature_maps[view_index, time_index] = network.encode_date(padded, is_post_event)
        return self._feature_maps[view_index, time_index]

    def _resample_to_tile(self, output: Tensor) -> Array:
        height, width = self.shape
        padded_shape = [size + -size % self.model.network.stride for size in self.shape]
        resampled = F.interpolate(output.contiguous(), padded_shape, mode="bilinear")
        return np.asarray(resampled[0, :, :height, :width].cpu())


def _scale_slice(span: slice, stride_px: int) -> slice:
    """Convert a slice of pixels, extended to a multiple of STRIDE_PX, to cells of `stride_px`."""
    padded_stop = span.stop + -span.stop % STRIDE_PX
    return slice(span.start // stride_px, padded_stop // stride_px)
