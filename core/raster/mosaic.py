"""One date's imagery, mosaicked from its files and read on any window of the grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from affine import Affine
from pyproj import CRS

from ..array_types import Array, Mask
from ..domain.offsets import Offset
from .dataset import Raster
from .grid import Grid
from .normalization import Stretch
from .warp import warp_raster

OFFSET_STEP_PX = 64
CLARITY_CELL_PX = 8
CLARITY_SIGMA_CELLS = 2.5
MIN_CLARITY_RATIO = 1.3  # A later file replaces an earlier one only where it is this much clearer.
MIN_COMPARED_PIXELS = (4 * CLARITY_CELL_PX) ** 2


class Mosaic:
    """The rasters of one date. Where they overlap, the first with data is used unless another is clearer."""

    def __init__(self, rasters: Sequence[Raster], crs: CRS) -> None:
        self.rasters = rasters
        self.is_sar = rasters[0].is_sar
        self.days = sorted({raster.day for raster in rasters}, key=lambda day: day or "")
        self._extents = shapely.STRtree([raster.compute_extent(crs) for raster in rasters])

    def read(self, grid: Grid, displacement_px: Array | None = None) -> tuple[Array, Array | int]:
        """Resample the rasters onto `grid`.

        Args:
            grid: The target, no larger than a tile.
            displacement_px: (height, width, 2), the columns and rows to add to each pixel's position.

        Returns:
            The image, (height, width, 3) float32 in the files' units with NaN for nodata, and each pixel's
            index into `days`, (height, width). The index is the scalar 0 if the mosaic has one day.
        """
        buffer_px = 0 if displacement_px is None else float(np.abs(displacement_px).max())
        frame = shapely.box(-buffer_px, -buffer_px, grid.width + buffer_px, grid.height + buffer_px)
        rasters = [self.rasters[index] for index in sorted(self._extents.query(grid.to_map(frame)))]
        image = np.full((grid.height, grid.width, 3), np.nan, np.float32)
        day_indexes = np.zeros(image.shape[:2], np.int16)
        for raster in rasters:
            if warped := warp_raster(raster, grid, frame, displacement_px):
                slices, pixels, valid = warped
                is_filled = has_data(image[slices])
                is_selected, overlap = valid & ~is_filled, valid & is_filled
                if not self.is_sar and np.count_nonzero(overlap) > MIN_COMPARED_PIXELS:
                    min_clarity = MIN_CLARITY_RATIO * _compute_clarity(image[slices], overlap)
                    is_selected |= overlap & (_compute_clarity(pixels, overlap) > min_clarity)
                cv2.copyTo(pixels, is_selected.view(np.uint8), image[slices])
                day_indexes[slices][is_selected] = self.days.index(raster.day)
        return image, day_indexes if len(self.days) > 1 else 0


class SceneWindow(NamedTuple):
    """The result of `Scene.read`."""

    image: Array  # (height, width, 3) from 0 to 1.
    has_data: Mask  # (height, width)
    day_index: Array | int  # See `Mosaic.read`.


@dataclass(frozen=True)
class Scene:
    """A mosaic with its stretch and its co-registration offset."""

    mosaic: Mosaic
    stretch: Stretch
    offset: Offset = field(default_factory=Offset)

    def read(self, grid: Grid) -> SceneWindow:
        """Return the stretched and co-registered image on `grid`."""
        source_grid = replace(grid, transform=~Affine.translation(*self.offset.mean) @ grid.transform)
        displacement_px = self._compute_displacement(grid) if self.offset.is_spatially_varying else None
        image, day_index = self.mosaic.read(source_grid, displacement_px)
        return SceneWindow(self.stretch.apply(image), has_data(image), day_index)

    def _compute_displacement(self, grid: Grid) -> Array:
        """Return the offset's deviation from its mean, as (height, width, 2) columns and rows."""
        rows, columns = (
            np.arange(-0.5, size_px / OFFSET_STEP_PX + 1) * OFFSET_STEP_PX
            for size_px in (grid.height, grid.width)
        )
        nodes_m = np.array([[self.offset.at(*(grid.transform @ (x, y))) for x in columns] for y in rows])
        nodes_px = ((nodes_m - self.offset.mean) * (-1, 1) / grid.pixel_m).astype(np.float32)
        interpolated = cv2.resize(nodes_px, None, fx=OFFSET_STEP_PX, fy=OFFSET_STEP_PX)
        return interpolated[OFFSET_STEP_PX:, OFFSET_STEP_PX:][: grid.height, : grid.width]


def apply_offset(geometries: Array, offset: Offset) -> Array:
    """Translate each of `geometries`, in map coordinates, by `offset` at the centre of its bounding box."""
    if not offset.is_spatially_varying:
        return shapely.transform(geometries, lambda points: points + offset.mean)
    centres = shapely.bounds(geometries).reshape(-1, 2, 2).mean(1)
    translations = np.reshape([offset.at(*centre) for centre in centres.tolist()], (-1, 2))
    return shapely.transform(
        geometries, lambda points: points + translations.repeat(shapely.get_num_coordinates(geometries), 0)
    )


def has_data(image: Array) -> Mask:
    """Return the valid pixels, (height, width), of an image from `Mosaic.read`."""
    return ~np.isnan(image[..., 0])


def _compute_clarity(image: Array, valid: Mask) -> Array:
    """Return local detail over brightness. Haze and cloud lower the ratio, and exposure does not."""

    def average_locally(values: Array) -> Array:
        size = [math.ceil(size_px / CLARITY_CELL_PX) for size_px in values.shape[::-1]]
        cells = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
        return cv2.resize(cv2.GaussianBlur(cells, (0, 0), CLARITY_SIGMA_CELLS), values.shape[::-1])

    green = np.where(valid, image[..., 1], 0)
    interior = cv2.erode(valid.view(np.uint8), np.ones((13, 13), np.uint8))
    detail = np.abs(cv2.GaussianBlur(green, (0, 0), 1) - cv2.GaussianBlur(green, (0, 0), 2.5))
    return average_locally(detail * interior) / (average_locally(np.abs(green) * interior) + 1e-9)
