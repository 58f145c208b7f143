"""The grade transitions that an edit would cause. It needs only the standard library."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from .edits import Edit
from .grades import GRADE_BY_NAME, NOT_ASSESSED
from .schema import Field


@dataclass(frozen=True)
class GradeChanges:
    fids: list[int]  # Of the changed buildings, in the edit's order.
    counts: dict[tuple[str, str], int]  # By (old grade, new grade), in the order of the scale.

    def format_lines(self) -> list[str]:
        """Return one line for each transition, such as `destroyed -> minor: 9`."""
        return [f"{old} -> {new}: {count:,}" for (old, new), count in self.counts.items()]


def find_grade_changes(edit: Edit, grades_by_fid: Mapping[int, str | None]) -> GradeChanges:
    """Compare `edit` with `grades_by_fid`, the current grades of the unreviewed buildings."""
    transitions = {}
    for row in edit.changed:
        if row[Field.FID] in grades_by_fid and Field.GRADE in row:
            old, new = (
                grade or NOT_ASSESSED.name for grade in (grades_by_fid[row[Field.FID]], row[Field.GRADE])
            )
            if old != new:
                transitions[row[Field.FID]] = old, new
    counts = Counter(transitions.values())
    order = sorted(counts, key=lambda names: [GRADE_BY_NAME.get(name, NOT_ASSESSED).level for name in names])
    return GradeChanges(list(transitions), {transition: counts[transition] for transition in order})
