"""The algorithm `bda:split`."""

from __future__ import annotations

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingOutputMultipleLayers,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
)

from ....core.protocol.option_help import Help
from ....core.protocol.options import SplitOptions
from ....core.protocol.validation import LIMITS
from ...i18n import tr
from ...settings import create_result_path, find_unused_path
from ..base import JobRunner, ToolboxGroup, Values
from ..loading import is_temporary_output
from ..parameter_names import Output, Parameter
from ..result_algorithms import SavedResultAlgorithm


class SplitResult(SavedResultAlgorithm):
    toolbox_group = ToolboxGroup.REVIEW

    def name(self) -> str:
        return "split"

    def displayName(self) -> str:
        return tr("Split for colleagues")

    def shortHelpString(self) -> str:
        return tr(
            "Writes a result as several files, each with one strip of its buildings. Send each colleague a "
            "file and the imagery, and combine their work with Merge reviews."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_result_parameter()
        part_count = QgsProcessingParameterNumber(
            Parameter.PARTS, tr("Number of parts"), defaultValue=2, minValue=LIMITS["parts"].minimum
        )
        self.add_parameter(part_count, Help.PARTS)
        output = QgsProcessingParameterFolderDestination(Parameter.OUTPUT, tr("Output directory"))
        self.add_parameter(output, Help.PARTS_FOLDER)
        self.addOutput(QgsProcessingOutputMultipleLayers(Output.FILES, tr("Parts")))

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        path = self.read_result_path(parameters, context)
        output_directory = self.parameterAsFileOutput(parameters, Parameter.OUTPUT, context)
        if is_temporary_output(parameters.get(Parameter.OUTPUT)):  # QGIS would delete the reviewed parts.
            output_directory = str(find_unused_path(create_result_path().with_name(f"{path.stem}-parts")))
        self.options = SplitOptions(
            result=str(path),
            parts=self.parameterAsInt(parameters, Parameter.PARTS, context),
            folder=output_directory,
        )

    def execute(self, runner: JobRunner) -> Values:
        return {Parameter.OUTPUT: self.options.folder, Output.FILES: runner.run_job(self.options).files}
