"""Instance segmentation of one tile from the footprint head, and operations on rasters of instance IDs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

import cv2
import numpy as np
from scipy.spatial import KDTree
from skimage.segmentation import watershed

from ..array_types import Array, Mask
from .multiscale import add_large_roofs

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile

BUILDING_THRESHOLD = 0.5  # On P(building).
SEED_THRESHOLD = 0.2  # On P(building) * (1 - P(border)).
MIN_SEED_AREA_M2 = 2.5
MIN_DETECTION_SCORE = 0.78  # A lower mean P(building) is mostly a pool, a patio or bare ground.
SMOOTHING_KERNEL = np.ones((3, 3), np.uint8)


class Instances(NamedTuple):
    """The instances in one image. Both arrays are (height, width)."""

    instance_ids: Array  # int32, with 0 for background.
    scores: Array


class InstanceSegmenter(Protocol):
    """Separates the buildings in a tile."""

    min_score: float  # The minimum mean score of a building.
    halo_px: int  # The context that it needs around a tile's core.

    def find_instances(
        self, encoded: EncodedTile, time_index: int, has_data: Mask, pixel_m: float
    ) -> Instances:
        """Segment the image at `time_index`, within `has_data`. `pixel_m` is the pixel size in metres."""


class WatershedSegmenter:
    """An `InstanceSegmenter` that applies a watershed to the footprint head's probabilities."""

    min_score = MIN_DETECTION_SCORE
    halo_px = 80  # With less, the separation of adjacent buildings depends on the position of the tile edge.

    def find_instances(
        self, encoded: EncodedTile, time_index: int, has_data: Mask, pixel_m: float
    ) -> Instances:
        building, border = add_large_roofs(encoded, time_index, has_data, pixel_m) * has_data
        return Instances(segment_instances(building, border, pixel_m), building)


def segment_instances(building: Array, border: Array, pixel_m: float) -> Array:
    """Return int32 instance IDs from the (height, width) probabilities of `building` and `border`.

    Each connected interior is a watershed seed.
    """
    interior = building * (1 - border)
    seed_mask = (interior > SEED_THRESHOLD).view(np.uint8)
    _, seeds, seed_statistics, _ = cv2.connectedComponentsWithStats(seed_mask, connectivity=4)
    is_small = seed_statistics[:, cv2.CC_STAT_AREA] < MIN_SEED_AREA_M2 / pixel_m**2
    seeds[is_small[seeds]] = 0
    return watershed(-interior, seeds, mask=building > BUILDING_THRESHOLD).astype(np.int32)


def find_unmatched_instances(instance_ids: Array, other_ids: Array, radius_px: float) -> Mask:
    """Return, indexed by instance ID, whether no centroid in `other_ids` is nearer than `radius_px`."""
    present_ids, centroids = compute_centroids(instance_ids)
    _, other_centroids = compute_centroids(other_ids)
    is_unmatched = np.zeros(instance_ids.max() + 1, bool)
    is_unmatched[present_ids] = KDTree(other_centroids).query(centroids)[0] >= radius_px
    return is_unmatched


def add_disjoint_instances(instance_ids: Array, other_ids: Array) -> tuple[Array, Mask]:
    """Return `instance_ids` plus the instances of `other_ids` that overlap none, and the added pixels."""
    is_excluded = np.zeros(other_ids.max() + 1, bool)
    is_excluded[other_ids[instance_ids > 0]] = is_excluded[0] = True
    added_mask = ~is_excluded[other_ids]
    return np.where(added_mask, other_ids + instance_ids.max(), instance_ids).astype(np.int32), added_mask


def smooth_instances(instance_ids: Array) -> Array:
    """Apply a 3 × 3 opening and closing. A pixel that the closing adds takes an adjacent instance's ID."""
    opened_mask = cv2.morphologyEx((instance_ids > 0).view(np.uint8), cv2.MORPH_OPEN, SMOOTHING_KERNEL)
    closed_mask = cv2.morphologyEx(opened_mask, cv2.MORPH_CLOSE, SMOOTHING_KERNEL)
    opened_ids = (instance_ids * opened_mask).astype(np.float32)
    dilated_ids = np.where(opened_ids > 0, opened_ids, cv2.dilate(opened_ids, SMOOTHING_KERNEL))
    return (dilated_ids * closed_mask).astype(np.int32)


def compute_centroids(instance_ids: Array) -> tuple[Array, Array]:
    """Return the non-zero IDs present, (count,), and their (row, column) centroids, (count, 2)."""
    pixels = np.nonzero(instance_ids)
    pixel_ids = instance_ids[pixels]
    pixel_counts = np.bincount(pixel_ids)
    present_ids = np.flatnonzero(pixel_counts)
    sums = np.column_stack([np.bincount(pixel_ids, coordinates)[present_ids] for coordinates in pixels])
    return present_ids, sums / pixel_counts[present_ids, None]
