"""The algorithm `bda:merge`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsGeometry,
    QgsPointXY,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterFile,
    QgsVectorLayer,
)

from ....core.domain.schema import Field
from ....core.protocol.option_help import Help
from ....core.protocol.options import MergeOptions
from ...i18n import tr
from ...project.features import create_feature
from ...project.unsaved_edits import check_edits_saved
from ..base import JobRunner, ToolboxGroup, Values
from ..parameter_names import Output, Parameter
from ..result_algorithms import EditingAlgorithm

# The fields of the output DISAGREEMENTS, with the memory provider's type names.
DISAGREEMENT_FIELDS = {
    Field.BUILDING_ID: "long",
    "ours": "string",
    "our_reviewer": "string",
    "theirs": "string",
    "their_reviewer": "string",
}


class MergeReviews(EditingAlgorithm):
    toolbox_group = ToolboxGroup.REVIEW

    def name(self) -> str:
        return "merge"

    def displayName(self) -> str:
        return tr("Merge reviews")

    def shortHelpString(self) -> str:
        return tr(
            "Copies a colleague's grades, digitised buildings, outlines and deletions into your result, and "
            "adds their buildings in areas that yours does not cover.\n"
            "Where your reviews of a building differ, yours is kept, and the disagreement is listed. A "
            "loaded result gets one edit, which you can undo or save."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_result_parameter()
        other = QgsProcessingParameterFile(Parameter.OTHER, tr("Colleague's result"), extension="gpkg")
        self.add_parameter(other, Help.OTHER)
        disagreements = QgsProcessingParameterFeatureSink(
            Parameter.DISAGREEMENTS,
            tr("Disagreements"),
            QgsProcessing.SourceType.TypeVectorPoint,
            optional=True,
        )
        self.add_parameter(disagreements, Help.DISAGREEMENTS)
        self.addOutput(QgsProcessingOutputNumber(Output.DISAGREEMENT_COUNT, tr("Number of disagreements")))
        self.add_edit_outputs()

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        other_path = self.parameterAsFile(parameters, Parameter.OTHER, context)
        check_edits_saved(Path(other_path))
        self.options = MergeOptions(**self.read_edit_options(parameters, context), other=other_path)
        self.parameters = parameters

    def execute(self, runner: JobRunner) -> Values:
        return {
            **self.run_edit_job(runner, self.options),
            Parameter.DISAGREEMENTS: self._write_disagreements(runner.context),
            Output.DISAGREEMENT_COUNT: len(self.edit.disagreements),
        }

    def apply_outputs(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
        super().apply_outputs(context, feedback)
        disputed_fids = [row[Field.FID] for row in self.edit.disagreements if row[Field.FID]]
        if disputed_fids and (result := self.find_unfiltered_result()):
            result.layer.select(disputed_fids)

    def _write_disagreements(self, context: QgsProcessingContext) -> str:
        """Write a point for each disagreement to the optional sink, and return the sink's id."""
        fields = "&".join(f"field={name}:{field_type}" for name, field_type in DISAGREEMENT_FIELDS.items())
        template = QgsVectorLayer(f"Point?crs=EPSG:4326&{fields}", "", "memory")
        sink, sink_id = self.parameterAsSink(
            self.parameters,
            Parameter.DISAGREEMENTS,
            context,
            template.fields(),
            template.wkbType(),
            template.crs(),
        )
        for row in self.edit.disagreements if sink is not None else ():
            feature = create_feature(template, {name: row[name] for name in DISAGREEMENT_FIELDS})
            feature.setGeometry(QgsGeometry.fromPointXY(QgsPointXY(row["longitude"], row["latitude"])))
            sink.addFeature(feature)
        return sink_id
