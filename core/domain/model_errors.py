"""Reporting an unusable model file as an input error."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...models.metadata import ModelFileError
from ..errors import InputError


@contextlib.contextmanager
def translate_model_errors(model_path: object) -> Iterator[None]:
    """Re-raise a `ModelFileError` from the block as an `InputError` that names `model_path`."""
    try:
        yield
    except ModelFileError as error:
        raise InputError(f"Cannot use {model_path} as a model: {error}.") from error
