"""The plugin's entry point. The dock is imported when it is first shown, to keep QGIS's start-up fast."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsApplication, QgsMapLayer, QgsProject
from qgis.PyQt.QtCore import Qt, QTimer
from qgis.PyQt.QtWidgets import QAction

from .i18n import tr
from .processing.provider import Provider
from .project.loaded_result import LoadedResult
from .settings import read_setting, write_setting


class Plugin:
    def __init__(self, iface: Any) -> None:
        self.iface = iface
        self.provider: Any = None
        self.action: Any = None
        self.dock: Any = None

    def initProcessing(self) -> None:
        """Register the Processing provider. It is the only method that `qgis_process` calls."""
        if self.provider is None:
            self.provider = Provider()
            QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()
        self.action = QAction(self.provider.icon(), tr("Building Damage Assessment"), self.iface.mainWindow())
        self.action.triggered.connect(self.show_dock)
        self.iface.addToolBarIcon(self.action)
        self.iface.rasterMenu().addAction(self.action)
        # Edits are logged with their reviewer even while the dock is closed.
        QgsProject.instance().layersAdded.connect(self.track_results)
        self.track_results(list(QgsProject.instance().mapLayers().values()))
        if read_setting("dock", "open") == "open":
            QTimer.singleShot(0, self.action.trigger)

    def track_results(self, layers: list[QgsMapLayer]) -> None:
        """Start tracking the edits of each result among `layers`."""
        for layer in layers:
            LoadedResult.from_layer(layer)

    def show_dock(self) -> None:
        """Show the dock, creating it on first use."""
        if self.dock is None:
            from .gui.dock import Dock

            self.dock = Dock(self.iface)
            self.iface.addTabifiedDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.dock, [], True)
            self.dock.closed.connect(lambda: write_setting("dock", "closed"))
        self.dock.setUserVisible(True)
        write_setting("dock", "open")

    def unload(self) -> None:
        if self.dock is not None:
            self.dock.shut_down()
            self.iface.removeDockWidget(self.dock)
            self.dock.deleteLater()
        if self.action is not None:
            QgsProject.instance().layersAdded.disconnect(self.track_results)
            LoadedResult.release_all()
            self.iface.removeToolBarIcon(self.action)
            self.action.deleteLater()
        if self.provider is not None:
            QgsApplication.processingRegistry().removeProvider(self.provider)
        self.provider = self.action = self.dock = None
