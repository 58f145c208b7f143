"""Selecting the engine to run: the user's own environment, or the one that the plugin built."""

from __future__ import annotations

import os
from enum import Enum
from pathlib import Path

from qgis.core import QgsApplication

from ...core.errors import InputError
from ...core.version import VERSION
from ..i18n import tr
from ..settings import get_custom_engine_path
from .certificates import export_certificates
from .environment import find_python, get_engine_variables
from .jobs import Engine
from .machine import Machine

ENVIRONMENT_NAME = "env"
VERSION_FILE_NAME = "ready"  # Written last, so an interrupted set-up has none.


class EngineState(Enum):
    """The state of the engine's installation."""

    READY = "ready"
    MISSING = "missing"
    UNFINISHED = "unfinished"
    OUTDATED = "outdated"


def get_engine_directory() -> Path:
    """Return the directory in which the plugin installs this QGIS profile's engine."""
    return Path(Machine.detect().get_engine_directory(QgsApplication.qgisSettingsDirPath(), os.environ))


def get_engine_state() -> EngineState:
    """Return the installation's state. The user's own environment is assumed to be ready."""
    if get_custom_engine_path():
        return EngineState.READY
    version_file = get_engine_directory() / VERSION_FILE_NAME
    if not version_file.exists():
        return EngineState.UNFINISHED if get_engine_directory().exists() else EngineState.MISSING
    if version_file.read_text() != VERSION:
        return EngineState.OUTDATED
    try:
        find_python(str(get_engine_directory() / ENVIRONMENT_NAME))
    except InputError:  # The Python that it was built on has been removed.
        return EngineState.UNFINISHED
    return EngineState.READY


def get_engine_at(location: str | Path) -> Engine:
    """Return the engine whose interpreter or environment directory is `location`."""
    return Engine(find_python(str(location)), get_clean_variables())


def get_clean_variables() -> dict[str, str]:
    """Return the environment variables for uv and the engine."""
    bundle = Path(QgsApplication.qgisSettingsDirPath(), "building_damage", "certificates.pem")
    variables = get_engine_variables(os.environ, QgsApplication.prefixPath(), Machine.detect())
    return variables | export_certificates(bundle, os.environ)


def get_current_engine() -> Engine:
    """Return the engine to run jobs with, or raise InputError if none is ready."""
    if get_engine_state() is not EngineState.READY:
        raise InputError(
            tr(
                "The engine is not set up for this version of the plugin. Open Raster > Building Damage "
                "Assessment, and press the button on its first page."
            )
        )
    return get_engine_at(get_custom_engine_path() or get_engine_directory() / ENVIRONMENT_NAME)
