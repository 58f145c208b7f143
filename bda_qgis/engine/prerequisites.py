"""The engine's operating system and Python requirements."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from ...core.errors import InputError
from ..i18n import tr
from .machine import Machine

PLUGIN_DIRECTORY = Path(__file__).parents[2]
MIN_MACOS_VERSION = 14
# The kernel's version is compared, because macOS reports 10.16 to programs built with an old SDK.
MIN_DARWIN_VERSION = (23,)
MIN_GLIBC_VERSION = (2, 28)
VISUAL_CPP_URL = "https://aka.ms/vs/17/release/vc_redist.x64.exe"


def read_python_version() -> str:
    """Return the engine's Python version, such as "3.14", from the plugin's pyproject.toml."""
    project = (PLUGIN_DIRECTORY / "pyproject.toml").read_text("utf-8")  # Python 3.9 has no tomllib.
    return re.findall(r'requires-python = ">=([\d.]+)"', project)[0]


def check_prerequisites(machine: Machine, variables: Mapping[str, str]) -> None:
    """Raise InputError, naming the requirement, if the engine's libraries cannot run on `machine`."""
    version = machine.system_version
    if machine.system == "Darwin" and version < MIN_DARWIN_VERSION:
        raise InputError(
            tr("The engine requires macOS {} or later. Update macOS, then set the engine up.").format(
                MIN_MACOS_VERSION
            )
        )
    if machine.system == "Linux" and version and version < MIN_GLIBC_VERSION:
        raise InputError(
            tr("The engine requires glibc {}.{} or later, and this system has {}.{}.").format(
                *MIN_GLIBC_VERSION, *version
            )
        )
    # QGIS has a private copy of this library, which the engine cannot load.
    runtime = Path(variables.get("SYSTEMROOT", "C:/Windows"), "System32", "msvcp140.dll")
    if machine.is_windows and not runtime.exists():
        raise InputError(
            tr(
                "The engine requires the Microsoft Visual C++ Redistributable. Install it from {}, then set "
                "the engine up."
            ).format(VISUAL_CPP_URL)
        )
