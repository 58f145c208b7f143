"""Instance segmentation by SAM3."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from rasterio.windows import Window

from ...models.metadata import ModelFileError
from ..array_types import Array, Mask
from ..errors import InputError
from ..protocol.options import Settings
from ..raster.tiling import HALO_PX, Tile
from .instance_segmentation import Instances
from .stitching import Fragment, find_edge_crossings, group_fragments

if TYPE_CHECKING:
    from ..inference.predictor import EncodedTile

SATURATED_QUERY_FRACTION = 0.9  # With this fraction of its queries used, SAM3 has probably missed buildings.
MIN_SPLIT_SIZE_PX = 256
DUPLICATE_OVERLAP_FRACTION = 0.5  # A mask that higher-scoring masks cover by this fraction is dropped.

ACCESS_INSTRUCTIONS = (
    "SAM3's weights are gated. Sign in at huggingface.co, ask for access on the page facebook/sam3, and once "
    "it is granted create a read token (Settings > Access Tokens). In QGIS, save it as the password of an "
    "authentication configuration and select that; on the command line, set HF_TOKEN. Or download the "
    "repository and pass its directory to --sam3."
)

# From a square image to scores, (count,), and mask logits that span the image, (count, size, size).
type SegmentFunction = Callable[[Array], tuple[Array, Array]]


class Sam3Segmenter:
    """An `InstanceSegmenter` that prompts SAM3 with text."""

    min_score = 0.0  # `sam3_score` has already been applied to each instance.
    halo_px = HALO_PX

    def __init__(self, predict_masks: SegmentFunction, query_count: int) -> None:
        self.predict_masks, self.query_count = predict_masks, query_count

    @classmethod
    def load(cls, directory: str | None, settings: Settings, device: torch.device) -> Sam3Segmenter:
        """Load SAM3 from `directory`, or from huggingface.co if it is None. Raises InputError on failure."""
        if directory and not Path(directory, "config.json").is_file():
            raise InputError(
                f"--sam3 {directory} has no config.json. Pass the directory of the facebook/sam3 repository."
            )
        from ...models.networks.sam3 import REPOSITORY, Sam3

        try:
            model = Sam3(directory or REPOSITORY, settings.sam3_prompt, device)
        except Exception as error:
            # huggingface_hub and transformers raise many types, whose messages may contain the token.
            cause = error if isinstance(error, ModelFileError) else type(error).__name__
            raise InputError(
                f"Cannot load SAM3 from {directory or 'huggingface.co'} ({cause}). {ACCESS_INSTRUCTIONS}"
            ) from None

        def predict_masks(image: Array) -> tuple[Array, Array]:
            scores, masks = model(torch.from_numpy(image).permute(2, 0, 1), settings.sam3_score)
            return scores.numpy(), masks.numpy()

        return cls(predict_masks, model.queries)

    def find_instances(
        self, encoded: EncodedTile, time_index: int, has_data: Mask, pixel_m: float
    ) -> Instances:
        instance_ids, scores = self.segment_image(encoded.images[time_index])
        return Instances(instance_ids * has_data, scores)

    def segment_image(self, image: Array) -> Instances:
        """Segment a (height, width, 3) image, recursively by quadrants if it saturates the queries."""
        height, width = image.shape[:2]
        size_px = max(height, width)  # SAM3 resizes its input to a square.
        padded = np.pad(image, ((0, size_px - height), (0, size_px - width), (0, 0)))
        scores, mask_logits = self.predict_masks(padded)
        if len(scores) >= SATURATED_QUERY_FRACTION * self.query_count and size_px >= MIN_SPLIT_SIZE_PX:
            return self._segment_quadrants(image)
        padded_ids = np.zeros((size_px, size_px), np.int32)
        for index in np.argsort(-scores, kind="stable"):
            _rasterize_mask(padded_ids, mask_logits[index], index + 1)
        instance_ids = padded_ids[:height, :width]
        return Instances(instance_ids, np.append(0, scores).astype(np.float32)[instance_ids])

    def _segment_quadrants(self, image: Array) -> Instances:
        """Segment four overlapping quadrants, and stitch them like the scene's tiles."""
        height, width = image.shape[:2]
        instance_ids, scores = np.zeros((height, width), np.int32), np.zeros((height, width), np.float32)
        fragments = []
        for tile in _plan_quadrants(height, width):
            quadrant = self.segment_image(image[tile.window.toslices()])
            quadrant_ids = np.where(quadrant.instance_ids > 0, quadrant.instance_ids + instance_ids.max(), 0)
            instance_ids[tile.core.toslices()] = quadrant_ids[tile.inner]
            scores[tile.core.toslices()] = quadrant.scores[tile.inner]
            fragments += [
                Fragment([], np.array([instance_id]), crossings)
                for instance_id, crossings in find_edge_crossings(tile, quadrant_ids).items()
            ]
        merged_ids = np.arange(instance_ids.max() + 1, dtype=np.int32)
        for group in group_fragments(fragments):
            group_ids = [fragment.statistics[0] for fragment in group]
            merged_ids[group_ids] = group_ids[0]
        return Instances(merged_ids[instance_ids], scores)


def _plan_quadrants(height: int, width: int) -> Iterator[Tile]:
    row_spans, column_spans = (pairwise((0, size // 2, size)) for size in (height, width))
    for (top, bottom), (left, right) in product(row_spans, column_spans):
        rows = max(0, top - HALO_PX), min(height, bottom + HALO_PX)
        columns = max(0, left - HALO_PX), min(width, right + HALO_PX)
        yield Tile(
            Window.from_slices((top, bottom), (left, right)), Window.from_slices(rows, columns), bottom
        )


def _rasterize_mask(instance_ids: Array, logits: Array, instance_id: int) -> None:
    """Upsample only the mask's bounding box: 200 full-size masks would take gigabytes."""
    left, top, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
    if not width:
        return
    scale = len(instance_ids) / len(logits)
    start = np.floor(np.maximum([left - 1, top - 1], 0) * scale).astype(int)
    stop = np.ceil(np.array([left + width + 1, top + height + 1]) * scale).astype(int)
    box_ids = instance_ids[start[1] : stop[1], start[0] : stop[0]]
    transform = np.column_stack([np.eye(2) / scale, (start + 0.5) / scale - 0.5])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    mask = cv2.warpAffine(logits, transform, box_ids.shape[::-1], None, flags, cv2.BORDER_REPLICATE) > 0
    if (mask & (box_ids > 0)).sum() < DUPLICATE_OVERLAP_FRACTION * mask.sum():
        box_ids[mask & (box_ids == 0)] = instance_id
