"""Detection of large low-texture roofs, by running the footprint head on a downsampled image.

At full resolution, the head detects only the corners of such a roof. A cell is one downsampled pixel.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from ..array_types import Array, Mask
from ..raster.collars import select_touching_components, select_wide_components

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile

DOWNSAMPLE_FACTOR = 4
MAX_TEXTURE_DEVIATION = 0.035  # Standard deviation of brightness in a window of TEXTURE_WINDOW_CELLS.
TEXTURE_WINDOW_CELLS = 3
MIN_VEGETATION_GREEN_EXCESS = 0.1  # Green minus blue. Lawns are as smooth as roofs.
MIN_ROOF_WIDTH_M = 18.0
MIN_ROOF_SCORE = 0.8
MIN_SMOOTH_FRACTION = 0.7  # Rejects blocks of houses, which merge when downsampled.
# To reject fields, a roof must be partly detected at full resolution, or be bright with an adjacent shadow.
MIN_DETECTED_CELLS = 5
MIN_ROOF_BRIGHTNESS = 0.5
MAX_SHADOW_BRIGHTNESS = 0.1


class _CellMasks(NamedTuple):
    smooth: Mask  # Low texture, and not vegetation.
    detected: Mask  # Building at full resolution.
    beside_shadow: Mask
    candidate: Mask  # In a wide smooth region that touches `detected` or `beside_shadow`.


def add_large_roofs(encoded: EncodedTile, time_index: int, has_data: Mask, pixel_m: float) -> Array:
    """Return the probabilities of building and of border, (2, height, width), with large roofs filled in."""
    probabilities, image = encoded.predict_outlines(time_index), encoded.images[time_index]
    if not probabilities.any():
        return probabilities
    building, border = probabilities
    downsampled, min_width_cells = _downsample(image), MIN_ROOF_WIDTH_M / pixel_m / DOWNSAMPLE_FACTOR
    masks = _classify_cells(downsampled, building, has_data, min_width_cells)
    if np.count_nonzero(masks.candidate & ~masks.detected) < min_width_cells**2 / 2:
        return probabilities

    coarse_building, coarse_border = encoded.predict_image_outlines(downsampled)
    roof_cells, score = _select_roofs(coarse_building, coarse_border, masks, min_width_cells)
    if not roof_cells.any():
        return probabilities
    # Keeping only smooth cells excludes adjoining houses. The closing then fills skylights.
    roofs: Array = _dilate_mask(roof_cells, 5) & masks.smooth & (coarse_building > 0.5)
    roofs = cv2.morphologyEx(roofs.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    roofs = cv2.morphologyEx(roofs, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    interior = cv2.resize(roofs.astype(np.float32), image.shape[1::-1]) > 0.5
    roof_mask = _dilate_mask(interior, 2 * DOWNSAMPLE_FACTOR + 1)
    return np.stack([np.maximum(building, roof_mask * np.float32(score)), border * ~interior])


def _classify_cells(
    downsampled: Array, building: Array, has_data: Mask, min_width_cells: float
) -> _CellMasks:
    grey, window = downsampled.mean(2), (TEXTURE_WINDOW_CELLS, TEXTURE_WINDOW_CELLS)
    variance = cv2.blur(grey**2, window) - cv2.blur(grey, window) ** 2
    red, green, blue = downsampled.transpose(2, 0, 1)
    is_vegetation = (green >= red) & (green - blue > MIN_VEGETATION_GREEN_EXCESS)
    smooth = (variance < MAX_TEXTURE_DEVIATION**2) & (grey > 0) & ~is_vegetation
    detected = _downsample(building) > 0.5
    shadow = (grey < MAX_SHADOW_BRIGHTNESS) & (_downsample(has_data.view(np.uint8)) > 0)
    beside_shadow = _dilate_mask(shadow, 7) & (downsampled.min(2) > MIN_ROOF_BRIGHTNESS)
    wide = select_wide_components(smooth, min_width_cells)
    return _CellMasks(
        smooth, detected, beside_shadow, select_touching_components(wide, detected | beside_shadow)
    )


def _select_roofs(
    building: Array, border: Array, masks: _CellMasks, min_width_cells: float
) -> tuple[Mask, float]:
    """Return the cells of the downsampled detections that are large roofs, and their mean score."""
    interior = (building * (1 - border) > 0.5).view(np.uint8)
    component_count, components = cv2.connectedComponents(interior, connectivity=4)
    component_ids = np.asarray(components)

    def sum_by_component(values: Array) -> Array:
        return np.bincount(component_ids.ravel(), values.ravel(), component_count)

    cell_counts, score_sums = sum_by_component(interior), sum_by_component(building)
    is_partly_detected = sum_by_component(masks.smooth & masks.detected) >= MIN_DETECTED_CELLS
    has_shadow = sum_by_component(masks.smooth & masks.beside_shadow) > np.sqrt(cell_counts) / 2
    is_roof = (
        (score_sums > MIN_ROOF_SCORE * cell_counts)
        & (sum_by_component(masks.smooth) > MIN_SMOOTH_FRACTION * cell_counts)
        & (sum_by_component(masks.candidate) > min_width_cells**2)
        & (is_partly_detected | has_shadow)
    )
    is_roof[0] = False
    return is_roof[component_ids], score_sums[is_roof].sum() / max(cell_counts[is_roof].sum(), 1)


def _downsample(image: Array) -> Array:
    size = [max(1, length // DOWNSAMPLE_FACTOR) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _dilate_mask(mask: Mask, kernel_size: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)).view(bool)
