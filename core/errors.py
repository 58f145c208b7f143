"""Errors whose messages are shown to users without a traceback."""

FAILURE_STATUS = 1
BAD_INPUT_STATUS = 2


class UserFacingError(Exception):
    """The base class. The message names the cause and the remedy."""

    exit_status = FAILURE_STATUS


class InputError(UserFacingError):
    """An option or an input file is invalid."""

    exit_status = BAD_INPUT_STATUS


class BlankImageryError(InputError):
    """No pixel has data in both the pre-event and the post-event imagery."""


class OutputError(InputError):
    """An output cannot be written: it exists, is locked or read-only, or its disk is full."""


class EngineError(UserFacingError):
    """The engine, its installation or its cluster failed, although the inputs are valid."""
