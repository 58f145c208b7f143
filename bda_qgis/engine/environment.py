"""Finding an environment's Python, and isolating it from QGIS's own libraries."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...core.errors import InputError
from ..i18n import tr
from .machine import Machine

INTERPRETER_PATHS = ("bin/python", "Scripts/python.exe", "python.exe")
# The last three would make uv install into the environment that QGIS was started from.
QGIS_VARIABLE_PREFIXES = (
    "PYTHON",
    "__PYVENV_LAUNCHER__",
    "PROJ_",
    "GDAL_DATA",
    "GDAL_DRIVER_PATH",
    "GEOTIFF_CSV",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "UV_SYSTEM_PYTHON",
)
SEARCH_PATH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH")
CA_FILE_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
CA_VARIABLES = (*CA_FILE_VARIABLES, "SSL_CERT_DIR")
SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")


def find_python(location: str) -> Path:
    """Return the interpreter at `location`, which is its path or its environment's directory.

    Symbolic links are not resolved, because a virtual environment's interpreter is one.

    Raises:
        InputError: `location` has no interpreter.
    """
    path = Path(location.strip().strip('"')).expanduser()
    for candidate in (path, *(path / name for name in INTERPRETER_PATHS)):
        # In QGIS, `sys.executable` may be QGIS itself, which must not be started again.
        if candidate.is_file() and not candidate.name.lower().startswith("qgis"):
            return candidate.absolute()
    raise InputError(
        tr("There is no Python at {}. Select the environment in which the engine is installed.").format(path)
    )


def get_engine_variables(variables: Mapping[str, str], qgis_prefix: str, machine: Machine) -> dict[str, str]:
    """Return `variables` without the paths of QGIS's Python packages, PROJ, GDAL and CA bundle.

    QGIS on Windows sets `CA_VARIABLES` to its own bundle, which would override the system's certificates.
    """
    filtered = {
        name: value
        for name, value in variables.items()
        if not name.upper().startswith(QGIS_VARIABLE_PREFIXES)
    }
    prefix = machine.parse_path(variables.get("OSGEO4W_ROOT") or qgis_prefix or "/")
    # OSGEO4W_ROOT may be a short name, such as PROGRA~1, where the prefix is not.
    roots = {prefix, machine.parse_path(qgis_prefix or "/")} | {
        parent for parent in prefix.parents if parent.suffix == ".app"
    }
    roots -= set(map(machine.parse_path, SYSTEM_PREFIXES))
    separator = ";" if machine.is_windows else ":"
    for name in [name for name in filtered if name.upper() in (*SEARCH_PATH_VARIABLES, *CA_VARIABLES)]:
        filtered[name] = separator.join(
            entry
            for entry in filtered[name].split(separator)
            if not any(machine.parse_path(entry).is_relative_to(root) for root in roots)
        )
        if not filtered[name] and name.upper() in CA_VARIABLES:
            del filtered[name]
    return filtered
