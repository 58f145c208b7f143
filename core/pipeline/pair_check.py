"""Rejecting an optical pair whose dates are swapped, or whose images show different areas.

Both checks run the bundled model on a few sample windows, whichever model grades the scene.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from rasterio.windows import Window
from scipy.special import softmax

from ..array_types import Array, Mask
from ..buildings.instance_segmentation import segment_instances
from ..errors import InputError
from ..grading.zonal_statistics import IS_DAMAGED
from ..inference.model_loader import load_model
from ..inference.predictor import EncodedTile
from ..raster.grid import Grid
from ..raster.mosaic import Scene
from ..raster.opaque_cloud import undo_stretch
from ..registration.coarse_offset import MAX_OFFSET_M
from ..registration.estimation import PreprocessedScene

if TYPE_CHECKING:
    from ...models.io.serialization import Model
    from .tile_processor import TileProcessor

MAX_WINDOW_COUNT = 9
SPARSE_WINDOW_COUNT = 2
MIN_WINDOW_PX = 64
MIN_BUILDING_M2 = 30.0
CONFIDENT_DAMAGE = 0.7

# Swapped dates.
MIN_REVERSED_COUNT = 6
MIN_REVERSED_FRACTION = 0.15
MIN_REVERSED_RATIO = 4.0  # Of the buildings damaged in the reverse order to those damaged in the given order.
MIN_DEBRIS_DETAIL_RATIO = 1.3  # Measured quartiles: 1.4 to 3.4 on debris, and 0.4 to 1.2 on vacant land.
DEBRIS_MARGIN_PX = 8
MAX_DEBRIS_GREENNESS = 0.04

# Different areas.
CERTAIN_PEAK = 10.0  # In standard deviations. Two districts with one street grid can reach a lower one.
NOISE_PEAK = 5.0
MIN_TEXTURE_CONTRAST = 0.015  # Mean absolute detail, as a fraction of the brightness.
MIN_BUILDING_COUNT = 8
MIN_AGREEMENT = 0.25


@dataclass(frozen=True)
class WindowCounts:
    """The model's detections in one window, or the sum over several. Pairs are (pre-event, post-event)."""

    buildings: Array  # The number of buildings on each date.
    damaged: Array  # How many of them the other date shows as damaged.
    building_px: Array
    shared_px: float  # Building on both dates.
    expected_shared_px: float  # The expected `shared_px` of unrelated images.
    on_texture: int  # The number of pre-event buildings where the post-event image is not featureless.

    def __add__(self, other: WindowCounts) -> WindowCounts:
        return WindowCounts(*(left + right for left, right in zip(vars(self).values(), vars(other).values())))

    @property
    def agreement(self) -> float:
        """The overlap of the dates' buildings: 0 by chance, and 1 if one set contains the other."""
        return float(
            (self.shared_px - self.expected_shared_px)
            / max(self.building_px.min() - self.expected_shared_px, 1)
        )


def check_pair(processor: TileProcessor, scenes: PreprocessedScene, grid: Grid) -> None:
    """Raise `InputError` if the images show different areas, or the damage is in the pre-event image."""
    if not scenes.pre or scenes.post.mosaic.is_sar or scenes.identical:
        return
    pair = scenes.pre, scenes.post
    is_dated = all(raster.date for scene in pair for raster in scene.mosaic.rasters)
    if (is_dated and _is_aligned(scenes)) or not (counts := _count_samples(processor, scenes, pair, grid)):
        return
    if not _is_aligned(scenes) and _is_mismatched(counts, scenes):
        raise InputError(
            "The pre-event and post-event images do not match: they show different buildings and roads at "
            f"every offset up to {MAX_OFFSET_M:g} m. Check that --pre and --post show the same area, and are "
            "georeferenced correctly. If they do, pass --accept-pair."
        )
    forward_count, reversed_count = counts.damaged.tolist()
    limit = max(
        MIN_REVERSED_COUNT, MIN_REVERSED_FRACTION * counts.buildings[1], MIN_REVERSED_RATIO * forward_count
    )
    if not is_dated and reversed_count >= limit:
        raise InputError(
            f"The dates appear to be swapped: of {counts.buildings[1]} sampled buildings in the post-event "
            f"image, {reversed_count} are damaged in the pre-event image. Swap --pre and --post. If the "
            "order is right, pass --accept-pair."
        )


def _count_samples(
    processor: TileProcessor, scenes: PreprocessedScene, pair: Sequence[Scene], grid: Grid
) -> WindowCounts | None:
    """Sum over the sample windows, stopping once the pair is consistent, which usually takes one."""
    windows = [
        window for window in scenes.changed_windows if min(window.width, window.height) >= MIN_WINDOW_PX
    ]
    model, total = _get_bundled_model(processor), None
    for window_count, window in enumerate(windows[:MAX_WINDOW_COUNT], 1):
        counts = _count_window(model, pair, grid, window)
        total = total + counts if total else counts
        has_buildings = total.buildings.max() >= MIN_BUILDING_COUNT
        matches = _is_aligned(scenes) or (has_buildings and total.agreement >= 2 * MIN_AGREEMENT)
        is_ordered = total.damaged[1] <= max(total.damaged[0], 1)
        if matches and is_ordered and (has_buildings or window_count >= SPARSE_WINDOW_COUNT):
            break
    return total


def _is_mismatched(counts: WindowCounts, scenes: PreprocessedScene) -> bool:
    if counts.agreement >= MIN_AGREEMENT:
        return False
    if counts.buildings.min() >= MIN_BUILDING_COUNT:
        return True
    # Where every building is gone, roads and field boundaries still match, unless water or mud hides them.
    has_no_peak = scenes.date_offset is None and (scenes.peak or 0) < NOISE_PEAK
    return has_no_peak and counts.on_texture >= 2 * MIN_BUILDING_COUNT


def _is_aligned(scenes: PreprocessedScene) -> bool:
    offset = scenes.date_offset
    return offset is not None and (bool(offset.is_spatially_varying) or (scenes.peak or 0) >= CERTAIN_PEAK)


def _get_bundled_model(processor: TileProcessor) -> Model:
    if processor.fallback_model:
        return processor.fallback_model
    return load_model(None) if processor.options.model else processor.model


def _count_window(model: Model, scenes: Sequence[Scene], grid: Grid, window: Window) -> WindowCounts:
    images, has_data, _ = zip(*(scene.read(grid.crop(window)) for scene in scenes))
    valid, forward = has_data[0] & has_data[1], EncodedTile(model, images)
    outlines = (forward.predict_outlines(time_index) * valid for time_index in (0, 1))
    labels = [segment_instances(building, border, grid.pixel_m) for building, border in outlines]
    predictions = [
        tile.predict_pixels(instance_ids, valid, grid.pixel_m)
        for tile, instance_ids in zip((forward, forward.swap_dates()), labels)
    ]
    visible = valid & ~predictions[0].cloud & ~predictions[1].cloud
    labels = [instance_ids * visible for instance_ids in labels]
    building_counts, damaged_counts = [], []
    for time_index, instance_ids in enumerate(labels):
        large = np.bincount(instance_ids.ravel()) * grid.pixel_m**2 >= MIN_BUILDING_M2
        large[0] = False
        logits = np.column_stack(
            [_average_by_label(instance_ids, band) for band in predictions[time_index].logits]
        )
        damaged = large & (softmax(logits, axis=1)[:, IS_DAMAGED].sum(1) >= CONFIDENT_DAMAGE)
        if time_index == 1:  # In reverse, a new building is graded as destroyed too.
            stood_before = _average_by_label(instance_ids, labels[0] > 0) > 0.5
            damaged &= stood_before | _find_debris(instance_ids, images[0], visible)
        else:
            contrast = _compute_contrast(undo_stretch(images[1], scenes[1].stretch))
            on_texture = int(
                (large & (_average_by_label(instance_ids, contrast) > MIN_TEXTURE_CONTRAST)).sum()
            )
        building_counts.append(large.sum())
        damaged_counts.append(damaged.sum())
    building_px = np.array([np.count_nonzero(instance_ids) for instance_ids in labels])
    return WindowCounts(
        np.array(building_counts),
        np.array(damaged_counts),
        building_px,
        float(np.count_nonzero((labels[0] > 0) & (labels[1] > 0))),
        building_px.prod() / max(visible.sum(), 1),
        on_texture,
    )


def _compute_contrast(image: Array) -> Array:
    """Return each pixel's detail at the scale of buildings, as a fraction of its brightness."""
    fine, coarse = (cv2.GaussianBlur(image[..., 1], (0, 0), sigma) for sigma in (2, 5))
    return np.abs(fine - coarse) / (np.abs(coarse) + 1e-9)


def _find_debris(instance_ids: Array, image: Array, visible: Mask) -> Mask:
    """Return for each label whether `image` has more fine detail than on open ground, and is not foliage.

    The site of a building that was yet to be built looks like the ground around it.
    """
    grey = image.mean(2)
    detail = np.abs(cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 1.5))
    kernel = np.ones((2 * DEBRIS_MARGIN_PX + 1,) * 2, np.uint8)
    ground = visible & (cv2.dilate((instance_ids > 0).view(np.uint8), kernel) == 0)
    ground_detail = detail[ground].sum() / max(ground.sum(), 1)
    greenness = _average_by_label(instance_ids, image[..., 1] - (image[..., 0] + image[..., 2]) / 2)
    is_detailed = _average_by_label(instance_ids, detail) > MIN_DEBRIS_DETAIL_RATIO * ground_detail
    return is_detailed & (greenness < MAX_DEBRIS_GREENNESS)


def _average_by_label(instance_ids: Array, values: Array) -> Array:
    return np.bincount(instance_ids.ravel(), values.ravel()) / np.maximum(
        np.bincount(instance_ids.ravel()), 1
    )
