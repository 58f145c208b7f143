"""Run a Python that has QGIS and pytest, with this environment as the plugin's engine.

    .venv/bin/python scripts/in_qgis.py -m pytest ...

An installed QGIS is used if `python3` can import it. Otherwise one is installed from conda-forge in .qgis.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from toolchain import ROOT, WHEELS_ONLY, get_conda_python, install_conda_packages, read_output, run_uv

QGIS_DIRECTORY = ROOT / ".qgis"
CONDA_PACKAGES = ["qgis>=3.40,<4", "python=3.11"]
TEST_PACKAGES = ["pytest>=8", "pytest-qgis>=5", "pytest-qt>=4.5"]
PROBE = (
    "import sys; from qgis.core import Qgis; assert Qgis.QGIS_VERSION_INT >= 32800; "
    "print(sys.implementation.cache_tag)"
)


def get_conda_variables(prefix: Path) -> dict[str, str]:
    """Return the variables that activating the conda environment `prefix` would set."""
    library = prefix / "Library" if os.name == "nt" else prefix
    modules = library / ("python" if os.name == "nt" else "share/qgis/python")
    return {
        "PATH": os.pathsep.join([str(library / "bin"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(modules), str(modules / "plugins")]),
        "QGIS_PREFIX_PATH": str(library),
        "QT_PLUGIN_PATH": str(library / "plugins"),
        "PROJ_DATA": str(library / "share" / "proj"),
        "GDAL_DATA": str(library / "share" / "gdal"),
        "GDAL_DRIVER_PATH": str(library / "lib" / "gdalplugins"),
    }


def get_qgis_python() -> tuple[str, str, dict[str, str]]:
    """Return a Python that imports QGIS, its version tag (such as cpython-311), and its environment."""
    for name in ("python3", "/usr/bin/python3", "python-qgis", "python-qgis-ltr"):
        python = shutil.which(name)
        if python and (version_tag := read_output(python, "-c", PROBE)):
            return python, version_tag, dict(os.environ)
    prefix = QGIS_DIRECTORY / "conda"
    python, variables = str(get_conda_python(prefix)), {**os.environ, **get_conda_variables(prefix)}
    if not (version_tag := read_output(python, "-c", PROBE, env=variables)):
        print(f"Installing QGIS from conda-forge in {prefix}.", flush=True)
        install_conda_packages(prefix, *CONDA_PACKAGES)
        version_tag = subprocess.check_output([python, "-c", PROBE], env=variables, text=True).strip()
    return python, version_tag, variables


def main() -> int:
    python, version_tag, variables = get_qgis_python()
    target = QGIS_DIRECTORY / version_tag  # A separate directory leaves an installed QGIS unchanged.
    run_uv("pip", "install", "--quiet", *WHEELS_ONLY, "--python", python, "--target", target, *TEST_PACKAGES)
    variables.setdefault("QT_QPA_PLATFORM", "offscreen")
    variables["BDA_PYTHON"] = sys.executable
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(target), variables.get("PYTHONPATH")]))
    return subprocess.call([python, *sys.argv[1:]], env=variables)


if __name__ == "__main__":
    sys.exit(main())
