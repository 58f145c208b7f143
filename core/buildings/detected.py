"""Buildings that are detected in the imagery, by the model's footprint head or by SAM3."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import shapely

from ..array_types import TileResult
from ..grading.arrow_schema import BUILDINGS_SCHEMA, LayerDefinition, create_building_table
from ..grading.fusion_graders import FusionGrader
from ..grading.grader import Grader
from ..grading.zonal_statistics import STATISTICS_WIDTH, Statistic, ZonalStatistics
from ..raster.grid import Area
from ..raster.tiling import Tile
from .polygonization import merge_polygons
from .regularization import regularize_outlines, repair_outlines, select_settled_buildings
from .scene_rules import BuildingBatch, apply_scene_rules
from .stitching import Fragment, join_fragments, unpack_fragments
from .tile_detection import detect_tile_buildings

if TYPE_CHECKING:
    from .base import TileFunction

MIN_BUILDING_AREA_M2 = 8.0


class DetectedBuildings:
    """A `BuildingSource` that keeps the instances whose mean detection score is at least `min_score`."""

    unlisted_count = 0

    def __init__(self, area: Area, min_score: float, grader: Grader) -> None:
        self.area, self.min_score, self.grader = area, min_score, grader
        self.shapes = shapely.STRtree(shapely.get_parts(area.search_region))
        self.layer = LayerDefinition(BUILDINGS_SCHEMA, area.grid.crs, "MultiPolygon")

    def create_tile_function(self, tile: Tile) -> TileFunction:
        return partial(detect_tile_buildings, self.grader, self.area.grid.pixel_m)

    def grade(self, tile_results: Iterable[tuple[Tile, TileResult]]) -> Iterator[pa.Table]:
        batches, grader, change_ratio, first_id = self._merge_tile_results(tile_results), self.grader, 1.0, 1
        with tempfile.TemporaryFile() as spool_file:
            if isinstance(grader, FusionGrader):
                batches, grader, change_ratio = apply_scene_rules(batches, grader, spool_file)
            for batch in batches:
                is_outside = ~shapely.intersects(self.area.overlap, shapely.centroid(batch.geometries))
                scores = batch.detection_scores
                predictions = grader.grade_buildings(batch.statistics, is_outside, scores, change_ratio)
                geometries = repair_outlines(self.area.grid.to_map(batch.geometries))
                building_ids = first_id + np.arange(len(geometries))
                yield create_building_table(
                    building_ids, geometries, shapely.area(geometries), predictions, scores
                )
                first_id += len(geometries)

    def _merge_tile_results(self, tile_results: Iterable[tuple[Tile, TileResult]]) -> Iterator[BuildingBatch]:
        """Yield regularised buildings. Each is deferred until its neighbours are complete."""
        grid, traced, matrix = (
            self.area.grid,
            np.empty(0, object),
            np.empty((0, STATISTICS_WIDTH), np.float32),
        )
        fragments = ((tile, unpack_fragments(result)) for tile, result in tile_results)
        for complete, frontier_y in join_fragments(fragments):
            buildings = [building for building in complete if self._is_building(building)]
            traced = np.append(
                traced, [merge_polygons(building.polygons, grid.pixel_m) for building in buildings]
            )
            matrix = np.vstack([matrix, *(building.statistics for building in buildings)])
            is_ready = select_settled_buildings(traced, frontier_y)
            if not is_ready.any():
                continue
            outlines = regularize_outlines(traced[is_ready], shapely.box(0, 0, grid.width, grid.height))
            # A tile extends past the search region by an amount that depends on the tiling.
            is_inside = self.area.is_in_aoi(outlines) & self.area.intersects_search_region(outlines)
            if is_inside.any():
                yield BuildingBatch(outlines[is_inside], ZonalStatistics(matrix[is_ready][is_inside]))
            traced, matrix = traced[~is_ready], matrix[~is_ready]

    def _is_building(self, candidate: Fragment) -> bool:
        statistics = ZonalStatistics(candidate.statistics[None])
        is_confident = statistics[Statistic.DETECTION_SCORE] >= self.min_score * statistics.pixel_count
        is_large = statistics.pixel_count >= MIN_BUILDING_AREA_M2 / self.area.grid.pixel_m**2
        return bool((is_large & (is_confident | ~statistics.is_scored)).item())
