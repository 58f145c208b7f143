"""Training patches: around a result's labelled buildings (target), and from earlier events (source)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import shapely
from rasterio.features import rasterize

from ..array_types import Array, Mask
from ..datasets.label_layers import Labels
from ..datasets.tile_cache import TileCache
from ..domain.edits import Action
from ..domain.grades import SCALE
from ..domain.schema import Field
from ..errors import InputError
from ..raster.grid import Grid
from ..results.matching import parse_wkb
from ..results.reader import Result
from ..results.source_imagery import SourceImagery
from ..training.crop_dataset import CANDIDATE_GRADES
from ..training.crop_sampler import CropSampler
from ..training.patch import Patch
from ..vector.projection import reproject

# STRATA's published values.
NOISE_STD = 0.02
BRIGHTNESS_RANGE = (0.8, 1.2)

JITTER_FRACTION = 0.25  # Of the patch size.
CORRECTION_BUFFER_PX = 3  # Pixels this close to a corrected outline are known to be background.


class TargetPatchDataset:
    """Patches of the target event, read on demand, so that memory does not grow with the label count.

    Raises:
        InputError: The result's imagery is not among `imagery_paths`.
    """

    def __init__(self, result: Result, imagery_paths: Sequence[str], size_px: int, pixel_m: float) -> None:
        self.result, self.size_px, self.pixel_m = result, size_px, pixel_m
        self.imagery = SourceImagery(result, imagery_paths)
        for imagery in filter(None, [result.metadata.before, *result.metadata.post_imagery_history]):
            if len(imagery.locate(self.imagery.candidates)) < len(imagery.files):
                raise InputError(
                    f"Full fine-tuning needs the result's imagery: {', '.join(imagery.files[:4])}. Give it "
                    "with --pre and --post, or load it in QGIS."
                )
        self.buildings = shapely.STRtree(reproject(result.shapes, result.crs, result.metric_crs))
        edits = result.log(result.metric_crs).to_pylist()
        self.corrections = shapely.STRtree(
            parse_wkb([edit[Field.GEOMETRY] for edit in edits if edit["action"] != Action.GRADED])
        )
        self.image_dates = result[Field.IMAGE_DATE]

    def create_candidate_mask(self, labels: Labels | None = None) -> Mask:
        """Return the (buildings, grades) mask of `labels`. The rows of unlabelled buildings are all False."""
        candidate_mask = np.zeros((len(self.result), len(SCALE)), bool)
        if labels is not None:
            candidate_mask[labels.rows] = labels.candidate_mask
        return candidate_mask

    def read_building_patch(
        self, row: int, candidate_mask: Mask, rng: np.random.Generator | None = None
    ) -> Patch:
        """Read a patch centred on the building `row`. With `rng`, the centre is jittered."""
        return self.read_patch(self.buildings.geometries[row], candidate_mask, rng, row)

    def read_patch(
        self, geometry: shapely.Geometry, candidate_mask: Mask, rng: np.random.Generator | None, row: int = -1
    ) -> Patch:
        """Read a patch centred on `geometry`, which is in the metric CRS. `row` is the patch's subject."""
        size_m, metadata = self.size_px * self.pixel_m, self.result.metadata
        centre = shapely.get_coordinates(geometry.point_on_surface())[0]
        if rng:
            centre += rng.uniform(-JITTER_FRACTION, JITTER_FRACTION, 2) * size_m
        bounds = [*(centre - size_m / 2), *(centre + size_m / 2)]
        grid = Grid.around(bounds, self.result.metric_crs, self.pixel_m)
        dates = metadata.before, metadata.after(self.image_dates[row])
        images, valid_masks, _ = zip(*(scene.read(grid) for scene in map(self.imagery.open, dates) if scene))
        valid_mask = np.logical_and.reduce(valid_masks)

        instance_ids = self._rasterize_instances(self.buildings, grid, row)
        is_corrected = self._rasterize_instances(self.corrections, grid) > 0
        kernel = np.ones((2 * CORRECTION_BUFFER_PX + 1,) * 2, np.uint8)
        return Patch(
            np.stack(images),
            instance_ids,
            candidate_mask[instance_ids - 1] & ((instance_ids > 0) & valid_mask)[..., None],
            (instance_ids == row + 1) & valid_mask,
            cv2.dilate(is_corrected.view(np.uint8), kernel).view(bool) & valid_mask,
        )

    def _rasterize_instances(self, tree: shapely.STRtree, grid: Grid, top_index: int = -1) -> Array:
        """Return each pixel's geometry index plus 1. `top_index` is drawn last, over any overlap."""
        instance_ids = np.zeros((self.size_px, self.size_px), np.int32)
        if len(indices := tree.query(grid.to_map(shapely.box(0, 0, self.size_px, self.size_px)))):
            indices = indices[np.argsort(indices == top_index)]
            rasterize(zip(tree.geometries[indices], indices + 1), out=instance_ids, transform=grid.transform)
        return instance_ids


def iterate_source_patches(
    tile_cache: TileCache, date_count: int, size_px: int, pixel_m: float, rng: np.random.Generator
) -> Iterator[Patch]:
    """Yield random patches without end. If `date_count` is 2, a single-date tile's image is used twice."""

    def warp_array(array: Array, matrix: Array, interpolation: int) -> Array:
        return cv2.warpAffine(array, matrix, (size_px, size_px), flags=interpolation | cv2.WARP_INVERSE_MAP)

    for tiles, crop_count in tile_cache.iterate_pools(rng):
        sampler = CropSampler(tiles)
        for _ in range(crop_count):
            tile, centre = sampler.draw(rng, date_count == 2)
            scale = pixel_m / tile.pixel_m
            origin = centre - size_px * scale * rng.uniform(0.5 - JITTER_FRACTION, 0.5 + JITTER_FRACTION, 2)
            matrix = np.column_stack([np.eye(2) * scale, origin])
            images = [
                warp_array(image, matrix, cv2.INTER_LINEAR) / np.float32(255)
                for image in (tile.pre, tile.post)
                if image is not None
            ]
            codes = warp_array(tile.codes, matrix, cv2.INTER_NEAREST)
            instance_ids = warp_array(tile.buildings, matrix, cv2.INTER_NEAREST)
            is_building = instance_ids > 0
            yield Patch(
                np.stack([images[0], images[-1]][-date_count:]),
                instance_ids,
                CANDIDATE_GRADES[codes if tile.post is not None else is_building.astype(int)] > 0,
                is_building,
                np.zeros_like(is_building),
            )


def augment_patch(patch: Patch, rng: np.random.Generator) -> Patch:
    """Apply a random flip, 90-degree rotation, brightness factor and Gaussian noise."""
    rotation_count, is_flipped = int(rng.integers(4)), rng.choice([False, True])

    def transform_array(array: Array, axes: tuple[int, int]) -> Array:
        return np.rot90(np.flip(array, axes[0]) if is_flipped else array, rotation_count, axes).copy()

    images = transform_array(patch.images, (1, 2))
    images = images * rng.uniform(*BRIGHTNESS_RANGE, (len(images), 1, 1, 1))
    images = (images + rng.normal(0, NOISE_STD, images.shape)).clip(0, 1).astype(np.float32)
    return Patch(images, *(transform_array(array, (0, 1)) for array in patch[1:]))
