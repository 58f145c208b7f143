"""The sortable table of acquisitions, with their outlines on the map canvas."""

from __future__ import annotations

import math
from collections.abc import Sequence

from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry, QgsWkbTypes
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor, QIcon, QImage, QPixmap
from qgis.PyQt.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from ....core.protocol.search_results import POST, PRE, Acquisition
from ...i18n import tr
from .thumbnails import THUMBNAIL_SIZE, ThumbnailLoader

PHASE_COLOURS = {PRE: "#0072b2", POST: "#d55e00", None: "#808080"}
HIGHLIGHT_ALPHA = 60


class AcquisitionItem(QTreeWidgetItem):
    """One row. Numeric columns sort by value, and an unknown value sorts last."""

    def __init__(self, acquisition: Acquisition) -> None:
        phase = {PRE: tr("Pre-event"), POST: tr("Post-event")}.get(acquisition.phase or "", tr("Unknown"))
        measurements = [
            (acquisition.resolution_m, "{:.2f} m"),
            (acquisition.cloud_percent, "{:.0f}%"),
            (acquisition.off_nadir_degrees, "{:.0f}°"),
            (acquisition.coverage, "{:.0%}"),
        ]
        source = ", ".join(filter(None, [acquisition.service, acquisition.platform]))
        licence = acquisition.licence or tr("Not stated")
        texts = ["" if value is None else template.format(value) for value, template in measurements]
        super().__init__([acquisition.date, phase, *texts, source, licence])
        self.acquisition = acquisition
        values = [math.inf if value is None else value for value, _ in measurements]
        self.sort_keys: list[object] = [acquisition.datetime, phase, *values, source, licence]
        self.setCheckState(0, Qt.CheckState.Unchecked)

    def __lt__(self, other: AcquisitionItem) -> bool:
        column = self.treeWidget().sortColumn()
        return bool(self.sort_keys[column] < other.sort_keys[column])


class AcquisitionTable(QTreeWidget):
    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__()
        self.canvas = canvas
        self.items_by_id: dict[str, AcquisitionItem] = {}
        self.outlines: dict[str, QgsRubberBand] = {}  # By acquisition id, while the table is visible.
        self.thumbnails = ThumbnailLoader(self)
        self.thumbnails.loaded.connect(self._set_thumbnail)
        labels = tr("Date"), tr("Phase"), tr("Resolution"), tr("Cloud"), tr("Off-nadir"), tr("Coverage")
        self.setHeaderLabels([*labels, tr("Source"), tr("Licence")])
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.setRootIsDecorated(False)
        self.setIconSize(THUMBNAIL_SIZE)
        self.setSortingEnabled(True)
        self.sortByColumn(0, Qt.SortOrder.DescendingOrder)
        self.itemSelectionChanged.connect(self._highlight_outlines)

    def show_acquisitions(self, acquisitions: Sequence[Acquisition]) -> None:
        """Replace the rows and outlines, and start downloading the thumbnails."""
        self.remove_outlines()
        self.clear()
        self.items_by_id = {acquisition.id: AcquisitionItem(acquisition) for acquisition in acquisitions}
        self.addTopLevelItems(list(self.items_by_id.values()))
        self.thumbnails.request_thumbnails(
            {
                acquisition.id: acquisition.thumbnail_url
                for acquisition in acquisitions
                if acquisition.thumbnail_url
            }
        )
        if self.isVisible():
            self._draw_outlines()

    def get_checked(self) -> list[Acquisition]:
        """Return the ticked acquisitions, newest first."""
        items = self.items_by_id.values()
        return [item.acquisition for item in items if item.checkState(0) == Qt.CheckState.Checked]

    def remove_outlines(self) -> None:
        for outline in self.outlines.values():
            self.canvas.scene().removeItem(outline)
        self.outlines = {}

    def showEvent(self, event: object) -> None:
        self._draw_outlines()

    def hideEvent(self, event: object) -> None:
        self.remove_outlines()

    def _draw_outlines(self) -> None:
        self.remove_outlines()
        for acquisition_id, item in self.items_by_id.items():
            outline = QgsRubberBand(self.canvas, QgsWkbTypes.GeometryType.PolygonGeometry)
            geometry = QgsGeometry.fromWkt(item.acquisition.outline_wkt)
            outline.setToGeometry(geometry, QgsCoordinateReferenceSystem("EPSG:4326"))
            self.outlines[acquisition_id] = outline
        self._highlight_outlines()

    def _highlight_outlines(self) -> None:
        for acquisition_id, outline in self.outlines.items():
            item = self.items_by_id[acquisition_id]
            colour = QColor(PHASE_COLOURS[item.acquisition.phase])
            outline.setStrokeColor(colour)
            colour.setAlpha(HIGHLIGHT_ALPHA if item.isSelected() else 0)
            outline.setFillColor(colour)
            outline.setWidth(4 if item.isSelected() else 2)
            outline.update()

    def _set_thumbnail(self, acquisition_id: str, image: QImage) -> None:
        self.items_by_id[acquisition_id].setIcon(0, QIcon(QPixmap.fromImage(image)))
