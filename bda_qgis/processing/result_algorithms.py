"""Base classes of the algorithms whose input is a result."""

from __future__ import annotations

from pathlib import Path

import qgis.utils
from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputString,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterVectorLayer,
)

from ...core.domain.edits import Edit
from ...core.errors import InputError
from ...core.protocol.option_help import Help
from ..i18n import tr
from ..project.loaded_result import LoadedResult, get_result_path
from ..project.result_layers import activate_layer, add_downloaded_imagery
from ..project.unsaved_edits import check_edits_saved
from .base import POLYGON_TYPES, EngineAlgorithm, JobRunner, Values
from .parameter_names import Output, Parameter


class SavedResultAlgorithm(EngineAlgorithm):
    """Reads a result from its file, so the result must have no unsaved edits."""

    def add_result_parameter(self, optional: bool = False) -> None:
        """Add the parameter that `read_result_path` reads."""
        parameter = QgsProcessingParameterVectorLayer(
            Parameter.INPUT, tr("Building damage"), POLYGON_TYPES, optional=optional
        )
        self.add_parameter(parameter, Help.RESULT)

    def read_result_path(self, parameters: Values, context: QgsProcessingContext) -> Path:
        """Return the path of the result in INPUT.

        Raises:
            InputError: INPUT is not a result, or has unsaved edits.
        """
        path = get_result_path(self.parameterAsVectorLayer(parameters, Parameter.INPUT, context))
        if not path:
            raise InputError(tr("INPUT is not a result. Choose the buildings layer from Assess damage."))
        check_edits_saved(path)
        return path


class EditingAlgorithm(SavedResultAlgorithm):
    """Changes a result: as one unsaved edit if its layer is loaded, and otherwise in its file."""

    def add_edit_outputs(self) -> None:
        """Add the outputs that `run_edit_job` returns."""
        self.addOutput(QgsProcessingOutputVectorLayer(Parameter.OUTPUT, tr("Updated result")))
        self.addOutput(QgsProcessingOutputString(Output.MESSAGE, tr("Summary of changes")))

    def read_edit_options(self, parameters: Values, context: QgsProcessingContext) -> Values:
        """Return the options `result` and `apply` of a job that returns an `Edit`."""
        self.result_path = self.read_result_path(parameters, context)
        self.is_loaded = bool(_list_loaded_results(self.result_path))
        if self.is_loaded and not self.find_unfiltered_result():
            raise InputError(tr("The INPUT layer is filtered. Clear its filter first."))
        return {"result": str(self.result_path), "apply": not self.is_loaded}

    def run_edit_job(self, runner: JobRunner, options: object) -> Values:
        """Run a job that returns an `Edit`, store that in `self.edit`, and return the outputs."""
        self.edit: Edit = runner.run_job(options)
        runner.feedback.pushInfo(self.edit.summary)
        return {Parameter.OUTPUT: str(self.result_path), Output.MESSAGE: self.edit.summary}

    def apply_outputs(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
        if not self.is_loaded:
            return
        if not (result := self.find_unfiltered_result()):
            raise InputError(tr("The layer was removed or filtered during the run, so nothing was changed."))
        result.apply_edit(self.edit, self.displayName())
        add_downloaded_imagery(result.layer, result.metadata)
        activate_layer(result.layer)

    def find_unfiltered_result(self) -> LoadedResult | None:
        """Return a loaded layer of the input result that has no filter, if there is one."""
        results = _list_loaded_results(self.result_path)
        return next((result for result in results if not result.layer.subsetString()), None)


def _list_loaded_results(path: Path) -> list[LoadedResult]:
    if not qgis.utils.iface:  # `qgis_process` may have a project, but would never save its layers' edits.
        return []
    return [result for result in LoadedResult.list_in_project() if result.path == path.resolve()]
