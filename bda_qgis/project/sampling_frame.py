"""A loaded result as a grid of cells, for the omission check."""

from __future__ import annotations

import random

from qgis.core import QgsCoordinateTransform, QgsFeatureRequest, QgsGeometry, QgsProject, QgsRectangle

from ...core.errors import InputError
from ...core.sampling.building_count_estimate import Cell, get_cell_at, get_cell_bounds
from ..i18n import tr
from .loaded_result import LoadedResult


class ResultSamplingFrame:
    """The `SamplingFrame` of a loaded result. Cells are in its metric CRS."""

    def __init__(self, result: LoadedResult) -> None:
        if result.layer.subsetString():
            raise InputError(tr("Clear the layer's filter first, so that every building is counted."))
        if not result.metadata.coverage:
            raise InputError(
                tr("This result does not record its area. Assess again: reviews are carried over.")
            )
        self.result = result
        self.coverage = QgsGeometry.fromWkt(result.metadata.coverage)
        self.layer_transform = QgsCoordinateTransform(
            result.metric_crs, result.layer.crs(), QgsProject.instance()
        )

    @property
    def buildings(self) -> int:
        return self.result.layer.featureCount()

    def draw_building_cell(self, rng: random.Random) -> Cell | None:
        fid = rng.choice(list(self.result.index.buildings))
        return next(iter(self._list_centroid_cells(QgsFeatureRequest(fid))), None)

    def draw_uniform_cell(self, rng: random.Random) -> Cell:
        (point,) = self.coverage.randomPointsInPolygon(1, rng.randrange(1, 2**31))
        return get_cell_at(point.x(), point.y())

    def count(self, cell: Cell) -> int:
        return self._list_centroid_cells(QgsFeatureRequest(QgsRectangle(*get_cell_bounds(cell)))).count(cell)

    def get_area_fraction(self, cell: Cell) -> float:
        return self.coverage.clipped(QgsRectangle(*get_cell_bounds(cell))).area() / self.coverage.area()

    def get_cell_geometry(self, cell: Cell) -> QgsGeometry:
        """Return the analysed part of `cell`, in the layer's CRS."""
        square = QgsRectangle(*get_cell_bounds(cell))
        geometry = (
            self.coverage.clipped(square)
            if self.get_area_fraction(cell) > 0
            else QgsGeometry.fromRect(square)
        )
        geometry.transform(self.layer_transform)
        return geometry

    def _list_centroid_cells(self, request: QgsFeatureRequest) -> list[Cell]:
        request.setNoAttributes().setDestinationCrs(
            self.result.metric_crs, QgsProject.instance().transformContext()
        )
        centroids = [feature.geometry().centroid() for feature in self.result.layer.getFeatures(request)]
        return [
            get_cell_at(centroid.asPoint().x(), centroid.asPoint().y())
            for centroid in centroids
            if not centroid.isEmpty()
        ]
