"""Buildings supplied by the user. Each gets one row, with its supplied geometry and attributes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import shapely

from ..array_types import Array, TileResult
from ..domain.grades import Reason
from ..domain.offsets import Offset
from ..domain.schema import Field, Layer
from ..errors import InputError
from ..grading.arrow_schema import (
    BUILDINGS_SCHEMA,
    EMBEDDING_FIELD,
    LayerDefinition,
    create_building_table,
    rename_clashing_fields,
)
from ..grading.fusion_rules import compute_change_ratio
from ..grading.grader import Grader
from ..grading.zonal_statistics import STATISTICS_WIDTH, ZonalStatistics
from ..protocol.messages import MessageCallback, Note
from ..raster.grid import Area
from ..raster.mosaic import apply_offset
from ..raster.tiling import Tile, window_to_polygon
from ..vector import vector_io
from ..vector.footprint_groups import DUPLICATE, MULTIPART, PART, FootprintGroups, group_footprints
from ..vector.geometry import make_valid_polygons, unify_geometry_type
from ..vector.projection import reproject
from ..vector.reader import VectorLayer
from .disk_accumulator import DiskAccumulator
from .tile_footprints import measure_tile_footprints
from .unlisted import UnlistedBuildings

if TYPE_CHECKING:
    from .base import TileFunction

BATCH_ROW_COUNT = 20_000


@dataclass(frozen=True)
class IndexedFootprints:
    """A footprint layer, grouped into buildings and indexed on a grid."""

    layer: VectorLayer
    groups: FootprintGroups
    tree: shapely.STRtree  # Of all buildings, inside the AOI or not, in grid pixels.


def index_footprints(layer: VectorLayer, area: Area) -> IndexedFootprints:
    """Index `layer` on the grid of `area`. Raises InputError if no footprint intersects the imagery."""
    groups = group_footprints(layer, area.grid.crs)
    tree = shapely.STRtree(area.grid.to_pixels(groups.shapes))
    if not len(tree.query(area.overlap, "intersects")):
        raise InputError(
            f"No footprint in --footprints {layer.source} intersects the imagery. Check that the layer "
            f"covers the same area, and that its CRS is {layer.crs.name}."
        )
    return IndexedFootprints(layer, groups, tree)


class SuppliedBuildings:
    """A `BuildingSource` that samples each building at `offset` from its footprint.

    The output geometries stay as supplied.
    """

    def __init__(
        self, footprints: IndexedFootprints, area: Area, grader: Grader, offset: Offset | None = None
    ) -> None:
        self.footprints, self.groups, self.footprint_tree = (
            footprints.layer,
            footprints.groups,
            footprints.tree,
        )
        self.area, self.grader = area, grader
        self.unlisted = UnlistedBuildings(area, grader, footprints.layer.crs)
        self.indices_in_aoi = np.flatnonzero(area.is_in_aoi(footprints.tree.geometries))
        if offset:
            moved = apply_offset(area.grid.to_map(footprints.tree.geometries), offset)
            self.footprint_tree = shapely.STRtree(area.grid.to_pixels(moved))
        self.geometries, geometry_type = unify_geometry_type(self.groups.geometries)
        schema = pa.schema([*BUILDINGS_SCHEMA, *rename_clashing_fields(self.footprints.attributes.schema)])
        self.layer = LayerDefinition(schema, self.footprints.crs, geometry_type)

    @property
    def unlisted_count(self) -> int:
        return self.unlisted.building_count

    @property
    def shapes(self) -> shapely.STRtree:
        if self.area.aoi_geometry is None:
            return self.footprint_tree
        return shapely.STRtree(self.footprint_tree.geometries[self.indices_in_aoi])

    def create_tile_function(self, tile: Tile) -> TileFunction:
        indices = np.sort(self.footprint_tree.query(window_to_polygon(tile.window)))
        # WKB gives each thread its own copy: preparing a shared geometry is not thread-safe.
        wkb = shapely.to_wkb(self.footprint_tree.geometries[indices])
        return partial(measure_tile_footprints, self.grader, self.area.grid.pixel_m, indices, wkb)

    def grade(self, tile_results: Iterable[tuple[Tile, TileResult]]) -> Iterator[pa.Table]:
        with tempfile.TemporaryFile() as file:
            accumulator, scene_sums = DiskAccumulator(file, STATISTICS_WIDTH), np.zeros(STATISTICS_WIDTH)
            for _, (indices, sums, *unlisted) in tile_results:
                if unlisted:
                    self.unlisted.add_tile(unlisted)
                accumulator.add_rows(indices, sums)
                scene_sums += sums.sum(0)
            change_ratio = compute_change_ratio(scene_sums)
            for start in range(0, len(self.indices_in_aoi), BATCH_ROW_COUNT):
                indices = self.indices_in_aoi[start : start + BATCH_ROW_COUNT]
                yield self._grade_batch(
                    indices, ZonalStatistics(accumulator.read_rows(indices)), change_ratio
                )

    def write_source_rows(self, path: Path, emit_message: MessageCallback) -> None:
        """Add to the result at `path` a layer of the supplied rows that are not exactly one building."""
        footprints, grid = self.footprints, self.area.grid
        rows = np.flatnonzero(self.groups.relations.astype(bool))
        if len(rows) and self.area.aoi_geometry is not None:
            polygons = make_valid_polygons(reproject(footprints.geometries[rows], footprints.crs, grid.crs))
            rows = rows[shapely.intersects(self.area.aoi_geometry, grid.to_pixels(polygons))]
        if not len(rows):
            return
        geometries, geometry_type = unify_geometry_type(footprints.geometries[rows])
        relations = self.groups.relations[rows].tolist()
        columns = {
            Field.GEOMETRY: shapely.to_wkb(geometries, flavor="iso"),
            "source_row": rows + 1,
            "relation": relations,
        }
        fields = rename_clashing_fields(footprints.attributes.schema, columns)
        columns |= {
            field.name: column.take(rows) for field, column in zip(fields, footprints.attributes.columns)
        }
        vector_io.write_arrow(
            pa.table(columns),
            path,
            Layer.SOURCE_FOOTPRINTS,
            "GPKG",
            geometry_name=Field.GEOMETRY,
            geometry_type=geometry_type,
            crs=footprints.crs.to_wkt(),
        )
        emit_message(
            Note(
                f"Each building counts once: {relations.count(DUPLICATE):,} footprints are duplicates, "
                f"{relations.count(PART):,} are parts of a building, and {relations.count(MULTIPART):,} "
                f"contain several buildings. The layer {Layer.SOURCE_FOOTPRINTS} keeps them as supplied."
            )
        )

    def _grade_batch(self, indices: Array, statistics: ZonalStatistics, change_ratio: float) -> pa.Table:
        pixel_geometries = self.footprint_tree.geometries[indices]
        areas_px = shapely.area(pixel_geometries)
        # Pixels outside the grid or in a no-data tile were not counted, but belong to the building.
        statistics.pixel_count[:] = np.maximum(statistics.pixel_count, np.floor(areas_px))
        is_outside = ~shapely.intersects(self.area.overlap, shapely.centroid(pixel_geometries))
        predictions = self.grader.grade_buildings(statistics, is_outside, None, change_ratio)
        predictions.reason[areas_px == 0] = Reason.NO_GEOMETRY
        areas_m2 = areas_px * self.area.grid.pixel_m**2
        *result_columns, embeddings = create_building_table(
            self.groups.building_ids[indices], self.geometries[indices], areas_m2, predictions
        ).columns
        source_rows = self.groups.row_indices[indices]
        attributes = [column.take(source_rows) for column in self.footprints.attributes.columns]
        return pa.table(
            [*result_columns, *attributes, embeddings], schema=self.layer.schema.append(EMBEDDING_FIELD)
        )
