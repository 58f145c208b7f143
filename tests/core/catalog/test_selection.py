import pytest
import shapely
from building_damage.core.catalog.acquisitions import build_candidate
from building_damage.core.catalog.items import parse_item
from building_damage.core.catalog.selection import select_imagery, select_newest
from building_damage.core.errors import InputError
from catalog_server import create_item
from hypothesis import given
from hypothesis import strategies as st

AOI = shapely.box(0, 0, 10, 1)


def create_candidate(name, date="2025-01-09", span=(0, 10), **properties):
    document = create_item(name, date, shapely.box(span[0], 0, span[1], 1), **properties)
    return build_candidate([parse_item(document, "http://127.0.0.1/", "Example", {})], AOI, None, "post")


def select_ids(*candidates):
    return [choice.acquisition.id for _, choice in select_imagery(candidates, AOI, "post", "2025-01-07")]


@pytest.mark.parametrize(
    "defect",
    [
        {"span": (0, 5)},
        {"eo__cloud_cover": 40},
        {"platform": "WV01"},
        {"view__off_nadir": 40},
        {"date": "2025-03-01"},
        {"gsd": 1.5},
    ],
)
def test_each_criterion_lowers_the_rank(defect):
    assert select_ids(create_candidate("worse", **defect), create_candidate("better")) == ["better"]


def test_fill_ins_cover_gaps_and_cloud():
    candidates = [
        create_candidate("best", span=(0, 8), eo__cloud_cover=10),
        create_candidate("east", span=(8, 10)),
        create_candidate("west", span=(0, 4), eo__cloud_cover=0),
        create_candidate("overcast", eo__cloud_cover=100),
    ]
    reasons = [
        (c.acquisition.id, c.reason.split(";")[0]) for _, c in select_imagery(candidates, AOI, "post", None)
    ]
    assert reasons == [
        ("best", "best of 4"),
        ("east", "fills a gap of 20.0% of the AOI"),
        ("west", "fills in under cloud"),
    ]


def test_coarse_and_late_imagery_is_excluded():
    assert select_ids(create_candidate("coarse", gsd=10), create_candidate("late", "2027-01-01")) == []


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 10), st.integers(0, 99)), min_size=1, max_size=8))
def test_selection_covers_everything_that_any_candidate_covers(rows):
    spans = [(start, min(start + length, 10)) for start, length, _ in rows]
    candidates = [
        create_candidate(str(i), span=spans[i], eo__cloud_cover=row[2]) for i, row in enumerate(rows)
    ]
    covered = {cell for name in select_ids(*candidates) for cell in range(*spans[int(name)])}
    assert covered == {cell for span in spans for cell in range(*span)}


def test_newest_acquisition():
    candidates = [
        create_candidate("old"),
        create_candidate("new", "2025-02-01"),
        create_candidate("coarse", "2025-03-01", gsd=10),
    ]
    assert select_newest(candidates)[1].acquisition.id == "new"
    with pytest.raises(InputError, match="after 2025-02-01"):
        select_newest(candidates, "2025-02-01")
