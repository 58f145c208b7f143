"""The structural similarity (SSIM) map of Wang et al. (2004). OpenCV is 10 times faster than scikit-image."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from ..array_types import Array

WINDOW_PX = 7
BOX_KERNEL = np.full(WINDOW_PX, 1 / WINDOW_PX, np.float32)
BESSEL_CORRECTION = WINDOW_PX**2 / (WINDOW_PX**2 - 1)
C1, C2 = 0.01**2, 0.03**2
STRIP_PX = 64  # A strip of this many rows fits in the CPU cache.


def compute_ssim_map(pre_image: Array, post_image: Array) -> Array:
    """Return the greyscale SSIM, (height, width), of two (height, width, 3) RGB images from 0 to 1."""

    def compute_strip(top: int) -> Array:
        start, stop = max(0, top - WINDOW_PX // 2), top + STRIP_PX + WINDOW_PX // 2
        x, y = (cv2.cvtColor(image[start:stop], cv2.COLOR_RGB2GRAY) for image in (pre_image, post_image))
        return _compute_ssim(x, y)[top - start :][:STRIP_PX]

    with ThreadPoolExecutor(cv2.getNumThreads()) as executor:
        return np.concatenate(list(executor.map(compute_strip, range(0, len(pre_image), STRIP_PX))))


def _compute_ssim(x: Array, y: Array) -> Array:
    mean_x, mean_y = _compute_local_mean(x), _compute_local_mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    twice_covariance = 2 * BESSEL_CORRECTION * (_compute_local_mean(x * y) - product)
    variance_sum = BESSEL_CORRECTION * (_compute_local_mean(x * x + y * y) - squares)
    return (2 * product + C1) / (squares + C1) * ((twice_covariance + C2) / (variance_sum + C2))


def _compute_local_mean(image: Array) -> Array:
    return cv2.sepFilter2D(image, -1, BOX_KERNEL, BOX_KERNEL, borderType=cv2.BORDER_REFLECT)
