"""Training crops for the SAR network, each around one labelled building, and its loss."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from ...models.losses.builtin import compute_partial_label_loss
from ...models.networks.base import Network
from ..array_types import Array
from ..buildings.instance_segmentation import compute_centroids
from ..datasets.reader import LabelledTile
from ..datasets.tile_cache import TileCache
from .crop_dataset import CANDIDATE_GRADES
from .patch import Patch

SAR_CROP_PX = {"cpu": 128, "cuda": 192}
MIN_BUILDINGS_FOR_ENCODER = 5000
JITTER_PX = 12
SCALES = (0.92, 1.08)
UNRESAMPLED_FRACTION = 0.5  # These crops move by whole pixels, since resampling smooths the speckle.
MAX_OFFSET_PX = 2  # Between the SAR image and its footprints.
GAIN, OFFSET, SPECKLE = 0.08, 0.02, 0.01
SAR_ONLY_FRACTION = 0.25  # These batches omit the optical image, so that the network also works without it.


@dataclass
class SarCropDataset(IterableDataset[Patch]):
    """An infinite stream of patches of `size_px`, at `pixel_m` metres per pixel."""

    tile_cache: TileCache
    pixel_m: float
    size_px: int
    seed: int
    paired: bool

    def __iter__(self) -> Iterator[Patch]:
        return (crop for _, crop in self.iterate_with_tiles())

    def iterate_with_tiles(self) -> Iterator[tuple[LabelledTile, Patch]]:
        worker = get_worker_info()
        rng = np.random.default_rng([self.seed, worker.id if worker else 0])
        for tiles, count in self.tile_cache.iterate_pools(rng, worker.num_workers if worker else 1):
            centres = [
                (tile, centre[::-1]) for tile in tiles for centre in compute_centroids(tile.buildings)[1]
            ]
            for index in range(count):
                if index % len(centres) == 0:
                    order = rng.permutation(len(centres))
                tile, centre = centres[order[index % len(centres)]]
                yield tile, self._create_patch(tile, centre, rng)

    def _create_patch(self, tile: LabelledTile, centre: Array, rng: np.random.Generator) -> Patch:
        # The look direction varies between events, so flips help only with several events.
        flip_matrix = (
            np.eye(2)[:: rng.choice([1, -1])] * rng.choice([1, -1], 2)
            if len(self.tile_cache.events) > 1
            else np.eye(2)
        )
        is_unresampled = rng.random() < UNRESAMPLED_FRACTION
        linear = flip_matrix * self.pixel_m / tile.pixel_m * (1 if is_unresampled else rng.uniform(*SCALES))
        origin = (
            centre + rng.uniform(-JITTER_PX, JITTER_PX, 2) - linear @ [self.size_px / 2, self.size_px / 2]
        )

        def warp(array: Array, interpolation: int, border: int, offset_px: Array | int = 0) -> Array:
            start = (origin + offset_px).round() if is_unresampled else origin + offset_px
            matrix, flags = np.column_stack([linear, start]), interpolation | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(array, matrix, (self.size_px, self.size_px), None, flags, border)

        def augment_image(image: Array | None, offset_px: Array | int = 0) -> Array:
            if image is None:
                return np.zeros((self.size_px, self.size_px, 3))
            warped = warp(image, cv2.INTER_LINEAR, cv2.BORDER_REFLECT, offset_px) / 255
            return (warped - 0.3) * (1 + rng.uniform(-GAIN, GAIN)) + 0.3 + rng.uniform(-OFFSET, OFFSET)

        sar_image = augment_image(tile.post, rng.uniform(-MAX_OFFSET_PX, MAX_OFFSET_PX, 2))
        sar_image = sar_image + rng.normal(0, rng.uniform(0, SPECKLE), (self.size_px, self.size_px, 1))
        images = (
            np.stack([augment_image(tile.pre), sar_image] if self.paired else [sar_image])
            .clip(0, 1)
            .astype(np.float32)
        )
        codes, instance_ids = (
            warp(part, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT) for part in (tile.codes, tile.buildings)
        )
        return Patch(
            images,
            instance_ids,
            CANDIDATE_GRADES[codes] > 0,
            instance_ids > 0,
            np.zeros_like(instance_ids, bool),
        )


def count_buildings(tile_cache: TileCache) -> int:
    """Return the building count of a cache that fits in memory, and otherwise 0."""
    return sum(len(compute_centroids(tile.buildings)[0]) for tile in tile_cache.all_tiles or ())


def can_train_encoder(tile_cache: TileCache) -> bool:
    """Return whether there are enough buildings to train the encoder without overfitting."""
    return tile_cache.all_tiles is None or count_buildings(tile_cache) >= MIN_BUILDINGS_FOR_ENCODER


def encode_dates(network: Network, pairs: Tensor) -> list[list[Tensor]]:
    """Return each date's feature maps, or for SAR_ONLY_FRACTION of the batches only the SAR image's."""
    images = pairs.permute(1, 0, 4, 2, 3)
    if torch.rand(()) < SAR_ONLY_FRACTION:
        images = images[-1:]
    return [network.encode_date(image, index == len(images)) for index, image in enumerate(images, 1)]


def compute_sar_loss(network: Network, batch: Patch) -> Tensor:
    """Return the scalar loss, with equal weight for each labelled building."""
    with torch.autocast(batch.images.device.type, torch.bfloat16, enabled=batch.images.is_cuda):
        dates = encode_dates(network, batch.images)
        logits = network.grades(dates, batch.footprints[:, None].float(), 1).permute(0, 2, 3, 1)
    is_building = batch.footprints > 0
    keys = is_building.nonzero()[:, 0] * (batch.footprints.max() + 1) + batch.footprints[is_building]
    _, building_indices, sizes = keys.unique(return_inverse=True, return_counts=True)
    return compute_partial_label_loss(
        logits[is_building].float(),
        batch.candidate_mask[is_building].float(),
        1 / sizes[building_indices, None],
    )
