"""Widgets that select a model and manage the model library."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtWidgets import QComboBox, QFileDialog, QInputDialog, QWidget

from ...core.protocol.options import ConvertOptions
from ...core.store.metadata import format_licence_notice
from ...models.metadata import BUNDLED_MODEL, CHECKPOINT_SUFFIXES
from ..i18n import tr
from ..project import model_library
from .widgets import PlainTextLabel, create_button, create_form, create_row, make_shrinkable
from .workspace import Workspace

EXPORT_FILTER = f"safetensors (*{model_library.SUFFIX})"


class ModelSelector(QComboBox):
    """A combo box that is bound to the workspace's model."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        make_shrinkable(self)
        self.activated.connect(lambda: workspace.set_model(Path(self.currentData())))
        workspace.models_changed.connect(self._populate)
        self._populate()

    def _populate(self) -> None:
        self.clear()
        for path, description in self.workspace.models.items():
            self.addItem(tr("Bundled") if path == BUNDLED_MODEL else description.name, str(path))
        self.setCurrentIndex(self.findData(str(self.workspace.model)))


class ModelManager(QWidget):
    """The selected model's details, with buttons to rename, import and export models."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.details = PlainTextLabel()
        self.rename_button = create_button(tr("Rename…"), self._prompt_rename)
        layout = create_form(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addRow(tr("Model"), ModelSelector(workspace))
        layout.addRow(self.details)
        layout.addRow(
            create_row(
                self.rename_button,
                create_button(tr("Import…"), self._prompt_import),
                create_button(tr("Export…"), self._prompt_export),
            )
        )
        workspace.models_changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        description = self.workspace.description
        tuning_text = tr("Fine-tuned: {}.").format(description.tuning) if description.tuning else ""
        self.details.set_message(f"{tuning_text} {format_licence_notice(description.licence)}".strip())
        self.rename_button.setEnabled(self.workspace.model != BUNDLED_MODEL)

    def _prompt_rename(self) -> None:
        name, accepted = QInputDialog.getText(
            self, tr("Rename the model"), tr("Name"), text=self.workspace.model.stem
        )
        with self.workspace.runner.catch_input_errors():
            if accepted:
                self.workspace.set_model(model_library.rename_model_file(self.workspace.model, name))

    def _prompt_import(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, tr("Import a model"), "", model_library.get_file_filter())
        if path:
            self.import_model(Path(path))

    def import_model(self, path: Path) -> None:
        """Copy the model at `path` into the library, converting a checkpoint first, and select it."""
        workspace = self.workspace
        with workspace.runner.catch_input_errors():
            if path.suffix.lower() not in CHECKPOINT_SUFFIXES:
                workspace.set_model(model_library.import_model(path, path.stem))
            elif not workspace.runner.busy:  # Reading a PyTorch checkpoint requires the engine.
                output_path = model_library.create_model_path(path.stem)
                workspace.runner.run_job(
                    tr("Reading the model"),
                    ConvertOptions(str(path), out=str(output_path)),
                    lambda _: workspace.set_model(output_path),
                )

    def _prompt_export(self) -> None:
        name = self.workspace.description.name + model_library.SUFFIX
        path, _ = QFileDialog.getSaveFileName(self, tr("Export the model"), name, EXPORT_FILTER)
        with self.workspace.runner.catch_input_errors():
            if path:
                model_library.export_model(self.workspace.model, Path(path))
                self.workspace.runner.message.set_message(tr("Saved as {}.").format(path), "success")
