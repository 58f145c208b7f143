"""The Export page: counts by zone, exports, the report and the print layout."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProcessingOutputLayerDefinition, QgsProject
from qgis.gui import QgsFieldComboBox
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QComboBox, QFileDialog, QLineEdit, QSpinBox, QWidget

from ....core.protocol.options import EXPORT_FORMATS, SCHEMAS, TABLE_FORMATS
from ...i18n import tr
from ...processing.algorithms.export import get_schema_labels
from ...processing.base import Values
from ...processing.parameter_names import Parameter
from ...project.layer_uris import get_layer_path
from ...settings import find_unused_path
from ..widgets import (
    PlainTextLabel,
    PolygonLayerSelector,
    create_button,
    create_form,
    create_row,
    make_shrinkable,
    show_row,
)
from ..workspace import Workspace
from .exposure_options import ExposureOptions
from .map_options import MapOptions
from .print_layout import create_layout, update_layouts

REPORT_SUFFIX, MAP_SUFFIX, PACKAGE_SUFFIX = ".html", ".pdf", ".zip"
PRODUCT_NAMES = {REPORT_SUFFIX: "report", MAP_SUFFIX: "map", PACKAGE_SUFFIX: "copernicus"}
COUNTED_PROPERTY = "building_damage/counted"


class ExportPage(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.zones = PolygonLayerSelector(tr("Hexagons"))
        self.zone_field = make_shrinkable(QgsFieldComboBox())
        self.zone_field.setAllowEmptyFieldName(True)
        self.zone_field.setToolTip(tr("If empty, the name field is detected automatically"))
        self.hexagons = QSpinBox()
        self.hexagons.setRange(0, 100_000)
        self.hexagons.setSingleStep(50)
        self.hexagons.setSuffix(tr(" m across"))
        self.hexagons.setSpecialValueText(tr("Automatic"))
        self.title = QLineEdit()
        self.title.setPlaceholderText(tr("Building damage assessment"))
        self.event_id = QLineEdit()
        self.event_id.setPlaceholderText(tr("Activation or GLIDE number"))
        self.exposure = ExposureOptions()
        self.map_options = MapOptions()
        self.format = make_shrinkable(QComboBox())
        for suffix, label in EXPORT_FORMATS.items():
            if suffix != REPORT_SUFFIX:
                self.format.addItem(tr(label), suffix)
        self.schema = make_shrinkable(QComboBox())
        self.schema.addItems(get_schema_labels())
        self.count_button = create_button(tr("Count by zone"), self.summarize)
        self.report_button = create_button(
            tr("Report…"),
            lambda: self._prompt_export(REPORT_SUFFIX),
            tr("A self-contained HTML file"),
            primary=True,
        )
        self.map_button = create_button(
            tr("Map…"), lambda: self._prompt_export(MAP_SUFFIX), tr("A PDF map, with the selected zones")
        )
        self.layout_button = create_button(
            tr("Print layout"), self.open_print_layout, tr("Edit the map in the layout designer")
        )
        self.export_button = create_button(
            tr("Export…"), lambda: self._prompt_export(self.format.currentData())
        )
        self.licence = PlainTextLabel()
        self.form = create_form(self)
        self.form.addRow(tr("Zones"), self.zones)
        self.form.addRow(tr("Name field"), self.zone_field)
        self.form.addRow(tr("Hexagon size"), self.hexagons)
        self.form.addRow(self.exposure)
        self.form.addRow(self.count_button)
        self.form.addRow(tr("Title"), self.title)
        self.form.addRow(tr("Event ID"), self.event_id)
        self.form.addRow(self.map_options)
        self.form.addRow(create_row(self.report_button, self.map_button))
        self.form.addRow(self.layout_button)
        self.form.addRow(tr("Format"), self.format)
        self.form.addRow(tr("Schema"), self.schema)
        self.form.addRow(self.export_button)
        self.form.addRow(self.licence)
        self.zones.layerChanged.connect(self.zone_field.setLayer)
        for signal in (workspace.changed, self.zones.layerChanged, self.format.currentIndexChanged):
            signal.connect(self.refresh)

    def refresh(self) -> None:
        result, has_zones = self.workspace.result, self.zones.currentLayer() is not None
        show_row(self.form, self.zone_field, has_zones)
        show_row(self.form, self.hexagons, not has_zones)
        self.schema.setEnabled(self.format.currentData() in TABLE_FORMATS)
        for widget in (self.count_button, self.report_button, self.map_button, self.export_button):
            widget.setEnabled(bool(result) and self.workspace.can_run)
        self.layout_button.setEnabled(bool(result and result.index.ready))
        self.licence.set_message(
            result.metadata.format_model_notice() if result else tr("Assess damage first, or open a result.")
        )
        if result and result.index.ready:
            update_layouts(result)
            self._mark_stale_zones()

    def summarize(self) -> None:
        runner = self.workspace.runner
        with runner.catch_input_errors():
            result = self.workspace.require_result()
            output_path = find_unused_path(result.path.with_name(f"{result.path.stem}-zones.gpkg"))
            source_state = [result.layer.id(), result.index.digest]

            def tag_zone_layer(results: Values) -> None:
                for layer in QgsProject.instance().mapLayers().values():
                    if get_layer_path(layer) == output_path.resolve():
                        layer.setCustomProperty(COUNTED_PROPERTY, source_state)
                runner.show_success(
                    tr("Saved as {}. Its attribute table has the counts.").format(output_path.name)
                )

            output = QgsProcessingOutputLayerDefinition(str(output_path), QgsProject.instance())
            runner.run_algorithm(
                "summarize",
                {
                    Parameter.INPUT: result.layer,
                    **self._get_zone_parameters(),
                    **self.exposure.get_parameters(),
                    Parameter.OUTPUT: output,
                },
                tag_zone_layer,
            )

    def export(self, output_path: Path) -> None:
        runner, suffix = self.workspace.runner, output_path.suffix.lower()

        def show_saved(results: Values) -> None:
            runner.show_success(tr("Saved as {}.").format(output_path.name))
            if suffix in (REPORT_SUFFIX, MAP_SUFFIX):
                QDesktopServices.openUrl(QUrl.fromLocalFile(str(output_path)))

        with runner.catch_input_errors():
            parameters = {
                Parameter.INPUT: self.workspace.require_result().layer,
                Parameter.TITLE: self.title.text(),
                Parameter.EVENT_ID: self.event_id.text(),
                Parameter.PRODUCER: self.map_options.producer.text(),
                Parameter.OUTPUT: str(output_path),
            }
            if suffix == MAP_SUFFIX:
                runner.run_algorithm("exportmap", parameters | self._get_map_parameters(), show_saved)
            else:
                runner.run_algorithm("export", parameters | self._get_export_parameters(suffix), show_saved)

    def open_print_layout(self) -> None:
        with self.workspace.runner.catch_input_errors():
            self.workspace.iface.openLayoutDesigner(
                create_layout(
                    self.workspace.require_result(),
                    self.map_options.create_settings(self.title.text(), self.event_id.text()),
                )
            )
            self.workspace.runner.message.set_message(
                tr("In the layout's window, choose Layout > Export as PDF.")
            )

    def _get_export_parameters(self, suffix: str) -> Values:
        schema = SCHEMAS[self.schema.currentIndex()] if suffix in TABLE_FORMATS else SCHEMAS[0]
        schema = "copernicus" if suffix == PACKAGE_SUFFIX else schema
        parameters: Values = {Parameter.SCHEMA: SCHEMAS.index(schema)}
        has_added_fields = suffix in TABLE_FORMATS and schema != "copernicus"
        if has_added_fields or suffix in (REPORT_SUFFIX, PACKAGE_SUFFIX, ".xlsx", ".gpkg"):
            parameters |= self.exposure.get_parameters()
            if self.zones.currentLayer() is not None or suffix in (REPORT_SUFFIX, ".xlsx"):
                parameters |= self._get_zone_parameters()
        return parameters

    def _get_map_parameters(self) -> Values:
        return {
            **self._get_zone_parameters(),
            **self.exposure.get_parameters(),
            Parameter.CREDIT: self.map_options.credit.text(),
            Parameter.ATLAS: self.map_options.atlas.isChecked(),
            Parameter.PAPER_SIZE: self.map_options.paper_size.currentIndex(),
            Parameter.LOGO: self.map_options.logo.filePath() or None,
            Parameter.TEMPLATE: self.map_options.template.filePath() or None,
        }

    def _get_zone_parameters(self) -> Values:
        if (layer := self.zones.currentLayer()) is not None:
            return {Parameter.ZONES: layer, Parameter.ZONE_FIELD: self.zone_field.currentField() or None}
        return {Parameter.HEXAGONS: self.hexagons.value() or None}

    def _prompt_export(self, suffix: str) -> None:
        path = self.workspace.require_result().path
        schema_name = SCHEMAS[self.schema.currentIndex()].replace(SCHEMAS[0], "buildings")
        product_name = PRODUCT_NAMES.get(suffix, schema_name)
        dialog = QFileDialog(
            self, tr("Save as"), str(find_unused_path(path.with_name(f"{path.stem}-{product_name}{suffix}")))
        )
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setNameFilter(f"{tr(EXPORT_FORMATS.get(suffix, 'PDF'))} (*{suffix})")
        dialog.setDefaultSuffix(suffix[1:])
        if dialog.exec():
            self.export(Path(dialog.selectedFiles()[0]))

    def _mark_stale_zones(self) -> None:
        """Append a suffix to the name of each zone layer whose result was edited after the count."""
        result, stale_suffix = self.workspace.require_result(), " " + tr("(out of date)")
        for layer in QgsProject.instance().mapLayers().values():
            source, digest = layer.customProperty(COUNTED_PROPERTY) or (None, None)
            if source == result.layer.id():
                name = layer.name().removesuffix(stale_suffix)
                layer.setName(name if digest == result.index.digest else name + stale_suffix)
