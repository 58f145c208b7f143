"""Running building detection on given arrays, in place of the network's outputs."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely
from affine import Affine
from building_damage.core.buildings.detected import DetectedBuildings
from building_damage.core.inference.predictor import TilePrediction
from building_damage.core.raster.grid import Area, Grid
from building_damage.core.raster.tiling import plan_tiles
from pyproj import CRS


@dataclass(frozen=True)
class FakeEncodedTile:
    """Stands in for `EncodedTile`."""

    images: np.ndarray  # (dates, height, width, 3)
    outlines: np.ndarray  # (2, height, width): the probabilities of building and of border.
    logits: np.ndarray  # (4, height, width)
    instance_scores: np.ndarray | None = None  # (dates, height, width), for a fake segmenter.
    is_croppable = True

    def crop(self, slices):
        index = slice(None), *slices
        return FakeEncodedTile(*(None if array is None else array[index] for array in vars(self).values()))

    def predict_outlines(self, time_index):
        return self.outlines

    def predict_pixels(self, instance_ids, has_data, pixel_m):
        return TilePrediction(self.logits, has_data, np.zeros_like(has_data), np.zeros(has_data.shape, int))


def create_area(height, width):
    """Return a fully covered grid of 0.5 m pixels."""
    extent = shapely.box(0, 0, width, height)
    return Area(Grid(CRS(32631), Affine(0.5, 0, 0, 0, -0.5, 0), height, width), extent, extent)


def run_building_source(source, scene, segmenter, core_px=1024):
    """Return the building table of `source` for `scene`, a `FakeEncodedTile` of the whole grid."""
    tile_results = []
    for tile in plan_tiles(source.area.grid, source.shapes, core_px):
        encoded = scene.crop(tile.window.toslices())
        has_data = list(np.ones(encoded.images.shape[:3], bool))
        if result := source.create_tile_function(tile)(tile, encoded, has_data, segmenter):
            tile_results.append((tile, result))
    return pa.concat_tables(source.grade(tile_results))


def detect_buildings(scene, segmenter, grader, core_px=1024):
    """Return the table of the buildings that `segmenter` detects in `scene`."""
    source = DetectedBuildings(create_area(*scene.logits.shape[1:]), segmenter.min_score, grader)
    return run_building_source(source, scene, segmenter, core_px)


def create_instance_scene(instance_ids, destroyed_mask=False):
    """Return a scene that shows `instance_ids` as buildings with borders, destroyed in `destroyed_mask`."""
    padded = np.pad(instance_ids, 1, "edge")
    neighbours = [np.roll(padded, step, axis)[1:-1, 1:-1] for step in (1, -1) for axis in (0, 1)]
    border = (np.array(neighbours) != instance_ids).any(0)
    logits = np.zeros((4, *instance_ids.shape))
    logits[0], logits[3] = np.where(destroyed_mask, 0, 9), np.where(destroyed_mask, 9, 0)
    outlines = np.stack([instance_ids > 0, border * 0.9]).astype(np.float32)
    return FakeEncodedTile(np.zeros((1, *instance_ids.shape, 3), np.float32), outlines, logits)
