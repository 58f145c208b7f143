"""A child process whose output is read line by line, and which is killed on cancellation."""

from __future__ import annotations

import contextlib
import subprocess  # nosec B404 (always a list of arguments, never a shell)
import threading
from collections.abc import Iterator, Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import Callable

from ...core.errors import EngineError
from ..i18n import tr

POLL_SECONDS = 0.1
NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class Cancelled(Exception):
    """The user cancelled the operation."""


@contextlib.contextmanager
def start_process(
    command: Sequence[object], variables: Mapping[str, str], request: str = ""
) -> Iterator[subprocess.Popen[str]]:
    """Start `command` with `request` on its standard input, and kill it when the block exits."""
    try:
        process = subprocess.Popen(  # nosec B603
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=variables,
            encoding="utf-8",
            errors="replace",
            creationflags=NO_WINDOW,
        )
    except OSError as error:
        raise EngineError(tr("{} cannot be started: {}.").format(command[0], error.strerror)) from error
    try:
        with contextlib.suppress(OSError):  # If the process has already exited, its output has the cause.
            if process.stdin:
                with process.stdin:
                    process.stdin.write(request)
        yield process
    finally:
        process.kill()
        process.wait()


def read_lines(process: subprocess.Popen[str], is_cancelled: Callable[[], bool]) -> Iterator[str | None]:
    """Yield the lines of the process's output, and None after each `POLL_SECONDS` without one.

    Raises:
        Cancelled: `is_cancelled` returned True. A thread does the reading, so this is never blocked.
    """
    queue: SimpleQueue[str] = SimpleQueue()

    def enqueue_lines() -> None:
        if process.stdout:
            with process.stdout:
                for line in process.stdout:
                    queue.put(line)
        queue.put("")

    threading.Thread(target=enqueue_lines, daemon=True).start()
    while not is_cancelled():
        try:
            line = queue.get(timeout=POLL_SECONDS)
        except Empty:
            yield None
        else:
            if not line:
                return
            yield line
    raise Cancelled
