"""Synthetic scene-wide effects on a training crop: floods, burial, permanent water, wet ground and snow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..array_types import Array, Mask
from ..datasets.reader import Code
from .damage_augmentation import blend_into, convert_hsv, generate_noise

if TYPE_CHECKING:
    from .crop_dataset import Canvas

# A building is flooded above the first fraction of water in the open ground around it, and dry below the
# second. Between the two it is unlabelled. The same holds for the buried fraction of its area.
FLOODED_RING_FRACTION, DRY_RING_FRACTION = 0.6, 0.25
BURIED_FRACTION, UNBURIED_FRACTION = 0.85, 0.1
RING_KERNEL = np.ones((13, 13), np.uint8)
MIN_RING_PIXELS = 200


def paint_flood(canvas: Canvas, rng: np.random.Generator) -> None:
    """Cover the post-event image's low, open ground with water, and label the surrounded buildings."""
    near_building = cv2.dilate((canvas.buildings > 0).view(np.uint8), np.ones((2, 2), np.uint8)) > 0
    canopy = _detect_canopy(canvas.post, rng)
    water = (_generate_terrain(canvas, rng) < rng.uniform(-0.2, 2.2)) & ~canopy & ~near_building
    fraction = _paint_water(canvas, [canvas.post], water, canopy, rng.uniform(0.06, 0.2), rng)
    _relabel(canvas, fraction > DRY_RING_FRACTION, fraction > FLOODED_RING_FRACTION, Code.FLOODED)


def paint_permanent_water(canvas: Canvas, rng: np.random.Generator) -> None:
    """Add water away from the buildings, on both dates."""
    distance_px = cv2.distanceTransform((canvas.buildings == 0).view(np.uint8), cv2.DIST_L2, 3)
    water = _generate_terrain(canvas, rng) + 6 * np.exp(-distance_px / 9) < rng.uniform(-0.2, 1)
    hue = rng.uniform(0.06, 0.2) if rng.random() < 0.4 else rng.uniform(0.25, 0.6)
    canopy = _detect_canopy(canvas.post, rng)
    fraction = _paint_water(canvas, [canvas.pre, canvas.post], water, canopy, hue, rng)
    canvas.codes[(canvas.codes == Code.NO_DAMAGE) & (fraction > DRY_RING_FRACTION)] = Code.UNGRADED


def paint_burial(canvas: Canvas, rng: np.random.Generator) -> None:
    """Cover part of the post-event image, buildings included, with mud, sand or grass."""
    shape = canvas.buildings.shape
    field = generate_noise(shape, rng.uniform(50, 160), rng) + 0.2 * generate_noise(shape, 12, rng)
    region = (field > rng.uniform(-0.4, 0.6)) & canvas.labelled
    colour = convert_hsv(rng.uniform(0.04, 0.28), rng.uniform(0.15, 0.55), rng.uniform(0.25, 0.7))
    texture = 1 + sum(
        rng.uniform(0.02, 0.12) * generate_noise(shape, grain_px, rng) for grain_px in (1.5, 4, 12, 40)
    )
    blend_into(canvas.post, colour * np.asarray(texture)[..., None], region, 1.2)
    areas = np.bincount(canvas.buildings.ravel(), minlength=len(canvas.codes))
    fraction = np.bincount(canvas.buildings[region], minlength=len(canvas.codes)) / np.maximum(areas, 1)
    _relabel(canvas, fraction > UNBURIED_FRACTION, fraction > BURIED_FRACTION, Code.DESTROYED)
    canvas.post_outline_mask &= ~region


def paint_wet_ground(canvas: Canvas, rng: np.random.Generator) -> None:
    """Darken and brown the post-event ground but keep its texture, as rain or a dry season does."""
    shape, grey = canvas.buildings.shape, canvas.post.mean(2, keepdims=True)
    brown = grey * convert_hsv(rng.uniform(0.04, 0.14), rng.uniform(0, 0.45), 1.1)
    ground = (canvas.post + rng.uniform(0.2, 0.9) * (brown - canvas.post)) * rng.uniform(0.5, 0.95)
    region = (generate_noise(shape, 60, rng) < rng.uniform(0, 3)) & (canvas.buildings == 0)
    blend_into(canvas.post, ground, region, 1.5)


def paint_snow(canvas: Canvas, rng: np.random.Generator) -> None:
    """Add patchy snow on one date. Shading and edges stay visible, and no label changes."""
    shape, image = canvas.buildings.shape, canvas.post if rng.random() < 0.75 else canvas.pre
    grey = image.mean(2)
    shading = (grey / max(float(np.median(grey)), 0.05)).clip(0.05, 1.2) ** rng.uniform(0.1, 0.7)
    snow = (rng.uniform(0.75, 0.97) * shading)[..., None] * np.array([0.97, 0.99, 1.03], np.float32)
    field = generate_noise(shape, rng.uniform(6, 40), rng) + 0.4 * generate_noise(shape, 3, rng)
    field = field + rng.normal(0, rng.uniform(0, 1), len(canvas.codes))[canvas.buildings]
    blend_into(image, snow, (field > rng.uniform(-2, 0.5)) & (grey > 0), rng.uniform(0.5, 1.5))


def _paint_water(
    canvas: Canvas, images: list[Array], water: Mask, canopy: Mask, hue: float, rng: np.random.Generator
) -> Array:
    """Return, for each instance id, the water's fraction of the sunlit open ground around the building."""
    shape, grey, water = canvas.buildings.shape, canvas.post.mean(2), water & canvas.labelled
    surface = 1 + sum(
        rng.uniform(0, amplitude) * generate_noise(shape, grain_px, rng)
        for amplitude, grain_px in ((0.07, 50), (0.025, 2))
    )
    shadows = (cv2.GaussianBlur(grey, (0, 0), 1) / rng.uniform(0.1, 0.25)).clip(rng.uniform(0.5, 0.9), 1)
    colour = convert_hsv(hue, rng.uniform(0.1, 0.5), rng.uniform(0.25, 0.75))
    opacity = rng.uniform(0.85, 1) * cv2.GaussianBlur(water.astype(np.float32), (0, 0), rng.uniform(0.6, 1.4))
    for image in images:
        image += opacity[..., None] * (colour * (surface * shadows)[..., None] - image)
    rings = cv2.dilate(canvas.buildings, RING_KERNEL) * (canvas.buildings == 0)
    water_counts, open_counts = (
        np.bincount(rings[mask & (grey > 0.15)], minlength=len(canvas.codes)) for mask in (water, ~canopy)
    )
    return water_counts / np.maximum(open_counts, MIN_RING_PIXELS)


def _generate_terrain(canvas: Canvas, rng: np.random.Generator) -> Array:
    octaves = (1, rng.uniform(70, 200)), (0.25, 20), (0.08, 5)
    shape = canvas.buildings.shape
    return np.sum([weight * generate_noise(shape, grain_px, rng) for weight, grain_px in octaves], 0)


def _detect_canopy(image: Array, rng: np.random.Generator) -> Mask:
    """Green pixels with a rough texture, which would stand above the water."""
    grey = image.mean(2)
    roughness = np.sqrt(np.maximum(cv2.blur(grey**2, (5, 5)) - cv2.blur(grey, (5, 5)) ** 2, 0))
    greenness = cv2.blur(2 * image[..., 1] - image[..., 0] - image[..., 2], (3, 3))
    canopy = (greenness > 0.03) & (roughness > rng.uniform(0.025, 0.06))
    return cv2.GaussianBlur(canopy.astype(np.float32), (0, 0), 2) > 0.5


def _relabel(canvas: Canvas, is_affected: Mask, is_certain: Mask, code: Code) -> None:
    is_undamaged = canvas.codes == Code.NO_DAMAGE
    canvas.codes[is_undamaged & is_affected] = Code.UNGRADED
    canvas.codes[is_undamaged & is_certain] = code
