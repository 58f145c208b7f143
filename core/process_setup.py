"""Process-wide settings, which the entry points apply before torch is imported."""

import atexit
import gc
import logging
import os
import sys

PACKAGE_NAME = __name__.partition(".")[0]
VERBOSE_VARIABLE = "BDA_VERBOSE"


def configure_process() -> None:
    """Configure the allocator, the garbage collector and the error handling of standard output."""
    # On Linux, torch then requests huge pages, which makes ChangeMamba 20% faster.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # The interpreter's final collections would traverse all of torch's objects, which is slow.
    atexit.register(gc.freeze)
    # A zone name may contain characters that the console's encoding lacks.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]


def configure_logging(verbose: bool) -> None:
    """Log this package's debug records to standard error if `verbose`.

    Other libraries' loggers are not enabled, because they log complete URLs, including tokens.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(module)s: %(message)s"))
    logger = logging.getLogger(PACKAGE_NAME)
    logger.handlers = [handler] if verbose else []
    logger.setLevel(logging.DEBUG if verbose else logging.NOTSET)
