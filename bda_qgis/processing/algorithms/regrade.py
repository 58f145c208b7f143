"""The algorithm `bda:regrade`."""

from __future__ import annotations

from qgis.core import QgsProcessingContext, QgsProcessingParameterFile

from ....core.protocol.option_help import Help
from ....core.protocol.options import RegradeOptions
from ...i18n import tr
from ..base import JobRunner, ToolboxGroup, Values
from ..parameter_names import Parameter
from ..result_algorithms import EditingAlgorithm


class RegradeResult(EditingAlgorithm):
    toolbox_group = ToolboxGroup.MODELS

    def name(self) -> str:
        return "regrade"

    def displayName(self) -> str:
        return tr("Regrade")

    def shortHelpString(self) -> str:
        return tr(
            "Grades a result again with a model from quick fine-tuning, in seconds and without the imagery. "
            "Reviewed grades are never changed.\nA loaded result gets one edit, which you can undo or save."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_result_parameter()
        model = QgsProcessingParameterFile(
            Parameter.MODEL, tr("Model"), extension="safetensors", optional=True
        )
        self.add_parameter(model, Help.REGRADING_MODEL)
        self.add_edit_outputs()

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        self.options = RegradeOptions(
            **self.read_edit_options(parameters, context),
            model=self.read_string(parameters, Parameter.MODEL, context),
        )

    def execute(self, runner: JobRunner) -> Values:
        return self.run_edit_job(runner, self.options)
