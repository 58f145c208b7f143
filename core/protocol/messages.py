"""The messages that a job emits, and their encoding as JSON lines for QGIS."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Callable, Union, get_args

from ..domain.edits import Edit
from ..store.totals import Totals
from .search_results import SearchResult


@dataclass(frozen=True)
class Progress:
    stage: str
    done: float  # From 0 to 1, within the stage.


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Failure:
    text: str


@dataclass(frozen=True)
class WrittenFiles:
    files: list[str]


@dataclass(frozen=True)
class Score:
    """A point of the learning curve."""

    step: float
    value: float
    unit: str  # The unit of `step`: labels or epochs.

    def text(self) -> str:
        return f"After {self.step:g} {self.unit}, the score is {self.value:.3f}."


@dataclass(frozen=True)
class SelectedBuildings:
    fids: list[int]


@dataclass(frozen=True)
class FinetuneResult:
    file: str
    labels: list[int]  # The number of training labels of each grade.
    before: float  # Macro-F1 on held-out labels.
    after: float
    confusions: list[list[list[int]]]  # Before and after: rows are labels, columns are predictions.
    enough: bool  # Whether there are enough labels to compare the two scores.
    scoring: str

    @property
    def worse(self) -> bool:
        return self.after < self.before

    def format_summary(self) -> str:
        label_count = sum(map(sum, self.confusions[0]))
        scores = (
            f"Macro-F1 went from {self.before:.2f} to {self.after:.2f}, "
            f"on {label_count:,} labels {self.scoring}."
        )
        if not self.enough:
            return f"{scores} That is too few labels to tell: label about ten of each grade."
        return f"{scores} The new model scored worse." if self.worse else scores


@dataclass(frozen=True)
class EvaluationResult:
    scores: dict[str, dict[str, float]]  # By event.


@dataclass(frozen=True)
class Diagnosis:
    text: str
    healthy: bool
    device: str
    seconds_per_km2: float  # For both dates.


# The last message of a job that succeeds.
JobResult = Union[
    Totals, WrittenFiles, SelectedBuildings, FinetuneResult, EvaluationResult, Diagnosis, Edit, SearchResult
]
Message = Union[Progress, Note, Score, Failure, JobResult]
MessageCallback = Callable[[Message], None]

_MESSAGE_TYPES = {message_type.__name__: message_type for message_type in get_args(Message)}


def encode_message(message: Message) -> str:
    """Return `message` as one line of JSON."""
    return json.dumps({"kind": type(message).__name__, **vars(message)}, default=vars)


def decode_message(line: str) -> Message:
    """Parse a line of `encode_message`. Any other line, such as a traceback, becomes a `Note`."""
    try:
        values = json.loads(line)
        message_type = _MESSAGE_TYPES[values.pop("kind")]
        return (
            message_type.from_dict(values)
            if message_type in (Totals, SearchResult)
            else message_type(**values)
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        return Note(line.rstrip())
