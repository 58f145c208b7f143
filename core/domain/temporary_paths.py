"""The paths of a run's temporary files."""

import hashlib
import os
from pathlib import Path

MAX_NAME_BYTES = 240  # File systems allow 255, and a prefix and a suffix are added.


def get_temporary_directory(output_path: Path) -> Path:
    """Return a directory beside `output_path`, on the same file system, so that a rename is atomic."""
    return output_path.with_name(f".{_shorten_name(output_path.name)}.partial")


def get_checkpoint_path(output_path: Path) -> Path:
    """Return the path of the checkpoint from which an interrupted run resumes."""
    return output_path.with_name(f"{_shorten_name(output_path.name)}.resume")


def _shorten_name(name: str) -> str:
    encoded = os.fsencode(name)
    return name if len(encoded) <= MAX_NAME_BYTES else hashlib.sha256(encoded).hexdigest()
