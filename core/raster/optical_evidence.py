"""Evidence that an unlabelled greyscale image is panchromatic, and not despeckled SAR.

Every image is (height, width, 3) in the file's units, with NaN for nodata.
"""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ..array_types import Array, Mask

CELL_PX = 4  # Samples are compared at this coarser scale.
SEARCH_CELLS = 50  # 100 m at 0.5 m a pixel, since the dates are not aligned yet.
# The correlation of detail, times the square root of the cell count. Optical pairs scored 11 or more, the
# lowest in razed Joplin. A despeckled BRIGHT tile scored at most 7.1.
MIN_OPTICAL_SIGNIFICANCE = 12.0
# Local contrast over brightness. Filtered speckle exceeds it everywhere; water and cloud do not.
MAX_SMOOTH_CONTRAST = 0.012
MAX_SMOOTH_NOISE = 0.03  # The same for single pixels, since averaging over a cell suppresses white speckle.
MIN_FLOODED_FRACTION, MIN_OVERCAST_FRACTION = 0.2, 0.9  # Of the cells that are smooth.
# Pixel-scale detail over building-scale detail: 1.4 or more in razed Joplin, and 0.6 or less if despeckled.
MIN_SHARPNESS = 1.0
# The 90th over the 10th percentile of pixel-scale detail: 4.5 or more in Joplin, and under 3 in BRIGHT.
MIN_DETAIL_RANGE = 3.5


def is_optical_pair(pairs: Sequence[tuple[Array, Array]]) -> bool:
    """Return whether samples of (greyscale image, colour image of the other date) show an optical image.

    It is optical if a sample matches the other date, or, where the ground has changed, if it has the smooth
    areas of water and cloud or the sharp edges of debris.
    """
    images = [image for image, _ in pairs]
    return bool(
        any(_measure_similarity(*pair) >= MIN_OPTICAL_SIGNIFICANCE for pair in pairs)
        or np.mean([_measure_smooth_fraction(image) for image in images]) >= MIN_FLOODED_FRACTION
        or np.mean([_has_sharp_edges(image) for image in images]) >= 0.5
    )


def is_overcast(images: Sequence[Array]) -> bool:
    """Return whether the sample `images` are featureless, as under opaque cloud."""
    return bool(np.mean([_measure_smooth_fraction(image) for image in images]) >= MIN_OVERCAST_FRACTION)


def downsample_to_cells(image: Array) -> Array:
    """Average `image` over cells of `CELL_PX` pixels."""
    size = [max(1, size_px // CELL_PX) for size_px in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _has_sharp_edges(image: Array) -> bool:
    """Speckle is sharp too, but uniform: in absolute terms in decibels, and in relative terms otherwise."""
    is_interior = cv2.dilate(np.isnan(image[..., 0]).view(np.uint8), np.ones((25, 25), np.uint8)) == 0
    if not is_interior.any():
        return False
    grey = np.nan_to_num(image.mean(2))
    fine, medium, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (1, 2, 4))
    detail = cv2.blur(np.abs(grey - fine), (7, 7))[is_interior]
    low, high = np.percentile([detail, detail / (np.abs(coarse[is_interior]) + 1e-12)], (10, 90), axis=1)
    is_sharp = detail.mean() > MIN_SHARPNESS * np.abs(medium - coarse)[is_interior].mean()
    return bool(is_sharp and (high > MIN_DETAIL_RANGE * low).all())


def _measure_similarity(image: Array, reference: Array) -> float:
    """Return the significance of the best correlation of band-passed brightness, within SEARCH_CELLS."""
    detail, reference_detail = (
        _compute_detail(downsample_to_cells(pixels.mean(2))) for pixels in (image, reference)
    )
    products = cv2.matchTemplate(np.pad(reference_detail, SEARCH_CELLS), detail, cv2.TM_CCORR)
    correlation = products.max() / (np.linalg.norm(detail) * np.linalg.norm(reference_detail) + 1e-12)
    return float(correlation * np.sqrt(np.count_nonzero(detail * reference_detail)))


def _measure_smooth_fraction(image: Array) -> float:
    """Return the fraction of the valid cells whose local contrast is under MAX_SMOOTH_CONTRAST."""
    cells = downsample_to_cells(image.mean(2))
    is_interior = cv2.dilate(np.isnan(cells).view(np.uint8), np.ones((9, 9), np.uint8)) == 0
    cells = np.nan_to_num(cells)
    brightness = cv2.blur(cells, (5, 5))
    is_smooth = cv2.blur(np.abs(cells - brightness), (5, 5)) < MAX_SMOOTH_CONTRAST * brightness
    grey = np.nan_to_num(image.mean(2))
    noise = cv2.blur(downsample_to_cells(np.abs(grey - cv2.blur(grey, (5, 5)))), (5, 5))
    is_smooth &= noise < MAX_SMOOTH_NOISE * brightness
    return float(is_smooth[is_interior].mean()) if is_interior.any() else 0.0


def _compute_detail(brightness: Array) -> Array:
    valid: Mask = ~np.isnan(brightness)
    filled, weights = np.where(valid, brightness, 0), valid.astype(np.float32)
    background = cv2.GaussianBlur(filled, (0, 0), 3) / (cv2.GaussianBlur(weights, (0, 0), 3) + 1e-6)
    detail = (filled - background) * weights
    return np.tanh(detail / (detail.std() + 1e-12)).astype(np.float32)
