"""Running one engine job. The engine is a separate process, so its crash cannot terminate QGIS."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Callable, get_args

from ...core.domain.temporary_paths import get_temporary_directory
from ...core.errors import EngineError, InputError
from ...core.protocol.messages import Failure, JobResult, MessageCallback, Note, Progress, decode_message
from ...core.version import VERSION
from ..i18n import tr
from .process import read_lines, start_process


@dataclass(frozen=True)
class Engine:
    """An engine's interpreter, and the environment variables of its processes."""

    python: Path
    variables: Mapping[str, str]

    def add_variables(self, variables: Mapping[str, str]) -> Engine:
        """Return a copy that also has the environment variables `variables`."""
        return replace(self, variables={**self.variables, **variables})

    def run(self, options: Any, emit_message: MessageCallback, is_cancelled: Callable[[], bool]) -> Any:
        """Run the job for `options`, an instance of a class in `JOBS`, and return its `JobResult`.

        Raises:
            InputError: The engine reported a failure.
            EngineError: The process exited without a result.
            Cancelled: `is_cancelled` returned True. The process has been killed.
        """
        command = [self.python, "-I", "-X", "utf8", "-m", "building_damage.core.worker"]
        request = json.dumps({"version": VERSION, "job": type(options).__name__, "options": asdict(options)})
        last_note, is_in_progress = "", False
        temporary_directory = tempfile.mkdtemp()  # A killed engine cannot delete its own temporary files.
        try:
            # The process is killed as soon as it has sent its result, which saves unloading torch.
            with start_process(
                command, {**self.variables, "TMPDIR": temporary_directory}, request
            ) as process:
                for message in map(decode_message, filter(None, read_lines(process, is_cancelled))):
                    if isinstance(message, (Failure, *get_args(JobResult))):
                        is_in_progress = False
                        if isinstance(message, Failure):
                            raise InputError(message.text)
                        return message
                    is_in_progress |= isinstance(message, Progress)  # Sent only once the output is locked.
                    last_note = message.text if isinstance(message, Note) else ""
                    emit_message(message)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
            if is_in_progress and getattr(options, "out", None):
                shutil.rmtree(get_temporary_directory(Path(options.out).resolve()), ignore_errors=True)
        advice = (
            tr("It was terminated, or ran out of memory. Nothing was changed; run it again.")
            if is_in_progress
            else tr("Check that it is installed for {}.").format(self.python)
        )
        raise EngineError(f"{tr('The engine stopped before it finished.')} {advice} {last_note}".strip())
