"""The plugin's persistent settings, and its default output paths."""

from __future__ import annotations

import os
from itertools import count
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProject, QgsSettings
from qgis.PyQt.QtCore import QStandardPaths

from .i18n import tr

PYTHON_VARIABLE = "BDA_PYTHON"

KEY_PREFIX = "building_damage/"


def add_settings(group: str) -> None:
    """Register the engine setting in the section `group` of Processing's options."""
    label = tr("Existing engine environment (its directory or its Python)")
    ProcessingConfig.addSetting(Setting(group, PYTHON_VARIABLE, label, "", valuetype=Setting.STRING))
    ProcessingConfig.readSettings()


def remove_settings() -> None:
    """Unregister the setting that `add_settings` registered."""
    ProcessingConfig.removeSetting(PYTHON_VARIABLE)


def get_custom_engine_path() -> str:
    """Return the user's engine environment, from the variable or the setting, or "" if there is none."""
    return os.environ.get(PYTHON_VARIABLE) or ProcessingConfig.getSetting(PYTHON_VARIABLE) or ""


def set_custom_engine_path(path: str) -> None:
    """Store the user's engine environment. "" selects the one that the plugin builds."""
    ProcessingConfig.setSettingValue(PYTHON_VARIABLE, path)


def read_setting(name: str, default: str = "") -> str:
    """Return the plugin's setting `name` from the QGIS profile."""
    return str(QgsSettings().value(KEY_PREFIX + name, default))


def write_setting(name: str, value: str) -> None:
    """Store the plugin's setting `name` in the QGIS profile."""
    QgsSettings().setValue(KEY_PREFIX + name, value)


def get_reviewer() -> str:
    """Return the name that is logged with reviews: the configured one, or the system account's."""
    return (
        read_setting("reviewer")
        or QgsApplication.userFullName().strip(" ,")
        or QgsApplication.userLoginName()
    )


def find_unused_path(path: Path) -> Path:
    """Return `path` or, if it exists, the first of STEM-2, STEM-3, ... that does not."""
    candidates = (path.with_stem(f"{path.stem}-{index}") if index > 1 else path for index in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


def create_result_path() -> Path:
    """Return an unused result path in the project's directory or, without one, in the user's documents."""
    documents = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
    return find_unused_path(
        Path(QgsProject.instance().homePath() or Path(documents, "Building damage"), "damage.gpkg")
    )
