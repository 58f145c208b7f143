"""The Fine-tune page: train a model on the reviews, and regrade the result with it."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtWidgets import QWidget

from ....core.domain.edits import Edit
from ....core.domain.grades import NOT_ASSESSED
from ....core.protocol.messages import FinetuneResult, decode_message
from ....core.protocol.options import RegradeOptions
from ...i18n import tr
from ...processing.base import Values
from ...processing.parameter_names import Output, Parameter
from ...project import model_library
from ...project.loaded_result import LoadedResult
from ..model_selector import ModelManager
from ..widgets import PlainTextLabel, create_button, create_form, create_heading, create_row
from ..workspace import Workspace
from .dialog import FinetuneDialog, format_label_counts, get_default_model_name, get_reviewed_counts
from .preview import PendingRegrade, RegradePreview

RECOMMENDED_LABEL_COUNT = 20


class FinetunePage(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.dialog = FinetuneDialog(workspace)
        self.dialog.start_requested.connect(self.start_finetuning)
        self.advice = PlainTextLabel()
        self.preview = RegradePreview(workspace)
        self.finetune_button = create_button(
            tr("Fine-tune"),
            lambda: self.start_finetuning({}),
            tr("Train on the reviewed buildings, then regrade the others"),
            primary=True,
        )
        self.regrade_button = create_button(
            tr("Regrade with this model"), self.regrade, tr("Reviewed grades are not changed")
        )
        layout = create_form(self)
        layout.addRow(self.preview)
        layout.addRow(self.advice)
        layout.addRow(
            create_row(self.finetune_button, create_button(tr("Options and scores…"), self.dialog.show))
        )
        for widget in (create_heading(tr("Model library")), ModelManager(workspace), self.regrade_button):
            layout.addRow(widget)
        workspace.changed.connect(self.refresh)

    def refresh(self) -> None:
        result, counts = self.workspace.result, get_reviewed_counts(self.workspace)
        label_count = sum(counts[grade.name] for grade in self.workspace.grades if grade != NOT_ASSESSED)
        self.finetune_button.setEnabled(bool(label_count) and self.workspace.can_run)
        self.regrade_button.setEnabled(bool(result) and self.workspace.can_run)
        text = tr("Reviewed: {}.").format(format_label_counts(counts, self.workspace.grades))
        if label_count < RECOMMENDED_LABEL_COUNT:
            text += " " + tr("Review about ten buildings per grade to adapt the model to this event.")
        self.advice.set_message(text if result else tr("Assess damage first, or open a result."))

    def start_finetuning(self, parameters: Values, name: str = "") -> None:
        """Run `bda:finetune` on the current result with `parameters`, and save the model as `name`."""
        runner = self.workspace.runner
        with runner.catch_input_errors():
            result = self.workspace.save_result()
            output_path = model_library.create_model_path(name or get_default_model_name(self.workspace))
            self.dialog.show_scores(None)
            parameters = {**parameters, Parameter.INPUT: result.layer, Parameter.OUTPUT: str(output_path)}
            runner.run_algorithm(
                "finetune",
                parameters,
                lambda outputs: self._on_finetuned(outputs, result, not parameters.get(Parameter.METHOD)),
            )
            runner.feedback.scored.connect(self.dialog.curve.add_score)

    def regrade(self, summary: str = "", previous_model: Path | None = None) -> None:
        """Compute the selected model's grades, and show them in the preview after `summary`.

        `previous_model` is selected again if the analyst discards them.
        """
        workspace = self.workspace
        with workspace.runner.catch_input_errors():
            result = workspace.save_result()
            metadata = result.metadata

            def show_preview(edit: Edit) -> None:
                if workspace.result is result:
                    pending = PendingRegrade(edit, metadata, previous_model or workspace.model)
                    self.preview.propose_regrade(pending, summary)

            options = RegradeOptions(result=str(result.path), model=str(workspace.model), apply=False)
            workspace.runner.run_job(tr("Regrading"), options, show_preview)

    def _on_finetuned(self, outputs: Values, result: LoadedResult, is_quick: bool) -> None:
        workspace, scores = self.workspace, decode_message(outputs[Output.SCORES])
        summary = " ".join(workspace.runner.feedback.notes)
        if not isinstance(scores, FinetuneResult):
            return
        self.dialog.show_scores(scores)
        previous_model = workspace.model
        workspace.set_model(previous_model if scores.worse else Path(scores.file))
        if scores.worse:
            unchanged_text = tr("The result is unchanged. The model is saved as '{}'.").format(
                Path(scores.file).stem
            )
            workspace.runner.message.set_message(f"{summary} {unchanged_text}", "warning")
        elif is_quick and workspace.result is result:
            self.regrade(summary, previous_model)
        else:
            workspace.runner.message.set_message(
                f"{summary} {tr('Assess again to apply it: your reviews are carried over.')}", "success"
            )
            workspace.page_requested.emit("assess")
