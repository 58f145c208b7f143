"""Writing small files from QGIS."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtCore import QDir, QIODevice, QSaveFile

from ...core.errors import OutputError
from ..i18n import tr


def write_file(path: Path, content: bytes) -> None:
    """Replace `path` with `content` atomically, creating its directory if needed.

    Raises:
        OutputError: The file cannot be written. Its previous content is intact.
    """
    QDir().mkpath(str(path.parent))
    file = QSaveFile(str(path))
    if not (file.open(QIODevice.OpenModeFlag.WriteOnly) and file.write(content) >= 0 and file.commit()):
        raise OutputError(tr("Cannot write {}: {}.").format(path, file.errorString()))
