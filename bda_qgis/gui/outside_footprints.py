"""Footprints outside the imagery, which the chart and the zoom leave out."""

from __future__ import annotations

from qgis.core import (
    QgsCoordinateTransform,
    QgsExpression,
    QgsFeatureRequest,
    QgsGeometry,
    QgsProject,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QObject

from ...core.domain.grades import NOT_ASSESSED, Reason
from ...core.domain.schema import Field
from ..project.loaded_result import LoadedResult


class OutsideFootprints(QObject):
    """The footprints of `result` whose `reason` is `outside_imagery`, cached until a reason changes."""

    def __init__(self, result: LoadedResult) -> None:
        super().__init__(result)
        self.result = result
        self._fids: list[int] | None = None
        layer = result.layer
        for signal in (layer.dataChanged, layer.subsetStringChanged, layer.afterRollBack):
            signal.connect(self._clear_cache)
        layer.attributeValueChanged.connect(self._on_attribute_changed)

    def count_ungraded(self) -> int:
        """Return the number of these footprints that still have no grade."""
        if self._fids is None:
            expression = QgsExpression.createFieldEqualityExpression(Field.REASON, Reason.OUTSIDE)
            request = QgsFeatureRequest().setFilterExpression(expression)
            request.setFlags(QgsFeatureRequest.Flag.NoGeometry).setNoAttributes()
            self._fids = [feature.id() for feature in self.result.layer.getFeatures(request)]
        buildings = self.result.index.buildings
        return sum(fid in buildings and buildings[fid].grade == NOT_ASSESSED.name for fid in self._fids)

    def _on_attribute_changed(self, fid: int, field_index: int) -> None:
        if field_index == self.result.layer.fields().indexOf(Field.REASON):
            self._clear_cache()

    def _clear_cache(self) -> None:
        self._fids = None


def compute_assessed_extent(result: LoadedResult) -> QgsRectangle:
    """Return the extent of the buildings, clipped to the imagery's coverage, in the layer's CRS."""
    extent, coverage = result.layer.extent(), QgsGeometry.fromWkt(result.metadata.coverage)
    if coverage.isEmpty():  # Result format 1 does not store it.
        return extent
    transform = QgsCoordinateTransform(result.metric_crs, result.layer.crs(), QgsProject.instance())
    overlap = extent.intersect(transform.transformBoundingBox(coverage.boundingBox()))
    return extent if overlap.isEmpty() else overlap
