"""Texture atlases of real rubble and broken roofs, assembled from labelled buildings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import find_objects

from ..array_types import Array
from ..datasets.reader import Code, LabelledTile

ATLAS_PX = 256
ATLASES_PER_EVENT = 6
MIN_SOURCE_PIXELS = 150
MAX_PASTE_COUNT = 3000


def create_texture_atlases(
    tiles: Sequence[LabelledTile], code: Code, rng: np.random.Generator
) -> list[Array]:
    """Return float32 atlases of (ATLAS_PX, ATLAS_PX, 3), from the post-event buildings with `code`."""
    sources_by_event = defaultdict(list)
    for tile in tiles:
        if tile.post is None:
            continue
        for instance_id, box in enumerate(find_objects(np.where(tile.codes == code, tile.buildings, 0)), 1):
            if box is None:
                continue
            # Outlines are loose, so only the interior is certain to show the building.
            inside = np.pad(tile.buildings[box] == instance_id, 1).view(np.uint8)
            interior = cv2.erode(inside, np.ones((5, 5), np.uint8))[1:-1, 1:-1].view(bool)
            if interior.sum() >= MIN_SOURCE_PIXELS:
                sources_by_event[tile.files.event].append((tile.post[box], interior))
    return [
        _create_atlas(sources, rng) for sources in sources_by_event.values() for _ in range(ATLASES_PER_EVENT)
    ]


def crop_texture(atlas: Array, shape: Sequence[int], rng: np.random.Generator) -> Array:
    """Return a crop of `shape` (height, width) from an atlas, at a random position, angle and scale."""
    matrix = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.8, 1.5))
    matrix[:, 2] = rng.uniform(0, ATLAS_PX, 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(atlas, matrix, (shape[1], shape[0]), flags=flags, borderMode=cv2.BORDER_WRAP)


def _create_atlas(sources: Sequence[tuple[Array, Array]], rng: np.random.Generator) -> Array:
    atlas = np.zeros((ATLAS_PX, ATLAS_PX, 3), np.float32)
    is_empty = np.ones(atlas.shape[:2], bool)
    for _ in range(MAX_PASTE_COUNT):
        empty_indices = np.flatnonzero(is_empty)
        if len(empty_indices) < ATLAS_PX:
            break
        rotation_count = int(rng.integers(4))
        pixels, mask = (np.rot90(array, rotation_count) for array in sources[int(rng.integers(len(sources)))])
        row, column = divmod(rng.choice(empty_indices), ATLAS_PX)
        rows, columns = np.nonzero(mask)
        target = (rows + row - len(mask) // 2) % ATLAS_PX, (columns + column - mask.shape[1] // 2) % ATLAS_PX
        atlas[target] = pixels[mask] / 255
        is_empty[target] = False
    atlas[is_empty] = atlas[~is_empty].mean(0)
    return atlas
