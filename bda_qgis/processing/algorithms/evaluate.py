"""The algorithm `bda:evaluate`."""

from __future__ import annotations

import json
from dataclasses import replace

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingOutputString,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
)

from ....core.errors import InputError
from ....core.protocol.option_help import Help
from ....core.protocol.options import EvaluateOptions
from ...i18n import tr
from ..base import JobRunner, ToolboxGroup, Values
from ..imagery import add_model_parameter, prepare_project_rasters
from ..labels import add_label_parameters, read_label_options
from ..parameter_names import Output, Parameter
from ..result_algorithms import SavedResultAlgorithm


class EvaluateAccuracy(SavedResultAlgorithm):
    toolbox_group = ToolboxGroup.MODELS

    def name(self) -> str:
        return "evaluate"

    def displayName(self) -> str:
        return tr("Evaluate")

    def shortHelpString(self) -> str:
        return tr(
            "Scores a result against reference polygons or points, or a model against a directory of "
            "labelled tiles.\n"
            "Reference polygons must include every building in the analysed area. Points give only "
            "per-building metrics. Reviewed buildings are scored with their reviewed grades.\n"
            "The workbook has, by event, pixel and building metrics, the xView2 score, STRATA's metrics, "
            "COCO AP and AR, count deviation, calibration and confusion matrices."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_result_parameter(optional=True)
        add_label_parameters(self, tr("Reference layer"), Help.REFERENCE)
        data = QgsProcessingParameterFile(
            Parameter.DATA, tr("Labelled tiles"), QgsProcessingParameterFile.Behavior.Folder, optional=True
        )
        self.add_parameter(data, Help.DATA, advanced=True)
        add_model_parameter(self)
        figure = QgsProcessingParameterFileDestination(
            Parameter.PICTURE, tr("Comparison figure"), "PNG (*.png)", optional=True
        )
        self.add_parameter(figure, Help.PICTURE)
        output = QgsProcessingParameterFileDestination(
            Parameter.OUTPUT, tr("Metrics"), "XLSX (*.xlsx);;JSON (*.json)"
        )
        self.add_parameter(output, Help.SCORES_OUT)
        self.addOutput(QgsProcessingOutputString(Output.SCORES, tr("Main metrics (JSON)")))

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        data_directory = self.read_string(parameters, Parameter.DATA, context)
        if bool(data_directory) == bool(parameters.get(Parameter.INPUT)):
            raise InputError(tr("Give either a result (INPUT) or a directory of labelled tiles (DATA)."))
        self.labels = self.read_source(parameters, Parameter.LABELS, context)
        has_figure = bool(parameters.get(Parameter.PICTURE))
        self.options = EvaluateOptions(
            **read_label_options(self, parameters, context),
            subject=data_directory or str(self.read_result_path(parameters, context)),
            imagery=prepare_project_rasters(self),
            model=self.read_string(parameters, Parameter.MODEL, context),
            out=self.parameterAsFileOutput(parameters, Parameter.OUTPUT, context),
            picture=self.parameterAsFileOutput(parameters, Parameter.PICTURE, context)
            if has_figure
            else None,
            overwrite=True,
        )

    def execute(self, runner: JobRunner) -> Values:
        scores = runner.run_job(replace(self.options, labels=runner.write_snapshot(self.labels))).scores
        for event, metrics in scores.items():
            text = ", ".join(f"{name} {value:,}" for name, value in metrics.items())
            runner.feedback.pushInfo(f"{event}: {text}")
        return {
            Parameter.OUTPUT: self.options.out,
            Parameter.PICTURE: self.options.picture,
            Output.SCORES: json.dumps(scores),
        }
