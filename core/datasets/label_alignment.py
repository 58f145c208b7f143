"""Co-registering labels with roofs, for events whose outlines were digitised on other imagery."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..array_types import Array
from ..registration.cross_correlation import MIN_FOOTPRINT_OFFSET_M, compute_edge_directions, estimate_offset
from .reader import Code, LabelledTile

MAX_TILE_COUNT = 4
MAX_WINDOW_PX = 1536


def measure_label_offset(tiles: Sequence[LabelledTile]) -> tuple[float, float] | None:
    """Return one (east, north) offset in metres from the largest of `tiles`, or None if it is negligible."""
    largest = sorted(tiles, key=lambda tile: -tile.codes.size)[:MAX_TILE_COUNT]
    pixel_m = largest[0].pixel_m
    offset_m = estimate_offset(
        (_compute_edges(tile) for tile in largest if math.isclose(tile.pixel_m, pixel_m)), pixel_m
    )
    return offset_m if offset_m and math.hypot(*offset_m) >= MIN_FOOTPRINT_OFFSET_M else None


def _compute_edges(tile: LabelledTile) -> tuple[Array, Array]:
    """Return the edge directions of the building mask and of the earliest image's green band."""
    window = np.s_[:MAX_WINDOW_PX, :MAX_WINDOW_PX]
    green = next(image for image in (tile.pre, tile.post) if image is not None)[window][..., 1]
    is_labelled = tile.codes[window] != Code.UNLABELLED
    return (
        compute_edge_directions((tile.buildings[window] > 0).astype(np.float32), is_labelled),
        compute_edge_directions(green.astype(np.float32), is_labelled),
    )


def shift_labels(tile: LabelledTile, offset_m: tuple[float, float] | None) -> LabelledTile:
    """Translate the tile's labels by (east, north) `offset_m` in metres, rounded to whole pixels."""
    if not offset_m:
        return tile
    east_m, north_m = offset_m
    offset_px = round(-north_m / tile.pixel_m), round(east_m / tile.pixel_m)
    codes = ndimage.shift(tile.codes, offset_px, order=0, cval=Code.UNLABELLED)
    return replace(tile, codes=codes, buildings=ndimage.shift(tile.buildings, offset_px, order=0))
