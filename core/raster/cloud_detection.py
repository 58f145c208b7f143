"""Detection of saturated cloud, and removal of white roofs from the detected cloud."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from ..array_types import Array, Mask
from .collars import select_wide_components
from .opaque_cloud import CLOUD_WIDTH_M

SMALL_CLOUD_WIDTH_M = 10.0  # The minimum width of a patch that is white on one date only.
# In the stretched image.
WHITEOUT_MIN_BRIGHTNESS, WHITEOUT_MAX_SATURATION, WHITEOUT_MAX_DETAIL = 0.5, 0.2, 0.005
WHITEOUT_KERNEL_CELLS = 7
MIN_ROOF_FRACTION = 0.7
LARGE_ROOF_BUFFER_PX, HOUSE_BUFFER_PX = 8, 1


def detect_whiteout(image: Array) -> Mask:
    """Mark the bright, grey and textureless pixels of a stretched (height, width, 3) `image`.

    This detects types of cloud that are absent from the model's training data.
    """
    cells, kernel = cv2.pyrDown(image), np.ones((WHITEOUT_KERNEL_CELLS,) * 2, np.uint8)
    darkest, lightest = (reduce(function, cv2.split(cells)) for function in (np.minimum, np.maximum))
    is_pale = (darkest > WHITEOUT_MIN_BRIGHTNESS) & (lightest - darkest < WHITEOUT_MAX_SATURATION)
    detail = np.abs(darkest - cv2.GaussianBlur(darkest, (0, 0), 1.2))
    is_flat = is_pale & (cv2.blur(detail, kernel.shape) < WHITEOUT_MAX_DETAIL)
    # The blur spreads the ground's detail into the edge of the cloud.
    dilated = np.asarray(cv2.dilate(is_flat.view(np.uint8), kernel), np.uint8)
    return cv2.resize(dilated & is_pale, image.shape[1::-1], interpolation=cv2.INTER_NEAREST).view(bool)


def filter_cloud(predicted_cloud: Mask, whiteouts: Sequence[Mask], buildings: Mask, pixel_m: float) -> Mask:
    """Combine the cloud detections, and remove narrow components and white roofs.

    Args:
        predicted_cloud: (height, width), from the model.
        whiteouts: The result of `detect_whiteout` for each optical date.
        buildings: (height, width), true on roofs.
        pixel_m: The pixel size in metres.
    """
    cloud_width_px = CLOUD_WIDTH_M / pixel_m
    cloud = select_wide_components(np.any([predicted_cloud, *whiteouts], 0), cloud_width_px)
    # Only a building as wide as a cloud can be mistaken for one. A block of houses cannot.
    if cloud.any():
        large_roofs = select_wide_components(buildings, cloud_width_px / 2)
        cloud = _remove_roofs(cloud, large_roofs, LARGE_ROOF_BUFFER_PX)
    if len(whiteouts) == 2:
        small_clouds = select_wide_components(whiteouts[0] ^ whiteouts[1], SMALL_CLOUD_WIDTH_M / pixel_m)
        if small_clouds.any():
            cloud |= _remove_roofs(small_clouds, buildings, HOUSE_BUFFER_PX)
    return cloud


def _remove_roofs(cloud: Mask, buildings: Mask, buffer_px: int) -> Mask:
    """Return `cloud` without the components that lie mostly within `buffer_px` of `buildings`."""
    labels: Array = cv2.connectedComponents(cloud.view(np.uint8), connectivity=4)[1]
    roofs = cv2.dilate(buildings.view(np.uint8), np.ones((2 * buffer_px + 1,) * 2, np.uint8))
    is_roof = np.bincount(labels.ravel(), roofs.ravel()) > MIN_ROOF_FRACTION * np.bincount(labels.ravel())
    return cloud & ~is_roof[labels]
