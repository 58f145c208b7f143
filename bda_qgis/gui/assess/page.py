"""The Assess page: the imagery, the hazard, the area of interest, and an estimate of the run time."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from qgis.core import (
    QgsGeometry,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsReferencedRectangle,
)
from qgis.gui import QgsFileWidget
from qgis.PyQt.QtCore import QTimer
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QLineEdit, QVBoxLayout, QWidget

from ....core.domain.hazards import HAZARDS, find_hazard
from ....core.errors import InputError
from ....core.protocol.messages import WrittenFiles
from ....core.protocol.option_help import Help
from ....core.protocol.options import SampleOptions
from ....core.store.metadata import format_licence_notice
from ....models.metadata import SAR, SENSORS
from ...engine.location import EngineState
from ...i18n import format_duration, tr
from ...processing.algorithms.assess import get_sensor_labels
from ...processing.base import Values
from ...processing.parameter_names import Parameter
from ...settings import create_result_path, find_unused_path
from ..model_selector import ModelSelector
from ..search.dialog import SearchDialog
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
from . import area_estimate
from .engine_setup import SetupCard
from .imagery_selector import POST_KEYWORDS, PRE_KEYWORDS, ImagerySelector

ESTIMATE_DELAY_MS = 150
POST_ONLY_TIME_FACTOR = 0.6  # Run time with post-event imagery only, relative to an image pair.


class AssessPage(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.canvas = workspace.iface.mapCanvas()
        self.setup = SetupCard(workspace)
        self.pre_imagery = ImagerySelector(tr("Pre-event"), PRE_KEYWORDS, tr("None"), workspace.runner)
        self.post_imagery = ImagerySelector(
            tr("Post-event"), POST_KEYWORDS, tr("Select imagery"), workspace.runner
        )
        self.post_date = QLineEdit()
        self.post_date.setPlaceholderText(tr("YYYY-MM-DD"))
        self.post_date.setToolTip(tr(Help.POST_DATE))
        self.sensor = make_shrinkable(QComboBox())
        self.sensor.addItem(tr("Automatic"))
        for label, name in zip(get_sensor_labels(), SENSORS):
            self.sensor.addItem(label, name)
        self.sensor.setToolTip(tr(Help.SENSOR))
        self.hazard = make_shrinkable(QComboBox())
        self.hazard.addItem(tr("Select a hazard"))
        for index, hazard in enumerate(HAZARDS):
            self.hazard.addItem(tr(hazard.label), index)
        self.hazard_note = PlainTextLabel()
        self.footprints = PolygonLayerSelector(tr("Detect in the imagery"))
        self.aoi = PolygonLayerSelector(tr("Full imagery extent"), [tr("Map canvas extent")])
        self.selected_only = QCheckBox(tr("Selected features only"))
        self.model, self.licence = ModelSelector(workspace), PlainTextLabel()
        self.output_file = QgsFileWidget()
        self.output_file.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
        self.output_file.setFilter("GeoPackage (*.gpkg)")
        self.output_file.setConfirmOverwrite(False)
        self.keep_reviews = QCheckBox(tr("Carry over the edits of the open result"))
        self.keep_reviews.setChecked(True)
        self.accept_pair = QCheckBox(tr("Accept the pair (--accept-pair)"))
        self.accept_pair.setToolTip(tr(Help.ACCEPT_PAIR))
        self.estimate = PlainTextLabel()
        self.run_button = create_button(tr("Assess damage"), self.start_assessment, primary=True)
        self.update_button = create_button(
            tr("Update unassessed areas"),
            self.update_result,
            tr("Grade the open result's unassessed buildings and areas on newer imagery"),
        )
        self.monitor_button = create_button(
            tr("Monitor"),
            self.monitor_result,
            tr("Grade all of the open result's buildings again on newer imagery, and keep the history"),
        )
        self.result_buttons = create_row(self.update_button, self.monitor_button)
        self.search_dialog: SearchDialog | None = None
        self.search_button = create_button(
            tr("Find imagery…"), self.show_search_dialog, tr("Search open catalogs by event or area")
        )
        self.sample_button = create_button(
            tr("Load a sample scene"), self.load_sample, tr("A generated suburb, after a tornado")
        )

        self.body = QWidget()
        self.form = create_form(self.body)
        self.form.addRow(self.search_button)
        self.form.addRow(tr("Pre-event"), self.pre_imagery)
        self.form.addRow(tr("Post-event"), self.post_imagery)
        self.form.addRow(tr("Sensor, date"), create_row(self.sensor, self.post_date))
        self.form.addRow(tr("Hazard"), self.hazard)
        self.form.addRow(self.hazard_note)
        self.form.addRow(tr("Footprints"), self.footprints)
        self.form.addRow(tr("Area of interest"), self.aoi)
        self.form.addRow(self.selected_only)
        self.form.addRow(tr("Model"), self.model)
        self.form.addRow(tr("Output file"), self.output_file)
        self.form.addRow(self.keep_reviews)
        self.form.addRow(self.accept_pair)
        self.form.addRow(self.estimate)
        self.form.addRow(self.run_button)
        self.form.addRow(self.result_buttons)
        self.form.addRow(self.licence)
        self.form.addRow(self.sample_button)
        self.form.addRow(create_button(tr("Engine and diagnostics…"), self.setup.show_dialog))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.setup)
        layout.addWidget(self.body)

        self._run_timing = 0.0, 0.0  # The run's start time, and its area in km² times its time factor.
        self.estimate_timer = QTimer(self)
        self.estimate_timer.setSingleShot(True)
        self.estimate_timer.setInterval(ESTIMATE_DELAY_MS)
        self.estimate_timer.timeout.connect(self._update_estimate)
        selectors = self.sensor, self.hazard, self.footprints, self.aoi
        for signal in (
            workspace.changed,
            self.pre_imagery.changed,
            self.post_imagery.changed,
            self.selected_only.toggled,
            self.canvas.extentsChanged,
            self.canvas.selectionChanged,
            *(selector.currentIndexChanged for selector in selectors),
        ):
            signal.connect(self.refresh)
        self._reset_pair_override()
        self.pre_imagery.changed.connect(self._reset_pair_override)
        self.post_imagery.changed.connect(self._reset_pair_override)
        workspace.runner.message.message_changed.connect(self._offer_pair_override)

    def refresh(self) -> None:
        workspace = self.workspace
        ready = workspace.engine_state is EngineState.READY
        self.setup.setVisible(not ready)
        self.body.setVisible(ready)
        self.run_button.setEnabled(workspace.can_run)
        self.result_buttons.setEnabled(workspace.can_run)
        self.sample_button.setEnabled(workspace.can_run)
        self.sample_button.setVisible(not self.post_imagery.get_layers())
        self.result_buttons.setVisible(bool(workspace.result))
        self.keep_reviews.setVisible(bool(workspace.result))
        layers = [
            layer
            for selector in (self.footprints, self.aoi)
            if (layer := selector.currentLayer()) is not None
        ]
        show_row(self.form, self.selected_only, any(layer.selectedFeatureCount() for layer in layers))
        show_row(self.form, self.model, len(workspace.models) > 1)
        self.licence.set_message(
            tr("Model {}. {}").format(
                workspace.description.name, format_licence_notice(workspace.description.licence)
            )
        )
        hazard = self.hazard.currentData()
        is_unseen_hazard = hazard is not None and not HAZARDS[hazard].is_among(workspace.description.sources)
        warning = tr("The model was not trained on this hazard. Review some buildings, then fine-tune it.")
        if self._lacks_sar_model():
            warning = tr(
                "No SAR model is bundled. Assess to list the buildings, review about ten of each grade, "
                "then fine-tune. Or import a model on the Fine-tune page."
            )
        self.hazard_note.set_message(
            warning if is_unseen_hazard or self._lacks_sar_model() else "", "warning"
        )
        self.estimate_timer.start()

    def showEvent(self, event: object) -> None:
        self.estimate_timer.start()

    def start_assessment(self, catalog_parameters: Values | None = None) -> None:
        """Run `bda:assess` with the form's values. `catalog_parameters` replace its imagery and area."""
        with self.workspace.runner.catch_input_errors():
            inputs = catalog_parameters or {**self._get_imagery_parameters(), **self._get_area_parameters()}
            if self.hazard.currentData() is None:
                raise InputError(tr("Select the hazard: the model's reliability depends on it."))
            output_path = str(self._get_output_path())
            parameters = {
                Parameter.SENSOR: SENSORS.index(sensor) if (sensor := self.sensor.currentData()) else None,
                Parameter.HAZARD: self.hazard.currentData(),
                Parameter.FOOTPRINTS: self.footprints.get_feature_source(
                    self._uses_selection(self.footprints)
                ),
                Parameter.ACCEPT_PAIR: self.accept_pair.isChecked(),
                Parameter.OUTPUT: QgsProcessingOutputLayerDefinition(output_path, QgsProject.instance()),
                **inputs,
                Parameter.MODEL: None if self._lacks_sar_model() else str(self.workspace.model),
            }
            if self.workspace.result and self.keep_reviews.isChecked():
                parameters[Parameter.REVIEWS_FROM] = str(self.workspace.save_result().path)
            # Downloads and footprints change the time per km², so those runs do not calibrate the estimate.
            is_typical = not (catalog_parameters or parameters[Parameter.FOOTPRINTS])
            weighted_km2 = self._compute_area_km2() * self._get_time_factor() if is_typical else 0
            self._run_timing = time.monotonic(), weighted_km2
            self.workspace.runner.run_algorithm("assess", parameters, self._on_assessed)

    def update_result(self) -> None:
        """Run `bda:update` on the current result with the selected imagery."""
        self._run_on_newer_imagery("update")

    def monitor_result(self) -> None:
        """Run `bda:monitor` on the current result with the selected imagery."""
        self._run_on_newer_imagery("monitor")

    def show_search_dialog(self) -> None:
        if self.search_dialog is None:
            self.search_dialog = SearchDialog(self.workspace, self.hazard)
            self.search_dialog.assess_requested.connect(self.start_assessment)
            self.search_dialog.table.itemChanged.connect(self._reset_pair_override)
            self.search_dialog.search_button.clicked.connect(self._reset_pair_override)
        self.search_dialog.show()
        self.search_dialog.raise_()

    def load_sample(self) -> None:
        """Generate the sample scene and select its imagery."""

        def load_scene(written: WrittenFiles) -> None:
            self.pre_imagery.load_files(written.files[:1])
            self.post_imagery.load_files(written.files[1:])
            self.hazard.setCurrentIndex(self.hazard.findData(HAZARDS.index(find_hazard("tornado"))))
            self.workspace.runner.show_success("")

        directory = find_unused_path(create_result_path().with_name("sample"))
        self.workspace.runner.run_job(
            tr("Generating the sample scene"), SampleOptions(str(directory)), load_scene
        )

    def _run_on_newer_imagery(self, algorithm_name: str) -> None:
        runner = self.workspace.runner
        with runner.catch_input_errors():
            parameters = self._get_imagery_parameters()
            parameters[Parameter.INPUT] = self.workspace.save_result().layer
            runner.run_algorithm(algorithm_name, parameters, lambda _: runner.show_success(""))

    def _get_area_parameters(self) -> Values:
        if self._uses_canvas_extent():
            crs = self.canvas.mapSettings().destinationCrs()
            return {Parameter.EXTENT: QgsReferencedRectangle(self.canvas.extent(), crs)}
        return {Parameter.AOI: self.aoi.get_feature_source(self._uses_selection(self.aoi))}

    def _get_output_path(self) -> Path:
        """Return the output path, with a numeric suffix if it exists, so that no result is overwritten."""
        text = self.output_file.filePath().strip()
        path = create_result_path().parent / Path(text).expanduser() if text else create_result_path()
        return find_unused_path(
            path if path.suffix.lower() == ".gpkg" else path.with_name(f"{path.name}.gpkg")
        )

    def _get_imagery_parameters(self) -> Values:
        pre_layers, post_layers = self.pre_imagery.get_layers(), self.post_imagery.get_layers()
        if not post_layers:
            raise InputError(tr("Select the post-event imagery."))
        if duplicates := [layer.name() for layer in post_layers if layer in pre_layers]:
            raise InputError(
                tr("'{}' is selected as both pre- and post-event imagery. Deselect one.").format(
                    duplicates[0]
                )
            )
        return {
            Parameter.PRE: pre_layers,
            Parameter.POST: post_layers,
            Parameter.POST_DATE: self.post_date.text(),
            Parameter.ACCEPT_PAIR: self.accept_pair.isChecked(),
            Parameter.MODEL: str(self.workspace.model),
        }

    def _offer_pair_override(self, message: str, severity: str) -> None:
        if severity == "error" and "--accept-pair" in message:
            self.accept_pair.show()

    def _reset_pair_override(self) -> None:
        """The override applies only to the pair of images that the engine rejected."""
        self.accept_pair.setChecked(False)
        self.accept_pair.hide()

    def _lacks_sar_model(self) -> bool:
        return self.sensor.currentData() == SAR and self.workspace.description.sensor != SAR

    def _uses_canvas_extent(self) -> bool:
        return self.aoi.currentLayer() is None and self.aoi.currentIndex() > 0

    def _uses_selection(self, selector: PolygonLayerSelector) -> bool:
        layer = selector.currentLayer()
        return bool(self.selected_only.isChecked() and layer is not None and layer.selectedFeatureCount())

    def _on_assessed(self, results: Values) -> None:
        runner, result = self.workspace.runner, self.workspace.require_result()
        start_time, weighted_km2 = self._run_timing
        seconds = time.monotonic() - start_time - area_estimate.STARTUP_SECONDS
        if (
            weighted_km2
            and seconds > area_estimate.STARTUP_SECONDS
            and (diagnosis := self.workspace.diagnosis)
        ):
            # Calibrate the next time estimate.
            self.workspace.refresh_engine_state(replace(diagnosis, seconds_per_km2=seconds / weighted_km2))
        del runner.feedback.notes[-len(result.metadata.grades) - 1 :]  # The chart shows these counts.
        runner.show_success(tr("Saved as {}.").format(result.path.name))
        if not self._uses_canvas_extent():
            self.workspace.zoom_to_result()
        if self.search_dialog is not None:
            self.search_dialog.close()
        self.workspace.page_requested.emit("review")

    def _compute_area_km2(self) -> float:
        geometries = [
            area_estimate.compute_extent_union(layers)
            for layers in (self.post_imagery.get_layers(), self.pre_imagery.get_layers())
            if layers
        ]
        if self._uses_canvas_extent():
            extent = QgsGeometry.fromRect(self.canvas.extent())
            geometries.append(
                area_estimate.transform_to_wgs84(extent, self.canvas.mapSettings().destinationCrs())
            )
        if (layer := self.aoi.currentLayer()) is not None:
            geometries.append(area_estimate.compute_polygon_union(layer, self._uses_selection(self.aoi)))
        if (layer := self.footprints.currentLayer()) is not None:
            geometries.append(area_estimate.compute_extent_union([layer]))
        return area_estimate.compute_intersection_km2(*geometries)

    def _get_time_factor(self) -> float:
        return 1 if self.pre_imagery.get_layers() else POST_ONLY_TIME_FACTOR

    def _update_estimate(self) -> None:
        if not self.body.isVisible():
            return
        self.output_file.lineEdit().setPlaceholderText(str(create_result_path()))
        pre_layers, post_layers, diagnosis = (
            self.pre_imagery.get_layers(),
            self.post_imagery.get_layers(),
            self.workspace.diagnosis,
        )
        if not post_layers:
            self.estimate.set_message(
                tr("Load the imagery with the … buttons, or tick layers that are loaded.")
            )
            return
        area_km2 = self._compute_area_km2()
        if not area_km2:
            self.estimate.set_message(tr("The imagery and the area of interest do not overlap."), "warning")
            return
        text = tr("{:,.2f} km².").format(area_km2)
        if diagnosis and diagnosis.healthy:
            seconds = (
                area_estimate.STARTUP_SECONDS + area_km2 * self._get_time_factor() * diagnosis.seconds_per_km2
            )
            text = tr("{:,.2f} km²: about {} on the {}.").format(
                area_km2, format_duration(seconds), diagnosis.device
            )
        if not pre_layers and self.footprints.currentLayer() is None:
            text += " " + tr("Without pre-event imagery or footprints, razed buildings are not detected.")
        self.estimate.set_message(text)
