"""Black or white areas that are undeclared nodata, such as a scene's collar."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from ..array_types import Array, Mask

NOISE_LEVELS = 2  # The error that lossy compression leaves in 8-bit black and white.
# The minimum widths of a blank area, so that clipped shadows and white roofs remain valid.
BLACK_WIDTH_M = 12.0
WHITE_WIDTH_M = 60.0


def find_blank_pixels(bands: Array, pixel_m: float, get_collar: Callable[[], Mask] | None = None) -> Mask:
    """Mark the wide black or white areas of `bands`, (3, height, width) in the file's data type.

    With `get_collar`, a white area counts only if it touches that mask. Any other is a roof or a cloud.
    """
    black, white = _find_black_and_white(bands)
    white = select_wide_components(white, WHITE_WIDTH_M / pixel_m)
    if get_collar and white.any():
        white = select_touching_components(white, get_collar())
    return select_wide_components(black, BLACK_WIDTH_M / pixel_m) | white


def find_collar(bands: Array, valid: Mask) -> Mask:
    """Mark the white areas that touch the edge or the nodata of a file's overview, (3, height, width)."""
    border = cv2.dilate(np.pad(~valid, 1, constant_values=True).view(np.uint8), np.ones((3, 3), np.uint8))
    return select_touching_components(_find_black_and_white(bands)[1], border[1:-1, 1:-1].view(bool))


def select_wide_components(mask: Mask, width_px: float) -> Mask:
    """Keep each connected component of `mask` that contains a square of `width_px`."""
    size_px = max(3, round(width_px))
    if np.count_nonzero(mask) < size_px**2 / 4:
        return np.zeros_like(mask)
    eroded = cv2.erode(mask.view(np.uint8), np.ones((size_px, size_px), np.uint8))
    return select_touching_components(mask, eroded.view(bool))


def select_touching_components(mask: Mask, seeds: Mask) -> Mask:
    """Keep each 4-connected component of `mask` that overlaps `seeds`. Both are (height, width)."""
    label_count, label_image = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    labels = np.asarray(label_image, np.int32)
    is_kept = np.zeros(label_count, bool)
    is_kept[labels[seeds & mask]] = True
    return is_kept.take(labels)


def _find_black_and_white(bands: Array) -> tuple[Mask, Mask]:
    tolerance = NOISE_LEVELS if bands.dtype == np.uint8 else 0
    darkest = bands.min(0)
    black = (darkest >= 0) & (bands.max(0) <= tolerance)
    if bands.dtype.kind != "u":
        return black, np.zeros_like(black)
    return black, darkest >= np.iinfo(bands.dtype).max - tolerance
