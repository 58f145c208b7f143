"""Carrying over the edits that are made to the previous result while an assessment runs."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QCoreApplication, QEventLoop

from ...core.domain.edits import Edit
from ...core.errors import UserFacingError
from ...core.protocol.options import MergeOptions
from ..engine.jobs import Engine
from ..i18n import tr
from ..project.unsaved_edits import check_edits_saved, get_edit_state, save_layers


class PreviousResult:
    """The result in REVIEWS_FROM, with its edit state at the start of the run.

    Raises:
        InputError: The result has unsaved edits.
    """

    def __init__(self, path: Path) -> None:
        check_edits_saved(path)
        self.path = path
        self._initial_state = get_edit_state(path)

    def merge_new_edits(self, output_path: Path, engine: Engine, feedback: QgsProcessingFeedback) -> bool:
        """Save the edits made since the run started, and merge them into the unloaded result `output_path`.

        It runs in the main thread with user input suspended, so that no edit can follow the merge.

        Returns:
            Whether `output_path` was changed.
        """
        if self.path.resolve() == output_path.resolve() or get_edit_state(self.path) == self._initial_state:
            return False
        feedback.setProgressText(tr("Carrying over the edits made during the run"))
        try:
            save_layers(self.path)
            options = MergeOptions(result=str(output_path), other=str(self.path))
            edit: Edit = engine.run(options, lambda _: None, _process_events_without_input)
        except UserFacingError as error:
            feedback.pushWarning(
                tr("The latest edits are only in {}. Copy them into {} with Merge reviews. {}").format(
                    self.path, output_path, error
                )
            )
            return False
        feedback.pushWarning(tr("The edits made during the run were carried over. {}").format(edit.summary))
        return True


def _process_events_without_input() -> bool:
    """Keep QGIS repainting. It is the job's cancellation check, and never cancels."""
    QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
    return False
