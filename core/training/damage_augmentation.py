"""Synthetic roof damage and label-preserving changes. Images are float32 RGB from 0 to 1."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from ..array_types import Array, Mask
from ..datasets.reader import Code, LabelledTile
from .texture_synthesis import create_texture_atlases, crop_texture

# The covered or stripped fraction of a roof. The gap between the ranges avoids ambiguous labels.
MINOR_COVER = (0.03, 0.17)
MAJOR_COVER = (0.27, 0.95)


class DamageAugmenter:
    """Each method changes `image` in place, where `roof` is true and a little around it."""

    def __init__(self, tiles: Sequence[LabelledTile], rng: np.random.Generator) -> None:
        self.rng = rng
        self.rubble = create_texture_atlases(tiles, Code.DESTROYED, rng)
        self.broken_roofs = create_texture_atlases(tiles, Code.MAJOR, rng)

    def paint_damage(self, image: Array, roof: Mask, wholly: bool = False) -> Code:
        """Damage an undamaged roof, and return its new code. With `wholly`, destroy it."""
        draw = self.rng.random()
        if (wholly or draw < 0.36) and self.rubble:
            style = self.rng.random()
            (
                self._paint_torn_roof
                if style < 0.17
                else self._paint_burnt_out
                if style < 0.34
                else self._paint_rubble
            )(image, roof)
            return Code.DESTROYED
        code, cover = (Code.MAJOR, MAJOR_COVER) if draw < 0.73 else (Code.MINOR, MINOR_COVER)
        fraction = self.rng.triangular(cover[0], cover[0], cover[1])
        material_draw = self.rng.random()
        if material_draw < 0.42:
            blend_into(image, self._create_tarpaulin(image, roof), self._draw_panel_mask(roof, fraction))
        elif material_draw < 0.92 or not self.broken_roofs:
            blend_into(
                image,
                self._create_decking(image),
                self._draw_patch_mask(roof, min(fraction, 0.8), streaked=True),
            )
        else:
            blend_into(
                image,
                self._sample_texture(self.broken_roofs, roof),
                self._draw_patch_mask(roof, min(fraction, 0.55)),
            )
        return code

    def paint_cleared_site(self, image: Array, roof: Mask, ground: Array | None) -> None:
        """Replace the building with `ground`, or if that is None with a texture in the colour around it."""
        rng = self.rng
        kernel = np.ones((rng.integers(2, 10),) * 2, np.uint8)
        if ground is None:
            colour = np.median(image[~roof], 0) if not roof.all() else convert_hsv(0.2, 0.4, 0.4)
            colour = (
                colour
                if rng.random() < 0.5
                else convert_hsv(*rng.uniform((0.05, 0.1, 0.25), (0.3, 0.55, 0.7)))
            )
            texture = sum(
                rng.uniform(0, 0.1) * self._generate_noise(roof.shape, grain_px) for grain_px in (1, 3, 10)
            )
            ground = colour * (1 + np.asarray(texture)[..., None])
        blend_into(image, ground, cv2.dilate(roof.view(np.uint8), kernel), rng.uniform(0.4, 1.5))

    def paint_intact_roof(self, image: Array, roof: Mask) -> None:
        """Draw a plain gabled roof, to synthesise a missing pre-event image."""
        rng = self.rng
        colour = convert_hsv(
            rng.uniform(-0.05, 0.15), rng.uniform(0, 0.6) ** 2 * 1.7, rng.uniform(0.25, 0.95)
        )
        _, across = self._compute_roof_axes(roof)
        slopes = np.where(across > 0, 1.0, rng.uniform(0.65, 1)) + 0.03 * self._generate_noise(roof.shape, 3)
        blend_into(image, colour * slopes[..., None], roof)

    def relight_roof(self, image: Array, roof: Mask) -> None:
        """Change a roof as another sun, season or viewing angle would."""
        rng = self.rng
        along, across = self._compute_roof_axes(roof)
        is_lit_side = (across if rng.random() < 0.7 else along) > 0
        light = np.exp(rng.normal(0, 0.22, 2))[is_lit_side.astype(int), None] * rng.uniform(0.93, 1.07, 3)
        parallax_px = tuple(rng.integers(-2, 3, 2))
        blend_into(
            image, np.roll(image * light, parallax_px, (0, 1)), roof | np.roll(roof, parallax_px, (0, 1))
        )

    def paint_shadow(self, image: Array, roof: Mask) -> None:
        """Cast the shadow of a tree or of a taller neighbour."""
        shadow = self._generate_noise(roof.shape, self.rng.uniform(5, 16)) > self.rng.uniform(0, 0.8)
        dilated = cv2.dilate(roof.view(np.uint8), np.ones((9, 9), np.uint8)).view(bool)
        blend_into(
            image, image * self.rng.uniform(0.3, 0.7) * np.array([0.9, 0.97, 1.1]), shadow & dilated, 0.9
        )

    def _paint_rubble(self, image: Array, roof: Mask) -> None:
        rng = self.rng
        rubble = self._sample_texture(self.rubble, roof)
        style = rng.random()
        if style < 0.3:  # Burnt: pale ash and black char, on scorched ground.
            grey = rubble.mean(2, keepdims=True)
            ash = (grey - grey.mean()) * rng.uniform(0.7, 1.4) + rng.uniform(0.3, 0.7)
            rubble = ash * convert_hsv(0.07, rng.uniform(0, 0.2), 1) + 0.25 * (rubble - grey)
            self._scorch_ground(image, roof)
        elif style < 0.5:  # Rubble keeps some of the roof's colour.
            rubble = rubble + rng.uniform(0.2, 0.6) * (image[roof].mean(0) - rubble.mean((0, 1)))
        spread = cv2.GaussianBlur(roof.astype(np.float32), (0, 0), 3) + 0.1 * self._generate_noise(
            roof.shape, 3
        )
        rubble_mask = (spread > rng.uniform(0.2, 0.45)) | roof
        if style > 0.85:  # Part of the roof lies on the heap.
            rubble_mask &= ~self._draw_patch_mask(roof, rng.uniform(0.05, 0.2))
        blend_into(image, rubble, rubble_mask, softness=0.8)

    def _paint_torn_roof(self, image: Array, roof: Mask) -> None:
        """Expose the rafters, and scatter the roof's sheets."""
        rng = self.rng
        colour = image[roof].mean(0)
        along, _ = self._compute_roof_axes(roof)
        rafters = 1 + rng.uniform(0, 0.35) * np.sin(along * rng.uniform(1, 2.2))
        floor = self._sample_texture(self.rubble, roof) * convert_hsv(
            0.07, rng.uniform(0, 0.45), rng.uniform(0.6, 1.2)
        )
        blend_into(image, floor * rafters[..., None], self._draw_patch_mask(roof, rng.uniform(0.75, 1)))
        paint, debris_mask = image.copy(), np.zeros(roof.shape, np.uint8)
        rows, columns = np.nonzero(roof)
        max_length_px = rng.uniform(5, 18)
        for index in rng.integers(
            len(rows), size=min(80, int(len(rows) * rng.uniform(0.1, 0.4) / max_length_px) + 2)
        ):
            centre = tuple(rng.normal((columns[index], rows[index]), 3))
            size = rng.uniform(0.3, 1) * max_length_px, rng.uniform(0.5, 3)
            panel = cv2.boxPoints((centre, size, rng.uniform(0, 180))).astype(np.int32)
            cv2.fillConvexPoly(paint, panel, (colour * rng.uniform(0.6, 1.4)).tolist())
            cv2.fillConvexPoly(debris_mask, panel, 1)
        blend_into(image, cv2.GaussianBlur(paint, (0, 0), 0.6), debris_mask)

    def _paint_burnt_out(self, image: Array, roof: Mask) -> None:
        """Replace the building with ash inside its foundation."""
        rng = self.rng
        mottle = sum(
            rng.uniform(0.03, 0.11) * self._generate_noise(roof.shape, grain) for grain in (1.5, 3.5, 8)
        )
        ash_bed = rng.uniform(0.28, 0.75) + mottle
        ash_bed = np.where(
            self._draw_patch_mask(roof, rng.uniform(0.05, 0.3)), ash_bed * rng.uniform(0.3, 0.7), ash_bed
        )
        wall = roof & ~cv2.erode(roof.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        ash_bed = np.where(
            wall & (self._generate_noise(roof.shape, 6) > -0.3), ash_bed * rng.uniform(0.4, 1.3), ash_bed
        )
        self._scorch_ground(image, roof)
        blend_into(
            image,
            ash_bed[..., None] * convert_hsv(0.07, rng.uniform(0, 0.25), 1),
            roof,
            rng.uniform(0.5, 1.3),
        )

    def _scorch_ground(self, image: Array, roof: Mask) -> None:
        charred = (0.3 * image + 0.7 * image.mean(2, keepdims=True)) * self.rng.uniform(0.35, 0.95)
        blend_into(image, charred, cv2.dilate(roof.view(np.uint8), np.ones((9, 9), np.uint8)), softness=2)

    def _create_tarpaulin(self, image: Array, roof: Mask) -> Array:
        rng = self.rng
        colour = convert_hsv(rng.uniform(0.57, 0.71), rng.uniform(0.35, 0.8), rng.uniform(0.45, 0.95))
        grey = image.mean(2)
        slopes = (grey / max(float(grey[roof].mean()), 0.05)).clip(0.5, 1.5) ** rng.uniform(0.3, 1)
        folds = rng.uniform(0.03, 0.1) * self._generate_noise(roof.shape, rng.uniform(2, 5))
        return colour * slopes[..., None] + folds[..., None]

    def _create_decking(self, image: Array) -> Array:
        """Bare plywood, with strips of dark felt."""
        rng = self.rng
        colour = convert_hsv(rng.uniform(0.04, 0.11), rng.uniform(0.25, 0.7), rng.uniform(0.6, 1))
        grain = self._generate_noise(image.shape, rng.uniform(1.5, 4))
        felt = np.where(grain < rng.uniform(-1.8, -0.5), rng.uniform(0.2, 0.5), 1 + 0.1 * grain)
        return colour * felt[..., None]

    def _sample_texture(self, atlases: Sequence[Array], roof: Mask) -> Array:
        texture_crop = crop_texture(atlases[int(self.rng.integers(len(atlases)))], roof.shape, self.rng)
        return texture_crop * (self.rng.uniform(0.75, 1.25) * self.rng.uniform(0.94, 1.06, 3))

    def _draw_panel_mask(self, roof: Mask, fraction: float) -> Mask:
        """Return rectangles, aligned with the roof, that cover `fraction` of it."""
        along, across = self._compute_roof_axes(roof)
        distances = [
            np.maximum(
                np.abs(along - self.rng.choice(along[roof])) * self.rng.uniform(0.4, 1),
                np.abs(across - self.rng.choice(across[roof])) * self.rng.uniform(0.6, 1.4),
            )
            for _ in range(self.rng.integers(1, 4))
        ]
        return _select_lowest(np.min(distances, 0), roof, fraction)

    def _draw_patch_mask(self, roof: Mask, fraction: float, streaked: bool = False) -> Mask:
        """Return irregular patches that cover `fraction` of the roof."""
        field = self._generate_noise(roof.shape, self.rng.uniform(4, 12)) + 0.35 * self._generate_noise(
            roof.shape, 2
        )
        if streaked:
            along, across = self._compute_roof_axes(roof)
            lines = across + along * self.rng.choice([0, 1, -1])
            field = field + self.rng.uniform(0, 1) * np.sin(lines * self.rng.uniform(0.4, 1.2))
        return _select_lowest(field, roof, fraction)

    def _compute_roof_axes(self, roof: Mask) -> tuple[Array, Array]:
        """Return each pixel's offset from the roof's centre, along and across its long side."""
        (x, y), (length, breadth), degrees = cv2.minAreaRect(cv2.findNonZero(roof.view(np.uint8)))
        angle = np.radians(degrees + 90 * (breadth > length))
        rows, columns = np.arange(len(roof))[:, None] - y, np.arange(roof.shape[1]) - x
        return columns * np.cos(angle) + rows * np.sin(angle), rows * np.cos(angle) - columns * np.sin(angle)

    def _generate_noise(self, shape: Sequence[int], grain_px: float) -> Array:
        return generate_noise(shape, grain_px, self.rng)


def generate_noise(shape: Sequence[int], grain_px: float, rng: np.random.Generator) -> Array:
    """Return smooth float32 noise of (height, width), with a standard deviation of about 1."""
    coarse = rng.standard_normal([int(size_px / grain_px) + 2 for size_px in shape[:2]], np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def blend_into(image: Array, overlay: Array, mask: Array, softness: float = 0.5) -> None:
    """Blend `overlay` into `image` in place, through `mask` blurred by a Gaussian of `softness` pixels."""
    opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), softness)[..., None]
    image += opacity * (overlay.clip(0, 1) - image)


def _select_lowest(field: Array, roof: Mask, fraction: float) -> Mask:
    values = np.sort(field[roof])
    return roof & (field <= values[int(fraction * (len(values) - 1))])


def convert_hsv(hue: float, saturation: float, value: float) -> Array:
    """Return float32 RGB of shape (3,). All values are from 0 to 1."""
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)
