"""Showing the engine's messages through Processing's feedback, with the estimated remaining time."""

from __future__ import annotations

import time
from typing import Callable

from qgis.core import QgsProcessingFeedback

from ...core.protocol.messages import Message, Note, Progress, Score
from ..i18n import format_duration, tr


class ProgressDisplay:
    """A `MessageCallback` that forwards to `feedback`. `clock` returns a time in seconds."""

    def __init__(self, feedback: QgsProcessingFeedback, clock: Callable[[], float] = time.monotonic) -> None:
        self._feedback = feedback
        self._clock = clock
        self._stage_start = Progress("", 0)
        self._stage_start_time = 0.0
        self._last_text = ""

    def __call__(self, message: Message) -> None:
        if isinstance(message, Note):
            self._feedback.pushInfo(message.text)
        elif isinstance(message, Score):
            if score_signal := getattr(self._feedback, "scored", None):  # For the dock's learning curve.
                score_signal.emit(message)
            else:
                self._feedback.pushInfo(message.text())
        elif isinstance(message, Progress):
            self._show_progress(message)

    def _show_progress(self, progress: Progress) -> None:
        if progress.stage != self._stage_start.stage:
            self._stage_start, self._stage_start_time = progress, self._clock()
        text = tr(progress.stage)
        if self._stage_start.done < progress.done < 1:
            elapsed_seconds = self._clock() - self._stage_start_time
            remaining_seconds = (
                elapsed_seconds * (1 - progress.done) / (progress.done - self._stage_start.done)
            )
            text = tr("{}: about {} left").format(text, format_duration(remaining_seconds))
        if text != self._last_text:  # Each progress text also adds a line to the log.
            self._last_text = text
            self._feedback.setProgressText(text)
        self._feedback.setProgress(max(self._feedback.progress(), 100 * progress.done))
