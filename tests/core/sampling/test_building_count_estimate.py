"""The number of buildings, from random cells."""

import random
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest
from building_damage.core.sampling.building_count_estimate import (
    CellSearchRecord,
    draw_next_cell,
    estimate_building_count,
    read_cell_searches,
)
from scipy.stats import t


@dataclass
class SquareFrame:
    """A square sampling frame, with the mapped building count of each cell."""

    cells_per_side: int
    mapped: Counter

    @property
    def buildings(self):
        return self.mapped.total()

    def draw_building_cell(self, rng):
        return rng.choices(list(self.mapped), list(self.mapped.values()))[0]

    def draw_uniform_cell(self, rng):
        return rng.randrange(self.cells_per_side), rng.randrange(self.cells_per_side)

    def count(self, cell):
        return self.mapped[cell]

    def get_area_fraction(self, cell):
        return 1 / self.cells_per_side**2


def search_cells(frame, truth, count, rng):
    searches = []
    while len(searches) < count and (search := draw_next_cell(frame, "here", searches, rng)):
        frame.mapped[search.cell_index] = truth[search.cell_index]
        searches.append(replace(search, seen=truth[search.cell_index]))
    return searches


@pytest.mark.parametrize("omission_rate", [0.05, 0.4])
def test_estimate_is_unbiased_and_interval_covers_the_true_count(omission_rate):
    generator, rng = np.random.default_rng(0), random.Random(0)
    counts = generator.poisson(generator.choice([0, 6, 25], (15, 15), p=[0.4, 0.4, 0.2]))
    truth = Counter({cell: int(count) for cell, count in np.ndenumerate(counts)})
    mapped = Counter(
        {cell: int(generator.binomial(count, 1 - omission_rate)) for cell, count in truth.items()}
    )
    estimates = [
        estimate_building_count(search_cells(SquareFrame(15, mapped.copy()), truth, 10, rng))
        for _ in range(400)
    ]
    assert np.mean([estimate.buildings for estimate in estimates]) == pytest.approx(truth.total(), rel=0.01)
    assert 0.9 <= np.mean([estimate.low <= truth.total() <= estimate.high for estimate in estimates]) <= 0.99


def test_no_cell_is_drawn_twice_and_a_map_with_no_buildings_is_searched_too():
    searches = search_cells(SquareFrame(3, Counter()), Counter({(1, 1): 4}), 99, random.Random(0))
    assert sorted(search.cell_index for search in searches) == list(np.ndindex(3, 3))


def test_unchanged_cells_give_a_nonzero_interval():
    searches = [CellSearchRecord("", (column, 0), 0.01, 1000, 10, 10) for column in range(5)]
    assert estimate_building_count(searches[:4]) is None
    assert estimate_building_count(searches).high == pytest.approx(1000 + t.ppf(0.975, 4) * 100 / 5, abs=1)


def test_searches_of_another_coverage_are_excluded():
    (search,) = search_cells(SquareFrame(3, Counter()), Counter(), 1, random.Random(0))
    log = [{"action": "searched", "design": search.text()}, {"action": "graded", "design": None}]
    assert (len(read_cell_searches(log, "here")), read_cell_searches(log, "half of here")) == (1, [])
