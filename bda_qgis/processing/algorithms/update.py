"""The algorithm `bda:update`."""

from __future__ import annotations

from dataclasses import replace

from qgis.core import QgsProcessingContext

from ....core.protocol.options import UpdateOptions
from ...i18n import tr
from ..base import JobRunner, ToolboxGroup, Values
from ..imagery import ImageryInputs, add_imagery_parameters
from ..result_algorithms import EditingAlgorithm


class UpdateResult(EditingAlgorithm):
    toolbox_group = ToolboxGroup.ASSESSMENT

    def name(self) -> str:
        return "update"

    def displayName(self) -> str:
        return tr("Update unassessed areas")

    def shortHelpString(self) -> str:
        return tr(
            "Uses newer imagery to grade the buildings that were not assessed, and to detect those in areas "
            "that the first imagery did not cover. Each gets the new date in image_date. No other grade "
            "changes.\n"
            "Give the same pre-event imagery as before. A loaded result gets one edit, which you can undo "
            "or save."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_result_parameter()
        add_imagery_parameters(self)
        self.add_edit_outputs()

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        self.imagery = ImageryInputs(self, parameters, context)
        self.options = UpdateOptions(**self.read_edit_options(parameters, context), **self.imagery.options)

    def execute(self, runner: JobRunner) -> Values:
        cloud_mask = self.imagery.cloud_mask.prepare_source(runner)
        return self.run_edit_job(runner, replace(self.options, cloud_mask=cloud_mask))
