"""Confusion counts of a sample, accumulated block by block so that memory does not grow with the scene."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from affine import Affine
from faster_coco_eval.core import mask as rle
from rasterio.features import rasterize
from scipy import sparse
from scipy.ndimage import find_objects

from ..array_types import Array
from ..datasets.reader import Code
from ..vector.geometry import compute_anchor_points
from .samples import EvaluationSample

BLOCK_PX = 1024
CODE_COUNT = Code.INTACT + 1
MATCH_IOU = 0.5


@dataclass
class ConfusionCounts:
    """Additive counts, from which every metric is computed."""

    pixels: Array = field(
        default_factory=lambda: np.zeros((CODE_COUNT, CODE_COUNT), np.int64)
    )  # True by predicted code.
    buildings: list[tuple[int, int, float]] = field(
        default_factory=list
    )  # True code, predicted code, p_damaged.
    matched: int = 0  # Pairs that overlap by more than MATCH_IOU.
    blocks: list[tuple[int, int]] = field(
        default_factory=list
    )  # The true and predicted building counts of each.
    areas_m2: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))  # True, predicted.
    # Each block's true and predicted masks, in COCO's run-length encoding.
    masks: list[tuple[list[Any], list[Any]]] = field(default_factory=list)

    def add(self, other: ConfusionCounts) -> None:
        """Add `other` in place."""
        self.pixels += other.pixels
        self.buildings += other.buildings
        self.matched += other.matched
        self.blocks += other.blocks
        self.masks += other.masks
        for areas_m2, other_areas_m2 in zip(self.areas_m2, other.areas_m2):
            areas_m2 += other_areas_m2


def count_confusion(sample: EvaluationSample) -> ConfusionCounts:
    """Compare a sample's predictions with its truth, by pixel and by building, inside its labelled region."""
    counts = ConfusionCounts()
    true_index, predicted_index = shapely.STRtree(sample.true_shapes), shapely.STRtree(sample.shapes)
    true_codes, codes = np.append(0, sample.true_codes).astype(int), np.append(0, sample.codes).astype(int)
    intersections = sparse.coo_array((len(true_codes), len(codes)), dtype=np.int64).tocsr()
    home_blocks = [
        np.floor(shapely.bounds(compute_anchor_points(shapes))[:, :2] / BLOCK_PX)
        for shapes in (sample.true_shapes, sample.shapes)
    ]
    in_region = [
        shapely.intersects(sample.region, compute_anchor_points(shapes))
        for shapes in (sample.true_shapes, sample.shapes)
    ]
    for row in range(math.ceil(sample.grid.height / BLOCK_PX)):
        for column in range(math.ceil(sample.grid.width / BLOCK_PX)):
            origin = Affine.translation(column * BLOCK_PX, row * BLOCK_PX)
            shape = (
                min(BLOCK_PX, sample.grid.height - row * BLOCK_PX),
                min(BLOCK_PX, sample.grid.width - column * BLOCK_PX),
            )
            is_labelled = _rasterize_ids(shapely.STRtree([sample.region]), shape, origin) > 0
            true, predicted = (
                _rasterize_ids(true_index, shape, origin) * is_labelled,
                _rasterize_ids(predicted_index, shape, origin) * is_labelled,
            )
            counts.pixels += np.bincount(
                (true_codes[true] * CODE_COUNT + codes[predicted])[is_labelled], minlength=CODE_COUNT**2
            ).reshape(CODE_COUNT, CODE_COUNT)
            is_building = (true > 0) | (predicted > 0)
            intersections += sparse.coo_array(
                (np.ones(is_building.sum(), np.int64), (true[is_building], predicted[is_building])),
                intersections.shape,
            ).tocsr()
            if sample.outlined and is_building.any():
                true_count, predicted_count = (
                    int(((home_block == (column, row)).all(1) & inside).sum())
                    for home_block, inside in zip(home_blocks, in_region)
                )
                counts.blocks.append((true_count, predicted_count))
                counts.masks.append(
                    (_encode_masks(true, true_codes, None), _encode_masks(predicted, codes, sample.scores))
                )

    true_sizes, sizes = intersections.sum(1), intersections.sum(0)
    pairs = intersections.tocoo()
    is_pair = (pairs.row > 0) & (pairs.col > 0)
    counts.matched = int(
        (pairs.data > MATCH_IOU * (true_sizes[pairs.row] + sizes[pairs.col] - pairs.data))[is_pair].sum()
    )
    # A true building gets the grade of the prediction that covers most of it. With none, it is missed.
    best_ids = (
        np.append(0, intersections[:, 1:].argmax(1)[1:] + 1)
        if len(sample.shapes)
        else np.zeros(len(true_codes), int)
    )
    best_ids[np.bincount(pairs.row[is_pair], minlength=len(best_ids)) == 0] = 0
    probabilities = np.append(np.nan, sample.p_damaged)
    counts.buildings = [
        (true_codes[true_id], codes[best_ids[true_id]], probabilities[best_ids[true_id]])
        for true_id in np.flatnonzero(true_sizes[1:]) + 1
    ]
    if sample.outlined:
        for areas, pixels in zip(counts.areas_m2, (true_sizes[1:], sizes[1:])):
            areas += (pixels[pixels > 0] * sample.grid.pixel_m**2).tolist()
    else:
        counts.pixels[:] = 0
    return counts


def _rasterize_ids(index: shapely.STRtree, shape: tuple[int, int], origin: Affine) -> Array:
    instance_ids = np.zeros(shape, np.int32)
    if len(nearby := np.sort(index.query(shapely.box(*(origin @ (0, 0)), *(origin @ shape[::-1]))))):
        rasterize(zip(index.geometries[nearby], nearby + 1), out=instance_ids, transform=origin)
    return instance_ids


def _encode_masks(instance_ids: Array, codes: Array, scores: Array | None) -> list[dict[str, Any]]:
    masks, canvas = [], np.zeros(instance_ids.shape, np.uint8, "F")
    for instance_id, box in enumerate(find_objects(instance_ids), 1):
        if box:
            canvas[box] = instance_ids[box] == instance_id
            mask = {
                "segmentation": rle.encode(canvas),
                "area": int(canvas[box].sum()),
                "code": int(codes[instance_id]),
            }
            masks.append(mask if scores is None else {**mask, "score": float(scores[instance_id - 1])})
            canvas[box] = 0
    return masks
