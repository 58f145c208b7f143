"""An infinite stream of training pairs, cropped from tiles that have either date or both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import cycle, islice
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy.ndimage import find_objects
from torch.utils.data import IterableDataset, get_worker_info

from ..array_types import Array, Mask
from ..datasets.reader import DAMAGED_CODES, Code, LabelledTile
from ..datasets.tile_cache import TileCache
from .crop_sampler import CropSampler
from .damage_augmentation import DamageAugmenter
from .scene_augmentation import paint_burial, paint_flood, paint_permanent_water, paint_snow, paint_wet_ground

CROP_PX = {"cpu": 128, "cuda": 224}  # A CPU learns more in an hour from many small crops.
MARGIN_PX = 6  # Room for offsetting the dates and the footprints against each other.
OFFSET_SIGMA_PX = 1.8
SCALES = (0.7, 1.4)
MAX_BUILDINGS_PER_CROP = 512  # Further buildings in a crop are unlabelled.
MAX_PAINTED_ROOFS = 14
MIN_PAINTED_PIXELS = 60
JPEG_FRACTION = 0.3
JPEG_QUALITIES = (55, 95)
IDENTICAL_PAIR_FRACTION = 0.06  # Pairs of one image with itself, which must show no change.

# Each scene-wide effect, its probability, and whether it is itself damage, so that no roof damage is added.
EFFECTS = (
    (paint_flood, 0.07, True),
    (paint_burial, 0.03, True),
    (paint_permanent_water, 0.04, False),
    (paint_wet_ground, 0.08, False),
    (paint_snow, 0.05, False),
)
CLEARED_FRACTION = 0.1  # Of the synthetically damaged buildings.

# Outline loss weights. Graded events have loose outlines, and without a pre-event image these were usually
# digitised on other imagery, metres away.
PAIR_OUTLINE_WEIGHT = 0.4
POST_ONLY_OUTLINE_WEIGHT = 0.2
MERGED_BORDER_WEIGHT = 0.1  # For the interior of a mask without polygons, which merges touching buildings.
CONTACT_WEIGHT = 5.0
WEIGHT_UNIT = 50  # Weights are stored as uint8, in this unit.

# The candidate grades of each mask code.
CANDIDATE_GRADES = np.zeros((256, 4), np.float32)
CANDIDATE_GRADES[Code.NO_DAMAGE : Code.DESTROYED + 1] = np.eye(4)
CANDIDATE_GRADES[Code.DAMAGED] = CANDIDATE_GRADES[Code.MAJOR] + CANDIDATE_GRADES[Code.DESTROYED]
CANDIDATE_GRADES[Code.INTACT] = CANDIDATE_GRADES[Code.NO_DAMAGE] + CANDIDATE_GRADES[Code.MINOR]
CANDIDATE_GRADES[Code.FLOODED] = CANDIDATE_GRADES[Code.MAJOR]
CANDIDATE_GRADES[Code.ANY_DAMAGE] = CANDIDATE_GRADES[Code.MINOR] + CANDIDATE_GRADES[Code.DAMAGED]


class Sample(NamedTuple):
    """Arrays, or tensors with a batch axis after collation. The axis of size 2 is the date."""

    images: Any  # (2, size, size, 3) uint8
    outlines: Any  # (2, size, size, 5) uint8: building, border, their two weights, known cloudless
    buildings: Any  # (size, size) int16: rows of `candidate_mask`; 0 is no building
    candidate_mask: Any  # (MAX_BUILDINGS_PER_CROP, 4)
    is_identical_pair: Any  # bool


@dataclass
class Canvas:
    """A crop with its margin, during augmentation."""

    pre: Array
    post: Array
    buildings: Array
    codes: Array  # Indexed by the instance ids in `buildings`.
    labelled: Mask
    post_outline_mask: Mask  # Where the outlines still describe the post-event image.


class CropDataset(IterableDataset[Sample]):
    """Even samples are pairs. Of the odd samples only the post-event image is used, because a synthesised
    second date doubles the cost and adds no new scene content.
    """

    def __init__(self, tile_cache: TileCache, resolution_m: float, size_px: int, seed: int) -> None:
        self.tile_cache = tile_cache
        self.size_px = size_px
        self.resolution_m = resolution_m
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        tiles = next(tile_cache.iterate_pools(self.rng))[0]
        self.augmenter = DamageAugmenter(
            [tile for tile in tiles if tile.files.config.synthetic_damage], self.rng
        )

    def __iter__(self) -> Iterator[Sample]:
        worker = get_worker_info()
        if worker:
            cv2.setNumThreads(0)
        self.rng = self.augmenter.rng = np.random.default_rng([self.seed, worker.id if worker else 0])
        pairs = cycle([True, False])
        for tiles, crop_count in self.tile_cache.iterate_pools(self.rng, worker.num_workers if worker else 1):
            sampler = CropSampler(tiles)
            for paired in islice(pairs, crop_count):
                tile, centre = sampler.draw(self.rng, paired)
                canvas = self._cut_canvas(tile, centre)
                if tile.files.config.synthetic_damage and not self._apply_effect(canvas, tile):
                    self._paint_roofs(canvas, tile, paired)
                yield self._create_sample(canvas, tile)

    def _cut_canvas(self, tile: LabelledTile, centre: Array) -> Canvas:
        rng, size_px = self.rng, self.size_px + 2 * MARGIN_PX
        scale = np.exp(rng.uniform(*np.log(SCALES))) * self.resolution_m / tile.pixel_m
        # Streets are often aligned with the pixel axes.
        degrees = rng.uniform(0, 360) if rng.random() < 0.75 else 90 * rng.integers(4)
        matrix: Array = cv2.getRotationMatrix2D((0, 0), float(degrees), scale)
        matrix[:, 0] *= rng.choice([-1, 1]) * rng.uniform(0.9, 1.1)
        crop_centre = centre + size_px * scale * rng.uniform(-0.25, 0.25, 2)
        size = np.array(tile.codes.shape[::-1])
        # Keeps most of the crop inside the tile.
        inset = np.minimum(size_px * scale * rng.uniform(0.3, 0.5), size / 2)
        matrix[:, 2] = crop_centre.clip(inset, size - inset) - matrix[:, :2] @ (size_px / 2, size_px / 2)

        def warp(array: Array, interpolation: int, fill: int = 0) -> Array:
            flags = interpolation | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(array, matrix, (size_px, size_px), flags=flags, borderValue=fill)

        images = [
            warp(image, cv2.INTER_CUBIC if rng.random() < 0.5 else cv2.INTER_LINEAR).astype(np.float32) / 255
            for image in (tile.pre, tile.post)
            if image is not None
        ]
        pixel_codes = warp(tile.codes, cv2.INTER_NEAREST, Code.UNLABELLED)
        instance_ids = warp(tile.buildings, cv2.INTER_NEAREST)
        present = np.bincount(instance_ids.ravel()) > 0
        present[0] = False
        renumbered = np.cumsum(present) * present
        buildings = np.where(renumbered < MAX_BUILDINGS_PER_CROP, renumbered, 0).astype(np.int16)[
            instance_ids
        ]
        codes = np.zeros(MAX_BUILDINGS_PER_CROP, np.uint8)
        # OpenCV rounds 8-bit and 32-bit warps differently, so an edge pixel may have the background's code.
        coded = (pixel_codes != Code.BACKGROUND) & (pixel_codes != Code.UNLABELLED)
        codes[buildings[coded]] = pixel_codes[coded] if tile.post is not None else Code.NO_DAMAGE
        codes[0] = Code.BACKGROUND
        labelled = (pixel_codes == Code.BACKGROUND) | (buildings > 0)
        return Canvas(images[0], images[-1].copy(), buildings, codes, labelled, labelled.copy())

    def _apply_effect(self, canvas: Canvas, tile: LabelledTile) -> bool:
        """Paint at most one scene-wide effect on a crop with no real damage. Return whether it is damage."""
        if tile.post is not None and not tile.files.config.unchanged:
            return False
        draw = self.rng.random()
        for paint, probability, is_damage in EFFECTS:
            if (draw := draw - probability) < 0:
                paint(canvas, self.rng)
                return is_damage
        return False

    def _paint_roofs(self, canvas: Canvas, tile: LabelledTile, paired: bool) -> None:
        rng, augmenter = self.rng, self.augmenter
        has_one_date = tile.pre is None or tile.post is None
        damage_rate = rng.choice([0, 0.15, 0.4, 0.7] if paired and tile.pre is not None else [0, 0, 0.1, 0.3])
        roofs = list(_iterate_roofs(canvas.buildings))
        for roof_count, index in enumerate(rng.permutation(len(roofs))):
            instance_id, box, roof = roofs[index]
            code, pre, post = canvas.codes[instance_id], canvas.pre[box], canvas.post[box]
            # Undamaged roofs are redrawn too, so that redrawing does not predict the label.
            if paired and tile.pre is None and (code in DAMAGED_CODES or rng.random() < 0.3):
                augmenter.paint_intact_roof(pre, roof)
            if roof_count >= MAX_PAINTED_ROOFS or code != Code.NO_DAMAGE:
                continue
            if rng.random() >= damage_rate:
                if paired and has_one_date and rng.random() < 0.5:
                    augmenter.relight_roof(post, roof)
                if rng.random() < 0.1:
                    augmenter.paint_shadow(post, roof)
            elif rng.random() < CLEARED_FRACTION:
                ground = self._find_open_ground(canvas, roof) if rng.random() < 0.6 else None
                augmenter.paint_cleared_site(post, roof, canvas.post[ground].copy() if ground else None)
                canvas.codes[instance_id] = Code.DESTROYED
            else:
                # In these events partial damage would make real water tanks and vents look like damage.
                canvas.codes[instance_id] = augmenter.paint_damage(post, roof, wholly=tile.pre is None)
            if (
                canvas.codes[instance_id] == Code.DESTROYED
            ):  # Otherwise the model would detect rough ground as buildings.
                canvas.post_outline_mask[box] &= ~roof
        # Debris is also painted on open ground, so that nearby debris does not predict the label.
        for _ in range(rng.integers(3) if roofs else 0):
            roof = roofs[rng.integers(len(roofs))][2]
            if ground := self._find_open_ground(canvas, roof):
                augmenter.paint_damage(canvas.post[ground], roof)
                canvas.post_outline_mask[ground] &= ~roof

    def _find_open_ground(self, canvas: Canvas, shape: Mask) -> tuple[slice, slice] | None:
        """Return a random window in which `shape` covers only labelled background, or None."""
        height, width = shape.shape
        for _ in range(6):
            row, column = self.rng.integers(np.subtract(canvas.buildings.shape, shape.shape) + 1)
            box = np.s_[row : row + height, column : column + width]
            if canvas.labelled[box][shape].all() and not canvas.buildings[box][shape].any():
                return box
        return None

    def _create_sample(self, canvas: Canvas, tile: LabelledTile) -> Sample:
        is_identical_pair = self.rng.random() < IDENTICAL_PAIR_FRACTION
        outlines = _create_outline_targets(canvas, tile)
        pre_view, post_view = self._draw_window(), self._draw_window()
        post_sample = canvas.post[post_view], outlines[1][post_view]
        pre_sample = post_sample if is_identical_pair else (canvas.pre[pre_view], outlines[0][pre_view])
        images = np.stack([self._quantize_image(pre_sample[0]), self._quantize_image(post_sample[0])])
        buildings = canvas.buildings[pre_view if self.rng.random() < 0.6 else post_view].copy()
        return Sample(
            images,
            np.stack([pre_sample[1], post_sample[1]]),
            buildings,
            CANDIDATE_GRADES[canvas.codes],
            is_identical_pair,
        )

    def _quantize_image(self, image: Array) -> Array:
        """Convert to uint8, with JPEG compression for JPEG_FRACTION of the images."""
        pixels = (image * 255 + 0.5).astype(np.uint8)
        if self.rng.random() >= JPEG_FRACTION:
            return pixels
        file = BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=int(self.rng.integers(*JPEG_QUALITIES)))
        return np.asarray(Image.open(file))

    def _draw_window(self) -> tuple[slice, slice]:
        row, column = (
            self.rng.normal(0, OFFSET_SIGMA_PX, 2).round().clip(-MARGIN_PX, MARGIN_PX).astype(int) + MARGIN_PX
        )
        return np.s_[row : row + self.size_px, column : column + self.size_px]


def _iterate_roofs(buildings: Array) -> Iterator[tuple[int, tuple[slice, ...], Mask]]:
    """Yield the instance id, padded window and mask of each building that is large enough to paint."""
    for instance_id, bounding_box in enumerate(find_objects(buildings), 1):
        box = tuple(slice(max(0, size_px.start - 7), size_px.stop + 7) for size_px in bounding_box)
        roof = buildings[box] == instance_id
        if np.count_nonzero(roof) >= MIN_PAINTED_PIXELS:
            yield instance_id, box, roof


def _create_outline_targets(canvas: Canvas, tile: LabelledTile) -> list[Array]:
    instance_ids, is_building = canvas.buildings, canvas.buildings > 0
    small_kernel, large_kernel = (
        np.ones((3, 3), np.uint8),
        cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)),
    )
    contact = cv2.dilate(instance_ids, large_kernel) > cv2.erode(
        np.where(is_building, instance_ids, MAX_BUILDINGS_PER_CROP), large_kernel
    )
    border = contact | (cv2.dilate(instance_ids, small_kernel) != cv2.erode(instance_ids, small_kernel))

    weight = np.where(contact, CONTACT_WEIGHT, 1.0).astype(np.float32) * WEIGHT_UNIT
    border_weight = (
        weight
        if tile.files.outlines
        else np.where(is_building & ~border, MERGED_BORDER_WEIGHT * weight, weight)
    )
    if tile.post is None:
        date_weights = (1.0, 1.0)
    elif tile.pre is not None:
        date_weights = (PAIR_OUTLINE_WEIGHT, PAIR_OUTLINE_WEIGHT / 2)
    else:
        date_weights = (0.0, POST_ONLY_OUTLINE_WEIGHT)
    # Post-event scenes may have real cloud, which is not labelled.
    is_cloudless = is_building | (tile.post is None)
    targets = []
    for date_weight, is_labelled, cloudless in zip(
        date_weights,
        (canvas.labelled, canvas.post_outline_mask),
        (is_cloudless | (tile.pre is not None), is_cloudless),
    ):
        pixel_weight = is_labelled * np.float32(date_weight * tile.outline_weight)
        layers = [is_building, border, weight * pixel_weight, border_weight * pixel_weight, cloudless]
        targets.append(cv2.merge([layer.astype(np.uint8) for layer in layers]))
    return targets
