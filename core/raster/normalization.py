"""Radiometric normalisation of a scene, so that the model is independent of bit depth and exposure."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..array_types import Array

PERCENTILES = (0.3, 99.7)
TARGET_MEDIAN = 0.4
GAMMA_LIMITS = (0.4, 1.8)
MAX_SAMPLE_COUNT = 400_000


@dataclass(frozen=True)
class Stretch:
    """A linear stretch of each band, followed by a gamma curve. Results store the field names as keys."""

    low: tuple[float, ...]  # For each band, the value in the file's units that maps to 0.
    high: tuple[float, ...]  # The value that maps to 1.
    gamma: float
    grey: bool = False  # An optical scene whose bands are equal.

    @classmethod
    def fit(cls, pixels: Array) -> Stretch:
        """Fit to valid pixels, (count, 3), in the scene's own units."""
        pixels = pixels[:: math.ceil(len(pixels) / MAX_SAMPLE_COUNT)]
        low, high = np.percentile(pixels, PERCENTILES, axis=0)
        high = np.where(high > low, high, low + np.maximum(np.abs(low), 1))
        median = float(np.clip(np.median(((pixels - low) / (high - low)).mean(1)), 0.01, 0.99))
        gamma = float(np.clip(math.log(TARGET_MEDIAN) / math.log(median), *GAMMA_LIMITS))
        return cls(tuple(low.tolist()), tuple(high.tolist()), gamma, not np.ptp(pixels, axis=1).any())

    def apply(self, image: Array) -> Array:
        """Map (height, width, 3) to float32 from 0 to 1. Nodata, which is NaN, becomes black."""
        gain = 1 / np.subtract(self.high, self.low)
        scaled = cv2.transform(image, np.column_stack([np.diag(gain), -gain * self.low]))
        return cv2.pow(cv2.patchNaNs(scaled, 0).clip(0, 1), self.gamma)
