"""The confusion matrix of the random sample, with design-weighted accuracies (Olofsson et al., 2014)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..domain.edits import Action
from ..domain.grades import NOT_ASSESSED, Grade, convert_grade_name
from ..domain.schema import Field
from .damage_estimate import Draw, is_nonresponse

NOT_A_BUILDING = "Not a building"


@dataclass(frozen=True)
class Accuracy:
    """Accuracies are fractions, or None where the sample has no building of that grade."""

    labels: list[str]  # The grades, then `NOT_A_BUILDING`.
    counts: list[list[int]]  # Shape (grade_count, grade_count + 1): the model's grade by the reviewed label.
    users: list[float | None]  # For each grade, the fraction of the model's buildings that reviews confirm.
    producers: list[float | None]  # For each grade, the fraction of reviewed buildings that the model found.
    overall: float


def compute_accuracy(draws: Sequence[Draw], grades: Sequence[Grade]) -> Accuracy | None:
    """Cross-tabulate the responses of `draws` on the scale `grades`. Return None if there is no response."""
    assessed = [grade for grade in grades if grade != NOT_ASSESSED]
    indices: dict[str | None, int] = {grade.name: index for index, grade in enumerate(assessed)}
    size = len(assessed)
    counts = [[0] * (size + 1) for _ in assessed]
    weights = [[0.0] * (size + 1) for _ in assessed]
    for draw in draws:
        responses = [entry for entry in draw.reviews if not is_nonresponse(entry)]
        response_counts = Counter(entry["stratum"] for entry in responses)
        for entry in responses:
            row = indices.get(convert_grade_name(entry.get(Field.MODEL_GRADE), grades))
            deleted = entry["action"] == Action.DELETED
            column = size if deleted else indices.get(convert_grade_name(entry[Field.GRADE], grades))
            if row is not None and column is not None:
                stratum = entry["stratum"]
                counts[row][column] += 1
                # Draws are pooled in proportion to their sizes, as in the estimate.
                weights[row][column] += (
                    len(responses) * draw.design.strata[stratum] / response_counts[stratum]
                )
    row_sums, column_sums = list(map(sum, weights)), list(map(sum, zip(*weights)))
    if not any(row_sums):
        return None
    diagonal = [weights[index][index] for index in range(size)]
    return Accuracy(
        [*(grade.label for grade in assessed), NOT_A_BUILDING],
        counts,
        [correct / total if total else None for correct, total in zip(diagonal, row_sums)],
        [correct / total if total else None for correct, total in zip(diagonal, column_sums)],
        sum(diagonal) / sum(row_sums),
    )
