"""The algorithm `bda:assess`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterVectorDestination,
    QgsProcessingUtils,
    QgsVectorLayer,
)

from ....core.domain.grades import GRADE_BY_NAME, get_grades_for_names
from ....core.domain.hazards import HAZARDS
from ....core.domain.schema import Layer
from ....core.errors import InputError
from ....core.protocol.option_help import Help
from ....core.protocol.options import FOOTPRINT_SOURCES, SAM3, AssessOptions
from ....core.store.totals import Totals, read_totals
from ....models.metadata import SENSORS
from ...i18n import tr
from ...project.layer_uris import build_layer_uri
from ...project.loaded_result import LoadedResult
from ...project.result_layers import arrange_result, create_buildings_layer, hide_superseded_results
from ...settings import create_result_path
from ..aoi import AoiInput, add_aoi_parameters
from ..base import POLYGON_TYPES, EngineAlgorithm, JobRunner, ToolboxGroup, Values
from ..catalog import add_catalog_parameters, read_catalog_options
from ..concurrent_edits import PreviousResult
from ..imagery import ImageryInputs, add_imagery_parameters
from ..loading import (
    check_not_loaded,
    is_temporary_output,
    load_on_completion,
    pop_load_request,
)
from ..method import add_method_parameters, get_hugging_face_variables, read_method_options
from ..parameter_names import Output, Parameter


class ResultDestination(QgsProcessingParameterVectorDestination):
    """A vector output that must be a GeoPackage."""

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg"]


def get_sensor_labels() -> list[str]:
    """Return the translated labels of `SENSORS`, in the same order."""
    return [tr("Optical"), tr("Radar (SAR)")]


def get_footprint_source_labels() -> list[str]:
    """Return the translated labels of `FOOTPRINT_SOURCES`, in the same order."""
    return [tr("Overture Maps"), tr("OpenStreetMap")]


def _show_new_result(layer: QgsVectorLayer) -> None:
    if result := LoadedResult.from_layer(layer):
        arrange_result(layer, result.path)
        hide_superseded_results(result)


class AssessDamage(EngineAlgorithm):
    toolbox_group = ToolboxGroup.ASSESSMENT

    def name(self) -> str:
        return "assess"

    def displayName(self) -> str:
        return tr("Assess damage")

    def shortHelpString(self) -> str:
        return tr(
            "Detects buildings and grades each one: no damage, minor, major or destroyed. A building that "
            "is not visible is not assessed.\n"
            "Use imagery with a pixel size of 2 m or less. With neither pre-event imagery nor footprints, "
            "completely destroyed buildings are missed.\n"
            "Instead of imagery, you can give an event, whose best acquisitions are then downloaded. XYZ, "
            "WMTS and WMS layers also work as either date. Any download requires an area of interest.\n"
            "The result is automatic and preliminary. Review it under Raster > Building Damage Assessment "
            "before you publish counts. A temporary output is saved beside the project, or in your "
            "documents, so that reviews are not lost.\n"
            "The bundled model is for non-commercial use (CC BY-NC-SA 4.0)."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        add_imagery_parameters(self, is_post_optional=True)
        add_catalog_parameters(self)
        sensor = QgsProcessingParameterEnum(
            Parameter.SENSOR, tr("Post-event sensor"), get_sensor_labels(), optional=True
        )
        self.add_parameter(sensor, Help.SENSOR)
        add_method_parameters(self)
        hazard_labels = [tr(hazard.label) for hazard in HAZARDS]
        hazard = QgsProcessingParameterEnum(Parameter.HAZARD, tr("Hazard"), hazard_labels, optional=True)
        self.add_parameter(hazard, Help.HAZARD)
        footprints = QgsProcessingParameterFeatureSource(
            Parameter.FOOTPRINTS, tr("Footprints"), POLYGON_TYPES, optional=True
        )
        self.add_parameter(footprints, Help.FOOTPRINTS)
        footprint_source = QgsProcessingParameterEnum(
            Parameter.FOOTPRINT_SOURCE,
            tr("Download footprints from"),
            get_footprint_source_labels(),
            optional=True,
        )
        self.add_parameter(footprint_source, Help.FOOTPRINT_SOURCE)
        add_aoi_parameters(self, Help.AOI, Help.EXTENT)
        reviews_from = QgsProcessingParameterFile(
            Parameter.REVIEWS_FROM, tr("Carry over reviews from"), extension="gpkg", optional=True
        )
        self.add_parameter(reviews_from, Help.REVIEWS_FROM, advanced=True)
        overwrite = QgsProcessingParameterBoolean(
            Parameter.OVERWRITE, tr("Overwrite an existing result"), False
        )
        self.add_parameter(overwrite, Help.OVERWRITE)
        self.add_parameter(
            ResultDestination(Parameter.OUTPUT, tr("Building damage"), *POLYGON_TYPES), Help.OUT
        )
        self.addOutput(QgsProcessingOutputVectorLayer(Output.SUMMARY, tr("Damage summary")))
        self.addOutput(QgsProcessingOutputString(Output.WARNINGS, tr("Warnings")))
        for grade in GRADE_BY_NAME.values():
            self.addOutput(QgsProcessingOutputNumber(grade.name.upper(), tr(grade.label)))

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        output_path = self._read_output_path(parameters, context)
        catalog_options = read_catalog_options(self, parameters, context)
        self.imagery = ImageryInputs(self, parameters, context)
        hazard_names = [hazard.name for hazard in HAZARDS]
        self.options = AssessOptions(
            **catalog_options,
            **self.imagery.options,
            **read_method_options(self, parameters, context),
            out=output_path,
            footprints=self.read_choice(parameters, Parameter.FOOTPRINT_SOURCE, context, FOOTPRINT_SOURCES),
            overwrite=self.parameterAsBoolean(parameters, Parameter.OVERWRITE, context),
            hazard=self.read_choice(parameters, Parameter.HAZARD, context, hazard_names),
            sensor=self.read_choice(parameters, Parameter.SENSOR, context, SENSORS),
            reviews_from=self.read_string(parameters, Parameter.REVIEWS_FROM, context),
        )
        if self.options.buildings == SAM3 and not self.options.sam3:
            config_id = self.read_string(parameters, Parameter.TOKEN, context)
            self.engine = self.engine.add_variables(get_hugging_face_variables(config_id))
        reviews_from = self.options.reviews_from
        self.previous_result = PreviousResult(Path(reviews_from)) if reviews_from else None
        self.footprints = self.read_source(parameters, Parameter.FOOTPRINTS, context)
        if self.footprints is not None and self.options.footprints:
            raise InputError(tr("Give FOOTPRINTS or FOOTPRINT_SOURCE, not both."))
        self.aoi = AoiInput(self, parameters, context)

    def execute(self, runner: JobRunner) -> Values:
        self.totals: Totals = runner.run_job(
            replace(
                self.options,
                footprints=self.options.footprints or runner.write_snapshot(self.footprints),
                aoi=runner.write_snapshot(self.aoi.polygons),
                cloud_mask=self.imagery.cloud_mask.prepare_source(runner),
            )
        )
        return {
            Parameter.OUTPUT: self.options.out,
            Output.WARNINGS: "\n".join(runner.report_warnings(Path(self.options.out))),
            Output.SUMMARY: build_layer_uri(self.options.out, Layer.SUMMARY),
        }

    def apply_outputs(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
        output_path, totals = Path(self.options.out), self.totals
        if self.previous_result and self.previous_result.merge_new_edits(output_path, self.engine, feedback):
            totals = read_totals(output_path)
        for grade in get_grades_for_names(totals.counts):
            feedback.pushInfo(f"{tr(grade.label)}: {totals.counts[grade.name]:,}")
        feedback.pushInfo(totals.format_counts())
        self.outputs |= {name.upper(): count for name, count in totals.counts.items()}
        if self.target_project is not None:
            load_on_completion(
                create_buildings_layer(output_path), self.target_project, context, _show_new_result
            )

    def _read_output_path(self, parameters: Values, context: QgsProcessingContext) -> str:
        path = self.parameterAsOutputLayer(parameters, Parameter.OUTPUT, context)
        self.target_project = pop_load_request(path, context)
        # QGIS deletes its temporary files on exit, so a result that may be reviewed is never one of them.
        is_opened_temporary_file = self.target_project is not None and Path(path).is_relative_to(
            QgsProcessingUtils.tempFolder()
        )
        if is_opened_temporary_file or is_temporary_output(parameters.get(Parameter.OUTPUT)):
            path = str(create_result_path())
        check_not_loaded(path, context.project())
        return path
