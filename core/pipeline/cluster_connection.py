"""Connecting to a Dask scheduler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...models.metadata import SAR_STARTER
from ..domain.uris import parse_source, redact_url
from ..errors import EngineError, InputError
from ..protocol.options import AssessOptions, list_sources

CONNECT_TIMEOUT_SECONDS = 10


def make_paths_absolute(options: AssessOptions) -> AssessOptions:
    """Return `options` with absolute paths for the files that workers open in their own working directory."""

    def resolve_path(path: str | None) -> str | None:
        return path if path is None or path == SAR_STARTER or "://" in path else str(Path(path).absolute())

    def resolve_source(source: str) -> str:
        return parse_source(source).to_string()

    return replace(
        options,
        model=resolve_path(options.model),
        sam3=resolve_path(options.sam3),
        cloud_mask=options.cloud_mask and resolve_source(options.cloud_mask),
        pre=[resolve_source(source) for source in list_sources(options.pre)],
        post=[resolve_source(source) for source in list_sources(options.post)],
    )


@contextlib.contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Any]:
    """Yield a Dask client, or None if there is no `address`.

    Raises:
        InputError: Dask is not installed, or no scheduler answers at `address`.
        EngineError: The connection was lost inside the block.
    """
    if not address:
        yield None
        return
    try:
        from distributed import Client
        from distributed.comm.core import CommClosedError
    except ImportError:
        raise InputError("--scheduler requires Dask: pip install 'building-damage[cluster]'.") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InputError(
            f"No Dask scheduler answers at {redact_url(address)}. Check --scheduler, such as tcp://head:8786."
        ) from None
    with client:
        try:
            yield client
        except InputError:
            raise
        except Exception as error:
            # Dask raises one of several types, depending on which call first meets the closed connection.
            cause = error.__cause__ if isinstance(error, EngineError) else error
            if not isinstance(cause, CancelledError | CommClosedError) and client.status == "running":
                raise
            raise EngineError(
                f"The connection to the Dask scheduler at {redact_url(address)} was lost. Completed tiles "
                "are saved: restart the scheduler and run the same command to resume, or omit --scheduler."
            ) from None
