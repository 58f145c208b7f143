"""The controls that show and accept the detected buildings that are missing from the footprint layer."""

from __future__ import annotations

from qgis.core import QgsFillSymbol, QgsProject, QgsSingleSymbolRenderer, QgsVectorLayer
from qgis.PyQt.QtWidgets import QWidget

from ....core.errors import InputError
from ...i18n import tr
from ...project.result_layers import activate_layer, move_layer
from ...project.unlisted_buildings import COUNT_KEY, accept_unlisted_buildings, open_unlisted_layer
from ..widgets import create_button, create_form, create_heading, create_row
from ..workspace import Workspace
from .chip_view import OUTLINE_COLOUR

SOURCE_PROPERTY = "building_damage/unlisted_of"  # The id of the buildings layer that a layer belongs to.


class UnlistedPanel(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.heading = create_heading("")
        self.show_button = create_button(tr("Show"), self.show_layer, tr("Add them to the map as a layer"))
        self.selected_button = create_button(tr("Accept selected"), lambda: self.accept_buildings(True))
        self.all_button = create_button(tr("Accept all"), lambda: self.accept_buildings(False))
        layout = create_form(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow(self.heading)
        layout.addRow(create_row(self.show_button, self.selected_button, self.all_button))
        workspace.changed.connect(self.refresh)

    def refresh(self) -> None:
        result = self.workspace.result
        count = result.metadata.values.get(COUNT_KEY, 0) if result else 0
        self.heading.setText(tr("Missing from the footprints: {:,}").format(count))
        self.setVisible(bool(count))
        self.setEnabled(not self.workspace.runner.busy)

    def find_layer(self) -> QgsVectorLayer | None:
        """Return the project's layer of the current result's missing detections, if it was added."""
        buildings_id = self.workspace.require_result().layer.id()
        layers = QgsProject.instance().mapLayers().values()
        return next(
            (layer for layer in layers if layer.customProperty(SOURCE_PROPERTY) == buildings_id), None
        )

    def show_layer(self) -> None:
        """Add the missing detections to the map, below the buildings, and make them the active layer."""
        with self.workspace.runner.catch_input_errors():
            result, project = self.workspace.require_result(), QgsProject.instance()
            if (layer := self.find_layer()) is None:
                layer = open_unlisted_layer(result)
                symbol = QgsFillSymbol.createSimple(
                    {"style": "no", "outline_color": OUTLINE_COLOUR, "outline_width": "0.5"}
                )
                layer.setRenderer(QgsSingleSymbolRenderer(symbol))
                layer.setCustomProperty(SOURCE_PROPERTY, result.layer.id())
                node = project.layerTreeRoot().findLayer(result.layer.id())
                group = project.layerTreeRoot() if node is None else node.parent()
                index = 0 if node is None else group.children().index(node) + 1
                move_layer(project.addMapLayer(layer, False), group, index)
            activate_layer(layer)
            self.workspace.runner.message.set_message(
                tr("Select the real buildings with QGIS's selection tools, then press Accept selected.")
            )

    def accept_buildings(self, selected_only: bool) -> None:
        """Add all missing detections, or those that are selected on the map, to the result."""
        workspace = self.workspace
        with workspace.runner.catch_input_errors():
            result, layer, fids = workspace.require_result(), self.find_layer(), None
            if selected_only:
                if layer is None or not (fids := set(layer.selectedFeatureIds())):
                    raise InputError(tr("Press Show, then select buildings in that layer."))
                layer.removeSelection()
            count = accept_unlisted_buildings(result, fids)
            activate_layer(result.layer)
            text = tr("Added {:,} buildings, with the model's grades.").format(count)
            workspace.runner.message.set_message(text, "success")
            workspace.changed.emit()
