"""The user's models, stored in the QGIS profile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from qgis.core import QgsApplication, QgsFileUtils

from ...core.domain.model_errors import translate_model_errors
from ...core.errors import InputError
from ...models.metadata import (
    BUNDLED_MODEL,
    CHECKPOINT_SUFFIXES,
    Description,
    ModelFileError,
    read_description,
    rename_model,
)
from ..engine.files import write_file
from ..i18n import tr
from ..settings import find_unused_path

SUFFIX = ".safetensors"


def get_model_directory() -> Path:
    """Return the directory of the user's models, which may not exist yet."""
    return Path(QgsApplication.qgisSettingsDirPath(), "building_damage", "models")


def get_file_filter() -> str:
    """Return the file dialog filter for models and checkpoints."""
    return f"{tr('Models')} ({' '.join(f'*{suffix}' for suffix in (SUFFIX, *CHECKPOINT_SUFFIXES))})"


def list_models() -> dict[Path, Description]:
    """Return the readable models by path, starting with the bundled model."""
    descriptions = {}
    for path in (BUNDLED_MODEL, *sorted(get_model_directory().glob(f"*{SUFFIX}"))):
        with contextlib.suppress(ModelFileError):
            descriptions[path] = read_description(path)
    return descriptions


def create_model_path(name: str) -> Path:
    """Return an unused path in the model directory for a model called `name`."""
    if not (stem := QgsFileUtils.stringToSafeFilename(name).strip(". ")):
        raise InputError(tr("Give the model a name."))
    return find_unused_path(get_model_directory() / f"{stem}{SUFFIX}")


def import_model(source: Path, name: str) -> Path:
    """Copy the model `source` into the model directory as `name`, numbered if needed, and return its path."""
    with translate_model_errors(source), _translate_os_errors(source):
        read_description(source)
        target = create_model_path(name)
        write_file(target, rename_model(source, target.stem))
    return target


def rename_model_file(path: Path, name: str) -> Path:
    """Change the file name and the stored name of the model `path` to `name`, and return its new path."""
    if name == path.stem:
        return path
    target = import_model(path, name)
    with _translate_os_errors(path):
        path.unlink()
    return target


def export_model(path: Path, target: Path) -> None:
    """Copy the model `path` to `target`."""
    with _translate_os_errors(path):
        write_file(target, path.read_bytes())


@contextlib.contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(tr("Cannot access {}: {}.").format(path, error.strerror)) from error
