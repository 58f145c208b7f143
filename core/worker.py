"""The plugin's entry point: a JSON request on standard input, and JSON lines on standard output."""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from typing import Any

from .errors import EngineError, UserFacingError
from .process_setup import VERBOSE_VARIABLE, configure_logging, configure_process
from .protocol.messages import Failure, JobResult, Message, encode_message
from .protocol.options import JOBS
from .version import VERSION


def emit_message(message: Message) -> None:
    print(encode_message(message), flush=True)


def run_job(request: dict[str, Any]) -> JobResult:
    """Run `request`, which has the keys `version`, `job` (a class name in `JOBS`) and `options`."""
    if request["version"] != VERSION:
        raise EngineError(
            f"The plugin is version {request['version']} and its engine is {VERSION}. "
            f"Install the same version in {sys.prefix}."
        )
    options_type = {job.__name__: job for job in JOBS}[request["job"]]
    options = options_type(**request["options"])
    module_name, function_name = JOBS[options_type].split(":")
    return getattr(import_module(module_name, __package__), function_name)(options, emit_message)


def main() -> int:
    configure_process()
    configure_logging(bool(os.environ.get(VERBOSE_VARIABLE)))
    try:
        emit_message(run_job(json.load(sys.stdin)))
    except UserFacingError as error:
        emit_message(Failure(str(error)))
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
