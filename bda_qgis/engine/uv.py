"""Obtaining uv, which builds the engine's environment. A QGIS plugin may not contain an executable."""

from __future__ import annotations

import hashlib
import html
import re
import zipfile
from pathlib import Path
from urllib.parse import urljoin

from qgis.core import QgsFeedback

from ...core.errors import InputError
from ..i18n import tr
from .machine import UV_VERSION, Machine
from .network import download_url


def get_uv(
    machine: Machine, directory: Path, index_url: str, wheel_directory: Path | None, feedback: QgsFeedback
) -> Path:
    """Extract uv into `directory` from a wheel with the pinned hash, and return the executable's path.

    The wheel is read from `wheel_directory` or, without one, downloaded from the index at `index_url`.
    It is extracted on every call, so that a partly written executable is never run.

    Raises:
        InputError: The wheel is missing, or its hash is wrong.
    """
    wheel_name, expected_digest = machine.get_uv_wheel()
    wheel_path = (wheel_directory or directory) / wheel_name
    if not (wheel_path.is_file() and hashlib.sha256(wheel_path.read_bytes()).hexdigest() == expected_digest):
        if wheel_directory:
            raise InputError(
                tr("{} is missing from {}, or is corrupt. Copy the whole directory again.").format(
                    wheel_name, wheel_directory
                )
            )
        content = download_url(_find_wheel_url(wheel_name, index_url, feedback), feedback)
        if hashlib.sha256(content).hexdigest() != expected_digest:
            raise InputError(tr("The download of {} is corrupt. Try again.").format(wheel_name))
        wheel_path.write_bytes(content)
    executable = directory / ("uv.exe" if machine.is_windows else "uv")
    with zipfile.ZipFile(wheel_path) as archive:
        executable.unlink(missing_ok=True)
        executable.write_bytes(archive.read(f"uv-{UV_VERSION}.data/scripts/{executable.name}"))
    executable.chmod(0o700)
    return executable


def _find_wheel_url(wheel_name: str, index_url: str, feedback: QgsFeedback) -> str:
    page_url = f"{index_url.rstrip('/')}/uv/"
    page = download_url(page_url, feedback).decode(errors="replace")
    link = re.search(rf'href="([^"]*{re.escape(wheel_name)})[#"]', page)
    if not link:
        raise InputError(
            tr(
                "The package index does not list {}. If this network has a sign-in page, sign in first."
            ).format(wheel_name)
        )
    return urljoin(page_url, html.unescape(link[1]))
