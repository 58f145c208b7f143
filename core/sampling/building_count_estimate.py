"""The omission check: estimating the true building count from random cells that an analyst has corrected.

Cells are drawn sequentially without replacement, mostly in proportion to their building count. Each gives an
unbiased total: the mapped count, plus the cell's correction divided by its probability (Des Raj's estimator).
"""

from __future__ import annotations

import hashlib
import json
import math
import random
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from ..domain.edits import Action

CELL_M = 80
UNIFORM_FRACTION = 0.25  # The fraction of draws that are uniform by area, to reach unmapped settlements.
MIN_CELL_COUNT = 5
MIN_REMAINING_PROBABILITY = 1e-3  # Below this, every cell counts as searched.

Cell = tuple[int, int]  # Column and row, in the result's metric CRS.


class SamplingFrame(Protocol):
    """A result's buildings by cell. A building belongs to the cell that contains its centroid."""

    @property
    def buildings(self) -> int:
        """The total building count."""

    def draw_building_cell(self, rng: random.Random) -> Cell | None:
        """Return the cell of a uniformly drawn building, or None if its geometry is empty."""

    def draw_uniform_cell(self, rng: random.Random) -> Cell:
        """Return the cell of a uniformly drawn point of the assessed area."""

    def count(self, cell: Cell) -> int:
        """Return the number of buildings in `cell`."""

    def get_area_fraction(self, cell: Cell) -> float:
        """Return the fraction of the assessed area that lies in `cell`."""


@dataclass(frozen=True)
class CellSearchRecord:
    """One searched cell, as stored in `reviews.design`. The field names are stored keys."""

    ground: str  # A hash of the result's coverage.
    cell: Sequence[int]
    chance: float  # The probability of drawing this cell.
    buildings: int  # The result's building count at the time of the draw.
    found: int  # The cell's building count before the search.
    seen: int = 0  # The cell's building count after the search.

    @property
    def cell_index(self) -> Cell:
        """The cell as a hashable tuple."""
        return self.cell[0], self.cell[1]

    def text(self) -> str:
        """Return the JSON value of `reviews.design`."""
        return json.dumps(asdict(self))


@dataclass(frozen=True)
class BuildingCountEstimate:
    """An estimated building count, its 95% interval, and the number of cells searched."""

    buildings: int
    low: int
    high: int
    cells: int

    def __str__(self) -> str:
        return (
            f"By {self.cells:,} random cells, there are about {self.buildings:,} buildings in all "
            f"(95% interval {self.low:,} to {self.high:,}); the grades are of those on the map."
        )


def get_cell_at(x: float, y: float) -> Cell:
    """Return the cell that contains a position in the metric CRS."""
    return math.floor(x / CELL_M), math.floor(y / CELL_M)


def get_cell_bounds(cell: Cell) -> tuple[int, int, int, int]:
    """Return (left, bottom, right, top) of `cell`, in metres."""
    return cell[0] * CELL_M, cell[1] * CELL_M, (cell[0] + 1) * CELL_M, (cell[1] + 1) * CELL_M


def _hash_coverage(coverage: str) -> str:
    return hashlib.sha256(coverage.encode()).hexdigest()[:8]


def read_cell_searches(log: Iterable[Mapping[str, Any]], coverage: str) -> list[CellSearchRecord]:
    """Return the searches in `log` that were drawn from exactly this `coverage` (WKT)."""
    searches = [
        CellSearchRecord(**json.loads(entry["design"])) for entry in log if entry["action"] == Action.SEARCHED
    ]
    coverage_hash = _hash_coverage(coverage) if searches else None
    return [search for search in searches if search.ground == coverage_hash]


def draw_next_cell(
    frame: SamplingFrame, coverage: str, searches: Sequence[CellSearchRecord], rng: random.Random
) -> CellSearchRecord | None:
    """Draw a cell that is not in `searches`. Return None if every cell has been searched."""
    uniform_fraction = UNIFORM_FRACTION if frame.buildings else 1

    def compute_weight(cell: Cell) -> float:
        return uniform_fraction * frame.get_area_fraction(cell) + (1 - uniform_fraction) * frame.count(
            cell
        ) / max(frame.buildings, 1)

    searched = {search.cell_index for search in searches}
    remaining = 1 - sum(map(compute_weight, searched))
    for _ in range(round(20 / remaining) if remaining > MIN_REMAINING_PROBABILITY else 0):
        cell = (
            frame.draw_uniform_cell(rng) if rng.random() < uniform_fraction else frame.draw_building_cell(rng)
        )
        if cell and cell not in searched:
            return CellSearchRecord(
                _hash_coverage(coverage),
                cell,
                compute_weight(cell) / remaining,
                frame.buildings,
                frame.count(cell),
            )
    return None


def estimate_building_count(searches: Sequence[CellSearchRecord]) -> BuildingCountEstimate | None:
    """Return the estimate, or None with fewer than `MIN_CELL_COUNT` searches."""
    if (count := len(searches)) < MIN_CELL_COUNT:
        return None
    totals = [search.buildings + (search.seen - search.found) / search.chance for search in searches]
    # A pseudo-observation with an error of one building keeps the variance above 0 if no cell changed.
    unit_weight = statistics.harmonic_mean([1 / search.chance for search in searches])
    standard_error = math.sqrt((statistics.variance(totals) + unit_weight**2 / count) / count)
    t_quantile = 1.96 + 2.4 / (count - 1) + 3.4 / (count - 1) ** 2  # Student's t at 97.5%, to 0.01.
    value, minimum = (
        statistics.fmean(totals),
        sum({search.cell_index: search.seen for search in searches}.values()),
    )
    value, low, high = (
        max(minimum, round(value + sign * t_quantile * standard_error)) for sign in (0, -1, 1)
    )
    return BuildingCountEstimate(value, low, high, count)
