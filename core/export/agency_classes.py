"""Each building's class in the Copernicus EMS and UNOSAT schemas, and why their total differs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import shapely

from ..array_types import Array, Mask
from ..domain.agency_codes import COPERNICUS, POSSIBLY_DAMAGED, UNOSAT
from ..domain.edits import UNSAVED_LOG
from ..domain.grades import DAMAGED_THRESHOLD, DESTROYED, MAJOR, MINOR, NO_DAMAGE, NOT_ASSESSED, SCALE, Grade
from ..domain.schema import Field
from ..results.reader import Result
from ..store.product_text import get_damaged_label
from ..store.queries import read_annotations

# An unreviewed building is possibly damaged if `p_damaged` is within this margin of `DAMAGED_THRESHOLD`.
UNCERTAINTY_MARGIN = 0.15
POSSIBLY_DAMAGED_CLASS = Grade(POSSIBLY_DAMAGED, "Possibly damaged", "#cc79a7", len(SCALE))
CLASSES = (*SCALE, POSSIBLY_DAMAGED_CLASS)
AGENCY_NAMES = {"copernicus": "Copernicus EMS", "unosat": "UNOSAT"}
CLASS_LABELS = {"copernicus": COPERNICUS, "unosat": {name: label for name, (_, label) in UNOSAT.items()}}


@dataclass(frozen=True)
class AgencyClasses:
    included: Mask  # Shape (building_count,): those with a class and a geometry.
    indices: Array  # Shape (included_count,): each one's index in `CLASSES`.


def classify_buildings(result: Result) -> AgencyClasses:
    """Return each building's grade, or possibly damaged if the analyst or the model is uncertain."""
    marked = find_marked_possibly_damaged(result)
    included = (marked | (result.grade_index != NOT_ASSESSED.level)) & ~shapely.is_empty(result.anchors)
    near_threshold = np.abs(result[Field.P_DAMAGED].astype(float) - DAMAGED_THRESHOLD) < UNCERTAINTY_MARGIN
    uncertain = (near_threshold & ~result.reviewed()) | marked
    indices = np.where(uncertain, CLASSES.index(POSSIBLY_DAMAGED_CLASS), result.grade_index)
    return AgencyClasses(included, indices[included])


def find_marked_possibly_damaged(result: Result) -> Mask:
    """Return whether the review in force marks each building as possibly damaged."""
    if not result.metadata.model:  # A layer that was copied out of a result has no log.
        return np.zeros(len(result), bool)
    annotations = read_annotations(result.path, result.metadata.values.get(UNSAVED_LOG, ()))
    marked_ids = [building_id for building_id, entry in annotations.items() if entry.possibly_damaged]
    # An unsaved edit in the attribute table has no log entry yet, but its grade replaces the mark.
    has_no_grade = result.grade_index == NOT_ASSESSED.level
    return result.reviewed() & has_no_grade & np.isin(result[Field.BUILDING_ID], marked_ids)


def explain_class_totals(result: Result, classes: AgencyClasses, schema: str) -> str:
    """Return the counts of the classes of `schema`, and how their sum relates to the result's totals."""
    counts: Counter[str] = Counter()
    for entry in (DESTROYED, MAJOR, MINOR, POSSIBLY_DAMAGED_CLASS):
        counts[CLASS_LABELS[schema][entry.name]] += int((classes.indices == CLASSES.index(entry)).sum())
    class_counts = ", ".join(f"{label}: {count:,}" for label, count in counts.items())
    sentences = [f"The {AGENCY_NAMES[schema]} classes count {counts.total():,} as affected ({class_counts})."]

    totals, levels = result.totals(), result.grade_index[classes.included]
    is_affected = classes.indices != CLASSES.index(NO_DAMAGE)
    terms = {
        "plus {:,} with minor damage": int((levels == MINOR.level).sum()),
        "plus {:,} other possibly damaged": int(
            (is_affected & np.isin(levels, [NO_DAMAGE.level, NOT_ASSESSED.level])).sum()
        ),
        "minus {:,} without geometry": totals.damaged
        - int(np.isin(levels, [MAJOR.level, DESTROYED.level]).sum()),
    }
    if differences := [text.format(count) for text, count in terms.items() if count]:
        label = get_damaged_label(result.grades).lower()
        sentences.append(f"That is the {totals.damaged:,} mapped as {label}, {', '.join(differences)}.")
    if totals.damaged_estimate:
        sentences.append("The classes count mapped buildings; the estimate corrects for the model's errors.")
    if omitted_count := int((~classes.included).sum()):
        sentences.append(
            f"Not assessed, and omitted because the schema has no such class: {omitted_count:,}."
        )
    return " ".join(sentences)
