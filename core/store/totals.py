"""The totals of a result. Every command, export and panel takes them from `compute_totals`."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..domain.edits import Action, Row, is_reviewed
from ..domain.grades import DESTROYED, MAJOR, NOT_ASSESSED, Reason, convert_grade_name, get_grades_for_names
from ..domain.rounding import format_percent
from ..domain.schema import Field
from ..sampling.building_count_estimate import (
    BuildingCountEstimate,
    estimate_building_count,
    read_cell_searches,
)
from ..sampling.damage_estimate import (
    DAMAGED_GRADES,
    DESTROYED_GRADES,
    Draw,
    Estimate,
    estimate_count,
    read_draws,
)
from ..sampling.map_accuracy import Accuracy, compute_accuracy
from .change import Change, compute_change, read_grade_history
from .database import read_metadata
from .metadata import ResultMetadata
from .queries import count_building_states, read_sample_log

NOT_VALIDATED = "Preliminary automatic result, not validated"
MIN_HIDDEN_AREA_M2 = 100  # About one building.
MAX_EDGE_STRIP_M = 10  # The summed width of the strips along two edges.


class BuildingState(NamedTuple):
    """The fields of a building on which totals depend."""

    grade: str | None
    model_grade: str | None
    reviewed: bool


@dataclass(frozen=True)
class Totals:
    """The counts, estimates and qualifications that every output reports."""

    counts: dict[str, int]  # Mapped buildings by grade name.
    reviewed: int
    at_least: bool = False  # The area may hold buildings that were not detected.
    unlearnt_hazard: str | None = None  # The hazard, if the model was not trained on its type.
    unlisted_count: int = 0  # Detected buildings that are missing from the footprint layer.
    unreviewed: int = 0  # Assessed buildings with no review.
    damaged_estimate: Estimate | None = None
    destroyed_estimate: Estimate | None = None
    building_count_estimate: BuildingCountEstimate | None = None  # From the omission check.
    accuracy: Accuracy | None = None
    sample_lapsed: bool = False  # A random sample is excluded because it was reviewed on other imagery.
    warnings: list[str] = field(default_factory=list)
    change: Change | None = None  # Since the previous imagery, in a monitored result.

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Totals:
        """Invert `dataclasses.asdict`."""
        types = {
            "damaged_estimate": Estimate,
            "destroyed_estimate": Estimate,
            "building_count_estimate": BuildingCountEstimate,
            "accuracy": Accuracy,
            "change": Change,
        }
        nested = {name: value_type(**values[name]) for name, value_type in types.items() if values.get(name)}
        return cls(**{**values, **nested})

    @property
    def assessed(self) -> int:
        """The number of buildings that have a grade."""
        return sum(self.counts.values()) - self.counts[NOT_ASSESSED.name]

    @property
    def damaged(self) -> int:
        """The mapped count of the two highest grades."""
        return sum(count for name, count in self.counts.items() if name in DAMAGED_GRADES)

    @property
    def validated(self) -> bool:
        """Whether all buildings are reviewed or a sample gives an interval, with no contradicted review."""
        sampled = self.damaged_estimate is not None and not self.unlearnt_hazard
        is_contradicted = self.change is not None and self.change.contradicted > 0
        return bool(self.reviewed) and (sampled or not self.unreviewed) and not is_contradicted

    def rows(self) -> list[tuple[str, int]]:
        """Return each grade's name and mapped count, in the order of the scale."""
        return [(grade.name, self.counts[grade.name]) for grade in get_grades_for_names(self.counts)]

    def headline(self) -> str:
        """Return the counts and the warnings as one paragraph."""
        return " ".join([self.format_counts(), *(f"Warning: {warning}" for warning in self.warnings)])

    def format_counts(self) -> str:
        """Return the estimates, if there is a sample, and then the mapped count. Warnings are omitted."""
        building_count = sum(self.counts.values())
        if not building_count:
            return "No buildings were found in this area."
        if not self.assessed:
            return f"None of the {building_count:,} buildings could be assessed; the reason field says why."
        label = "Severely damaged or destroyed" if MAJOR.name in self.counts else "Damaged or destroyed"
        qualifier = "at least " if self.at_least else ""
        mapped = f"{qualifier}{self.damaged:,} of {self.assessed:,} assessed buildings"
        if estimate := self.damaged_estimate:
            nonresponse = f" ({estimate.nonresponse:,} could not be graded)" if estimate.nonresponse else ""
            sentences = [f"{label}: {estimate}, from a random sample of {estimate.sampled:,}{nonresponse}."]
            if self.destroyed_estimate:
                sentences.append(f"Destroyed: {self.destroyed_estimate}.")
            if self.at_least:
                sentences.append("Estimates exclude buildings that could not be detected.")
            sentences.append(f"Mapped: {mapped}, {self.counts[DESTROYED.name]:,} of them destroyed.")
        else:
            sentences = [f"{label}: {mapped}."]
        sentences.append(f"{self.format_status()}.")
        if self.change:
            sentences.append(str(self.change))
        if self.building_count_estimate:
            sentences.append(str(self.building_count_estimate))
        if self.unlisted_count:
            sentences.append(
                f"{self.unlisted_count:,} detected buildings are missing from the footprint layer."
            )
        return " ".join(sentences)

    def format_status(self) -> str:
        """Return the validation status, with the number of reviews."""
        clauses = []
        if not self.validated:
            clauses.append(NOT_VALIDATED)
            if self.unlearnt_hazard:
                clauses[0] += f", from a model that has not learnt this hazard ({self.unlearnt_hazard})"
        if self.reviewed:
            percent = format_percent(self.reviewed, sum(self.counts.values()))
            clauses.append(f"{self.reviewed:,} reviewed ({percent})")
        return "; ".join(clauses)


def compute_totals(
    metadata: ResultMetadata,
    state_counts: Mapping[BuildingState, int],
    sample_log: Sequence[Row] = (),
    change: Change | None = None,
) -> Totals:
    """Compute the totals of a result.

    Args:
        metadata: The table `assessment`.
        state_counts: The number of buildings in each state.
        sample_log: The entries of the table `reviews`, in order. Only those with a `design` are used.
        change: From `compute_change`.
    """
    grades = (
        metadata.grades if metadata.model else get_grades_for_names(state.grade for state in state_counts)
    )
    counts = dict.fromkeys((grade.name for grade in grades), 0)
    reviewed: Counter[str] = Counter()
    undetermined = 0
    for state, count in state_counts.items():
        grade = convert_grade_name(state.grade, grades) or NOT_ASSESSED.name
        grade = grade if grade in counts else NOT_ASSESSED.name
        counts[grade] += count
        if is_reviewed(state.reviewed, state.grade, state.model_grade):
            reviewed[grade] += count
        if grade == NOT_ASSESSED.name and _is_model_graded(state):
            undetermined += count
    unreviewed = sum(counts[name] - reviewed[name] for name in counts if name != NOT_ASSESSED.name)
    draws = select_draws(metadata, state_counts, sample_log)

    def estimate_grades(names: Collection[str], known_counts: Sequence[int | None]) -> Estimate | None:
        if None in known_counts:
            return None
        return estimate_count(
            draws,
            [count or 0 for count in known_counts],
            names,
            confirmed=sum(reviewed[name] for name in names),
            unreviewed=unreviewed,
            undetermined=undetermined,
        )

    damaged_estimate = estimate_grades(DAMAGED_GRADES, [draw.design.known for draw in draws])
    # Older designs lack `known_destroyed`, which is 0 wherever `known` is.
    known_destroyed = [draw.design.known and draw.design.known_destroyed for draw in draws]
    return Totals(
        counts,
        sum(reviewed.values()),
        at_least=bool(metadata.values.get("at_least")) or _may_hide_buildings(metadata),
        unlearnt_hazard=metadata.unlearnt_hazard,
        unlisted_count=metadata.values.get("unlisted", 0),
        unreviewed=unreviewed,
        damaged_estimate=damaged_estimate,
        destroyed_estimate=estimate_grades(DESTROYED_GRADES, known_destroyed),
        building_count_estimate=estimate_building_count(read_cell_searches(sample_log, metadata.coverage)),
        accuracy=compute_accuracy(draws, grades) if damaged_estimate else None,
        sample_lapsed=bool(_find_lapsed_samples(metadata, sample_log)),
        warnings=list(dict.fromkeys(warning["text"] for warning in metadata.values.get("warnings", ()))),
        change=change,
    )


def read_totals(path: Path) -> Totals:
    """Compute the totals of the result at `path`, without reading its geometries."""
    state_counts = {BuildingState(*row[:3]): row[3] for row in count_building_states(path)}
    metadata = read_metadata(path)
    change = compute_change(read_grade_history(path), metadata)
    return compute_totals(metadata, state_counts, read_sample_log(path), change)


def select_draws(
    metadata: ResultMetadata, state_counts: Mapping[BuildingState, int], log: Sequence[Row]
) -> list[Draw]:
    """Return the random samples in `log` that were drawn from these buildings, on the current imagery."""
    graded_count = sum(count for state, count in state_counts.items() if _is_model_graded(state))
    lapsed = _find_lapsed_samples(metadata, log)
    return [draw for draw in read_draws(log, graded_count) if draw.design.name not in lapsed]


def list_lapsed_samples(
    source: ResultMetadata, target: ResultMetadata, source_log: Iterable[Row]
) -> list[str]:
    """Return `target`'s value of `lapsed_samples`, once `source_log` is copied to it from `source`.

    A sample lapses unless the post-event imagery has the same dates, or the same files where it is undated.
    """
    lapsed = {*source.values.get("lapsed_samples", ()), *target.values.get("lapsed_samples", ())}
    source_post, target_post = (metadata.values.get("post", {}) for metadata in (source, target))
    keys = (
        key
        for key in ("dates", "fingerprints", "files")
        if all(any(post.get(key) or ()) for post in (source_post, target_post))
    )
    if (key := next(keys, None)) and set(source_post[key]) != set(target_post[key]):
        lapsed.update(name for name, _ in _list_sample_entries(source_log))
    return sorted(lapsed)


def _find_lapsed_samples(metadata: ResultMetadata, log: Iterable[Row]) -> set[str]:
    dates = metadata.image_dates
    return set(metadata.values.get("lapsed_samples", ())) | {
        name
        for name, entry in _list_sample_entries(log)
        if dates and entry.get(Field.IMAGE_DATE) and entry[Field.IMAGE_DATE][:10] not in dates
    }


def _list_sample_entries(log: Iterable[Row]) -> list[tuple[str, Row]]:
    """Return each entry of a random sample of buildings, with the name of its design."""
    entries = (entry for entry in log if entry.get("design") and entry["action"] != Action.SEARCHED)
    return [(json.loads(entry["design"])["name"], entry) for entry in entries]


def _is_model_graded(state: BuildingState) -> bool:
    return state.model_grade not in (None, NOT_ASSESSED.name)


def _may_hide_buildings(metadata: ResultMetadata) -> bool:
    """Without footprints, a building in an area that was not analysed may have no row."""
    if metadata.values.get("footprints"):
        return False
    hidden_m2 = dict(metadata.values.get("not_analysed_m2", {}))
    # Co-registration leaves a strip without data along the edges, which is too narrow to hide a building.
    offset_m = sum(map(abs, metadata.values.get("shift_m") or ()))
    strip_width_m = min(2 * offset_m, MAX_EDGE_STRIP_M)
    strip_m2 = strip_width_m * math.sqrt(metadata.values.get("analysed_m2", 0))
    hidden_m2[Reason.NO_DATA] = max(0, hidden_m2.get(Reason.NO_DATA, 0) - strip_m2)
    return sum(hidden_m2.values()) >= MIN_HIDDEN_AREA_M2
