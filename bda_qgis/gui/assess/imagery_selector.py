"""A selector for the pre- or post-event imagery: any number of the project's rasters, or files to load."""

from __future__ import annotations

import re
from pathlib import Path

from qgis.core import QgsMapLayer, QgsProject, QgsProviderRegistry, QgsRasterLayer
from qgis.gui import QgsCheckableComboBox
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QFileDialog, QHBoxLayout, QToolButton, QWidget

from ....core.errors import InputError
from ...i18n import tr
from ...processing.loading import add_to_group
from ...project.imagery import list_project_rasters
from ...project.layer_uris import get_layer_path, get_raster_source
from ...project.web_maps import list_web_map_layers
from ..runner import Runner
from ..widgets import make_shrinkable

PRE_KEYWORDS = {"pre", "before"}
POST_KEYWORDS = {"post", "after"}


def list_imagery_layers() -> list[QgsRasterLayer]:
    """Return the project's rasters, then its web maps, which are never selected automatically."""
    return [*list_project_rasters(), *list_web_map_layers()]


class ImagerySelector(QWidget):
    changed = pyqtSignal()

    def __init__(self, layer_group: str, keywords: set[str], empty_text: str, runner: Runner) -> None:
        """By default, select the layers that have one of `keywords` in their name or directory."""
        super().__init__()
        self.layer_group, self.keywords, self.runner = layer_group, keywords, runner
        self.auto_select = True
        self.combo_box = make_shrinkable(QgsCheckableComboBox())
        self.combo_box.setDefaultText(empty_text)
        self.combo_box.checkedItemsChanged.connect(self._on_user_selection)
        browse_button = QToolButton()
        browse_button.setText("…")
        browse_button.setToolTip(tr("Load one raster, or all tiles of this acquisition"))
        browse_button.clicked.connect(self._browse)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self.combo_box)
        layout.addWidget(browse_button)
        project = QgsProject.instance()
        project.layersAdded.connect(self._populate)
        project.layersRemoved.connect(self._populate)
        project.cleared.connect(self._enable_auto_select)
        self._populate()

    def get_layers(self) -> list[QgsRasterLayer]:
        checked_ids = set(self.combo_box.checkedItemsData())
        return [layer for layer in list_imagery_layers() if layer.id() in checked_ids]

    def set_layers(self, layers: list[QgsRasterLayer]) -> None:
        """Select exactly `layers`, and turn off the automatic selection."""
        self.auto_select = False
        self._set_items({layer.id() for layer in layers})

    def load_files(self, paths: list[str]) -> None:
        """Add the rasters at `paths` to the project and select them, or raise `InputError`."""
        layers_by_source = {get_raster_source(layer): layer for layer in list_project_rasters()}
        layers = [layers_by_source.get(path) or QgsRasterLayer(path, Path(path).stem) for path in paths]
        for path, layer in zip(paths, layers):
            if not layer.isValid():
                subdatasets = QgsProviderRegistry.instance().providerMetadata("gdal").querySublayers(path)
                if len(subdatasets) > 1:
                    text = tr("{} holds several rasters: {}. Add one with Layer > Add Layer, then tick it.")
                    raise InputError(text.format(path, ", ".join(raster.name() for raster in subdatasets)))
                raise InputError(tr("{} cannot be opened as a raster.").format(path))
        for layer in layers:
            if layer.project() is None:
                add_to_group(QgsProject.instance().addMapLayer(layer, False), self.layer_group)
        self.set_layers(layers)

    def _browse(self) -> None:
        file_filter = (
            f"{tr('Imagery')} (*.tif *.tiff *.jp2 *.img *.vrt *.TIF *.TIFF *.JP2);;{tr('All files')} (*)"
        )
        paths, _ = QFileDialog.getOpenFileNames(self, self.layer_group, "", file_filter)
        with self.runner.catch_input_errors():
            if paths:
                self.load_files(paths)

    def _matches_keywords(self, layer: QgsMapLayer) -> bool:
        for name in (layer.name(), Path(get_layer_path(layer) or get_raster_source(layer)).parent.name):
            if time_keywords := set(re.split(r"[^a-z]+", name.lower())) & (PRE_KEYWORDS | POST_KEYWORDS):
                return time_keywords <= self.keywords
        return False

    def _enable_auto_select(self) -> None:
        self.auto_select = True

    def _populate(self) -> None:
        matching_ids = (layer.id() for layer in list_project_rasters() if self._matches_keywords(layer))
        self._set_items(set(matching_ids if self.auto_select else self.combo_box.checkedItemsData()))

    def _set_items(self, checked_ids: set[str]) -> None:
        self.combo_box.blockSignals(True)
        self.combo_box.clear()
        for layer in list_imagery_layers():
            state = Qt.CheckState.Checked if layer.id() in checked_ids else Qt.CheckState.Unchecked
            self.combo_box.addItemWithCheckState(layer.name(), state, layer.id())
        self.combo_box.blockSignals(False)
        self._emit_changed()

    def _on_user_selection(self) -> None:
        self.auto_select = False
        self._emit_changed()

    def _emit_changed(self) -> None:
        names = self.combo_box.checkedItems()
        self.combo_box.setEditText(
            tr("{} rasters").format(len(names))
            if len(names) > 1
            else "".join(names) or self.combo_box.defaultText()
        )
        self.changed.emit()
