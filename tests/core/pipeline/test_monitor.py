"""Monitoring: the same buildings on newer imagery."""

import shutil

import numpy as np
import pytest
import shapely
from building_damage.core.domain.edits import UNSAVED_LOG, Edit
from building_damage.core.errors import InputError
from building_damage.core.protocol.messages import decode_message, encode_message
from building_damage.core.results.edit_writer import apply_edit
from building_damage.core.results.reader import read_result
from building_damage.core.sampling.damage_estimate import Design
from building_damage.core.store.change import Change
from building_damage.core.store.database import (
    Writer,
    get_last_log_fid,
    list_contradicted_reviews,
    open_database,
    read_metadata,
)
from building_damage.core.store.queries import list_outdated_review_fids
from building_damage.core.store.totals import read_totals
from files import LEFT, TOP, Result, assert_cli_rejects, assert_cli_succeeds, resave_raster
from locations import FIXTURES
from rasterio import Affine
from replay import DAY_1, DAY_2, Replayer, select_rows
from sql_edits import assert_summary_is_true, execute_edits, review_building

DAY_3 = "2024-02-09"
OBSERVATIONS = (
    "SELECT image_date, grade, model_grade, reviewed FROM observations WHERE building_id = ? ORDER BY 1"
)
FIRST_GRADES = ["no_damage", "no_damage", "major", "destroyed", "not_assessed", "major", "no_damage"]
SECOND_GRADES = ["no_damage", "destroyed", "destroyed", "not_assessed", "major", "minor", "destroyed"]


@pytest.fixture(scope="module")
def replayer(scene, detected):
    return Replayer(scene, detected)


@pytest.fixture
def monitored(replayer, out):
    """Building 7 is reviewed as minor on the first date, and building 4 is under cloud on the second."""
    result = replayer.assess(out, grades=FIRST_GRADES, fields={"use": list("abcdefg")})
    review_building(out, 7, "minor")
    edit = replayer.create_monitoring_edit(out, SECOND_GRADES, DAY_2)
    apply_edit(out, decode_message(encode_message(edit)))
    return result


def test_grades_dates_and_observations(monitored):
    assert list(monitored["building_id"]) == [1, 2, 3, 4, 5, 6, 7]
    assert list(monitored["use"]) == list("abcdefg")
    assert list(monitored["grade"]) == [
        "no_damage",
        "destroyed",
        "destroyed",
        "destroyed",
        "major",
        "minor",
        "minor",
    ]
    assert list(monitored["image_date"]) == [DAY_2, DAY_2, DAY_2, DAY_1, DAY_2, DAY_2, DAY_1]
    assert (monitored["reviewed"].sum(), len(monitored.table("reviews"))) == (1, 1)
    expected = {
        1: [(DAY_1, "no_damage", "no_damage", 0), (DAY_2, "no_damage", "no_damage", 0)],
        2: [(DAY_1, "no_damage", "no_damage", 0), (DAY_2, "destroyed", "destroyed", 0)],
        4: [(DAY_1, "destroyed", "destroyed", 0)],
        5: [(DAY_2, "major", "major", 0)],
        7: [(DAY_1, "minor", "no_damage", 1), (DAY_2, "destroyed", "destroyed", 0)],
    }
    assert {key: select_rows(monitored.path, OBSERVATIONS, key) for key in expected} == expected
    assert_summary_is_true(monitored)


def test_totals_report_the_change(monitored):
    totals, result = read_totals(monitored.path), read_result(str(monitored.path))
    assert totals.change == Change(
        DAY_2,
        DAY_1,
        compared=5,
        newly_damaged=1,
        newly_destroyed=2,
        no_longer_damaged=1,
        newly_assessed=1,
        not_observed=1,
        contradicted=1,
    )
    assert totals == result.totals() == decode_message(encode_message(totals))
    assert list(result.previous_grades.values()) == [*FIRST_GRADES[:6], "minor"]
    assert f"Change from {DAY_1} to {DAY_2}, among 5" in assert_cli_succeeds("summarize", monitored.path)


def test_contradicted_review_is_queued_until_it_is_repeated(monitored):
    path = monitored.path
    assert (list_contradicted_reviews(path), list_outdated_review_fids(path)) == ({7: DAY_2}, [7])
    entry = {"building_id": 7, "action": "graded", "grade": "destroyed"}
    unsaved_change = read_result(str(path), None, {UNSAVED_LOG: [entry]}).totals().change
    review_building(path, 7, "destroyed")
    assert (list_contradicted_reviews(path), list_outdated_review_fids(path)) == ({}, [])
    assert select_rows(path, OBSERVATIONS, 7) == [
        (DAY_1, "minor", "no_damage", 1),
        (DAY_2, "destroyed", "destroyed", 1),
    ]
    change = read_totals(path).change
    assert (change, change.newly_damaged, change.contradicted) == (unsaved_change, 2, 0)


def test_review_of_newer_imagery_is_merged_without_a_conflict(monitored, tmp_path):
    remote = shutil.copy(monitored.path, tmp_path / "remote.gpkg")
    review_building(remote, 7, "destroyed", "second reviewer")
    assert "yours stands: 0" in assert_cli_succeeds("merge", monitored.path, remote)
    assert (monitored["grade"][6], monitored["image_date"][6]) == ("destroyed", DAY_2)


def test_third_date_is_compared_with_the_second_and_cannot_be_followed_by_it(monitored, replayer):
    path = monitored.path
    for _ in range(2):  # Repeating a date replaces its observations.
        apply_edit(path, replayer.create_monitoring_edit(path, ["destroyed"] * 7, DAY_3))
        assert read_totals(path).change == Change(DAY_3, DAY_2, 7, 2, 3, 0, 0, 0, 1)
    assert [row[0] for row in select_rows(path, OBSERVATIONS, 2)] == [DAY_1, DAY_2, DAY_3]
    assert read_metadata(path).latest_imagery.details["dates"] == [DAY_3]
    with pytest.raises(InputError, match=f"already graded on later imagery, of {DAY_3}"):
        replayer.create_monitoring_edit(path, SECOND_GRADES, DAY_2)


def test_imagery_that_shows_no_building_is_rejected(replayer, out):
    with pytest.raises(InputError, match=r"No building .* is visible .*cloud: 7"):
        replayer.create_monitoring_edit(replayer.assess(out).path, ["not_assessed"] * 7, DAY_2)


def test_sample_of_earlier_imagery_lapses(replayer, out):
    review_building(replayer.assess(out).path, 1, "minor")
    execute_edits(
        out, ("UPDATE reviews SET stratum = 'all', design = ?", Design("a", 7, 0, {"all": 7}).text())
    )
    assert not read_totals(out).sample_lapsed
    apply_edit(out, replayer.create_monitoring_edit(out, SECOND_GRADES, DAY_2))
    assert read_totals(out).sample_lapsed


def test_embeddings_of_another_network_are_deleted(replayer, out):
    replayer.assess(out)
    apply_edit(out, Edit("", metadata={"model": {**read_metadata(out).model, "network_id": "earlier"}}))
    apply_edit(out, replayer.create_monitoring_edit(out, SECOND_GRADES, DAY_2))
    assert select_rows(out, "SELECT building_id FROM features") == [(1,), (2,), (3,), (5,), (6,), (7,)]
    assert read_metadata(out).model == replayer.metadata["model"]


@pytest.mark.parametrize("saved_by_qgis", [False, True])
def test_old_format_keeps_its_first_observations(replayer, out, saved_by_qgis):
    result = Result(shutil.copy(FIXTURES / "result-format-2.gpkg", out))
    first_grades = dict(zip(result["building_id"].tolist(), result["grade"].tolist()))
    edit = replayer.create_monitoring_edit(out, ["major"] * len(first_grades), DAY_2)
    if saved_by_qgis:  # It saves the layer under the old triggers, and then migrates the file.
        for change in edit.changed:
            assignments = ", ".join(f"{name} = ?" for name in change)
            execute_edits(
                out, (f"UPDATE buildings SET {assignments} WHERE fid = ?", *change.values(), change["fid"])
            )
        with open_database(out) as database, database:
            Writer(database).complete_log([edit], get_last_log_fid(database), "analyst")
    else:
        apply_edit(out, edit)
    query = "SELECT building_id, grade FROM observations WHERE image_date IS ?"
    assert dict(select_rows(out, query, None)) == first_grades
    assert dict(select_rows(out, query, DAY_2)) == dict.fromkeys(first_grades, "major")
    assert (result["reviewed"].sum(), read_totals(out).change.previous_date) == (3, None)


def test_imagery_that_is_not_newer_is_rejected(scene, replayer, out):
    original_bytes = replayer.assess(out, date=DAY_2).path.read_bytes()
    output = assert_cli_rejects(
        "monitor", out, "--pre", scene.pre, "--post", scene.post, "--post-date", DAY_1
    )
    assert f"must be later than {DAY_2}" in output
    assert out.read_bytes() == original_bytes


def test_command_regrades_visible_buildings_and_keeps_the_others(scene, detected, result_copy, tmp_path):
    """On the later date the damage is repaired, the image lies 3 m east, and its eastern half is missing."""
    later = resave_raster(
        scene.pre,
        tmp_path / "later.tif",
        lambda bands: bands[..., :240],
        transform=Affine(0.5, 0, LEFT + 3, 0, -0.5, TOP),
    )
    assert_cli_succeeds(
        "monitor", result_copy.path, "--pre", scene.pre, "--post", later, "--post-date", "2030-01-02"
    )
    assert result_copy.table().select(["building_id", "geom"]) == detected.table().select(
        ["building_id", "geom"]
    )
    left, _, right, _ = shapely.bounds(detected.shapes).T
    is_west, is_east = right < LEFT + 115, left > LEFT + 125
    assert detected.damaged[is_west].any()
    assert detected.damaged[is_east].any()
    assert not result_copy.damaged[is_west].any()
    assert set(result_copy["image_date"][is_west]) == {"2030-01-02"}
    assert result_copy.table().filter(is_east) == detected.table().filter(is_east)
    change = read_totals(result_copy.path).change
    assert change.no_longer_damaged == detected.damaged.sum() - result_copy.damaged.sum()
    assert change.not_observed == np.sum(result_copy["image_date"] != "2030-01-02")
