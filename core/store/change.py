"""The change in a monitored result's grades since the previous imagery."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

from ..domain.edits import Action, Row
from ..domain.grades import DESTROYED, NOT_ASSESSED
from ..domain.schema import Field
from ..sampling.damage_estimate import DAMAGED_GRADES
from .database import list_contradicted_reviews, open_database, read_metadata
from .metadata import ResultMetadata


class Transition(NamedTuple):
    """A building's mapped grade before and after the latest monitoring imagery."""

    previous_grade: str
    grade: str
    is_observed: bool  # It was graded on the latest imagery.
    is_contradicted: bool = False  # The model contradicts its review of earlier imagery.


@dataclass(frozen=True)
class GradeHistory:
    """The saved transitions of a result, by `building_id`, and the count of each distinct one."""

    dates: list[str]  # Of the latest monitoring imagery.
    previous_date: str | None
    transitions: Mapping[int, Transition]
    counts: Mapping[Transition, int]


@dataclass(frozen=True)
class Change:
    """Counts of mapped buildings. "Damaged" means major damage or destruction, as in the totals."""

    date: str
    previous_date: str | None  # None if the previous imagery is undated.
    compared: int  # Assessed both before and on `date`.
    newly_damaged: int
    newly_destroyed: int
    no_longer_damaged: int
    newly_assessed: int  # Not assessed before, and so not part of the change.
    not_observed: int  # Not visible on `date`. They keep an earlier grade.
    contradicted: int  # Reviews of earlier imagery that the model contradicts. They keep their grade.

    def __str__(self) -> str:
        sentences = [
            f"Change from {self.previous_date or 'the earlier imagery'} to {self.date}, among "
            f"{self.compared:,} buildings assessed on both: {self.newly_damaged:,} newly damaged or "
            f"destroyed, {self.newly_destroyed:,} newly destroyed, {self.no_longer_damaged:,} no longer "
            "graded as damaged."
        ]
        counts = {
            "Assessed for the first time": self.newly_assessed,
            f"Not visible on {self.date}, and keeping an earlier grade": self.not_observed,
            "Earlier reviews that the newer imagery contradicts, not yet reviewed again": self.contradicted,
        }
        return " ".join([*sentences, *(f"{label}: {count:,}." for label, count in counts.items() if count)])


def read_grade_history(path: Path) -> GradeHistory | None:
    """Read each building's previous and current grade. Return None if the result was never monitored."""
    if not (dates := read_metadata(path).monitoring_dates):
        return None
    contradicted_fids = list_contradicted_reviews(path)
    with open_database(path) as database:
        # As on the map, a review takes precedence over the model's grade of later imagery.
        rows = database.execute(
            "SELECT fid, building_id, grade, (SELECT grade FROM observations AS o WHERE o.building_id = "
            "b.building_id AND ifnull(image_date, '') < ?1 ORDER BY reviewed DESC, image_date DESC LIMIT 1), "
            "EXISTS (SELECT 1 FROM observations AS o WHERE o.building_id = b.building_id "
            "AND image_date >= ?1) FROM buildings AS b",
            [dates[0]],
        )
        transitions = {
            building_id: Transition(
                previous or NOT_ASSESSED.name,
                grade or NOT_ASSESSED.name,
                bool(is_observed),
                fid in contradicted_fids,
            )
            for fid, building_id, grade, previous, is_observed in rows
        }
        query = "SELECT max(image_date) FROM observations WHERE image_date < ?"
        (previous_date,) = database.execute(query, [dates[0]]).fetchone()
    return GradeHistory(dates, previous_date, transitions, Counter(transitions.values()))


def compute_change(
    history: GradeHistory | None, metadata: ResultMetadata, unsaved_log: Iterable[Row] = ()
) -> Change | None:
    """Count the changes in `history`, with the reviews and deletions of `unsaved_log` applied.

    Return None without a history, or if `metadata` has a monitoring run that is not saved yet.
    """
    if history is None or history.dates != metadata.monitoring_dates:
        return None
    counts = Counter(history.counts)
    latest_entries = {
        entry[Field.BUILDING_ID]: entry
        for entry in unsaved_log
        if entry["action"] in (Action.GRADED, Action.DELETED)
    }
    for building_id, entry in latest_entries.items():
        if saved := history.transitions.get(building_id):
            counts[saved] -= 1
            if entry["action"] == Action.GRADED:
                is_current = (
                    saved.is_observed
                    and (entry.get(Field.IMAGE_DATE) or history.dates[0]) >= history.dates[0]
                )
                previous_grade = saved.previous_grade if is_current else entry[Field.GRADE]
                counts[Transition(previous_grade, entry[Field.GRADE], saved.is_observed)] += 1
    return summarize_transitions(counts, history.dates[-1], history.previous_date)


def summarize_transitions(counts: Mapping[Transition, int], date: str, previous_date: str | None) -> Change:
    """Return the change for the building count of each transition."""
    totals: Counter[str] = Counter()
    for (previous, grade, is_observed, is_contradicted), count in counts.items():
        was_damaged, is_damaged = previous in DAMAGED_GRADES, grade in DAMAGED_GRADES
        if is_contradicted:
            totals["contradicted"] += count
        if grade == NOT_ASSESSED.name:
            continue
        if not is_observed:
            totals["not_observed"] += count
        elif previous == NOT_ASSESSED.name:
            totals["newly_assessed"] += count
        else:
            totals["compared"] += count
            if is_damaged != was_damaged:
                totals["newly_damaged" if is_damaged else "no_longer_damaged"] += count
            if grade == DESTROYED.name != previous:
                totals["newly_destroyed"] += count
    count_names = [field.name for field in fields(Change)][2:]
    return Change(date, previous_date, **{name: totals[name] for name in count_names})
