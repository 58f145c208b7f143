"""Running a model's heads on one tile. Inputs and outputs are NumPy arrays."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...models.io.serialization import Model
from ..array_types import Array, Mask
from .cloud_detection import CloudDetector
from .feature_cache import FeatureCache, Slices


@dataclass(frozen=True)
class TilePrediction:
    """Per-pixel outputs for one tile. Arrays are (height, width) unless stated."""

    logits: Array  # (grades, height, width), blended from the damage heads that ran.
    has_data: Mask  # Valid on every date.
    cloud: Mask  # Cloud on any date.
    day_index: Array  # Index of the post-event pixel's acquisition date in its mosaic's `days`.
    feature_maps: Sequence[Array] = ()  # Of the post-event image, each (height, width, channels).
    has_three_grades: bool = False  # If so, the first two logits are halves of one grade.


class EncodedTile:
    """One tile's images, and the predictions of the footprint, damage and cloud heads for them."""

    def __init__(
        self,
        model: Model,
        images: Sequence[Array],
        day_index: Array | int = 0,
        fallback_model: Model | None = None,
        user_cloud_mask: Mask | bool = False,
        opaque_cloud_mask: Mask | bool = False,
    ) -> None:
        """`images` are (height, width, 3) float32 from 0 to 1, in time order. Masks are (height, width).

        `fallback_model` detects cloud, and buildings too if `model` has no footprint head.
        `opaque_cloud_mask` is from `find_opaque_cloud`.
        """
        optical_images = images[:-1] if model.is_sar else images
        self._features = FeatureCache(model, images)
        self._optical_features: FeatureCache | None = None
        if len(optical_images):
            self._optical_features = (
                FeatureCache(fallback_model, optical_images) if fallback_model else self._features
            )
        shape = self._features.shape
        self._clouds = CloudDetector.create(self._optical_features, shape, user_cloud_mask, opaque_cloud_mask)
        self._day_index = np.broadcast_to(day_index, shape)
        self._outlines: dict[int, Array] = {}
        # The STRATA head has no pre-event input, so it would grade pre-existing rubble as damage.
        is_identical = len(images) == 2 and np.array_equal(images[0], images[1])
        self._change_weight = 1.0 if is_identical else model.description.change_weight

    @property
    def images(self) -> Sequence[Array]:
        """The tile's images, each (height, width, 3), in time order."""
        return self._features.images

    @property
    def is_croppable(self) -> bool:
        """Whether `crop` keeps the feature maps that are already computed."""
        return self._features.is_croppable

    def crop(self, slices: Slices) -> EncodedTile:
        """Return a window of the tile. `slices` are rows and columns that start on multiples of STRIDE_PX."""
        if self._day_index[slices].shape == self._features.shape:
            return self
        cropped = copy.copy(self)
        cropped._features = self._features.crop(slices)
        if self._optical_features is self._features:
            cropped._optical_features = cropped._features
        elif self._optical_features:
            cropped._optical_features = self._optical_features.crop(slices)
        cropped._clouds = self._clouds.crop(slices, cropped._optical_features)
        cropped._day_index, cropped._outlines = self._day_index[slices], {}
        return cropped

    def swap_dates(self) -> EncodedTile:
        """Return an optical pair in reverse order, reusing its feature maps."""
        features = self._features.swap_dates()
        swapped = EncodedTile(features.model, features.images)
        swapped._features = swapped._optical_features = features
        swapped._clouds = CloudDetector.create(features, features.shape, False, False)
        return swapped

    def predict_outlines(self, time_index: int = 0) -> Array:
        """Return the probabilities of building and of border, (2, height, width). Without optical data, 0."""
        if time_index not in self._outlines:
            features = self._get_footprint_features()
            self._outlines[time_index] = (
                _run_footprint_head(features, time_index)
                if features
                else np.zeros((2, *self._features.shape), np.float32)
            )
        return self._outlines[time_index]

    def predict_image_outlines(self, image: Array) -> Array:
        """Return `predict_outlines` of another (height, width, 3) optical image, by the same model."""
        model = (self._get_footprint_features() or self._features).model
        return _run_footprint_head(FeatureCache(model, [image, image]), 0)

    def predict_pixels(self, instance_ids: Array, has_data: Mask, pixel_m: float) -> TilePrediction:
        """Run the damage and cloud heads. `instance_ids` is (height, width), with 0 for background."""
        features, footprint_mask = self._features, instance_ids > 0
        model, time_indices = features.model, range(len(self.images))
        footprints = instance_ids if model.network.uses_instance_ids else footprint_mask
        padded_footprints = features.pad_to_stride(footprints[None], "constant")
        logits = features.run_head(
            lambda network, feature_maps, flip_axes: network.grades(
                feature_maps, padded_footprints.flip(list(flip_axes)), self._change_weight
            ),
            time_indices,
        )
        return TilePrediction(
            logits,
            has_data,
            self._clouds.detect_around_buildings(footprint_mask, has_data, pixel_m),
            self._day_index,
            features.get_feature_arrays(time_indices[-1]),
            has_three_grades=len(model.description.grades) == 3,
        )

    def find_cloud(self, has_data: Mask, pixel_m: float) -> Mask:
        """Return the cloud on any date, (height, width), including where `predict_pixels` has not run."""
        return self._clouds.detect_in_tile(has_data, pixel_m)

    def _get_footprint_features(self) -> FeatureCache | None:
        if self._optical_features and self._features.model.network.finds_buildings:
            return self._features
        return self._optical_features


def _run_footprint_head(features: FeatureCache, time_index: int) -> Array:
    return features.run_head(
        lambda network, feature_maps, _: network.outlines(feature_maps[0]).float().sigmoid(), [time_index]
    )
