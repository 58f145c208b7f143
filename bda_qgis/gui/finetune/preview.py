"""The preview of a regrade, which the analyst applies or discards."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from qgis.PyQt.QtWidgets import QWidget

from ....core.domain.edits import Edit
from ....core.domain.grades import GRADE_BY_NAME, NOT_ASSESSED
from ....core.domain.transitions import GradeChanges, find_grade_changes
from ....core.errors import InputError
from ....core.sampling.review_queues import Queue
from ....core.store.metadata import ResultMetadata
from ...i18n import tr
from ...project.result_layers import activate_layer
from ..widgets import PlainTextLabel, create_button, create_form, create_row
from ..workspace import Workspace


@dataclass(frozen=True)
class PendingRegrade:
    edit: Edit
    metadata: ResultMetadata  # Of the result that `edit` was computed from.
    previous_model: Path  # Selected again if the edit is discarded.


def format_changes(changes: GradeChanges) -> str:
    """Return the number of buildings for each transition between grades, the largest first."""
    lines = [tr("{:,} unreviewed buildings would change grade:").format(len(changes.fids))]
    damaged_difference = 0
    for names, count in sorted(changes.counts.items(), key=lambda item: -item[1]):
        old, new = (GRADE_BY_NAME.get(name, NOT_ASSESSED) for name in names)
        lines.append(f"{tr(old.label)} → {tr(new.label)}: {count:,}")
        damaged_difference += count * (new.damaged - old.damaged)
    return "\n".join([*lines, tr("Severely damaged or destroyed: {:+,}").format(damaged_difference)])


class RegradePreview(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.pending: PendingRegrade | None = None
        self._digest = ""  # Of the grades that `changes_label` describes.
        self.changes_label = PlainTextLabel()
        self.apply_button = create_button(tr("Apply"), self.apply_regrade, primary=True)
        self.discard_button = create_button(tr("Discard"), self.discard_regrade)
        self.buttons = create_row(self.apply_button, self.discard_button)
        self.review_button = create_button(
            tr("Review the changed buildings"), lambda: workspace.queue_requested.emit(Queue.CHANGED)
        )
        layout = create_form(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.changes_label, self.buttons, self.review_button):
            layout.addRow(widget)
        workspace.result_changed.connect(self._clear_pending)
        workspace.changed.connect(self.refresh)

    def propose_regrade(self, pending: PendingRegrade, summary: str) -> None:
        """Show what `pending` would change, after `summary`. It is applied if it replaces no grade."""
        workspace, changes = self.workspace, self._find_changes(pending.edit)
        if workspace.require_result().metadata != pending.metadata:
            raise InputError(tr("The result changed during the run, so it was not regraded. Regrade again."))
        self.pending, self._digest = pending, ""
        if all(old == NOT_ASSESSED.name for old, _ in changes.counts):
            self.apply_regrade(summary)
            return
        workspace.runner.show_success(f"{summary} {tr('Check the changes, then press Apply or Discard.')}")
        workspace.page_requested.emit("finetune")
        self.refresh()

    def refresh(self) -> None:
        result = self.workspace.result
        # An update, a monitoring run or another regrade changes the metadata, and invalidates the edit.
        if self.pending and not (result and result.metadata == self.pending.metadata):
            self.pending = None
        if not (result and self.pending):
            self.changes_label.set_message("")
        elif result.index.digest != self._digest:
            self._digest = result.index.digest
            self.changes_label.set_message(format_changes(self._find_changes(self.pending.edit)), "warning")
        self.buttons.setVisible(bool(self.pending))
        self.buttons.setEnabled(not self.workspace.runner.busy)
        self.review_button.setVisible(bool(self.workspace.changed_fids) and not self.pending)

    def apply_regrade(self, summary: str = "") -> None:
        """Apply the pending regrade as one undoable edit, and select the buildings whose grade changes."""
        workspace = self.workspace
        with workspace.runner.catch_input_errors():
            result = workspace.require_result()
            if not self.pending:
                return
            if result.layer.subsetString():
                raise InputError(tr("The layer is filtered. Clear its filter, then press Apply."))
            changed_fids = self._find_changes(self.pending.edit).fids
            result.apply_edit(self.pending.edit, tr("Regrade"))
            self.pending, workspace.changed_fids = None, changed_fids
            result.layer.selectByIds(changed_fids)
            activate_layer(result.layer)
            text = tr("{:,} buildings have a new grade, and are selected.").format(len(changed_fids))
            sentences = summary, text if changed_fids else tr("No grade has changed.")
            workspace.runner.message.set_message(
                " ".join([*sentences, tr("Reviewed grades are unchanged.")]).strip(), "success"
            )
        self.refresh()

    def discard_regrade(self) -> None:
        """Drop the pending regrade. The model stays in the library."""
        if pending := self.pending:
            self.pending = None
            self.workspace.set_model(pending.previous_model)
            self.workspace.runner.message.set_message(tr("The result is unchanged."))

    def _find_changes(self, edit: Edit) -> GradeChanges:
        buildings = self.workspace.require_result().index.buildings
        grades = {fid: building.grade for fid, building in buildings.items() if not building.reviewed}
        return find_grade_changes(edit, grades)

    def _clear_pending(self) -> None:
        self.pending = None
