"""A smooth offset field for a scene, fitted to the correlations of many small windows.

This is Gaussian-process regression on the windows that have a significant peak. The marginal likelihood
selects the kernel, so an aligned pair gets a constant offset, and a razed district is interpolated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..array_types import Array
from ..domain.offsets import Offset, OffsetField
from ..raster.grid import Grid
from .cross_correlation import SEARCH_RADIUS_M, find_best_offset

MIN_WINDOW_PEAK = 5.5  # In standard deviations. Noise can reach it, so outliers are rejected.
MIN_PREDICTED_PEAK = 3.5  # Sufficient within `PREDICTION_RADIUS_M` of the offset that other windows predict.
PREDICTION_RADIUS_M = 2.5
MIN_WINDOW_COUNT = 6
NOISE_M = 0.6  # Of one window, since roofs, trees and the ground have different parallax.
MAX_RESIDUAL_M = 2.0
TREND_SIGMA_M, RBF_SIGMA_M = 8.0, 4.0
MIN_LENGTH_SCALE_M = 250.0
MIN_VARIATION_M = 1.2  # A field that deviates less from its mean is replaced with a constant.
MAX_NODE_COUNT = 40  # Along the scene's longer side.
MIN_NODE_SPACING_M = 60.0


@dataclass(frozen=True)
class GaussianProcess:
    """A constant, a linear trend and an optional RBF term, conditioned on measured offsets."""

    positions: Array  # (windows, 2) From the scene's centre, in units of its longer side.
    offsets: Array  # (windows, 2) Metres east and north.
    trend_sigma_m: float
    length_scale: float | None  # Of the RBF term, in the units of `positions`.

    def compute_log_likelihood(self) -> float:
        """Return the log marginal likelihood of `offsets`, up to a constant."""
        covariance = self._compute_covariance()
        misfit = (self.offsets * np.linalg.solve(covariance, self.offsets)).sum() / 2
        return float(-misfit - np.linalg.slogdet(covariance)[1])

    def compute_residuals(self) -> Array:
        """Return the leave-one-out residuals, (windows,), standardised and scaled to `NOISE_M`."""
        precision = np.linalg.inv(self._compute_covariance())
        return np.hypot(*(precision @ self.offsets).T) / np.sqrt(precision.diagonal()) * NOISE_M

    def predict_offsets(self, positions: Array) -> Array:
        """Return the posterior mean in metres, (count, 2), at `positions`, (count, 2)."""
        weights = np.linalg.solve(self._compute_covariance(), self.offsets)
        return self._compute_kernel(positions, self.positions) @ weights

    def _compute_kernel(self, first: Array, second: Array) -> Array:
        linear = SEARCH_RADIUS_M**2 + (2 * self.trend_sigma_m) ** 2 * first @ second.T
        if self.length_scale is None:
            return linear
        squared_distances = cdist(first, second, "sqeuclidean")
        return linear + RBF_SIGMA_M**2 * np.exp(-squared_distances / (2 * self.length_scale**2))

    def _compute_covariance(self) -> Array:
        return self._compute_kernel(self.positions, self.positions) + NOISE_M**2 * np.eye(len(self.positions))


def fit_offset(centres: Array, correlations: Sequence[Array], grid: Grid) -> Offset | None:
    """Fit a constant or spatially varying offset, or return None if no peak is significant.

    Args:
        centres: (windows, 2), the map coordinates of the windows' centres.
        correlations: The result of `correlate_edges` for each window.
        grid: The scene's grid.
    """
    if not correlations:
        return None
    global_peak = find_best_offset(sum(correlations[1:], correlations[0]), grid.pixel_m)
    constant = None if global_peak is None else Offset(global_peak)
    size_m = max(grid.height, grid.width) * grid.pixel_m
    scene_centre = np.array(grid.transform @ (grid.width / 2, grid.height / 2))
    positions = (centres - scene_centre) / size_m
    peaks = [find_best_offset(correlation, grid.pixel_m, MIN_WINDOW_PEAK) for correlation in correlations]
    if not (process := _fit_process(positions, peaks, size_m)):
        return constant
    peaks = [
        peak
        or find_best_offset(correlation, grid.pixel_m, MIN_PREDICTED_PEAK, (expected, PREDICTION_RADIUS_M))
        for peak, correlation, expected in zip(peaks, correlations, process.predict_offsets(positions))
    ]
    process = _fit_process(positions, peaks, size_m) or process

    fitted = process.predict_offsets(process.positions)
    mean = fitted.mean(0).round(1) + 0.0
    if np.hypot(*(fitted - mean).T).max() < MIN_VARIATION_M:
        return Offset(tuple(mean.tolist())) if constant is None else constant
    step_m = max(MIN_NODE_SPACING_M, size_m / MAX_NODE_COUNT)
    columns, rows = (
        np.arange(math.ceil(size_px * grid.pixel_m / step_m) + 1) for size_px in (grid.width, grid.height)
    )
    left, top = grid.transform @ (0, 0)
    nodes = np.stack(np.meshgrid(left + step_m * columns, top - step_m * rows), -1)
    offsets = process.predict_offsets((nodes.reshape(-1, 2) - scene_centre) / size_m).reshape(nodes.shape)
    margin = np.ptp(fitted, axis=0) / 2  # It limits the extrapolation of a trend.
    east, north = np.moveaxis(offsets.clip(fitted.min(0) - margin, fitted.max(0) + margin) - mean, -1, 0)
    field = OffsetField(left, top, step_m, east.round(2).tolist(), north.round(2).tolist())
    return Offset(tuple(mean.tolist()), (field,))


def _fit_process(
    positions: Array, peaks: Sequence[tuple[float, float] | None], size_m: float
) -> GaussianProcess | None:
    """Select a kernel and reject outliers in turn. Return None if too few windows remain."""
    positions = positions[[peak is not None for peak in peaks]]
    offsets = np.array([peak for peak in peaks if peak is not None])
    length_scales = [scale for scale in 0.5 ** np.arange(1, 6) if scale * size_m >= MIN_LENGTH_SCALE_M]
    kernels = [(0.0, None), *((TREND_SIGMA_M, scale) for scale in (None, *length_scales))]
    min_count = max(MIN_WINDOW_COUNT, len(offsets) / 2)
    while len(offsets) >= min_count:
        candidates = (GaussianProcess(positions, offsets, *kernel) for kernel in kernels)
        process = max(candidates, key=GaussianProcess.compute_log_likelihood)
        residuals = process.compute_residuals()
        if residuals.max() <= MAX_RESIDUAL_M:
            return process
        is_inlier = residuals < max(MAX_RESIDUAL_M, 0.7 * residuals.max())
        positions, offsets = positions[is_inlier], offsets[is_inlier]
    return None
