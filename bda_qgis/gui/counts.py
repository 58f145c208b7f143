"""The result selector, and a bar chart of the building counts by grade that updates on every edit."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QRectF, Qt
from qgis.PyQt.QtGui import QColor, QPainter
from qgis.PyQt.QtWidgets import QComboBox, QFileDialog, QVBoxLayout, QWidget

from ...core.domain.grades import GRADES, NOT_ASSESSED, get_grades_for_names
from ...core.domain.schema import Layer
from ...core.errors import InputError
from ..i18n import tr
from ..project.layer_uris import build_layer_uri
from ..project.loaded_result import LoadedResult, get_result_path
from ..project.result_layers import load_result
from ..settings import create_result_path
from .outside_footprints import OutsideFootprints
from .widgets import PlainTextLabel, create_button, create_row, make_shrinkable
from .workspace import Workspace

GAP_PX = 6


class BarChart(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.counts = dict.fromkeys((grade.name for grade in GRADES), 0)
        self.setFixedHeight(len(GRADES) * self.fontMetrics().height())

    def show_counts(self, counts: dict[str, int]) -> None:
        """Draw `counts`, the number of buildings by grade name."""
        self.counts = counts
        self.setAccessibleName(
            ", ".join(f"{tr(grade.label)} {counts[grade.name]}" for grade in get_grades_for_names(counts))
        )
        self.update()

    def paintEvent(self, event: Any) -> None:
        metrics, max_count = self.fontMetrics(), max(1, *self.counts.values())
        grades = get_grades_for_names(self.counts)
        row_height = self.height() / len(grades)
        label_width = max(metrics.horizontalAdvance(tr(grade.label)) for grade in grades) + GAP_PX
        bar_left = label_width + metrics.horizontalAdvance(f"{max_count:,}") + GAP_PX
        alignment = Qt.AlignmentFlag.AlignVCenter
        with QPainter(self) as painter:
            for index, grade in enumerate(grades):
                count, top = self.counts[grade.name], index * row_height
                painter.drawText(QRectF(0, top, label_width, row_height), alignment, tr(grade.label))
                painter.drawText(
                    QRectF(0, top, bar_left - GAP_PX, row_height),
                    alignment | Qt.AlignmentFlag.AlignRight,
                    f"{count:,}",
                )
                bar_width = max(2, (self.width() - bar_left) * count / max_count)
                painter.fillRect(QRectF(bar_left, top + 2, bar_width, row_height - 3), QColor(grade.colour))


class CountsPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.result_selector = make_shrinkable(QComboBox())
        self.result_selector.activated.connect(self._select_result)
        self.save_button = create_button(tr("Save edits"), self.save_edits, icon="/mActionSaveEdits.svg")
        self.chart = BarChart()
        self.headline = PlainTextLabel()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        open_button = create_button(tr("Open…"), self._browse, tr("Open an existing result (GeoPackage)"))
        for widget in (
            create_row(self.result_selector, open_button, self.save_button),
            self.chart,
            self.headline,
        ):
            layout.addWidget(widget)
        project = QgsProject.instance()
        project.layersAdded.connect(self._populate)
        project.layersRemoved.connect(self._populate)
        workspace.changed.connect(self.refresh)
        self._populate()

    def refresh(self) -> None:
        result = self.workspace.result
        self.result_selector.setCurrentIndex(
            self.result_selector.findData(result.layer.id()) if result else 0
        )
        self.save_button.setVisible(bool(result))
        self.chart.setVisible(bool(result))
        if not result:
            self.headline.set_message("")
            return
        self.save_button.setEnabled(result.layer.isModified())
        totals = result.compute_totals()
        if not result.index.ready:
            self.chart.show_counts(dict.fromkeys(totals.counts, 0))
            self.headline.set_message(tr("Counting…"))
            return
        outside_count = (result.findChild(OutsideFootprints) or OutsideFootprints(result)).count_ungraded()
        counts = dict(totals.counts)
        counts[NOT_ASSESSED.name] -= outside_count
        self.chart.show_counts(counts)
        text = totals.headline()
        if outside_count:
            text += " " + tr("{:,} footprints outside the imagery are not in the chart.").format(
                outside_count
            )
        if result.layer.subsetString():
            self.headline.set_message(tr("Filtered features only. {}").format(text), "warning")
        else:
            self.headline.set_message(text, None if totals.validated and not totals.warnings else "warning")

    def save_edits(self) -> None:
        with self.workspace.runner.catch_input_errors():
            self.workspace.save_result()

    def _browse(self) -> None:
        path, _ = QFileDialog.getOpenFileName(
            self, tr("Open a result"), str(create_result_path().parent), "GeoPackage (*.gpkg)"
        )
        with self.workspace.runner.catch_input_errors():
            if path:
                self.open_file(path)

    def open_file(self, path: str) -> None:
        """Load the result at `path` and make it current. Raises `InputError` if the file is not a result."""
        layer = QgsVectorLayer(build_layer_uri(path, Layer.BUILDINGS), tr("Building damage"), "ogr")
        if not (result_path := get_result_path(layer)):
            raise InputError(
                tr("{} is not a result. Select a GeoPackage written by Assess damage.").format(path)
            )
        if loaded_results := [
            result for result in LoadedResult.list_in_project() if result.path == result_path
        ]:
            self.workspace.set_result(loaded_results[0])
        else:
            load_result(result_path)

    def _populate(self, added_layers: list[Any] | None = None) -> None:
        """List the project's results, and select the one in `added_layers`, if any."""
        results = LoadedResult.list_in_project()
        self.result_selector.clear()
        for result in results:
            self.result_selector.addItem(result.path.name, result.layer.id())
        if not results:
            self.result_selector.addItem(tr("No result yet"), "")
        added_results = [
            result for result in results if any(result.layer is layer for layer in added_layers or ())
        ]
        candidates = [*added_results, self.workspace.result, *results]
        self.workspace.set_result(next(filter(None, candidates), None))
        self.refresh()

    def _select_result(self) -> None:
        self.workspace.set_result(
            LoadedResult.from_layer(QgsProject.instance().mapLayer(self.result_selector.currentData()))
        )
