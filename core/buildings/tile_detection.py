"""Detecting the buildings in one tile, and computing their zonal statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
from rasterio.windows import Window
from scipy.ndimage import find_objects

from ..array_types import Array, Mask, TileResult
from ..grading.grader import Grader
from ..grading.zonal_statistics import STATISTICS_WIDTH, PixelMaps, Statistic, compute_zonal_statistics
from ..raster.tiling import Tile, compute_enclosing_box, plan_tiles_around
from .instance_segmentation import (
    InstanceSegmenter,
    add_disjoint_instances,
    find_unmatched_instances,
    smooth_instances,
)
from .polygonization import trace_instances
from .stitching import Fragment, find_edge_crossings, pack_fragments

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile

MAX_SPARSE_FRACTION = 0.5  # Building groups are graded separately if their windows cover no more of the tile.


def detect_tile_buildings(
    grader: Grader,
    pixel_m: float,
    tile: Tile,
    encoded: EncodedTile,
    has_data: Sequence[Mask],
    segmenter: InstanceSegmenter,
) -> TileResult:
    """Return the packed `Fragment` of each building in the tile's core, or () if there is none."""
    instance_ids, pixel_maps = _find_instances(grader, pixel_m, encoded, has_data, segmenter)
    core_ids = np.zeros_like(instance_ids)
    core_ids[tile.inner] = instance_ids[tile.inner]
    if not core_ids.any():
        return ()
    sums = measure_instances(encoded, instance_ids, core_ids, has_data[0] & has_data[-1], pixel_m, pixel_maps)
    crossings = find_edge_crossings(tile, instance_ids)
    return pack_fragments(
        [
            Fragment(polygons, sums[instance_id], crossings[instance_id])
            for instance_id, polygons in trace_instances(core_ids, tile.window).items()
        ]
    )


def measure_instances(
    encoded: EncodedTile,
    context_ids: Array,
    measured_ids: Array,
    is_valid: Mask,
    pixel_m: float,
    pixel_maps: PixelMaps,
) -> Array:
    """Run the damage heads around `measured_ids`, and return a statistics matrix that is indexed by ID.

    `context_ids` holds all buildings, for the heads that take footprints. Arrays are (height, width).
    """
    sums = np.zeros((measured_ids.max() + 1, STATISTICS_WIDTH))
    for subtile in _plan_subtiles(measured_ids, encoded.is_croppable):
        slices, inner = subtile.window.toslices(), subtile.inner
        prediction = encoded.crop(slices).predict_pixels(context_ids[slices], is_valid[slices], pixel_m)
        rows, columns = np.nonzero(measured_ids[slices][inner])
        pixels = rows + inner[0].start, columns + inner[1].start
        cropped_maps = {statistic: values[slices] for statistic, values in pixel_maps.items()}
        sums += compute_zonal_statistics(
            prediction, measured_ids[slices][pixels], pixels, len(sums), cropped_maps
        ).matrix
    return sums


def _plan_subtiles(instance_ids: Array, is_croppable: bool) -> list[Tile]:
    """Return the windows around the buildings, to which the post-event encoding is limited."""
    boxes = np.array(
        [(x.start, y.start, x.stop, y.stop) for y, x in filter(None, find_objects(instance_ids))]
    )
    subtiles = plan_tiles_around(boxes, instance_ids.shape)
    covered_px = sum(subtile.window.width * subtile.window.height for subtile in subtiles)
    if covered_px <= MAX_SPARSE_FRACTION * instance_ids.size:
        return subtiles
    if is_croppable:
        return plan_tiles_around(compute_enclosing_box(boxes)[None], instance_ids.shape)
    height, width = instance_ids.shape
    full_window = Window(0, 0, width, height)
    return [Tile(full_window, full_window, 0)]


def _find_instances(
    grader: Grader,
    pixel_m: float,
    encoded: EncodedTile,
    has_data: Sequence[Mask],
    segmenter: InstanceSegmenter,
) -> tuple[Array, PixelMaps]:
    """Return the instance IDs, with those that the fusion method adds, and the maps that it needs."""
    instance_ids, scores = segmenter.find_instances(encoded, 0, has_data[0], pixel_m)
    pixel_maps = {Statistic.DETECTION_SCORE: scores, **grader.compute_pixel_maps(encoded, instance_ids > 0)}
    if grader.compares_dates:
        post_ids, post_scores = segmenter.find_instances(encoded, 1, has_data[1], pixel_m)
        radius_px = grader.settings.partner_m / pixel_m
        is_pre_only = find_unmatched_instances(instance_ids, post_ids, radius_px)
        pixel_maps[Statistic.PRE_ONLY_COUNT] = is_pre_only[instance_ids]
        if grader.adds_post_only_buildings:
            is_post_only = find_unmatched_instances(post_ids, instance_ids, radius_px)
            instance_ids, added_mask = add_disjoint_instances(instance_ids, post_ids * is_post_only[post_ids])
            pixel_maps[Statistic.POST_ONLY_COUNT] = added_mask
            pixel_maps[Statistic.DETECTION_SCORE] = np.where(added_mask, post_scores, scores)
    if grader.uses_pixel_classes:
        building_mask = pixel_maps[Statistic.BUILDING_COUNT] & has_data[0]
        _, component_ids = cv2.connectedComponents(building_mask.view(np.uint8), connectivity=4)
        instance_ids, added_mask = add_disjoint_instances(instance_ids, np.asarray(component_ids))
        pixel_maps[Statistic.UNSCORED_COUNT] = added_mask
        instance_ids = smooth_instances(instance_ids)
    return instance_ids, pixel_maps
