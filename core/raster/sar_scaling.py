"""Conversion of SAR amplitude, power and decibels to one logarithmic scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from rasterio.enums import ColorInterp

from ..array_types import Array, Mask
from .collars import BLACK_WIDTH_M
from .normalization import Stretch
from .sar_detection import read_samples

# The median and the 99th percentile of the 8-bit SAR in BRIGHT and similar datasets, from 0 to 1.
MEDIAN_LEVEL, BRIGHT_LEVEL = (0.3, 0.65)
UINT8_STRETCH = Stretch((0,) * 3, (255,) * 3, 1)


@dataclass(frozen=True)
class SarScaling:
    """Maps a file's values to levels, which differ from decibels only by a gain and an offset."""

    is_linear: bool  # The values are amplitude or power, so their logarithm is taken.
    noise_floor: float  # The level of a pixel with no backscatter.

    @classmethod
    def from_dataset(cls, dataset: Any, band_indexes: tuple[int, ...]) -> SarScaling:
        """Infer the scaling from samples of the open `dataset`."""
        samples = [sample.compressed() for sample in read_samples(dataset, band_indexes)]
        values = np.concatenate([np.zeros(0), *samples])
        values = values[np.isfinite(values) & (values != 0)]
        if dataset.dtypes[0] == "uint8" or not len(values):
            return cls(False, 0)
        low, high = np.percentile(values, (1, 99))
        # Uncalibrated decibels are positive too, but they are small and span a small ratio.
        is_linear = low > 0 and not (10 < high < 100 and high < 5 * low)
        return cls(bool(is_linear), float(np.log(low) if is_linear else low))

    def convert_bands(self, bands: Array, valid: Mask, pixel_m: float) -> tuple[Array, Mask]:
        """Map (polarisations, height, width) to their mean level, (3, height, width), and its valid pixels.

        Zeros and invalid pixels are radar shadow, unless they form an area `BLACK_WIDTH_M` wide.
        """
        has_signal = valid & np.isfinite(bands).all(0) & (bands > 0 if self.is_linear else bands != 0).all(0)
        values = np.where(has_signal, bands, 1).astype(np.float32)
        mean_level = (np.log(values) if self.is_linear else values).mean(0)
        level = np.where(has_signal, mean_level, np.float32(self.noise_floor))
        kernel = np.ones((max(3, round(BLACK_WIDTH_M / pixel_m)),) * 2, np.uint8)
        is_missing = cv2.morphologyEx((~has_signal).view(np.uint8), cv2.MORPH_OPEN, kernel).view(bool)
        return np.stack([level] * 3), ~is_missing


def fit_sar_stretch(levels: Array, data_type: str) -> Stretch:
    """Fit a stretch to `levels`, shape (count,). An 8-bit file is taken as already stretched."""
    if data_type == "uint8":
        return UINT8_STRETCH
    median, bright = np.percentile(levels, (50, 99)).tolist()
    span = max(bright - median, 1e-6) / (BRIGHT_LEVEL - MEDIAN_LEVEL)
    low = median - MEDIAN_LEVEL * span
    return Stretch((low,) * 3, (low + span,) * 3, 1)


def read_polarisations(dataset: Any) -> tuple[int, ...]:
    """Return the indexes, from 1, of the bands of `dataset` that are not alpha."""
    bands = zip(dataset.indexes, dataset.colorinterp)
    return tuple(index for index, interpretation in bands if interpretation != ColorInterp.alpha)
