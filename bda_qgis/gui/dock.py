"""The dock widget: one tab for each workflow step, above the status area and the counts."""

from __future__ import annotations

from typing import Any

from qgis.gui import QgsDockWidget
from qgis.PyQt.QtWidgets import QFrame, QScrollArea, QTabWidget, QVBoxLayout, QWidget

from ..i18n import tr
from .assess.page import AssessPage
from .counts import CountsPanel
from .export.page import ExportPage
from .finetune.page import FinetunePage
from .project_inputs import ProjectInputs
from .review.page import ReviewPage
from .workspace import Workspace

PAGE_NAMES = ("assess", "review", "finetune", "export")


class Dock(QgsDockWidget):
    def __init__(self, iface: Any) -> None:
        super().__init__(tr("Building Damage Assessment"))
        self.setObjectName("BuildingDamageDock")
        self.workspace = Workspace(iface, self)
        self.assess = AssessPage(self.workspace)
        self.review = ReviewPage(self.workspace)
        self.finetune = FinetunePage(self.workspace)
        self.export = ExportPage(self.workspace)
        self.counts = CountsPanel(self.workspace)
        self.project_inputs = ProjectInputs(self.workspace, self.assess, self.export)
        self.tabs = QTabWidget()
        self.tabs.setUsesScrollButtons(False)  # Keep all four tabs visible.
        for page, title in (
            (self.assess, tr("1 Assess")),
            (self.review, tr("2 Review")),
            (self.finetune, tr("3 Fine-tune")),
            (self.export, tr("4 Export")),
        ):
            scroll_area = QScrollArea()
            scroll_area.setWidgetResizable(True)
            scroll_area.setFrameShape(QFrame.Shape.NoFrame)
            scroll_area.setWidget(page)
            self.tabs.addTab(scroll_area, title)

        body = QWidget()
        layout = QVBoxLayout(body)
        layout.setContentsMargins(4, 2, 4, 2)
        layout.setSpacing(4)
        layout.addWidget(self.tabs, 1)
        layout.addWidget(self.workspace.runner)
        layout.addWidget(self.counts)
        self.setWidget(body)
        self.tabs.tabBarClicked.connect(self._clear_message)
        self.workspace.page_requested.connect(self.show_page)
        self.workspace.queue_requested.connect(self.review.open_queue)
        self.closed.connect(self.review.deactivate)
        self.workspace.changed.emit()

    def show_page(self, name: str) -> None:
        """Activate the tab `name`, which is one of `PAGE_NAMES`."""
        self.tabs.setCurrentIndex(PAGE_NAMES.index(name))

    def shut_down(self) -> None:
        """Cancel running tasks and disconnect from the project, before the plugin is unloaded."""
        self.project_inputs.disconnect_project()
        self.workspace.runner.cancel()
        self.assess.setup.diagnostics_runner.cancel()
        self.workspace.set_result(None)
        self.finetune.dialog.deleteLater()
        if (search_dialog := self.assess.search_dialog) is not None:
            search_dialog.table.thumbnails.cancel_downloads()
            search_dialog.close()
            search_dialog.deleteLater()

    def _clear_message(self) -> None:
        if not self.workspace.runner.busy:
            self.workspace.runner.message.set_message("")
