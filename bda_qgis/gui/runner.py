"""Run one background task at a time, and show its progress, a Cancel button and its final message."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Callable

from processing.gui.Postprocessing import handleAlgorithmResults
from processing.tools.dataobjects import createContext
from qgis.core import QgsApplication, QgsProcessingAlgRunnerTask, QgsProcessingFeedback, QgsTask
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QProgressBar, QVBoxLayout, QWidget

from ...core.errors import UserFacingError
from ..engine.location import get_current_engine
from ..engine.process import Cancelled
from ..engine.progress import ProgressDisplay
from ..i18n import tr
from ..processing.base import Values
from .widgets import PlainTextLabel, create_button, create_row


class Feedback(QgsProcessingFeedback):
    """Collects a task's messages. It is called from the task's thread, so it must not access widgets."""

    stage_changed = pyqtSignal(str)
    scored = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__(False)
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.errors: list[str] = []

    def setProgressText(self, text: str) -> None:
        self.stage_changed.emit(text)

    def pushInfo(self, text: str) -> None:
        self.notes.append(text)

    def pushWarning(self, text: str) -> None:
        self.warnings.append(text)

    def reportError(self, text: str, fatalError: bool = False) -> None:
        self.errors.append(text.strip())


class FunctionTask(QgsTask):
    """A cancellable QGIS task that calls `function(feedback)`."""

    executed = pyqtSignal(bool, object)

    def __init__(self, title: str, function: Callable[[Feedback], Any], feedback: Feedback) -> None:
        super().__init__(title, QgsTask.Flag.CanCancel)
        self.function = function
        self.feedback = feedback
        self.result: Any = None
        feedback.progressChanged.connect(self.setProgress)

    def run(self) -> bool:
        try:
            self.result = self.function(self.feedback)
        except Cancelled:
            return False
        except Exception as error:  # QGIS only prints an exception that leaves a task's thread.
            self.feedback.reportError(str(error) if isinstance(error, UserFacingError) else repr(error))
            return False
        return True

    def cancel(self) -> None:
        self.feedback.cancel()
        super().cancel()

    def finished(self, succeeded: bool) -> None:
        self.executed.emit(succeeded, self.result)


class Runner(QWidget):
    """The dock's status area. `changed` is emitted when a task starts or finishes."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.task: Any = None
        self.feedback = Feedback()
        self.message = PlainTextLabel()
        self.progress_bar = QProgressBar()
        self.cancel_button = create_button(tr("Cancel"), self.cancel)
        self.progress_row = create_row(self.progress_bar, self.cancel_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.message, self.progress_row):
            layout.addWidget(widget)
            widget.hide()

    @property
    def busy(self) -> bool:
        return self.task is not None

    def run_algorithm(self, name: str, parameters: Values, on_success: Callable[[Values], object]) -> None:
        """Run the algorithm `bda:name`, load its output layers, then call `on_success(outputs)`."""
        algorithm = QgsApplication.processingRegistry().createAlgorithmById(f"bda:{name}")
        feedback = Feedback()
        context = createContext(feedback)

        def load_outputs(results: Values) -> None:
            handleAlgorithmResults(algorithm, context, QgsProcessingFeedback(False))
            on_success(results)

        self._start_task(
            QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback), feedback, load_outputs
        )

    def run_function(
        self, title: str, function: Callable[[Feedback], Any], on_success: Callable[[Any], object]
    ) -> None:
        """Call `function(feedback)` in a background task, then pass its return value to `on_success`."""
        feedback = Feedback()
        self._start_task(FunctionTask(title, function, feedback), feedback, on_success)

    def run_job(self, title: str, options: object, on_success: Callable[[Any], object]) -> None:
        """Run an engine job that has no Processing algorithm, then pass its result to `on_success`."""
        with self.catch_input_errors():
            engine = get_current_engine()
            self.run_function(
                title,
                lambda feedback: engine.run(options, ProgressDisplay(feedback), feedback.isCanceled),
                on_success,
            )
            self.message.set_message(title)

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()

    def show_success(self, text: str) -> None:
        """Show `text`, followed by the notes and warnings of the last task."""
        warnings = self.feedback.warnings
        sentences = dict.fromkeys([text, *self.feedback.notes, *warnings])  # Removes duplicates.
        self.message.set_message(" ".join(sentences).strip(), "warning" if warnings else "success")

    @contextlib.contextmanager
    def catch_input_errors(self) -> Iterator[None]:
        """Show a `UserFacingError` in the status area instead of raising it."""
        try:
            yield
        except UserFacingError as error:
            self.message.set_message(str(error), "error")

    def _start_task(self, task: Any, feedback: Feedback, on_success: Callable[[Any], object]) -> None:
        self.task, self.feedback, self._on_success = task, feedback, on_success
        feedback.stage_changed.connect(self.message.set_message)
        feedback.progressChanged.connect(self._set_progress)
        task.executed.connect(self._finish_task)
        self.message.set_message(tr("Starting"))
        self.progress_bar.setRange(0, 0)
        self.progress_row.show()
        self.changed.emit()
        QgsApplication.taskManager().addTask(task)

    def _set_progress(self, percent: float) -> None:
        self.progress_bar.setRange(0, 100 if percent else 0)
        self.progress_bar.setValue(round(percent))

    def _finish_task(self, succeeded: bool, result: Any) -> None:
        self.task = None
        self.progress_row.hide()
        if succeeded and not self.feedback.errors:
            self.message.set_message("")
            with self.catch_input_errors():
                self._on_success(result)
        elif self.feedback.isCanceled():
            self.message.set_message(tr("Cancelled."))
        else:
            self.message.set_message("\n".join(self.feedback.errors), "error")
        self.changed.emit()
