"""Opaque cloud, detected by its lack of contrast in the file's own units.

A stretch fitted to a mostly clouded or hazy scene amplifies sensor noise until cloud looks textured. Contrast
relative to brightness does not depend on the stretch, and so not on the cloud fraction.
"""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ..array_types import Array, Mask
from .collars import select_wide_components
from .normalization import Stretch

CLOUD_WIDTH_M = 32.0  # Narrower patches are more often a white roof or ash.
CELL_M = 2.0  # Averaging over a cell suppresses noise and keeps buildings.
KERNEL_CELLS = 5
MAX_CONTRAST = 0.011  # The mean absolute detail, as a fraction of the brightness.
MAX_SATURATION = 0.15
MIN_STRETCHED_BRIGHTNESS = 0.65
GROUND_PERCENTILE = 75  # Cloud is brighter than this percentile of the textured pixels.
MIN_GROUND_FRACTION = 0.005
MIN_OVERCAST_FRACTION = 0.9
MAX_NOISE = 0.15  # Of one pixel of cloud, as a fraction of its brightness.
MIN_UINT8_BRIGHTNESS = 150  # Used where no ground is visible to compare with.
SAMPLE_STEP = 5


def fit_ground_stretch(images: Sequence[Array], pixel_m: float, data_type: str) -> Stretch:
    """Fit a stretch to the pixels that are not opaque cloud.

    `images` are (height, width, 3) in the file's units, with NaN for nodata.
    """
    samples, flat_masks = [], []
    for image in images:
        valid = ~np.isnan(image[..., 0])
        flat = _find_flat(_reduce_to_cells(image, pixel_m))
        samples.append(image[valid][::SAMPLE_STEP])
        flat_masks.append(_expand_to_pixels(flat, image)[valid][::SAMPLE_STEP])
    pixels, flat = np.concatenate(samples), np.concatenate(flat_masks)
    if not flat.any():
        return Stretch.fit(pixels)
    brightness = pixels.mean(1)
    level = float(np.median(brightness[flat]))
    has_ground = 1 - flat.mean() >= MIN_GROUND_FRACTION
    if has_ground and level > np.percentile(brightness[~flat], GROUND_PERCENTILE):
        return Stretch.fit(pixels[~flat])
    is_uniform = flat.mean() >= MIN_OVERCAST_FRACTION and (
        (np.abs(brightness - level) > MAX_NOISE * level).mean() < MIN_GROUND_FRACTION
    )
    if is_uniform and (data_type != "uint8" or level >= MIN_UINT8_BRIGHTNESS):
        return Stretch((0.0,) * 3, (level,) * 3, 1.0, not np.ptp(pixels, axis=1).any())
    return Stretch.fit(pixels)


def find_opaque_cloud(image: Array, stretch: Stretch, pixel_m: float) -> Mask:
    """Return the wide, bright, grey and flat parts of `image`, (height, width, 3) after `stretch`."""
    cells = _reduce_to_cells(image, pixel_m)
    bright = cells.min(2) > MIN_STRETCHED_BRIGHTNESS
    return _expand_to_pixels(_find_flat(undo_stretch(cells, stretch), bright), image)


def undo_stretch(image: Array, stretch: Stretch) -> Array:
    """Return a stretched (height, width, 3) `image` in the file's units, apart from clipped values."""
    levels = stretch.low + np.subtract(stretch.high, stretch.low) * image ** (1 / stretch.gamma)
    return levels.astype(np.float32)


def _reduce_to_cells(image: Array, pixel_m: float) -> Array:
    size = [max(1, round(size_px * min(1, pixel_m / CELL_M))) for size_px in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _find_flat(cells: Array, candidate_mask: Mask | bool = True) -> Mask:
    """`cells` are in the file's units. NaN cells are never flat."""
    cells = np.nan_to_num(cells)
    brightness, kernel = cells.mean(2), np.ones((KERNEL_CELLS,) * 2, np.uint8)
    detail = cv2.blur(np.abs(brightness - cv2.GaussianBlur(brightness, (0, 0), 1.2)), kernel.shape)
    grey = np.ptp(cells, axis=2) < MAX_SATURATION * brightness
    flat = select_wide_components(
        (detail < MAX_CONTRAST * brightness) & grey & candidate_mask, CLOUD_WIDTH_M / CELL_M / 2
    )
    # The filters spread the ground's detail into the cloud. Recover the cells that are as bright as it.
    margin = np.ones((2 * KERNEL_CELLS + 1,) * 2, np.uint8)
    nearby_level = cv2.dilate(brightness * flat, margin)
    return flat | (np.abs(brightness - nearby_level) < 4 * MAX_CONTRAST * nearby_level)


def _expand_to_pixels(cells: Mask, image: Array) -> Mask:
    return cv2.resize(cells.view(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0
