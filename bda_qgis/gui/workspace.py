"""State shared by the dock's pages: the task runner, the engine state, the model and the current result."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qgis.core import QgsProject
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core.domain.grades import GRADES, Grade
from ...core.errors import InputError
from ...core.protocol.messages import Diagnosis
from ...core.version import VERSION
from ...models.metadata import BUNDLED_MODEL, Description
from ..engine.location import EngineState, get_engine_state
from ..i18n import tr
from ..project import model_library
from ..project.loaded_result import LoadedResult
from ..project.unsaved_edits import save_layers
from ..settings import get_custom_engine_path, read_setting, write_setting
from .outside_footprints import compute_assessed_extent
from .runner import Runner


class Workspace(QObject):
    changed = pyqtSignal()  # Any state that a page displays has changed.
    result_changed = pyqtSignal()  # `result` was replaced, possibly by None.
    models_changed = pyqtSignal()
    page_requested = pyqtSignal(str)
    queue_requested = pyqtSignal(str)  # A `Queue` value.

    def __init__(self, iface: Any, parent: QObject) -> None:
        super().__init__(parent)
        self.iface = iface
        self.runner = Runner()
        self.result: LoadedResult | None = None
        self.changed_fids: list[int] = []  # The buildings of `result` that the last regrade changed.
        self.models, self.model = model_library.list_models(), BUNDLED_MODEL
        self.engine_state = get_engine_state()
        # A model that was fine-tuned on one event must not be the default for the next project.
        QgsProject.instance().cleared.connect(self._reset_model)
        self.runner.changed.connect(self.refresh_engine_state)  # The task may have installed the engine.

    @property
    def can_run(self) -> bool:
        """Whether the engine is installed and no task is running."""
        return self.engine_state is EngineState.READY and not self.runner.busy

    @property
    def diagnosis(self) -> Diagnosis | None:
        """The cached diagnostics of the current engine and plugin version, if any."""
        engine, values = json.loads(read_setting("diagnosis", "[null, null]"))
        return Diagnosis(**values) if engine == [get_custom_engine_path(), VERSION] else None

    @property
    def grades(self) -> tuple[Grade, ...]:
        """The current result's grades in ascending order, followed by `NOT_ASSESSED`."""
        return self.result.metadata.grades if self.result else GRADES

    @property
    def description(self) -> Description:
        return self.models[self.model]

    def set_model(self, path: Path) -> None:
        """Reload the model library and select `path`, or the bundled model if `path` is not in it."""
        self.models = model_library.list_models()
        self.model = path if path in self.models else BUNDLED_MODEL
        self.models_changed.emit()
        self.changed.emit()

    def refresh_engine_state(self, diagnosis: Diagnosis | None = None) -> None:
        """Read the engine's installation state again, and cache `diagnosis` if it is given."""
        if diagnosis:
            write_setting("diagnosis", json.dumps([[get_custom_engine_path(), VERSION], asdict(diagnosis)]))
        self.engine_state = get_engine_state()
        self.changed.emit()

    def set_result(self, result: LoadedResult | None) -> None:
        """Make `result` the current result."""
        if result is self.result:
            return
        if self.result:
            for signal, slot in self._get_connections(self.result):
                signal.disconnect(slot)
        self.result, self.changed_fids = result, []
        if result:
            for signal, slot in self._get_connections(result):
                signal.connect(slot)
        self.result_changed.emit()
        self.changed.emit()

    def require_result(self) -> LoadedResult:
        """Return the current result. Raises `InputError` if there is none."""
        if not self.result:
            raise InputError(tr("Assess damage first, or open a result."))
        return self.result

    def zoom_to_result(self) -> None:
        """Zoom the map canvas to the current result, leaving out footprints outside the imagery."""
        result, canvas = self.require_result(), self.iface.mapCanvas()
        if result.layer.featureCount():
            extent = compute_assessed_extent(result)
            canvas.zoomToFeatureExtent(canvas.mapSettings().layerExtentToOutputExtent(result.layer, extent))

    def save_result(self) -> LoadedResult:
        """Commit the edits of every layer in the current result's file, and return the result."""
        result = self.require_result()
        result.save()
        save_layers(result.path)
        return result

    def _get_connections(self, result: LoadedResult) -> list[tuple[Any, Any]]:
        layer = result.layer
        signals = result.index.changed, layer.selectionChanged, layer.afterCommitChanges, layer.editingStopped
        return [(result.closing, self._clear_result), *((signal, self._emit_changed) for signal in signals)]

    def _reset_model(self) -> None:
        self.set_model(BUNDLED_MODEL)

    def _emit_changed(self) -> None:
        self.changed.emit()

    def _clear_result(self) -> None:
        self.set_result(None)
