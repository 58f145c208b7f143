"""One tile's cloud mask, from the cloud head, the user's mask and the brightness tests."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.special import logit

from ..array_types import Mask
from ..raster.cloud_detection import detect_whiteout, filter_cloud
from .feature_cache import FeatureCache, Slices

CLOUD_THRESHOLD = 0.7  # Minimum probability from the cloud head.
CLOUD_SCAN_M = 2.0  # Pixel size at which an image is encoded if only the cloud head needs it.


@dataclass(frozen=True)
class CloudDetector:
    """Detects cloud window by window, and accumulates the tile's mask. All masks are (height, width)."""

    features: FeatureCache | None  # Of a model with a cloud head. None if the tile has no optical image.
    user_mask: Mask
    opaque_mask: Mask  # From `find_opaque_cloud`.
    # Updated by `detect_around_buildings`. A cropped detector holds views of its parent's arrays.
    examined_mask: Mask
    cloud_mask: Mask
    footprint_mask: Mask

    @classmethod
    def create(
        cls,
        features: FeatureCache | None,
        shape: tuple[int, int],
        user_mask: Mask | bool,
        opaque: Mask | bool,
    ) -> CloudDetector:
        """Return a detector for a tile of `shape` in which no pixel has been examined."""
        input_masks = np.broadcast_to(user_mask, shape), np.broadcast_to(opaque, shape)
        return cls(features, *input_masks, *np.zeros((3, *shape), bool))

    def crop(self, slices: Slices, features: FeatureCache | None) -> CloudDetector:
        """Return a detector for the window `slices`, whose feature maps are `features`."""
        masks = self.user_mask, self.opaque_mask, self.examined_mask, self.cloud_mask, self.footprint_mask
        return CloudDetector(features, *(mask[slices] for mask in masks))

    def detect_around_buildings(self, footprint_mask: Mask, has_data: Mask, pixel_m: float) -> Mask:
        """Return the cloud on any date at full resolution, without the bright roofs in `footprint_mask`."""
        cloud = self.user_mask
        if self.features:
            logits = self.features.run_head(
                lambda network, feature_maps, _: torch.stack(list(map(network.cloud, feature_maps))).amax(0),
                range(len(self.features.images)),
            )
            candidates = ((logits[0] > logit(CLOUD_THRESHOLD)) | self.opaque_mask) & has_data
            cloud = cloud | filter_cloud(candidates, self._detect_whiteouts(), footprint_mask, pixel_m)
        cloud = cloud & has_data
        self.examined_mask[:] = True
        self.cloud_mask[cloud] = True
        self.footprint_mask[footprint_mask] = True
        return cloud

    def detect_in_tile(self, has_data: Mask, pixel_m: float) -> Mask:
        """Return the cloud on any date, including where `detect_around_buildings` has not run."""
        cloud = self.cloud_mask | self.user_mask
        if self.examined_mask.all() or not self.features or not has_data.any():
            return cloud
        candidates = [
            _predict_cloud(self.features, time_index, pixel_m) | whiteout
            for time_index, whiteout in enumerate(self._detect_whiteouts())
        ]
        candidate_mask = np.any([*candidates, self.opaque_mask], 0) & has_data
        detected = filter_cloud(candidate_mask, [], self.footprint_mask, pixel_m)
        return cloud | (detected & ~self.footprint_mask)

    def _detect_whiteouts(self) -> list[Mask]:
        return [detect_whiteout(image) for image in self.features.images] if self.features else []


def _predict_cloud(features: FeatureCache, time_index: int, pixel_m: float) -> Mask:
    """Run the cloud head on one image. If it is not encoded yet, downsample it to CLOUD_SCAN_M first."""
    height, width = features.shape
    if not features.is_encoded(time_index) and (scale := pixel_m / CLOUD_SCAN_M) < 1:
        reduced_size = [max(1, round(size * scale)) for size in (width, height)]
        reduced = cv2.resize(features.images[time_index], reduced_size, interpolation=cv2.INTER_AREA)
        cloud = _predict_cloud(FeatureCache(features.model, [reduced]), 0, CLOUD_SCAN_M)
        return cv2.resize(cloud.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST) > 0
    logits = features.run_head(lambda network, feature_maps, _: network.cloud(feature_maps[0]), [time_index])
    return logits[0] > logit(CLOUD_THRESHOLD)
