"""The omission check: the analyst corrects missed and false buildings in randomly sampled cells."""

from __future__ import annotations

import random
from dataclasses import replace

from qgis.core import QgsWkbTypes
from qgis.gui import QgsRubberBand
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QWidget

from ....core.errors import InputError
from ....core.sampling.building_count_estimate import MIN_CELL_COUNT, CellSearchRecord, draw_next_cell
from ...i18n import tr
from ...project.review_edits import log_search
from ...project.sampling_frame import ResultSamplingFrame
from ..widgets import PlainTextLabel, create_button, create_form, create_row
from ..workspace import Workspace

CELL_COLOUR = "#ff2fd6"  # Distinct from every grade's colour.
ZOOM_MARGIN_FACTOR = 1.3


class OmissionCheck(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.canvas = workspace.iface.mapCanvas()
        self.search: CellSearchRecord | None = None
        self.rubber_band: QgsRubberBand | None = None
        self.instructions = PlainTextLabel()
        self.next_button = create_button(tr("Done: next cell"), self.confirm_cell, primary=True)
        layout = create_form(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow(self.instructions)
        layout.addRow(create_row(self.next_button, create_button(tr("Stop"), self._stop_and_zoom_out)))
        self.hide()

    def start(self) -> None:
        """Sample the next cell and zoom to it. Raises `InputError` if all cells have been checked."""
        self.stop()
        result = self.workspace.require_result()
        frame, searches = ResultSamplingFrame(result), result.list_cell_searches()
        result.start_editing()
        self.search = draw_next_cell(frame, result.metadata.coverage, searches, random.SystemRandom())
        if not self.search:
            raise InputError(tr("Every cell has been checked, so the mapped building count is complete."))
        self.rubber_band = QgsRubberBand(self.canvas, QgsWkbTypes.GeometryType.PolygonGeometry)
        self.rubber_band.setToGeometry(frame.get_cell_geometry(self.search.cell_index), result.layer)
        self.rubber_band.setStrokeColor(QColor(CELL_COLOUR))
        self.rubber_band.setFillColor(QColor(0, 0, 0, 0))
        self.rubber_band.setWidth(3)
        extent = self.rubber_band.asGeometry().boundingBox()
        extent.scale(ZOOM_MARGIN_FACTOR)
        self.canvas.setExtent(extent)
        self.canvas.refresh()
        text = tr(
            "Cell {} (an estimate requires {}). Each building whose centroid is in the cell needs one "
            "polygon: digitise omissions, delete false detections, and split merged buildings."
        )
        self.instructions.set_message(text.format(len(searches) + 1, MIN_CELL_COUNT))
        self.show()
        self.workspace.changed.emit()

    def confirm_cell(self) -> None:
        """Log the corrected building count of the current cell, and go to the next."""
        with self.workspace.runner.catch_input_errors():
            if self.search:
                result = self.workspace.require_result()
                frame, cell = ResultSamplingFrame(result), self.search.cell_index
                log_search(
                    result, replace(self.search, seen=frame.count(cell)), frame.get_cell_geometry(cell)
                )
                self.start()

    def stop(self) -> None:
        if self.rubber_band is not None:
            self.canvas.scene().removeItem(self.rubber_band)
        self.search = self.rubber_band = None
        self.hide()
        self.workspace.changed.emit()

    def _stop_and_zoom_out(self) -> None:
        self.stop()
        self.workspace.zoom_to_result()
