"""Building the engine's environment. Every step is idempotent, so a retry repairs a failed set-up."""

from __future__ import annotations

import os
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qgis.core import QgsProcessingFeedback
from qgis.PyQt.QtCore import QLockFile

from ...core.domain.uris import redact_url
from ...core.errors import InputError, OutputError
from ...core.protocol.messages import Diagnosis
from ...core.protocol.options import DoctorOptions
from ...core.version import VERSION
from ..i18n import format_size, tr
from .environment import find_python
from .location import (
    ENVIRONMENT_NAME,
    VERSION_FILE_NAME,
    get_clean_variables,
    get_engine_at,
    get_engine_directory,
)
from .machine import CPU, TORCH_INDEX, Machine, TorchBuild
from .network import get_proxy_variables, is_reachable
from .prerequisites import PLUGIN_DIRECTORY, check_prerequisites, read_python_version
from .process import read_lines, start_process
from .uv import get_uv

DEFAULT_INDEX = "https://pypi.org/simple"
READ_TIMEOUT_SECONDS = 300
MAX_ERROR_LINES = 6
PACKAGE_NAME = "building-damage"


@dataclass(frozen=True)
class SetupOptions:
    """How to install the engine."""

    wheel_directory: Path | None = None  # Install from this directory, without network access.
    use_gpu: bool = True


def install_engine(options: SetupOptions, feedback: QgsProcessingFeedback) -> Diagnosis:
    """Build the engine's environment for this QGIS profile, and return the result of its diagnostics.

    Raises:
        InputError: A prerequisite is missing, or a download, the installation or the diagnostics failed.
        Cancelled: `feedback` was cancelled.
    """
    check_prerequisites(Machine.detect(), os.environ)
    directory = get_engine_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = QLockFile(str(directory / "lock"))
        lock.setStaleLockTime(0)  # The lock is stale only once its process has exited.
        if not lock.tryLock(0):
            raise InputError(tr("Another QGIS process is setting up the engine. Wait for it to finish."))
        try:
            _build_environment(options, directory, feedback)
            return _verify_environment(directory, feedback)
        finally:
            lock.unlock()
    except OSError as error:
        raise OutputError(
            tr(
                "Cannot write in {}: {}. Check the free disk space, and that no assessment is running."
            ).format(directory, error.strerror)
        ) from error


def _get_uv_variables(
    inherited: Mapping[str, str], directory: Path, wheel_directory: Path | None
) -> dict[str, str]:
    """Return uv's environment. The user's settings are kept, except those for uv's own directories."""
    variables = {
        "UV_SYSTEM_CERTS": "1",
        "UV_HTTP_TIMEOUT": str(READ_TIMEOUT_SECONDS),
        "UV_PYTHON_PREFERENCE": "system",
        "UV_DEFAULT_INDEX": inherited.get("UV_INDEX_URL") or inherited.get("PIP_INDEX_URL") or DEFAULT_INDEX,
        **inherited,
        "UV_CACHE_DIR": str(directory / "cache"),
        "UV_PYTHON_INSTALL_DIR": str(directory / "python"),
        "UV_NO_PROGRESS": "1",
        "NO_COLOR": "1",
    }
    if wheel_directory:
        # `dev.py wheels` saves uv's Python archive beside the wheels, in the layout of a mirror.
        # With UV_OFFLINE, uv would not read even that local mirror.
        variables |= {"UV_OFFLINE": "0", "UV_PYTHON_INSTALL_MIRROR": wheel_directory.absolute().as_uri()}
    return variables | get_proxy_variables(variables["UV_DEFAULT_INDEX"])


def _get_install_arguments(
    python: Path, source_directory: Path, build: TorchBuild, wheel_directory: Path | None
) -> list[object]:
    # Only the plugin's own Python code is built from source, so no compiler is needed.
    arguments = ["pip", "install", "--python", python, "--only-binary", ":all:", "--no-binary", PACKAGE_NAME]
    if wheel_directory:
        arguments += ["--offline", "--no-index", "--find-links", wheel_directory]
    elif build.backend:
        arguments += ["--torch-backend", build.backend]
    return [*arguments, "--reinstall-package", PACKAGE_NAME, source_directory]


def _select_build(machine: Machine, options: SetupOptions, feedback: QgsProcessingFeedback) -> TorchBuild:
    build = CPU if options.wheel_directory else machine.select_build(options.use_gpu)
    if build.backend and not is_reachable(TORCH_INDEX, feedback):
        build = machine.select_build(options.use_gpu, is_torch_index_reachable=False)
        feedback.pushInfo(
            tr("PyTorch's package index is unreachable, so PyPI's {} build is used.").format(build.name)
        )
    return build


def _build_environment(options: SetupOptions, directory: Path, feedback: QgsProcessingFeedback) -> None:
    machine, wheel_directory = Machine.detect(), options.wheel_directory
    variables = _get_uv_variables(get_clean_variables(), directory, wheel_directory)
    feedback.setProgressText(tr("Getting the installer"))
    uv = get_uv(machine, directory, variables["UV_DEFAULT_INDEX"], wheel_directory, feedback)
    build = _select_build(machine, options, feedback)
    free_bytes = shutil.disk_usage(directory).free
    if not (directory / "cache").exists() and free_bytes < build.disk_mb * 1e6:
        raise InputError(
            tr("The engine needs {} in {}, and {} are free. Free some disk space, and try again.").format(
                format_size(build.disk_mb), directory, format_size(free_bytes / 1e6)
            )
        )

    def run_uv(arguments: Sequence[object], error_message: str) -> None:
        last_lines: deque[str] = deque(maxlen=MAX_ERROR_LINES)
        with start_process([uv, *arguments], variables) as process:
            for line in read_lines(process, feedback.isCanceled):
                if line:
                    last_lines.append(" ".join(map(redact_url, line.split())))
                # uv reports progress only to a terminal, so it is estimated from the disk usage.
                fraction = (free_bytes - shutil.disk_usage(directory).free) / (build.disk_mb * 1e6)
                feedback.setProgress(max(feedback.progress(), 90 * min(fraction, 1)))
            if process.wait():
                raise InputError("\n".join([error_message, *last_lines]))

    feedback.setProgressText(tr("Getting Python"))
    (directory / VERSION_FILE_NAME).unlink(missing_ok=True)
    environment, source_directory = directory / ENVIRONMENT_NAME, directory / "source"
    for stale_directory in filter(Path.exists, (environment, source_directory)):
        shutil.rmtree(stale_directory)
    version = read_python_version()
    error_message = (
        tr("Python {} is not installed, and the directory has no usable copy. Install it from python.org.")
        if wheel_directory
        else tr("Python {} is not installed, and its download failed. Try again, or get it from python.org.")
    )
    python_request = machine.get_python_request(version)
    run_uv(["venv", "--no-project", "--python", python_request, environment], error_message.format(version))

    feedback.setProgressText(
        tr("Installing from local wheels")
        if wheel_directory
        else tr("Downloading about {} ({} build)").format(format_size(build.download_mb), build.name)
    )
    # setuptools writes in the source directory, and the plugin's directory may be read-only.
    ignore = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "tests", "docs")
    shutil.copytree(PLUGIN_DIRECTORY, source_directory, ignore=ignore)
    run_uv(
        _get_install_arguments(find_python(str(environment)), source_directory, build, wheel_directory),
        tr("The engine's libraries could not be installed. Try again: completed downloads are kept."),
    )
    shutil.rmtree(source_directory)


def _verify_environment(directory: Path, feedback: QgsProcessingFeedback) -> Diagnosis:
    feedback.setProgressText(tr("Checking the engine"))
    feedback.setProgress(92)
    engine = get_engine_at(directory / ENVIRONMENT_NAME)
    diagnosis: Diagnosis = engine.run(DoctorOptions(), lambda _: None, feedback.isCanceled)
    if not diagnosis.healthy:
        advice = tr(
            "The engine was installed, but failed the check below. The downloads are kept in {}; delete "
            "that directory only if a file in it is corrupt."
        )
        raise InputError(f"{advice.format(directory / 'cache')}\n{diagnosis.text}")
    (directory / VERSION_FILE_NAME).write_text(VERSION)
    return diagnosis
