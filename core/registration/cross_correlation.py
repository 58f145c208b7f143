"""Offset estimation by cross-correlation of edge orientations."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np
from scipy import fft, ndimage

from ..array_types import Array, Mask

SEARCH_RADIUS_M = 24.0
# A fraction of the mean gradient. Stronger edges have equal weight, so that bright debris does not dominate.
EDGE_SATURATION = 0.5
MIN_RELIABLE_PEAK = 6.5  # In standard deviations of the correlation. Unrelated images reach 5.7.
CENTROID_THRESHOLD = 0.6  # The part of a peak above this fraction of its height gives its position.
SPECKLE_BLUR_PX = 1.5
MIN_FOOTPRINT_OFFSET_M = 1.5  # A smaller offset is due to eaves and shadow, and changes no grade.


def compute_edge_directions(grey: Array, valid: Mask, is_speckled: bool = False) -> Array:
    """Return the complex gradient of `grey`, (height, width), with its angle doubled.

    Doubling makes the result independent of which side of an edge is brighter. It is 0 near invalid pixels.
    """
    smooth = cv2.GaussianBlur(grey, (0, 0), SPECKLE_BLUR_PX if is_speckled else 1.0)
    gradient = cv2.Sobel(smooth, cv2.CV_32F, 1, 0) + 1j * cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    # Edges near the border are parallel to it, so they would match another image's at zero offset.
    interior = cv2.erode(valid.view(np.uint8), np.ones((11, 11), np.uint8), borderValue=0).view(bool)
    if not interior.any():
        return np.zeros_like(gradient)
    magnitude = np.abs(gradient)
    directions = gradient**2 / (magnitude**2 + (EDGE_SATURATION * magnitude[interior].mean()) ** 2 + 1e-12)
    return (directions - directions[interior].mean()) * interior


def correlate_edges(moving: Array, fixed: Array, pixel_m: float, radius_m: float = SEARCH_RADIUS_M) -> Array:
    """Cross-correlate two results of `compute_edge_directions`, for offsets of up to `radius_m`.

    The result is square, with zero offset at its centre. The results of several windows can be summed.
    """
    radius_px = round(radius_m / pixel_m)
    shape = [fft.next_fast_len(max(size_px, radius_px + 1) + radius_px) for size_px in fixed.shape]
    circular = fft.ifft2(fft.fft2(fixed, shape) * fft.fft2(moving, shape).conj()).real
    size_px = 2 * radius_px + 1
    correlation = np.roll(circular, (radius_px, radius_px), (0, 1))[:size_px, :size_px].astype(np.float32)
    # The high-pass filter removes broad similarity, such as a shared street orientation.
    return correlation - cv2.GaussianBlur(correlation, (0, 0), 6)


def compute_peak_strength(correlation: Array) -> float:
    """Return the maximum of `correlation` in standard deviations."""
    return round(float(correlation.max() / (correlation.std() or 1)), 1)


def find_best_offset(
    correlation: Array,
    pixel_m: float,
    min_peak: float = MIN_RELIABLE_PEAK,
    prior: tuple[Array, float] | None = None,
) -> tuple[float, float] | None:
    """Return the metres east and north that move the moving image onto the fixed one.

    Args:
        correlation: A result of `correlate_edges`, or a sum of them.
        pixel_m: The pixel size in metres.
        min_peak: In standard deviations. The result is None if the peak is weaker, or is on the border.
        prior: An expected (east, north) offset, and the radius around it to search, in metres.
    """
    radius_px, candidates = len(correlation) // 2, correlation
    if prior:
        (east, north), prior_radius_m = prior
        offsets_m = np.arange(-radius_px, radius_px + 1) * pixel_m
        distances_m = np.hypot(offsets_m - east, offsets_m[:, None] + north)
        candidates = np.where(distances_m <= prior_radius_m, correlation, 0)
    row, column = np.unravel_index(candidates.argmax(), correlation.shape)
    is_on_border = min(row, column) == 0 or max(row, column) == 2 * radius_px
    if is_on_border or correlation[row, column] <= min_peak * correlation.std():
        return None
    if correlation[row, column] < correlation[row - 1 : row + 2, column - 1 : column + 2].max():
        return None
    south, east = np.subtract(_compute_peak_centroid(correlation, int(row), int(column)), radius_px)
    # Adding 0.0 turns -0.0 into 0.0.
    return round(float(east) * pixel_m, 1) + 0.0, round(-float(south) * pixel_m, 1) + 0.0


def estimate_offset(pairs: Iterable[tuple[Array, Array]], pixel_m: float) -> tuple[float, float] | None:
    """Return the common (east, north) offset in metres of (moving, fixed) edge directions, or None."""
    return find_best_offset(np.sum([correlate_edges(*pair, pixel_m) for pair in pairs], 0), pixel_m)


def _compute_peak_centroid(correlation: Array, row: int, column: int) -> tuple[float, float]:
    """Layover elongates a peak into a ridge, on which the position of the maximum is arbitrary."""
    peak = correlation[row, column]
    heights = np.minimum(correlation, peak) - CENTROID_THRESHOLD * peak
    labels = ndimage.label(heights > 0)[0]
    return ndimage.center_of_mass(heights, labels, labels[row, column])
