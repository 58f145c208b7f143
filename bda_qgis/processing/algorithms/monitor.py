"""The algorithm `bda:monitor`."""

from __future__ import annotations

from dataclasses import replace

from qgis.core import QgsProcessingContext

from ....core.protocol.options import MonitorOptions
from ...i18n import tr
from ..base import JobRunner, ToolboxGroup, Values
from ..catalog import add_catalog_parameters, read_catalog_options
from ..imagery import ImageryInputs, add_imagery_parameters
from ..result_algorithms import EditingAlgorithm


class MonitorDamage(EditingAlgorithm):
    toolbox_group = ToolboxGroup.ASSESSMENT

    def name(self) -> str:
        return "monitor"

    def displayName(self) -> str:
        return tr("Monitor with newer imagery")

    def shortHelpString(self) -> str:
        return tr(
            "Grades the same buildings on newer imagery. Each keeps its building_id and your fields, and the "
            "table observations keeps its grade for every date. Reviews that the new grades contradict are "
            "queued for review.\n"
            "Give the same pre-event imagery as before, and either the new post-event imagery with its date, "
            "or an event, whose newest acquisition is then downloaded. A loaded result gets one edit, which "
            "you can undo or save."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_result_parameter()
        add_imagery_parameters(self, is_post_optional=True)
        add_catalog_parameters(self)
        self.add_edit_outputs()

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        catalog_options = read_catalog_options(self, parameters, context)
        self.imagery = ImageryInputs(self, parameters, context)
        self.options = MonitorOptions(
            **self.read_edit_options(parameters, context), **catalog_options, **self.imagery.options
        )

    def execute(self, runner: JobRunner) -> Values:
        cloud_mask = self.imagery.cloud_mask.prepare_source(runner)
        return self.run_edit_job(runner, replace(self.options, cloud_mask=cloud_mask))
