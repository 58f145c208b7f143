"""The content of the one-page summary on which the report and the workbook open."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ..domain.grades import DESTROYED, Grade
from ..domain.schema import Field
from ..results.reader import Result
from ..sampling.damage_estimate import Estimate
from ..store.product_text import DEFAULT_TITLE, format_subtitle, get_damaged_label, list_source_items
from ..store.totals import Totals
from .exposure import Exposure


class KeyFigure(NamedTuple):
    label: str
    mapped_count: int
    estimate: Estimate | None = None
    at_least: bool = False  # `mapped_count` is a lower bound.


class GradeRow(NamedTuple):
    grade: Grade
    building_count: int
    area_m2: int
    reviewed_count: int


@dataclass(frozen=True)
class ProductSummary:
    title: str
    subtitle: str
    totals: Totals
    key_figures: list[KeyFigure]  # Empty if no building is assessed.
    grade_rows: list[GradeRow]
    findings: dict[str, str]  # Sentences on people, facilities and floods, by heading.
    source_items: dict[str, str]  # By heading.

    def sum_grade_rows(self) -> tuple[int, ...]:
        """Return the total building count, area in m² and review count."""
        return tuple(map(sum, zip(*(row[1:] for row in self.grade_rows))))

    def create_grade_table(self) -> pa.Table:
        """Return the table `summary`: the building count, area in m² and review count of each grade."""
        grades, counts, areas_m2, reviewed_counts = zip(*self.grade_rows)
        return pa.table(
            {
                Field.GRADE: [grade.name for grade in grades],
                Field.COUNT: counts,
                Field.AREA: pa.array(areas_m2, pa.float64()),
                Field.REVIEWED: reviewed_counts,
            }
        )


def create_product_summary(
    result: Result,
    exposure: Exposure,
    title: str | None = None,
    event_id: str | None = None,
    producer: str | None = None,
) -> ProductSummary:
    """Return the summary of `result`, with its figures from `Result.totals`."""
    totals = result.totals()
    key_figures = [
        KeyFigure(get_damaged_label(result.grades), totals.damaged, totals.damaged_estimate, totals.at_least),
        KeyFigure(
            "Of which destroyed", totals.counts[DESTROYED.name], totals.destroyed_estimate, totals.at_least
        ),
        KeyFigure("Buildings assessed", totals.assessed),
    ]
    columns = [
        result.sum_by_grade(weights)[0].round().astype(int).tolist()
        for weights in (None, result.areas_m2, result.reviewed())
    ]
    return ProductSummary(
        title or DEFAULT_TITLE,
        format_subtitle(result.metadata, event_id, producer),
        totals,
        key_figures if totals.assessed else [],
        [GradeRow(*row) for row in zip(result.grades, *columns)],
        exposure.create_summary_items(),
        list_source_items(result.metadata),
    )
