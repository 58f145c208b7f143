"""The base class of the algorithms: read the parameters, run an engine job, and apply its outputs."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingParameterDefinition,
)

from ...core.errors import InputError, UserFacingError
from ...core.store.database import read_metadata
from ..engine.jobs import Engine
from ..engine.location import get_current_engine
from ..engine.process import Cancelled
from ..engine.progress import ProgressDisplay
from ..i18n import tr
from ..project.layer_uris import PERCENT_ESCAPE, build_layer_uri
from .snapshot import write_snapshot

Values = dict[str, Any]  # By parameter, output or option name.

POLYGON_TYPES = [QgsProcessing.SourceType.TypeVectorPolygon]


class ToolboxGroup(Enum):
    """The groups of the Processing toolbox. Each value is the untranslated label."""

    ASSESSMENT = "Assessment"
    REVIEW = "Team review"
    MODELS = "Models"
    PRODUCTS = "Products"


@dataclass(frozen=True)
class JobRunner:
    """Runs the engine jobs of one algorithm execution, in Processing's worker thread."""

    engine: Engine
    temporary_directory: Path  # Deleted when the execution ends.
    context: QgsProcessingContext
    feedback: QgsProcessingFeedback

    def write_snapshot(self, source: QgsProcessingFeatureSource | None) -> str | None:
        """Copy `source` to a temporary GeoPackage and return its path, or None if `source` is None."""
        if source is None:
            return None
        directory = Path(tempfile.mkdtemp(dir=self.temporary_directory))
        return write_snapshot(source, directory, self.context, self.feedback)

    def report_warnings(self, result_path: Path) -> list[str]:
        """Show the warnings that are stored in the result at `result_path`, and return their texts."""
        warnings = [warning["text"] for warning in read_metadata(result_path).values.get("warnings", ())]
        for text in warnings:
            self.feedback.pushWarning(text)
        return warnings

    def run_job(self, options: object) -> Any:
        """Run the job that `options` describes, show its progress, and return its `JobResult`."""
        self.feedback.setProgressText(tr("Starting the engine"))
        return self.engine.run(options, ProgressDisplay(self.feedback), self.feedback.isCanceled)


class EngineAlgorithm(QgsProcessingAlgorithm):
    """An algorithm whose computation runs in the engine's process."""

    toolbox_group: ClassVar[ToolboxGroup]

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        """Store the job's inputs. Runs in the main thread, the only one that may access the project."""
        raise NotImplementedError

    def execute(self, runner: JobRunner) -> Values:
        """Run the job in the worker thread, and return the outputs."""
        raise NotImplementedError

    def apply_outputs(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
        """Update the project, and possibly `self.outputs`. Runs in the main thread if `execute` succeeded."""

    def createInstance(self) -> EngineAlgorithm:
        return type(self)()

    def group(self) -> str:
        return tr(self.toolbox_group.value)

    def groupId(self) -> str:
        return self.toolbox_group.name.lower()

    def icon(self) -> Any:
        return self.provider().icon() if self.provider() else super().icon()

    def tags(self) -> list[str]:
        return tr("building,damage,disaster,earthquake,hurricane,fire,change").split(",")

    def checkParameterValues(self, parameters: Values, context: QgsProcessingContext) -> tuple[bool, str]:
        return super().checkParameterValues(self._convert_paths_to_uris(parameters), context)

    def prepareAlgorithm(
        self, parameters: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        self.parameter_error: UserFacingError | None = None
        self.outputs: Values = {}
        try:
            self.engine = get_current_engine()
            self.read_parameters(self._convert_paths_to_uris(parameters), context)
        except UserFacingError as error:
            self.parameter_error = error  # QGIS does not pass an exception raised here on to a script.
        return True

    def processAlgorithm(
        self, parameters: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        try:
            if self.parameter_error:
                raise self.parameter_error
            with tempfile.TemporaryDirectory() as directory:
                self.outputs = self.execute(JobRunner(self.engine, Path(directory), context, feedback))
        except UserFacingError as error:
            raise QgsProcessingException(str(error)) from None
        except Cancelled:
            raise QgsProcessingException(tr("Cancelled.")) from None
        feedback.setProgress(100)
        return self.outputs

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> Values:
        try:
            if self.outputs:
                self.apply_outputs(context, feedback)
        except UserFacingError as error:
            raise QgsProcessingException(str(error)) from None
        return self.outputs

    def add_parameter(
        self, parameter: QgsProcessingParameterDefinition, help_text: str, advanced: bool = False
    ) -> None:
        """Add `parameter` with the translation of `help_text`."""
        parameter.setHelp(tr(help_text))
        if advanced:
            parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
        self.addParameter(parameter)

    def read_string(self, parameters: Values, name: str, context: QgsProcessingContext) -> str | None:
        """Return parameter `name` as a string, or None if it is empty."""
        return self.parameterAsString(parameters, name, context) or None

    def read_lines(self, parameters: Values, name: str, context: QgsProcessingContext) -> list[str]:
        """Return the non-empty lines of string parameter `name`, without surrounding whitespace."""
        lines = (self.read_string(parameters, name, context) or "").splitlines()
        return [line.strip() for line in lines if line.strip()]

    def read_choice(self, parameters: Values, name: str, context: QgsProcessingContext, choices: Any) -> Any:
        """Return the element of the sequence `choices` that enum parameter `name` selects.

        An empty parameter gives None if it is optional, and otherwise its default.
        """
        if self.parameterDefinition(name).defaultValue() is None and not self.read_string(
            parameters, name, context
        ):
            return None
        return choices[self.parameterAsEnum(parameters, name, context)]

    def read_source(
        self, parameters: Values, name: str, context: QgsProcessingContext
    ) -> QgsProcessingFeatureSource | None:
        """Return parameter `name` as a feature source, or None if it is empty.

        Raises:
            InputError: The parameter has a value that cannot be opened.
        """
        source = self.parameterAsSource(parameters, name, context)
        if source is None and parameters.get(name):
            raise InputError(self.invalidSourceError(parameters, name))
        return source

    def _convert_paths_to_uris(self, parameters: Values) -> Values:
        """Replace each vector input's GeoPackage path that QGIS would percent-decode with an exact URI."""
        uris = {
            definition.name(): build_layer_uri(value)
            for definition in self.parameterDefinitions()
            if definition.type() in ("source", "vector", "layer")
            and isinstance(value := parameters.get(definition.name()), str)
            and PERCENT_ESCAPE.search(value)
            and os.path.isfile(value)  # noqa: PTH113 (Path raises on a long URI)
        }
        return {**parameters, **uris}
