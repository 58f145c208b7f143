"""The JSON keys that released results store. Renaming one of these dataclass fields breaks those results."""

import json

from building_damage.core.domain.offsets import Offset, OffsetField
from building_damage.core.domain.schema import STANDARD_FIELDS
from building_damage.core.grading.arrow_schema import BUILDINGS_SCHEMA
from building_damage.core.sampling.building_count_estimate import CellSearchRecord, read_cell_searches
from building_damage.core.sampling.damage_estimate import Design, read_draws
from building_damage.core.store.metadata import ResultMetadata


def test_sample_design_keys():
    stored = '{"name": "a1", "buildings": 90, "known": 4, "strata": {"0 to 0.01": 80}, "known_destroyed": 3}'
    assert Design("a1", 90, 4, {"0 to 0.01": 80}, 3).text() == stored
    format_2 = '{"name": "a1", "buildings": 90, "known": 4, "strata": {"0 to 0.01": 80}}'
    log = [{"action": "graded", "building_id": 1, "design": design} for design in (stored, format_2)]
    assert [draw.design for draw in read_draws(log, 90)] == [
        Design("a1", 90, 4, {"0 to 0.01": 80}, known_destroyed) for known_destroyed in (3, None)
    ]


def test_cell_search_keys():
    # "ba7816bf" starts the SHA-256 of "abc" (FIPS 180-2).
    stored = '{"ground": "ba7816bf", "cell": [7, -2], "chance": 0.25, "buildings": 90, "found": 5, "seen": 6}'
    search = CellSearchRecord("ba7816bf", [7, -2], 0.25, 90, 5, 6)
    assert search.text() == stored
    assert read_cell_searches([{"action": "searched", "design": stored}], "abc") == [search]


def test_offset_keys():
    east, north = [[0, 4], [0, 4]], [[0, 0], [-2, -2]]
    stored = {
        "shift_m": [1, 2],
        "shift_drifts": [{"left": 10, "top": 500, "step_m": 100, "east": east, "north": north}],
    }
    offset = Offset((1, 2), (OffsetField(10, 500, 100, east, north),))
    assert json.loads(json.dumps(offset.to_metadata("shift"))) == stored
    assert ResultMetadata(stored).date_offset.at(60, 475) == (1 + 2, 2 - 0.5)


def test_standard_fields_match_the_arrow_schema():
    assert list(STANDARD_FIELDS) == BUILDINGS_SCHEMA.names
