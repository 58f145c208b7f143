"""Errors of remote services. Each message names the service."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from shapely.errors import ShapelyError

from ..errors import InputError


class ServiceError(InputError):
    """A service failed, or its response is invalid."""


class UnavailableError(ServiceError):
    """A transient failure persisted through every retry."""


class NotFoundError(ServiceError):
    """The resource does not exist."""


class LimitError(InputError):
    """A request exceeds one of `settings.Limits`."""


@contextlib.contextmanager
def translate_parse_errors(description: str, *other_types: type[Exception]) -> Iterator[None]:
    """Raise ServiceError for a malformed response. The cause is omitted because it may quote a token."""
    types = (ValueError, LookupError, TypeError, AttributeError, RecursionError, ShapelyError, *other_types)
    try:
        yield
    except types as error:
        raise ServiceError(f"{description} is truncated or malformed ({type(error).__name__}).") from None
