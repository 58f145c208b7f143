"""The dialog in which the analyst finds imagery by event or area, and assesses it."""

from __future__ import annotations

import json

from qgis.core import QgsProject, QgsRasterLayer, QgsRectangle, QgsReferencedRectangle
from qgis.gui import QgsMapToolExtent
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QComboBox, QDialog, QLabel, QLineEdit

from ....core.protocol.option_help import Help
from ....core.protocol.search_results import SearchResult
from ...i18n import tr
from ...processing.base import Values
from ...processing.loading import add_to_group
from ...processing.parameter_names import Output, Parameter
from ..widgets import (
    PlainTextLabel,
    PolygonLayerSelector,
    create_button,
    create_form,
    create_row,
    make_shrinkable,
)
from ..workspace import Workspace
from .acquisition_table import AcquisitionTable
from .remote_layers import open_remote_layers


class SearchDialog(QDialog):
    """Contacts no service until List events or Search is pressed."""

    assess_requested = pyqtSignal(object)  # The parameters of `bda:assess` that replace imagery and area.

    def __init__(self, workspace: Workspace, page_hazard: QComboBox) -> None:
        """The dialog's hazard is kept equal to `page_hazard`."""
        super().__init__(workspace.iface.mainWindow())
        self.workspace, self.canvas = workspace, workspace.iface.mapCanvas()
        self.setWindowTitle(tr("Find imagery"))
        self.resize(820, 560)
        self.drawn_extent: QgsReferencedRectangle | None = None
        self._search_parameters: Values = {}  # Of the search whose acquisitions are listed.
        self.extent_tool = QgsMapToolExtent(self.canvas)
        self.extent_tool.extentChanged.connect(self._set_drawn_extent)
        self.event_name = make_shrinkable(QComboBox())
        self.event_name.setEditable(True)
        self.event_name.lineEdit().setPlaceholderText(tr("Optional: part of its name"))
        self.event_date = QLineEdit()
        self.event_date.setPlaceholderText(tr("Optional: YYYY-MM-DD"))
        self.event_date.setToolTip(tr(Help.EVENT_DATE))
        self.aoi = PolygonLayerSelector(tr("Map canvas extent"))
        self.catalogs = QLineEdit()
        self.catalogs.setPlaceholderText(
            tr("Vantor, Maxar, NOAA and OpenAerialMap; or STAC URLs, separated by spaces")
        )
        self.table = AcquisitionTable(self.canvas)
        self.hazard = make_shrinkable(QComboBox())
        self.hazard.setModel(page_hazard.model())
        self.hazard.setCurrentIndex(page_hazard.currentIndex())
        self.hazard.currentIndexChanged.connect(page_hazard.setCurrentIndex)
        page_hazard.currentIndexChanged.connect(self.hazard.setCurrentIndex)
        self.footprint_source = make_shrinkable(QComboBox())
        self.footprint_source.addItem(tr("As on the Assess page"))
        for index, label in enumerate((tr("Overture Maps"), tr("OpenStreetMap"))):
            self.footprint_source.addItem(label, index)
        self.status = PlainTextLabel()
        self.events_button = create_button(tr("List events"), self.list_events)
        self.search_button = create_button(tr("Search"), self.search_imagery, primary=True)
        self.layers_button = create_button(
            tr("Add as layers"), self.add_layers, tr("Stream the ticked acquisitions to the map")
        )
        self.assess_button = create_button(
            tr("Assess damage"),
            self.request_assessment,
            tr("Use the ticked acquisitions, or the best ones if none is ticked"),
            primary=True,
        )
        self.cancel_button = create_button(tr("Cancel"), workspace.runner.cancel)
        self._create_layout()
        workspace.changed.connect(self.refresh)
        workspace.runner.message.message_changed.connect(self.status.set_message)
        self.table.itemChanged.connect(self.refresh)
        QgsProject.instance().cleared.connect(self._clear_search)
        self.refresh()

    def _create_layout(self) -> None:
        form = create_form(self)
        draw_button = create_button(tr("Draw on the map"), self._start_drawing, tr("Drag a rectangle"))
        form.addRow(tr("Event"), create_row(self.event_name, self.events_button))
        form.addRow(tr("Event date"), self.event_date)
        form.addRow(tr("Area of interest"), create_row(self.aoi, draw_button))
        form.addRow(tr("Catalogs"), create_row(self.catalogs, self.search_button))
        form.addRow(self.table)
        form.addRow(tr("Hazard"), create_row(self.hazard, QLabel(tr("Footprints")), self.footprint_source))
        form.addRow(self.status)
        close_button = create_button(tr("Close"), self.close)
        form.addRow(create_row(self.layers_button, self.assess_button, self.cancel_button, close_button))

    def refresh(self) -> None:
        can_run = self.workspace.can_run
        self.events_button.setEnabled(can_run)
        self.search_button.setEnabled(can_run)
        self.layers_button.setEnabled(can_run and bool(self.table.get_checked()))
        self.assess_button.setEnabled(can_run and bool(self.table.items_by_id))
        self.cancel_button.setEnabled(self.workspace.runner.busy)

    def done(self, code: int) -> None:
        self.canvas.unsetMapTool(self.extent_tool)
        super().done(code)

    def list_events(self) -> None:
        """Run `bda:search` with no area, and offer the catalogs' events in the Event box."""

        def show_events(outputs: Values) -> None:
            result = _parse_search_result(outputs)
            self._show_events(result)
            self._show_summary(
                tr("{:,} events. Select one, then press Search.").format(len(result.events)), result
            )

        parameters = {Parameter.CATALOGS: self._get_catalogs()}
        self.workspace.runner.run_algorithm("search", parameters, show_events)

    def search_imagery(self) -> None:
        """Run `bda:search` on the area of interest, and list its acquisitions."""
        parameters = {
            Parameter.EVENT: self.event_name.currentText().strip(),
            Parameter.EVENT_DATE: self.event_date.text().strip(),
            Parameter.CATALOGS: self._get_catalogs(),
            **self._get_area_parameters(),
        }

        def show_acquisitions(outputs: Values) -> None:
            result = _parse_search_result(outputs)
            self._search_parameters = parameters
            self.table.show_acquisitions(result.acquisitions)
            if result.is_ambiguous:
                self._show_events(result)
                text = tr("{:,} events match. Select one, then press Search.").format(len(result.events))
            elif result.acquisitions:
                text = tr("{:,} acquisitions. Tick those to use, or none to have the best chosen.")
                text = text.format(len(result.acquisitions))
            else:
                text = tr("No acquisition covers the area of interest.")
            self._show_summary(text, result)

        self.table.show_acquisitions([])
        self.workspace.runner.run_algorithm("search", parameters, show_acquisitions)

    def add_layers(self) -> None:
        """Add the ticked acquisitions' images to the project."""
        acquisitions, runner = self.table.get_checked(), self.workspace.runner

        def add_to_project(layers: list[QgsRasterLayer]) -> None:
            for layer in reversed(layers):  # The newest is on top.
                add_to_group(QgsProject.instance().addMapLayer(layer, False), tr("Catalog imagery"))
            runner.show_success(tr("Added {:,} layers.").format(len(layers)))

        runner.run_function(
            tr("Opening the imagery"),
            lambda feedback: open_remote_layers(acquisitions, feedback),
            add_to_project,
        )

    def request_assessment(self) -> None:
        """Emit `assess_requested` for the listed search, with the ticked acquisitions."""
        acquisition_ids = [acquisition.id for acquisition in self.table.get_checked()]
        parameters = {**self._search_parameters, Parameter.ACQUISITIONS: "\n".join(acquisition_ids)}
        if not (acquisition_ids or parameters[Parameter.EVENT] or parameters[Parameter.EVENT_DATE]):
            text = tr("Tick the acquisitions to use, or enter the event or its date and search again.")
            self.status.set_message(text, "error")
            return
        if (source_index := self.footprint_source.currentData()) is not None:
            parameters |= {Parameter.FOOTPRINT_SOURCE: source_index, Parameter.FOOTPRINTS: None}
        self.assess_requested.emit(parameters)

    def _get_catalogs(self) -> str:
        return "\n".join(self.catalogs.text().split())

    def _get_area_parameters(self) -> Values:
        if (layer := self.aoi.currentLayer()) is not None:
            return {Parameter.AOI: layer}
        if self.drawn_extent is not None and self.aoi.currentIndex() > 0:
            return {Parameter.EXTENT: self.drawn_extent}
        crs = self.canvas.mapSettings().destinationCrs()
        return {Parameter.EXTENT: QgsReferencedRectangle(self.canvas.extent(), crs)}

    def _show_events(self, result: SearchResult) -> None:
        text = self.event_name.currentText()
        self.event_name.clear()
        self.event_name.addItems(list(dict.fromkeys(event.name for event in result.events)))
        self.event_name.setEditText(text)

    def _show_summary(self, text: str, result: SearchResult) -> None:
        self.workspace.runner.message.set_message(
            " ".join([text, *result.warnings]), "warning" if result.warnings else None
        )

    def _start_drawing(self) -> None:
        self.canvas.setMapTool(self.extent_tool)
        self.status.set_message(tr("Drag a rectangle on the map."))

    def _set_drawn_extent(self, extent: QgsRectangle) -> None:
        if extent.isEmpty():
            return
        self.drawn_extent = QgsReferencedRectangle(extent, self.canvas.mapSettings().destinationCrs())
        self.canvas.unsetMapTool(self.extent_tool)
        self.aoi.setAdditionalItems([tr("Drawn rectangle")])
        self.aoi.setCurrentIndex(self.aoi.findText(tr("Drawn rectangle")))
        self.status.set_message(tr("Press Search to list the imagery of the rectangle."))
        self.raise_()

    def _clear_search(self) -> None:
        self.drawn_extent, self._search_parameters = None, {}
        self.aoi.setAdditionalItems([])
        self.aoi.setCurrentIndex(0)
        self.event_name.clear()
        self.event_date.clear()
        self.table.show_acquisitions([])
        self.refresh()


def _parse_search_result(outputs: Values) -> SearchResult:
    return SearchResult.from_dict(json.loads(outputs[Output.RESULTS]))
