"""Widgets that install the engine, select an existing environment and show diagnostics."""

from __future__ import annotations

import os
import platform
from pathlib import Path

from qgis.core import Qgis
from qgis.PyQt.QtCore import QT_VERSION_STR, QTimer
from qgis.PyQt.QtWidgets import (
    QApplication,
    QCheckBox,
    QDialog,
    QFileDialog,
    QPlainTextEdit,
    QVBoxLayout,
    QWidget,
)

from ....core.errors import InputError
from ....core.protocol.messages import Diagnosis
from ....core.protocol.options import DoctorOptions
from ....core.version import VERSION
from ...engine.install import SetupOptions, install_engine
from ...engine.location import EngineState, get_engine_at, get_engine_directory
from ...engine.machine import Machine
from ...i18n import format_size, tr
from ...settings import PYTHON_VARIABLE, get_custom_engine_path, set_custom_engine_path
from ..runner import Feedback, Runner
from ..widgets import PlainTextLabel, create_button, create_heading, create_row
from ..workspace import Workspace


class SetupCard(QWidget):
    """Replaces the Assess page's form until the engine is installed."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.machine = Machine.detect()
        self.diagnostics_runner = Runner()  # Separate, so that it never blocks an assessment.
        self.dialog: EngineDialog | None = None
        self.title, self.details = create_heading(""), PlainTextLabel()
        self.use_gpu = QCheckBox(tr("Use the NVIDIA graphics card"))
        self.use_gpu.setChecked(True)
        self.use_gpu.toggled.connect(self.refresh)
        self.start_button = create_button("", self.set_up, primary=True)
        layout = QVBoxLayout(self)
        options_button = create_button(tr("Offline or custom installation…"), self.show_dialog)
        for widget in (self.title, self.details, self.use_gpu, self.start_button, options_button):
            layout.addWidget(widget)
        layout.addStretch()
        self.use_gpu.setVisible(self.machine.supports_cuda)
        workspace.changed.connect(self.refresh)
        if workspace.engine_state is EngineState.READY and not workspace.diagnosis:
            QTimer.singleShot(0, self.run_diagnostics)

    def refresh(self) -> None:
        build = self.machine.select_build(self.use_gpu.isChecked())
        download_text = tr(
            "The plugin needs its engine, which runs the model outside of QGIS. This is done once, needs no "
            "administrator, and downloads about {} ({} build). It takes about {} on disk."
        ).format(format_size(build.download_mb), build.name, format_size(build.disk_mb))
        if self.machine.gpu:
            download_text = f"{download_text} {self.machine.gpu.describe_incompatibility()}".strip()
        title, details, button_text = {
            EngineState.OUTDATED: (
                tr("The plugin was upgraded"),
                tr("Its engine must be rebuilt to match. Cached downloads are reused."),
                tr("Rebuild the engine"),
            ),
            EngineState.UNFINISHED: (tr("The set-up did not finish"), download_text, tr("Finish the set-up")),
        }.get(
            self.workspace.engine_state,
            (tr("The engine is not installed"), download_text, tr("Set up the engine")),
        )
        self.title.setText(title)
        self.details.setText(details)
        self.start_button.setText(button_text)
        self.start_button.setEnabled(not self.workspace.runner.busy)

    def set_up(self, wheel_directory: Path | None = None) -> None:
        """Install the engine in the background, offline if `wheel_directory` is given."""
        setup = SetupOptions(wheel_directory, self.use_gpu.isChecked())
        self.workspace.runner.run_function(
            tr("Setting up the engine"),
            lambda feedback: install_engine(setup, feedback),
            self._activate_engine,
        )

    def use_environment(self, environment_path: str) -> None:
        """Use the Python environment at `environment_path` if it passes the diagnostics."""

        def check_environment(feedback: Feedback) -> Diagnosis:
            feedback.setProgressText(tr("Checking the engine"))
            diagnosis: Diagnosis = get_engine_at(environment_path).run(
                DoctorOptions(), lambda _: None, feedback.isCanceled
            )
            if not diagnosis.healthy:
                raise InputError(diagnosis.text)
            return diagnosis

        self.workspace.runner.run_function(
            tr("Checking the engine"),
            check_environment,
            lambda diagnosis: self._activate_engine(diagnosis, environment_path),
        )

    def run_diagnostics(self) -> None:
        if not self.diagnostics_runner.busy:
            self.diagnostics_runner.run_job(
                tr("Checking the engine"), DoctorOptions(), self.workspace.refresh_engine_state
            )

    def show_dialog(self) -> None:
        self.dialog = self.dialog or EngineDialog(self)
        self.dialog.refresh()
        self.dialog.show()

    def _activate_engine(self, diagnosis: Diagnosis, environment_path: str = "") -> None:
        set_custom_engine_path(environment_path)
        self.workspace.refresh_engine_state(diagnosis)
        self.workspace.runner.show_success(tr("The engine is ready."))


class EngineDialog(QDialog):
    """The installation options and the diagnostics report."""

    def __init__(self, card: SetupCard) -> None:
        super().__init__(card.window())
        self.card = card
        self.setWindowTitle(tr("Engine and diagnostics"))
        self.resize(640, 460)
        self.location_label = PlainTextLabel()
        self.report = QPlainTextEdit()
        self.report.setReadOnly(True)
        self.setup_buttons = create_row(
            create_button(tr("Set up again"), self._reinstall, tr("Rebuild the engine, if it is damaged")),
            create_button(
                tr("Install from a wheel directory…"),
                self._prompt_wheel_directory,
                tr("For a computer with no network"),
            ),
            create_button(
                tr("Use an existing environment…"),
                self._prompt_environment,
                tr("A Python environment in which the engine is installed"),
            ),
        )
        copy_button = create_button(
            tr("Copy for a bug report"), lambda: QApplication.clipboard().setText(self.report.toPlainText())
        )
        layout = QVBoxLayout(self)
        footer = create_row(
            create_button(tr("Check again"), card.run_diagnostics),
            copy_button,
            create_button(tr("Close"), self.close),
        )
        for widget in (
            self.location_label,
            self.setup_buttons,
            create_heading(tr("Diagnostics")),
            self.report,
            card.diagnostics_runner,
            footer,
        ):
            layout.addWidget(widget)
        card.workspace.changed.connect(self.refresh)
        card.diagnostics_runner.changed.connect(self.refresh)

    def refresh(self) -> None:
        workspace = self.card.workspace
        set_by_variable = bool(os.environ.get(PYTHON_VARIABLE))
        text = tr("Engine directory: {}").format(get_custom_engine_path() or get_engine_directory())
        self.location_label.setText(
            text + "\n" + tr("Set by the environment variable {}.").format(PYTHON_VARIABLE)
            if set_by_variable
            else text
        )
        self.setup_buttons.setEnabled(not (set_by_variable or workspace.runner.busy))
        diagnosis = workspace.diagnosis
        lines = [
            f"Plugin: {VERSION}; QGIS {Qgis.version()}; Qt {QT_VERSION_STR}; Python "
            f"{platform.python_version()}",
            f"Computer: {self.card.machine}",
            f"Set-up: {workspace.engine_state.value}",
            diagnosis.text if diagnosis else "",
            *(
                f"Last error: {error}"
                for runner in (self.card.diagnostics_runner, workspace.runner)
                for error in runner.feedback.errors
            ),
        ]
        report = "\n".join(filter(None, lines)).replace(str(Path.home()), "~")
        if report != self.report.toPlainText():
            self.report.setPlainText(report)

    def _reinstall(self) -> None:
        self.close()
        self.card.set_up()

    def _prompt_wheel_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, tr("Select the wheel directory")):
            self.close()
            self.card.set_up(Path(directory))

    def _prompt_environment(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, tr("Select the Python environment")):
            self.close()
            self.card.use_environment(directory)
