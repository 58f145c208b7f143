"""The Export page's collapsible group of the producer's details and the map's options."""

from __future__ import annotations

from qgis.gui import QgsCollapsibleGroupBox, QgsFileWidget
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QLineEdit

from ...i18n import tr
from ...project.map_layout import MapSettings
from ...project.map_template import PAPER_SIZES
from ...settings import read_setting, write_setting
from ..widgets import create_form, make_shrinkable


class MapOptions(QgsCollapsibleGroupBox):
    """The producer, the logo and the template are remembered in the QGIS profile."""

    def __init__(self) -> None:
        super().__init__(tr("Producer and map options"))
        self.producer = QLineEdit(read_setting("producer"))
        self.producer.editingFinished.connect(lambda: write_setting("producer", self.producer.text()))
        self.credit = QLineEdit()
        self.credit.setPlaceholderText(tr("Owner and licence"))
        self.logo = _create_file_widget("logo", tr("Images (*.png *.jpg *.jpeg *.svg)"))
        self.template = _create_file_widget("map_template", tr("Layout templates (*.qpt)"))
        self.paper_size = make_shrinkable(QComboBox())
        self.paper_size.addItems(PAPER_SIZES)
        self.atlas = QCheckBox(tr("A page for each zone"))
        form = create_form(self)
        form.addRow(tr("Producer"), self.producer)
        form.addRow(tr("Imagery credit"), self.credit)
        form.addRow(tr("Logo"), self.logo)
        form.addRow(tr("Template"), self.template)
        form.addRow(tr("Paper size"), self.paper_size)
        form.addRow(self.atlas)
        self.setCollapsed(True)

    def create_settings(self, title: str, event_id: str) -> MapSettings:
        """Return the settings of a map with this `title` and `event_id`."""
        return MapSettings(
            title=title,
            event_id=event_id,
            producer=self.producer.text(),
            credit=self.credit.text(),
            logo_path=self.logo.filePath(),
            template_path=self.template.filePath(),
            paper_size=self.paper_size.currentText(),
        )


def _create_file_widget(setting_name: str, file_filter: str) -> QgsFileWidget:
    widget = QgsFileWidget()
    widget.setFilter(file_filter)
    widget.setFilePath(read_setting(setting_name))
    widget.fileChanged.connect(lambda path: write_setting(setting_name, path))
    return widget
