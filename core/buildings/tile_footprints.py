"""The zonal statistics of the supplied footprints in one tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
import shapely
from rasterio.windows import Window

from ..array_types import Array, Mask, TileResult
from ..grading.grader import Grader
from ..grading.zonal_statistics import Statistic, compute_zonal_statistics
from ..raster.tiling import Tile
from .instance_segmentation import Instances, InstanceSegmenter, compute_centroids
from .polygonization import trace_instances
from .stitching import Fragment, pack_fragments
from .tile_detection import measure_instances

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile

POSITION_TOLERANCE_M = 3.0  # The offset that is tolerated between a footprint and its roof.
MIN_UNLISTED_AREA_M2 = 25.0  # Most footprint layers omit smaller buildings.
MAX_UNLISTED_OVERLAP = 0.25  # The fraction of a detection that may be within tolerance of a footprint.


def measure_tile_footprints(
    grader: Grader,
    pixel_m: float,
    footprint_indices: Array,
    footprint_wkb: Array,
    tile: Tile,
    encoded: EncodedTile,
    has_data: Sequence[Mask],
    segmenter: InstanceSegmenter,
) -> TileResult:
    """Return `footprint_indices`, their statistics matrix, and any unlisted buildings as packed fragments.

    `footprint_wkb` holds the footprints that intersect the tile. All coordinates are (x, y) in grid pixels.
    """
    # Footprints may overlap, and each needs all its pixels, so they are rasterised separately.
    pixel_sets = [_rasterize_footprint(geometry, tile.window) for geometry in shapely.from_wkb(footprint_wkb)]
    building_indices = np.repeat(np.arange(len(pixel_sets)), [pixels.shape[1] for pixels in pixel_sets])
    rows, columns = np.concatenate(pixel_sets, axis=1)
    footprint_ids = np.zeros(has_data[0].shape, np.int32)
    footprint_ids[rows, columns] = building_indices + 1
    footprint_mask, core_mask = footprint_ids > 0, np.zeros(footprint_ids.shape, bool)
    core_mask[tile.inner] = True

    prediction = encoded.predict_pixels(footprint_ids, has_data[0] & has_data[-1], pixel_m)
    detected = segmenter.find_instances(encoded, 0, has_data[0], pixel_m)
    pixel_maps = grader.compute_pixel_maps(encoded, footprint_mask)
    if grader.has_pre_image:
        pixel_maps[Statistic.VACANT_PROBABILITY] = 1 - _dilate_by_tolerance(detected.scores, pixel_m)
    in_core = core_mask[rows, columns]
    statistics = compute_zonal_statistics(
        prediction, building_indices[in_core], (rows[in_core], columns[in_core]), len(pixel_sets), pixel_maps
    )

    result = [footprint_indices, statistics.matrix.astype(np.float32)]
    unlisted_ids = _select_unlisted(detected, footprint_mask, core_mask, segmenter.min_score, pixel_m)
    if unlisted_ids.any():
        # A second pass of the heads, so that the detections do not affect the footprints' grades.
        context_ids = np.where(unlisted_ids > 0, unlisted_ids + len(pixel_sets), footprint_ids)
        score_map = {Statistic.DETECTION_SCORE: detected.scores}
        sums = measure_instances(encoded, context_ids, unlisted_ids, prediction.has_data, pixel_m, score_map)
        traced = trace_instances(unlisted_ids, tile.window)
        result += pack_fragments([Fragment(polygons, sums[index], []) for index, polygons in traced.items()])
    return result


def _select_unlisted(
    detected: Instances, footprint_mask: Mask, core_mask: Mask, min_score: float, pixel_m: float
) -> Array:
    """Return the IDs of the confident detections that are centred in the core and have no footprint."""
    present_ids, centroids = compute_centroids(detected.instance_ids)
    near_footprint = _dilate_by_tolerance(footprint_mask.view(np.uint8), pixel_m)
    pixel_counts, score_sums, overlap_counts = (
        np.bincount(detected.instance_ids.ravel(), weights)[present_ids]
        for weights in (None, detected.scores.ravel(), near_footprint.ravel())
    )
    is_unlisted = np.zeros(detected.instance_ids.max() + 1, bool)
    is_unlisted[present_ids] = (
        (pixel_counts * pixel_m**2 >= MIN_UNLISTED_AREA_M2)
        & (score_sums >= min_score * pixel_counts)
        & (overlap_counts < MAX_UNLISTED_OVERLAP * pixel_counts)
        & core_mask[tuple(centroids.astype(int).T)]
    )
    return detected.instance_ids * (is_unlisted[detected.instance_ids] & ~footprint_mask)


def _dilate_by_tolerance(values: Array, pixel_m: float) -> Array:
    kernel_size = 2 * round(POSITION_TOLERANCE_M / pixel_m) + 1
    return cv2.dilate(values, np.ones((kernel_size, kernel_size), np.uint8))


def _rasterize_footprint(geometry: shapely.Geometry, window: Window) -> Array:
    """Return (2, count): the rows and columns, within `window`, of pixels whose centre is in `geometry`."""
    origin = np.array([window.row_off, window.col_off])
    left, top, right, bottom = geometry.bounds
    start = np.maximum(np.floor([top, left]).astype(int) - origin, 0)
    stop = np.minimum(np.ceil([bottom, right]).astype(int) - origin, (window.height, window.width))
    y, x = (np.arange(first, last) + offset + 0.5 for first, last, offset in zip(start, stop, origin))
    return np.array(np.nonzero(shapely.intersects_xy(geometry, x, y[:, None]))) + start[:, None]
