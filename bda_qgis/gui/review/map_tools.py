"""Review tools on the map canvas: grade or delete a selection, digitise a missed building, and swipe."""

from __future__ import annotations

from functools import partial
from typing import Any

from qgis.core import QgsFeature, QgsGeometry
from qgis.gui import QgsMapToolCapture, QgsMapToolDigitizeFeature
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QCursor
from qgis.PyQt.QtWidgets import QCheckBox, QMenu, QSlider, QWidget

from ....core.domain.grades import Grade
from ....core.sampling.review_queues import Queue, QueueItem
from ...i18n import tr
from ...project.review_edits import delete_buildings, draw_building, grade_buildings
from ..widgets import create_button, create_form, create_row, create_swatch
from ..workspace import Workspace
from .swipe import Swipe


class MapTools(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.canvas = workspace.iface.mapCanvas()
        self.swipe: Swipe | None = None
        self.tool: Any = None
        self.digitised_geometry = QgsGeometry()
        self.grade_button = create_button("", lambda: None)
        self.grade_button.setMenu(QMenu(self))
        self.digitised_grade_menu = QMenu(self)
        self.swipe_checkbox = QCheckBox(tr("Swipe"))
        self.swipe_checkbox.setToolTip(tr("Compare the pre- and post-event imagery on the map"))
        self.swipe_checkbox.toggled.connect(self._toggle_swipe)
        self.swipe_slider = QSlider(Qt.Orientation.Horizontal)
        self.swipe_slider.setRange(0, 100)
        self.swipe_slider.setValue(50)
        self.swipe_slider.valueChanged.connect(self._move_swipe)
        select_button = create_button(
            tr("Select"),
            self.activate_select_tool,
            tr("Click or drag on the map"),
            "/mActionSelectRectangle.svg",
        )
        digitise_button = create_button(
            tr("Digitise"),
            self.activate_digitise_tool,
            tr("Digitise a missed building"),
            "/mActionCapturePolygon.svg",
        )
        layout = create_form(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow(create_row(select_button, self.grade_button, digitise_button))
        layout.addRow(create_row(self.swipe_checkbox, self.swipe_slider))
        workspace.changed.connect(self.refresh)
        workspace.result_changed.connect(self._populate_menus)

    def refresh(self) -> None:
        count = self.workspace.result.layer.selectedFeatureCount() if self.workspace.result else 0
        self.grade_button.setText(tr("Grade {:,}").format(count) if count else tr("Grade"))
        self.grade_button.setEnabled(bool(count))

    def deactivate(self) -> None:
        """Turn off the swipe and the digitising tool."""
        self.swipe_checkbox.setChecked(False)
        if self.tool is not None:
            self.canvas.unsetMapTool(self.tool)
            self.tool.deleteLater()
            self.tool = None

    def activate_select_tool(self) -> None:
        self.workspace.iface.setActiveLayer(self.workspace.require_result().layer)
        self.workspace.iface.actionSelect().trigger()

    def grade_selection(self, grade: Grade) -> None:
        with self.workspace.runner.catch_input_errors():
            result = self.workspace.require_result()
            grade_buildings(result, list(map(QueueItem, result.layer.selectedFeatureIds())), grade, Queue.MAP)
            result.layer.removeSelection()  # The selection colour hides the grade's colour.

    def delete_selection(self) -> None:
        with self.workspace.runner.catch_input_errors():
            result = self.workspace.require_result()
            delete_buildings(result, list(map(QueueItem, result.layer.selectedFeatureIds())), Queue.MAP)

    def activate_digitise_tool(self) -> None:
        with self.workspace.runner.catch_input_errors():
            result, iface = self.workspace.require_result(), self.workspace.iface
            result.start_editing()
            iface.setActiveLayer(result.layer)
            if self.tool is None:
                mode = QgsMapToolCapture.CaptureMode.CapturePolygon
                self.tool = QgsMapToolDigitizeFeature(self.canvas, iface.cadDockWidget(), mode)
                self.tool.setLayer(result.layer)
                self.tool.digitizingCompleted.connect(self._prompt_grade)
            self.canvas.setMapTool(self.tool)
            self.workspace.runner.message.set_message(
                tr("Click the building's corners, then right-click and select its grade.")
            )

    def _populate_menus(self) -> None:
        selection_menu = self.grade_button.menu()
        for menu, callback in (
            (selection_menu, self.grade_selection),
            (self.digitised_grade_menu, self._add_digitised_building),
        ):
            menu.clear()
            for grade in self.workspace.grades:
                menu.addAction(create_swatch(grade), tr(grade.label), partial(callback, grade))
        selection_menu.addSeparator()
        selection_menu.addAction(tr("Not a building: delete"), self.delete_selection)

    def _prompt_grade(self, feature: QgsFeature) -> None:
        self.digitised_geometry = feature.geometry()
        self.digitised_grade_menu.popup(QCursor.pos())

    def _add_digitised_building(self, grade: Grade) -> None:
        with self.workspace.runner.catch_input_errors():
            draw_building(self.workspace.require_result(), self.digitised_geometry, grade)

    def _toggle_swipe(self, enabled: bool) -> None:
        if self.swipe:
            self.swipe.close()
            self.swipe = None
        if enabled:
            with self.workspace.runner.catch_input_errors():
                self.swipe = Swipe(self.canvas, self.workspace.require_result())
                self.swipe.set_position(self.swipe_slider.value() / 100)
            self.swipe_checkbox.setChecked(self.swipe is not None)

    def _move_swipe(self, percent: int) -> None:
        self.swipe_checkbox.setChecked(True)
        if self.swipe:
            self.swipe.set_position(percent / 100)
