"""Get uv and the engine's Python. This module needs only the standard library of Python 3.9."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
TOOLS = ROOT / ".tools"
PYTHON_VERSION = (ROOT / ".python-version").read_text("utf-8").strip()
# The plugin's package cannot be imported without QGIS, so the constant is read from its source.
UV_VERSION = re.findall(
    r'UV_VERSION = "(.*)"', (ROOT / "bda_qgis" / "engine" / "machine.py").read_text("utf-8")
)[0]
SCRIPTS_DIRECTORY = "Scripts" if os.name == "nt" else "bin"
WHEELS_ONLY = ("--only-binary", ":all:")


def run_command(*command: str | Path, cwd: Path = ROOT, env: dict[str, str] | None = None) -> None:
    """Run `command`, and exit with its status if it fails."""
    if status := subprocess.call(command, cwd=cwd, env=env):
        sys.exit(status)


def read_output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    """Return the standard output of `command`, or "" if it fails or cannot be started."""
    try:
        process = subprocess.run(command, capture_output=True, text=True, env=env)
    except OSError:
        return ""
    return "" if process.returncode else process.stdout.strip()


def get_uv() -> str | Path:
    """Return the uv release that the plugin pins. Unless PATH has it, it is installed in .tools."""
    environment = TOOLS / "uv"
    local_uv = environment / SCRIPTS_DIRECTORY / "uv"
    candidates: list[str | Path] = [local_uv, "uv"]
    for candidate in candidates:
        if read_output(candidate, "--version").split()[1:2] == [UV_VERSION]:
            return candidate
    print(f"Installing uv {UV_VERSION} in {environment}.", flush=True)
    venv.create(environment, clear=True, with_pip=True, symlinks=os.name != "nt")
    python = environment / SCRIPTS_DIRECTORY / "python"
    run_command(python, "-m", "pip", "install", "--quiet", *WHEELS_ONLY, f"uv=={UV_VERSION}")
    return local_uv


def get_uv_variables() -> dict[str, str]:
    """Return uv's environment variables. The user's own values take precedence."""
    defaults = {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "300", "UV_COMPILE_BYTECODE": "1"}
    if index_url := os.environ.get("UV_INDEX_URL") or os.environ.get("PIP_INDEX_URL"):
        defaults["UV_DEFAULT_INDEX"] = index_url
    return {**defaults, **os.environ}


def run_uv(*arguments: str | Path) -> None:
    """Run uv, and exit with its status if it fails."""
    run_command(get_uv(), *arguments, env=get_uv_variables())


def install_conda_packages(prefix: Path, *specifications: str) -> Path:
    """Install packages from conda-forge in the environment `prefix`, and return its Python."""
    script = ROOT / "scripts" / "conda_install.py"
    isolated = "--quiet", "--no-project", "--isolated", "--no-build", "--python", sys.executable
    run_uv("run", *isolated, "--with", "py-rattler", "python", script, prefix, *specifications)
    return get_conda_python(prefix)


def get_conda_python(prefix: Path) -> Path:
    """Return the path of the interpreter in the conda environment `prefix`."""
    return prefix / ("python.exe" if os.name == "nt" else "bin/python")


def ensure_environment(environment: Path) -> Path:
    """Create the virtual environment unless it has `PYTHON_VERSION` already, and return its Python.

    The interpreter is an installed one, else uv's download, else conda-forge's.
    """
    python = environment / SCRIPTS_DIRECTORY / "python"
    if read_output(python, "--version").startswith(f"Python {PYTHON_VERSION}."):
        return python
    print(f"Creating {environment}. The first installation takes a few minutes.", flush=True)
    arguments = "venv", "--quiet", "--clear", "--no-project", environment, "--python"
    if subprocess.call([get_uv(), *arguments, PYTHON_VERSION], env=get_uv_variables()):
        print(f"Installing Python {PYTHON_VERSION} from conda-forge instead.", flush=True)
        specification = f"python {PYTHON_VERSION}.* *_cp{PYTHON_VERSION.replace('.', '')}"  # With the GIL.
        run_uv(*arguments, install_conda_packages(TOOLS / "python", specification))
    return python
