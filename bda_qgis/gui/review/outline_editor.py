"""Redrawing a building's outline on its chips."""

from __future__ import annotations

from qgis.core import QgsCoordinateTransform, QgsGeometry, QgsPointXY, QgsProject, QgsRectangle
from qgis.PyQt.QtCore import QPointF
from qgis.PyQt.QtGui import QPainterPath, QPolygonF

from ....core.domain.edits import Edit
from ....core.domain.schema import Field
from ....core.errors import InputError
from ...i18n import tr
from ...project.loaded_result import LoadedResult
from .chips import create_chip_transform

VERTEX_RADIUS = 0.006  # In chip coordinates.


class OutlineEditor:
    """The new outline of the building `fid`. Its vertices are in the metric CRS, so they survive a zoom."""

    def __init__(self, result: LoadedResult, fid: int) -> None:
        self.result, self.fid = result, fid
        self.vertices: list[QPointF] = []

    def add_vertex(self, point: QPointF, extent: QgsRectangle) -> None:
        """Append `point`, which is in the coordinates (0 to 1) of a chip that covers `extent`."""
        self.vertices.append(create_chip_transform(extent).inverted()[0].map(point))

    def remove_last_vertex(self) -> None:
        del self.vertices[-1:]

    def create_path(self, extent: QgsRectangle) -> QPainterPath:
        """Return the outline and its vertices, in the coordinates of a chip that covers `extent`."""
        points = [create_chip_transform(extent).map(vertex) for vertex in self.vertices]
        path = QPainterPath()
        path.addPolygon(QPolygonF(points))
        path.closeSubpath()
        for point in points:
            path.addEllipse(point, VERTEX_RADIUS, VERTEX_RADIUS)
        return path

    def apply_outline(self) -> None:
        """Replace the building's geometry as one undoable edit, or raise `InputError` if it is invalid."""
        geometry = QgsGeometry.fromPolygonXY([[QgsPointXY(vertex) for vertex in self.vertices]])
        if len(self.vertices) < 3 or not geometry.isGeosValid():
            raise InputError(tr("An outline needs at least three vertices, and must not cross itself."))
        result = self.result
        geometry.transform(
            QgsCoordinateTransform(result.metric_crs, result.layer.crs(), QgsProject.instance())
        )
        change = {Field.FID: self.fid, Field.GEOMETRY: bytes(geometry.asWkb()).hex()}
        result.apply_edit(Edit("", [change]), tr("Review: redraw an outline"))
