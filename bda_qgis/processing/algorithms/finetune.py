"""The algorithm `bda:finetune`."""

from __future__ import annotations

from dataclasses import replace

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingOutputBoolean,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
)

from ....core.protocol.messages import FinetuneResult, encode_message
from ....core.protocol.option_help import Help
from ....core.protocol.options import METHODS, THRESHOLDS, FinetuneOptions
from ....core.protocol.validation import LIMITS
from ...i18n import tr
from ...project import model_library
from ..base import JobRunner, ToolboxGroup, Values
from ..imagery import add_model_parameter, prepare_project_rasters
from ..labels import add_label_parameters, read_label_options
from ..loading import is_temporary_output
from ..parameter_names import Output, Parameter
from ..result_algorithms import SavedResultAlgorithm


def get_method_labels() -> list[str]:
    """Return the translated labels of `METHODS`, in the same order."""
    return [tr("Quick: seconds, no imagery"), tr("Full: STRATA"), tr("Full: two stages, outlines too")]


class FinetuneModel(SavedResultAlgorithm):
    toolbox_group = ToolboxGroup.MODELS

    def name(self) -> str:
        return "finetune"

    def displayName(self) -> str:
        return tr("Fine-tune a model")

    def shortHelpString(self) -> str:
        return tr(
            "Adapts the model to this event, from a result's reviewed buildings or from a label layer. About "
            "ten samples per class are enough to start. Unlabelled buildings are not assumed to be intact.\n"
            "Quick fine-tuning takes seconds; apply its model with Regrade. Full fine-tuning requires the "
            "result's imagery to be loaded, and its model is applied by assessing again.\n"
            "The scores are macro-F1 on held-out labels. The result itself is not changed."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_result_parameter()
        add_label_parameters(self, tr("Labels"), Help.LABELS)
        add_model_parameter(self)
        method = QgsProcessingParameterEnum(
            Parameter.METHOD, tr("Method"), get_method_labels(), defaultValue=0
        )
        self.add_parameter(method, Help.METHOD)
        budget = QgsProcessingParameterNumber(
            Parameter.BUDGET,
            tr("Maximum samples per class"),
            optional=True,
            minValue=LIMITS["budget"].minimum,
        )
        self.add_parameter(budget, Help.BUDGET)
        minutes = QgsProcessingParameterNumber(
            Parameter.MINUTES,
            tr("Time limit (minutes)"),
            QgsProcessingParameterNumber.Type.Double,
            FinetuneOptions.minutes,
            minValue=LIMITS["minutes"].minimum,
        )
        self.add_parameter(minutes, Help.MINUTES)
        self._add_advanced_parameters()
        output = QgsProcessingParameterFileDestination(
            Parameter.OUTPUT, tr("Model"), "safetensors (*.safetensors)"
        )
        self.add_parameter(output, Help.MODEL_OUT)
        self.addOutput(QgsProcessingOutputNumber(Output.SCORE_BEFORE, tr("Macro-F1 before")))
        self.addOutput(QgsProcessingOutputNumber(Output.SCORE_AFTER, tr("Macro-F1 after")))
        self.addOutput(QgsProcessingOutputBoolean(Output.WORSE, tr("Macro-F1 decreased")))
        self.addOutput(QgsProcessingOutputString(Output.SCORES, tr("All metrics (JSON)")))

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        self.labels = self.read_source(parameters, Parameter.LABELS, context)
        path = self.read_result_path(parameters, context)
        output_path = self.parameterAsFileOutput(parameters, Parameter.OUTPUT, context)
        if is_temporary_output(parameters.get(Parameter.OUTPUT)):  # Updating a regraded result needs it.
            output_path = str(model_library.create_model_path(f"{path.stem}-tuned"))
        self.options = FinetuneOptions(
            **read_label_options(self, parameters, context),
            out=output_path,
            result=str(path),
            model=self.read_string(parameters, Parameter.MODEL, context),
            source=self.read_string(parameters, Parameter.SOURCE, context),
            enhance=self.read_string(parameters, Parameter.ENHANCE, context),
            method=self.read_choice(parameters, Parameter.METHOD, context, METHODS),
            budget=self.parameterAsInt(parameters, Parameter.BUDGET, context) or None,
            minutes=self.parameterAsDouble(parameters, Parameter.MINUTES, context),
            thresholds=self.read_choice(parameters, Parameter.THRESHOLDS, context, THRESHOLDS),
            self_train=self.parameterAsBoolean(parameters, Parameter.SELF_TRAIN, context),
            models=self.parameterAsInt(parameters, Parameter.MODELS, context),
            overwrite=True,
            imagery=prepare_project_rasters(self),
            known_models=list(map(str, model_library.list_models())),
        )

    def execute(self, runner: JobRunner) -> Values:
        options = replace(self.options, labels=runner.write_snapshot(self.labels))
        finetune_result: FinetuneResult = runner.run_job(options)
        runner.feedback.pushInfo(finetune_result.format_summary())
        return {
            Parameter.OUTPUT: finetune_result.file,
            Output.SCORE_BEFORE: finetune_result.before,
            Output.SCORE_AFTER: finetune_result.after,
            Output.WORSE: finetune_result.worse,
            Output.SCORES: encode_message(finetune_result),
        }

    def _add_advanced_parameters(self) -> None:
        source = QgsProcessingParameterFile(
            Parameter.SOURCE,
            tr("Labelled tiles of earlier events"),
            QgsProcessingParameterFile.Behavior.Folder,
            optional=True,
        )
        self.add_parameter(source, Help.SOURCE, advanced=True)
        enhance = QgsProcessingParameterString(Parameter.ENHANCE, tr("Input enhancement"), optional=True)
        self.add_parameter(enhance, Help.ENHANCE, advanced=True)
        threshold_labels = [tr("Match class proportions"), tr("Maximise F1"), tr("Not tuned")]
        thresholds = QgsProcessingParameterEnum(
            Parameter.THRESHOLDS, tr("Thresholds"), threshold_labels, defaultValue=0
        )
        self.add_parameter(thresholds, Help.THRESHOLDS, advanced=True)
        self_train = QgsProcessingParameterBoolean(Parameter.SELF_TRAIN, tr("Self-training"), False)
        self.add_parameter(self_train, Help.SELF_TRAIN, advanced=True)
        ensemble_size = QgsProcessingParameterNumber(
            Parameter.MODELS,
            tr("Ensemble size"),
            defaultValue=1,
            minValue=LIMITS["models"].minimum,
            maxValue=LIMITS["models"].maximum,
        )
        self.add_parameter(ensemble_size, Help.MODELS, advanced=True)
