"""The dock's inputs that describe one event. They are saved in the QGIS project, and reset with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

from qgis.core import QgsProject
from qgis.PyQt.QtCore import QObject
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QLineEdit

from ...core.domain.hazards import HAZARDS
from ...models.metadata import SENSORS
from ..project import model_library
from .assess.imagery_selector import ImagerySelector, list_imagery_layers
from .assess.page import AssessPage
from .export.page import ExportPage
from .widgets import PolygonLayerSelector
from .workspace import Workspace

PROJECT_SCOPE = "building_damage"
CANVAS_EXTENT = "canvas_extent"
NO_LAYERS = "none"


@dataclass(frozen=True)
class Binding:
    """Access to one input as text. The empty string stands for its default."""

    get_value: Callable[[], str]
    set_value: Callable[[str], object]
    user_signal: Any  # Emitted when the user, not the plugin, changes the input.


class ProjectInputs(QObject):
    def __init__(self, workspace: Workspace, assess: AssessPage, export: ExportPage) -> None:
        super().__init__(workspace)
        # The keys are stored in project files. `zones` must be restored before `zone_field`.
        self.bindings = {
            "pre_layers": _bind_imagery(assess.pre_imagery),
            "post_layers": _bind_imagery(assess.post_imagery),
            "post_date": _bind_text(assess.post_date),
            "sensor": _bind_choice(assess.sensor, ["", *SENSORS]),
            "hazard": _bind_choice(assess.hazard, ["", *(hazard.name for hazard in HAZARDS)]),
            "footprints": _bind_polygons(assess.footprints),
            "area": _bind_polygons(assess.aoi),
            "selected_only": _bind_checkbox(assess.selected_only, False),
            "carry_over_edits": _bind_checkbox(assess.keep_reviews, True),
            "output": Binding(
                assess.output_file.filePath,
                assess.output_file.setFilePath,
                assess.output_file.lineEdit().textEdited,
            ),
            "model": Binding(
                lambda: (
                    workspace.model.name
                    if workspace.model.parent == model_library.get_model_directory()
                    else ""
                ),
                lambda name: workspace.set_model(model_library.get_model_directory() / name),
                assess.model.activated,
            ),
            "title": _bind_text(export.title),
            "event_id": _bind_text(export.event_id),
            "credit": _bind_text(export.map_options.credit),
            "zones": _bind_polygons(export.zones),
            "zone_field": Binding(
                export.zone_field.currentField, export.zone_field.setField, export.zone_field.activated
            ),
            "hexagon_m": Binding(
                lambda: str(export.hexagons.value() or ""),
                lambda text: export.hexagons.setValue(int(text) if text.isdecimal() else 0),
                export.hexagons.editingFinished,
            ),
        }
        for binding in self.bindings.values():
            binding.user_signal.connect(self._mark_project_dirty)
        for signal, slot in self._get_project_connections():
            signal.connect(slot)
        self._read_entries()

    def disconnect_project(self) -> None:
        for signal, slot in self._get_project_connections():
            signal.disconnect(slot)

    def _get_project_connections(self) -> list[tuple[Any, Callable[[], None]]]:
        project = QgsProject.instance()
        return [
            (project.cleared, self._read_entries),
            (project.readProject, self._read_entries),
            (project.writeProject, self._write_entries),
        ]

    def _mark_project_dirty(self) -> None:
        QgsProject.instance().setDirty(True)

    def _read_entries(self) -> None:
        for key, binding in self.bindings.items():
            binding.set_value(QgsProject.instance().readEntry(PROJECT_SCOPE, key)[0])

    def _write_entries(self) -> None:
        for key, binding in self.bindings.items():
            if value := binding.get_value():
                QgsProject.instance().writeEntry(PROJECT_SCOPE, key, value)
            else:
                QgsProject.instance().removeEntry(PROJECT_SCOPE, key)


def _bind_text(widget: QLineEdit) -> Binding:
    return Binding(widget.text, widget.setText, widget.textEdited)


def _bind_checkbox(widget: QCheckBox, default: bool) -> Binding:
    return Binding(
        lambda: "" if widget.isChecked() == default else str(widget.isChecked()),
        lambda text: widget.setChecked(text == "True" if text else default),
        widget.clicked,
    )


def _bind_choice(widget: QComboBox, names: list[str]) -> Binding:
    return Binding(
        lambda: names[widget.currentIndex()],
        lambda name: widget.setCurrentIndex(names.index(name) if name in names else 0),
        widget.activated,
    )


def _bind_polygons(widget: PolygonLayerSelector) -> Binding:
    def get_value() -> str:
        if (layer := widget.currentLayer()) is not None:
            return layer.id()
        return CANVAS_EXTENT if widget.currentIndex() > 0 else ""

    def set_value(value: str) -> None:
        if (layer := QgsProject.instance().mapLayer(value)) is not None:
            widget.setLayer(layer)
        else:
            extra_items = widget.additionalItems() if value == CANVAS_EXTENT else []
            widget.setCurrentIndex(widget.findText(extra_items[0]) if extra_items else 0)

    return Binding(get_value, set_value, widget.activated)


def _bind_imagery(widget: ImagerySelector) -> Binding:
    def get_value() -> str:
        if widget.auto_select:
            return ""
        return "\n".join(layer.id() for layer in widget.get_layers()) or NO_LAYERS

    def set_value(value: str) -> None:
        if value:
            widget.set_layers([layer for layer in list_imagery_layers() if layer.id() in value.splitlines()])

    return Binding(get_value, set_value, widget.combo_box.checkedItemsChanged)
