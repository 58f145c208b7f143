import random
from collections import Counter

import pytest
from building_damage.core.sampling.review_queues import (
    Building,
    draw_random_sample,
    select_by_grade,
    select_most_uncertain,
)
from hypothesis import given
from hypothesis import strategies as st


def create_buildings(*counts):
    """Return `counts` buildings with a `p_damaged` of 0.01, 0.4 and 0.99, and two unassessed ones."""
    probabilities = [
        probability for probability, count in zip((0.01, 0.4, 0.99), counts) for _ in range(count)
    ]
    graded = [
        Building(fid, "minor", "minor", probability, False) for fid, probability in enumerate(probabilities)
    ]
    return dict(enumerate([*graded, *[Building(None, "not_assessed", "not_assessed", None, False)] * 2]))


def test_uncertain_queue_skips_reviewed_and_unassessed_buildings():
    probabilities = {1: (0.9, False), 2: (0.45, False), 3: (0.5, True), 4: (None, False), 5: (0.7, False)}
    buildings = {fid: Building(fid, "minor", "minor", *values) for fid, values in probabilities.items()}
    assert [item.fid for item in select_most_uncertain(buildings)] == [2, 5, 1]
    assert [item.fid for item in select_by_grade(buildings, "minor")] == [1, 2, 4, 5, 3]


def test_inclusion_probability_equals_draw_frequency():
    buildings, rng = create_buildings(36, 4), random.Random(0)
    samples = [draw_random_sample(buildings, 7, rng) for _ in range(3000)]
    assert {(item.stratum, item.chance) for item in samples[0]} == {
        ("0.01 to 0.03", 5 / 36),
        ("0.3 to 0.7", 2 / 4),
    }
    drawn = Counter(item.fid for sample in samples for item in sample)
    assert [drawn[fid] / 3000 for fid in buildings] == pytest.approx(
        [5 / 36] * 36 + [1 / 2] * 4 + [0] * 2, abs=0.03
    )


@given(st.lists(st.integers(0, 30), min_size=3, max_size=3), st.integers(3, 120), st.sets(st.integers(0, 90)))
def test_sample_weights_sum_to_the_unreviewed_count(counts, size, reviewed):
    buildings = {
        fid: building._replace(reviewed=fid in reviewed)
        for fid, building in create_buildings(*counts).items()
    }
    unreviewed = set(range(sum(counts))) - reviewed
    items = draw_random_sample(buildings, size, random.Random(0))
    assert len({item.fid for item in items} & unreviewed) == len(items) == min(size, len(unreviewed))
    assert sum(1 / item.chance for item in items) == pytest.approx(len(unreviewed))
