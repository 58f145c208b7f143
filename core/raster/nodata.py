"""Which pixels of a raster are missing: declared in any way, or an undeclared fill value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.windows import Window

from ..array_types import Array, Mask
from .collars import BLACK_WIDTH_M, select_wide_components

# No image holds these values, or any outside MIN_VALID_VALUE to MAX_VALID_VALUE.
CERTAIN_FILL_VALUES = (-999, -9999, -10_000, -32_767, -32_768, -99_999)
MAX_VALID_VALUE = 1e15
MIN_VALID_VALUE = -100_000
# These may be data, such as a saturated roof. They are fill only if they lie far outside the file's range.
POSSIBLE_FILL_VALUES = (-1, -99, -128, 9999, 32_767, 65_535, 99_999, 2**31 - 1, 2**32 - 1)
RANGE_PERCENTILES = (0.1, 99.9)
OUTLIER_RATIO = 3


def read_bands(
    dataset: Any,
    band_indexes: tuple[int, ...],
    window: Window | None,
    shape: tuple[int, int],
    resampling: Resampling,
    pixel_m: float,
) -> tuple[Array, Mask]:
    """Read `window` at `shape` (height, width), whose pixels are `pixel_m` wide.

    Returns (bands, height, width) in the file's data type, with a palette expanded to RGB, and the
    (height, width) pixels that no nodata value, alpha band or mask declares missing. GDAL's own mask
    honours only the first of these that a file has.
    """
    is_indexed = dataset.colorinterp[band_indexes[0] - 1] == ColorInterp.palette
    resampling = Resampling.nearest if is_indexed else resampling
    out_shape = (len(band_indexes), *shape)
    bands = dataset.read(band_indexes, window=window, out_shape=out_shape, resampling=resampling)
    missing = np.zeros(out_shape, bool)
    if any(dataset.mask_flag_enums[index - 1] != [MaskFlags.all_valid] for index in band_indexes):
        missing = dataset.read_masks(band_indexes, window=window, out_shape=out_shape) == 0
    for band, band_missing, index in zip(bands, missing, band_indexes):
        if (nodata := dataset.nodatavals[index - 1]) is not None:
            band_missing |= band == np.float64(nodata)
    invalid = missing.all(0)
    if (is_partial := missing.any(0) & ~invalid).any():
        # A shadow or a bright roof reaches a nodata value of 0 or 255 in some bands, over a narrow area.
        could_be_data = (bands == 0) | (bands.dtype == np.uint8)
        invalid |= (missing & ~could_be_data).any(0)
        if bands.dtype != np.uint8:
            invalid |= select_wide_components(is_partial, BLACK_WIDTH_M / pixel_m)
    for index, interpretation in zip(dataset.indexes, dataset.colorinterp):
        if interpretation == ColorInterp.alpha and index not in band_indexes:
            invalid |= dataset.read(index, window=window, out_shape=shape) == 0
    if is_indexed:
        palette = np.array(list(dataset.colormap(band_indexes[0]).values()), np.uint8)
        colours = palette.T.take(bands[0], 1, mode="clip")
        bands, invalid = colours[:3], invalid | (colours[3] == 0)
    return bands, ~invalid


def is_certain_fill(values: Array) -> Mask:
    """Mark each element that is NaN, infinite, or a value that no optical or SAR image holds."""
    if values.dtype.kind == "u":
        return np.zeros(values.shape, bool)
    is_in_range = (values > np.float64(MIN_VALID_VALUE)) & (values < np.float64(MAX_VALID_VALUE))
    return ~is_in_range | np.isin(values, CERTAIN_FILL_VALUES)


def select_fill_values(bands: Array, valid: Mask) -> tuple[int, ...]:
    """Return those POSSIBLE_FILL_VALUES that cannot be data, given (bands, height, width) of a whole file."""
    values = bands[:, valid]
    values = values[~is_certain_fill(values) & ~np.isin(values, POSSIBLE_FILL_VALUES) & (values != 0)]
    if not len(values):
        return POSSIBLE_FILL_VALUES
    low, high = OUTLIER_RATIO * np.percentile(values, RANGE_PERCENTILES)
    return tuple(value for value in POSSIBLE_FILL_VALUES if value < min(low, 0) or value > max(high, 0))


def find_fill(bands: Array, get_fill_values: Callable[[], tuple[int, ...]], is_averaged: bool) -> Mask:
    """Mark the pixels of (bands, height, width) at which any band holds an undeclared fill value.

    `get_fill_values` reads the whole file's overview, so it is called only if a possible fill value occurs.
    `is_averaged` says that the pixels were downsampled, which mixes fill into its neighbours.
    """
    if bands.dtype == np.uint8:
        return np.zeros(bands.shape[1:], bool)
    is_fill = is_certain_fill(bands)
    remaining = bands[~is_fill]
    if len(remaining) and np.isin([remaining.min(), remaining.max()], POSSIBLE_FILL_VALUES).any():
        is_fill |= np.isin(bands, get_fill_values())
    fill = is_fill.any(0)
    return cv2.dilate(fill.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool) if is_averaged else fill
