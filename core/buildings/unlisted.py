"""Detected buildings that a supplied footprint layer lacks. They are graded, but left out of the totals."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..array_types import TileResult
from ..domain.schema import Field, Layer
from ..grading.arrow_schema import BUILDINGS_SCHEMA, create_building_table
from ..grading.grader import Grader, MeanGrader
from ..grading.zonal_statistics import Statistic, ZonalStatistics
from ..raster.grid import Area
from ..vector import vector_io
from ..vector.projection import reproject
from .polygonization import merge_polygons
from .regularization import regularize_outlines, repair_outlines
from .stitching import unpack_fragments


class UnlistedBuildings:
    """Collects the layer Layer.UNLISTED_BUILDINGS in `crs`, tile by tile."""

    def __init__(self, area: Area, grader: Grader, crs: CRS) -> None:
        self._area, self._crs = area, crs
        # The other fusion methods need statistics of the whole scene.
        self._grader = MeanGrader(
            grades=grader.grades,
            temperature=grader.temperature,
            head=grader.head,
            days=grader.days,
            ungraded=grader.ungraded,
        )
        self._tables: list[pa.Table] = []

    @property
    def building_count(self) -> int:
        return sum(map(len, self._tables))

    def add_tile(self, packed_buildings: TileResult) -> None:
        """Grade one tile's buildings, from `pack_fragments`, and keep those in the AOI."""
        area, buildings = self._area, unpack_fragments(packed_buildings)
        traced = np.array([merge_polygons(building.polygons, area.grid.pixel_m) for building in buildings])
        outlines = regularize_outlines(traced, shapely.box(0, 0, area.grid.width, area.grid.height))
        statistics = ZonalStatistics(np.array([building.statistics for building in buildings]))
        is_outside = ~shapely.intersects(area.overlap, shapely.centroid(outlines))
        geometries = area.grid.to_map(outlines)
        table = create_building_table(
            np.full(len(buildings), None),
            repair_outlines(reproject(geometries, area.grid.crs, self._crs)),
            shapely.area(geometries),
            self._grader.grade_buildings(statistics, is_outside),
            statistics.compute_mean(Statistic.DETECTION_SCORE),
        )
        self._tables.append(table.select(BUILDINGS_SCHEMA.names).filter(area.is_in_aoi(outlines)))

    def write_layer(self, path: Path) -> None:
        """Add the layer to the GeoPackage at `path`, unless it is empty."""
        if self.building_count:
            vector_io.write_arrow(
                pa.concat_tables(self._tables),
                path,
                Layer.UNLISTED_BUILDINGS,
                "GPKG",
                geometry_name=Field.GEOMETRY,
                geometry_type="MultiPolygon",
                crs=self._crs.to_wkt(),
            )
