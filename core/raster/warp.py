"""Resampling one raster onto a window of the grid."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio.windows import Window

from ..array_types import Array, Mask
from ..domain.uris import redact_url
from ..errors import InputError
from ..vector.projection import EQUATOR_M, apply_affine, reproject
from .dataset import Raster
from .grid import Grid

PIXEL_SIGMA = 0.45  # The point spread of a sharp image, in its own pixels.
ANTIALIAS_KERNEL_PX = 5
KERNEL_RADIUS_PX = 3 + ANTIALIAS_KERNEL_PX // 2
PIXEL_SIZE_TOLERANCE = 0.05  # Pixel sizes that differ by this fraction count as equal.


class WarpedRaster(NamedTuple):
    """The part of a grid that one raster covers."""

    slices: tuple[slice, slice]  # The rows and columns of the grid.
    pixels: Array  # (height, width, 3) float32 in the file's units.
    valid: Mask  # (height, width)


def warp_raster(
    raster: Raster, grid: Grid, frame: shapely.Polygon, displacement_px: Array | None
) -> WarpedRaster | None:
    """Resample `raster` onto `grid`, or return None if they do not overlap.

    Args:
        raster: The source.
        grid: The target, no larger than a tile.
        frame: The extent of `grid` in its pixels, buffered by the largest displacement.
        displacement_px: (height, width, 2), the columns and rows to add to each pixel's position, or None.
    """
    # Over a tile, one projection departs from an affine map of another by a centimetre or two. So the
    # corners determine the warp, and OpenCV applies it several times faster than GDAL would.
    source_frame = apply_affine(reproject(grid.to_map(frame), grid.crs, raster.crs), ~raster.transform)
    corners, source_corners = (shapely.get_coordinates(polygon)[:4] for polygon in (frame, source_frame))
    coefficients = np.linalg.lstsq(np.column_stack([corners, np.ones(4)]), source_corners, rcond=None)[0]

    pixel_m = raster.pixel_m
    if raster.is_continental:  # Its scale here differs from that at its centre.
        _check_antimeridian(raster, source_corners)
        pixel_m = grid.pixel_m / float(np.linalg.svdvals(coefficients[:2]).min())
    factor = max(1, int(grid.pixel_m / pixel_m + PIXEL_SIZE_TOLERANCE))
    start = np.maximum(np.floor(source_corners.min(0) / factor - KERNEL_RADIUS_PX) * factor, 0)
    stop = np.ceil(source_corners.max(0) / factor + KERNEL_RADIUS_PX) * factor
    size = np.minimum(stop, (raster.width, raster.height)) - start
    if size.min() <= 0:
        return None
    pixels, valid = raster.read(Window(*start.astype(int), *size.astype(int)), factor)
    if not raster.is_sar:  # SAR models are trained on unfiltered speckle.
        pixels = _antialias(pixels, valid, grid.pixel_m / pixel_m / factor)
    grid_to_window = (
        Affine.scale(*(valid.shape[::-1] / size)) @ Affine.translation(*-start) @ Affine(*coefficients.T.flat)
    )
    return _resample_window(pixels, valid, grid_to_window, grid, -frame.bounds[0], displacement_px)


def _check_antimeridian(raster: Raster, source_corners: Array) -> None:
    if np.ptp(source_corners[:, 0]) > raster.width / 2 and raster.width * raster.pixel_m > EQUATOR_M / 2:
        raise InputError(
            f"The area crosses the edge of {redact_url(raster.path)} at the antimeridian. Export that area "
            "as a GeoTIFF in its UTM zone, and assess the file."
        )


def _resample_window(
    pixels: Array,
    valid: Mask,
    grid_to_window: Affine,
    grid: Grid,
    buffer_px: float,
    displacement_px: Array | None,
) -> WarpedRaster | None:
    bounds = np.array(apply_affine(shapely.box(0, 0, *valid.shape[::-1]), ~grid_to_window).bounds)
    limits = grid.width, grid.height
    left, top = np.floor(bounds[:2] - buffer_px).clip(0, limits).astype(int).tolist()
    right, bottom = np.ceil(bounds[2:] + buffer_px).clip(0, limits).astype(int).tolist()
    if left == right or top == bottom:
        return None
    slices = np.s_[top:bottom, left:right]
    # OpenCV's origin is the centre of the first pixel, and GDAL's is its corner.
    affine = Affine.translation(-0.5, -0.5) @ grid_to_window @ Affine.translation(left + 0.5, top + 0.5)
    matrix = np.reshape(affine[:6], (2, 3))
    if displacement_px is not None:
        positions = np.indices((bottom - top, right - left), np.float32)[::-1].transpose(1, 2, 0)
        columns, rows = cv2.split(cv2.transform(positions + displacement_px[slices], matrix))

    def warp_array(array: Array, interpolation: int, border_mode: int) -> Array:
        if displacement_px is not None:
            return cv2.remap(array, columns, rows, interpolation, borderMode=border_mode)
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(array, matrix, (right - left, bottom - top), None, flags, border_mode)

    return WarpedRaster(
        slices,
        warp_array(pixels, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE),
        warp_array(valid.view(np.uint8), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool),
    )


def _antialias(pixels: Array, valid: Mask, scale: float) -> Array:
    """Low-pass filter `pixels` for pixels `scale` times as large. Aliased texture is mistaken for roofs."""
    if scale < 1 + PIXEL_SIZE_TOLERANCE:
        return pixels
    kernel_size, sigma = (ANTIALIAS_KERNEL_PX,) * 2, PIXEL_SIGMA * math.sqrt(scale**2 - 1)
    blurred = cv2.GaussianBlur(pixels, kernel_size, sigma)
    if valid.all():
        return blurred
    weights = cv2.GaussianBlur(valid.astype(np.float32), kernel_size, sigma)
    return blurred / np.maximum(weights, 1e-6)[..., None]
