"""Reporting operating-system errors of the processing stages, so that none is attributed to the output."""

from __future__ import annotations

import contextlib
import errno
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..errors import EngineError
from ..io.atomic_write import create_write_error

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


@contextlib.contextmanager
def translate_os_errors() -> Iterator[None]:
    """Convert an `OSError` into `OutputError` if temporary files filled the disk, or else `EngineError`."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise create_write_error(Path(tempfile.gettempdir()), error.strerror) from error
        # GDAL's and Dask's errors have no `strerror`, and their messages may contain a URL with a token.
        cause = error.strerror or type(error).__name__
        raise EngineError(
            f"Reading the inputs or running the model failed: {cause}. Run the same command to resume."
        ) from error
