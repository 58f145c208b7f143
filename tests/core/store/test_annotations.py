"""Notes and the "possibly damaged" flag of reviews."""

import shutil

from building_damage.core.domain.edits import Edit
from building_damage.core.results.edit_writer import apply_edit
from building_damage.core.store.queries import read_annotations
from locations import FIXTURES
from replay import select_rows


def test_note_outlasts_a_later_review_and_the_flag_does_not(out):
    shutil.copy(FIXTURES / "result-format-1.gpkg", out)
    assert read_annotations(out) == {}
    ((fid,),) = select_rows(out, "SELECT fid FROM buildings WHERE building_id = 9")
    entry = {"building_id": 9, "action": "graded", "grade": "not_assessed"}
    annotated = {**entry, "note": "Tarpaulin'; --", "possibly_damaged": True}
    apply_edit(out, Edit("", [{"fid": fid, "grade": "not_assessed", "reviewed": True}], log=[annotated]))
    assert read_annotations(out) == {9: ("Tarpaulin'; --", True)}
    assert select_rows(out, "SELECT building_id FROM observations WHERE possibly_damaged") == [(9,)]
    assert read_annotations(out, [entry]) == {9: ("Tarpaulin'; --", False)}
    assert read_annotations(out, [{**entry, "note": ""}]) == {}
