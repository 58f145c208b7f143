"""Stages 3 and 4: the source of buildings, and the tiles that cover it."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..buildings.base import BuildingSource
from ..buildings.detected import DetectedBuildings
from ..buildings.supplied import SuppliedBuildings
from ..raster.coverage import CoverageCollector
from ..raster.tiling import HALO_PX, Tile, plan_tiles
from .inputs import Inputs
from .method import Method
from .preprocessing import PreparedScene
from .provenance import describe_run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TilePlan:
    """Everything that tile processing and grading depend on."""

    inputs: Inputs
    method: Method
    scene: PreparedScene
    buildings: BuildingSource
    tiles: Sequence[Tile]
    coverage: CoverageCollector
    metadata: Mapping[str, object]  # The part of the result's metadata that is known before inference.


def create_building_source(inputs: Inputs, method: Method, scene: PreparedScene) -> BuildingSource:
    """Return the supplied footprints if there are any, or else the detector."""
    if inputs.footprints:
        return SuppliedBuildings(inputs.footprints, inputs.area, scene.grader, scene.imagery.footprint_offset)
    return DetectedBuildings(inputs.area, method.processor.segmenter.min_score, scene.grader)


def create_tile_plan(
    inputs: Inputs, method: Method, scene: PreparedScene, buildings: BuildingSource, core_px: int
) -> TilePlan:
    """Cover `buildings` with tiles whose cores are `core_px` wide, and the remaining area with scan tiles."""
    halo_px = HALO_PX if inputs.footprints else method.processor.segmenter.halo_px
    coverage = CoverageCollector(inputs.area)
    tiles = coverage.add_scan_tiles(list(plan_tiles(inputs.area.grid, buildings.shapes, core_px, halo_px)))
    metadata = describe_run(inputs, method, scene.imagery, core_px, halo_px)
    logger.debug("Planned %d tiles with %d px cores and %d px halos", len(tiles), core_px, halo_px)
    return TilePlan(inputs, method, scene, buildings, tiles, coverage, metadata)
