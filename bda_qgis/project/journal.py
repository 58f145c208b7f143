"""The parts of an edit that are outside the buildings layer: log entries, metadata and embeddings.

Each is tied to its command on the undo stack, and is written when the layer is saved with that command done.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from qgis.core import Qgis, QgsCoordinateReferenceSystem, QgsFeatureRequest, QgsMessageLog, QgsVectorLayer
from qgis.PyQt.QtCore import QObject

from ...core.domain.edits import Edit, Row
from ...core.domain.schema import Layer
from ...core.errors import InputError
from ...core.store.database import Writer, get_last_log_fid, open_database, read_metadata
from ...core.store.queries import list_unmeasured_fids
from ...core.store.sql import list_columns
from ..i18n import tr
from ..settings import get_reviewer


class _Command(NamedTuple):
    stack_index: int  # The undo stack's index after the command.
    text: str
    edit: Edit


class Journal(QObject):
    """Tracks the edits of `layer`, whose file is `path`."""

    def __init__(self, layer: QgsVectorLayer, path: Path, parent: QObject) -> None:
        super().__init__(parent)
        self.layer = layer
        self.path = path
        self._commands: list[_Command] = []
        self._committing_edits: list[Edit] = []
        self._pending_edits: list[Edit] = []  # Committed to the layer, but not yet to the other tables.
        self._last_log_fid = 0
        layer.editingStarted.connect(self._read_last_log_fid)
        layer.beforeCommitChanges.connect(self._on_before_commit)
        layer.afterCommitChanges.connect(self._on_after_commit)
        layer.editingStopped.connect(self._on_editing_stopped)
        if layer.isEditable():
            self._read_last_log_fid()

    def record_edit(self, edit: Edit) -> None:
        """Associate `edit` with the command that has just been pushed on the undo stack."""
        stack = self.layer.undoStack()
        self._commands = [command for command in self._commands if command.stack_index < stack.index()]
        self._commands.append(_Command(stack.index(), stack.undoText(), edit))

    def list_active_edits(self) -> list[Edit]:
        """Return the unwritten edits that were neither undone nor replaced by another tool's command."""
        stack = self.layer.undoStack()
        return self._pending_edits + [
            edit
            for stack_index, text, edit in self._commands
            if stack_index <= stack.index() and stack.text(stack_index - 1) == text
        ]

    def list_unsaved_entries(self) -> list[Row]:
        """Return the rows that the next save will add to the table `reviews`."""
        return [entry for edit in self.list_active_edits() for entry in edit.log]

    def _read_last_log_fid(self) -> None:
        if not self._pending_edits:
            with open_database(self.path) as database:
                self._last_log_fid = get_last_log_fid(database)

    def _on_before_commit(self) -> None:
        self._committing_edits = self.list_active_edits()

    def _on_after_commit(self) -> None:
        self._pending_edits, self._commands = self._committing_edits, []
        self._write_pending_edits()

    def _on_editing_stopped(self) -> None:
        self._commands = []
        if self._pending_edits:
            self._write_pending_edits()

    def _write_pending_edits(self) -> None:
        try:
            with open_database(self.path) as database, database:
                areas = self._compute_areas(list_unmeasured_fids(database))
                field_count = len(list_columns(database, Layer.BUILDINGS))
                writer = Writer(database)
                writer.complete_log(self._pending_edits, self._last_log_fid, get_reviewer())
                writer.set_areas(areas)
                has_new_fields = len(list_columns(database, Layer.BUILDINGS)) > field_count
                self._pending_edits, self._last_log_fid = [], get_last_log_fid(database)
        except InputError as error:
            text = tr("The grades are saved, but the review log is not. Save again. {}").format(error)
            QgsMessageLog.logMessage(text, tr("Building Damage Assessment"), Qgis.MessageLevel.Warning)
            return
        if has_new_fields:  # The migration from format 1 adds a field.
            self.layer.reload()
            self.layer.updateFields()

    def _compute_areas(self, fids: list[int]) -> list[tuple[float, int]]:
        """Return the area in square metres and the `fid` of each of the saved buildings `fids`."""
        if not fids:
            return []
        crs = QgsCoordinateReferenceSystem()
        crs.createFromUserInput(read_metadata(self.path).settings["crs"])
        request = (
            QgsFeatureRequest().setFilterFids(fids).setDestinationCrs(crs, self.layer.transformContext())
        )
        features = self.layer.dataProvider().getFeatures(request)
        return [(round(max(feature.geometry().area(), 0), 2), feature.id()) for feature in features]
