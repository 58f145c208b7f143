"""A result under edits made with plain SQL, and their transfer when it is replaced."""

import itertools
import shutil
import sqlite3
from collections import Counter

import pytest
import shapely
from building_damage.core.domain.edits import is_reviewed
from building_damage.core.errors import InputError
from files import Result, assess_scene, resave_raster, warp_raster
from hypothesis import given
from hypothesis import strategies as st
from sql_edits import SHED, assert_summary_is_true, encode_geometry, execute_edits

GRADES = ["no_damage", "minor", "major", "destroyed", "not_assessed"]


any_grade, any_row = st.sampled_from([*GRADES, None]), st.integers(1, 12)
edits = st.one_of(
    st.tuples(st.just("UPDATE buildings SET grade = ? WHERE fid = ?"), any_grade, any_row),
    st.tuples(st.just("UPDATE buildings SET reviewed = ? WHERE fid = ?"), st.booleans(), any_row),
    st.tuples(st.just("UPDATE buildings SET area_m2 = ? WHERE fid <= ?"), st.integers(1, 900), any_row),
    st.tuples(st.just("DELETE FROM buildings WHERE fid = ?"), any_row),
    st.tuples(
        st.just("INSERT INTO buildings (geom, grade) VALUES (?, ?)"),
        st.just(encode_geometry(SHED)),
        any_grade,
    ),
)


@given(st.lists(edits, max_size=12))
def test_the_summary_follows_any_edits(detected, tmp_path_factory, statements):
    result = Result(shutil.copy(detected.path, tmp_path_factory.mktemp("edits")))
    execute_edits(result.path, *statements)
    assert list(result.summary) == GRADES
    assert_summary_is_true(result)
    assert len(set(result["building_id"]) - {None}) == len(result.shapes)


def test_a_changed_grade_is_reviewed_and_logged_once(detected, out):
    execute_edits(
        shutil.copy(detected.path, out),
        ("UPDATE buildings SET grade = 'not_assessed' WHERE building_id = 3",),
    )
    assert Result(out)["reviewed"].nonzero()[0].tolist() == [2]
    (entry,) = Result(out).table("reviews").to_pylist()
    assert (entry["building_id"], entry["action"], entry["grade"]) == (3, "graded", "not_assessed")
    assert (entry["model_grade"], entry["p_damaged"]) == (detected["grade"][2], detected["p_damaged"][2])


def test_triggers_set_reviewed_as_is_reviewed_defines_it(detected, out):
    states = list(itertools.product(["minor", "not_assessed"], ["minor", "major", "not_assessed"], [0, 1]))
    shutil.copy(detected.path, out)
    for fid, (model_grade, grade, flag) in enumerate(states, 1):
        execute_edits(
            out,
            ("UPDATE buildings SET grade = 'destroyed', model_grade = 'destroyed' WHERE fid = ?", fid),
            ("UPDATE buildings SET grade = ?1, model_grade = ?1 WHERE fid = ?2", model_grade, fid),
            ("UPDATE buildings SET grade = ?, reviewed = ? WHERE fid = ?", grade, flag, fid),
        )
    expected = [is_reviewed(flag, grade, model_grade) for model_grade, grade, flag in states]
    assert expected.count(False) == 2
    assert Result(out)["reviewed"][: len(states)].tolist() == expected


def test_a_misspelt_grade_is_rejected(detected, out):
    with pytest.raises(sqlite3.IntegrityError, match="Unknown grade"):
        execute_edits(shutil.copy(detected.path, out), ("UPDATE buildings SET grade = 'Destroied'",))


@pytest.mark.parametrize("footprints", [False, True])
def test_edits_survive_overwriting_twice(scene, detected, supplied, replayer, out, footprints):
    earlier = supplied if footprints else detected
    trimmed = shapely.buffer(earlier.shapes[3], -0.6, join_style="mitre")
    execute_edits(
        shutil.copy(earlier.path, out),
        ("UPDATE buildings SET grade = 'not_assessed' WHERE fid = 1",),
        ("UPDATE buildings SET reviewed = 1 WHERE fid = 2",),
        ("DELETE FROM buildings WHERE fid = 3",),
        ("UPDATE buildings SET geom = ? WHERE fid = 4", encode_geometry(trimmed)),
        ("INSERT INTO buildings (geom, grade) VALUES (?, 'major')", encode_geometry(SHED)),
    )
    fields = {"use": ["house"] * len(earlier.shapes)} if footprints else None
    shapes = [shapely.multipolygons(shapely.get_parts(shape)) for shape in earlier.shapes]
    replayer.assess(out, shapes, date=None, fields=fields)
    footprints_path = scene.truth if footprints else None
    result = assess_scene(out, pre=scene.pre, post=scene.post, footprints=footprints_path, overwrite=True)

    def find_rows_at(shape):
        return [
            row
            for row, polygon in zip(result.table().to_pylist(), result.shapes)
            if polygon.contains(shape.centroid)
        ]

    assert [(row["grade"], row["model_grade"]) for row in find_rows_at(earlier.shapes[0])] == [
        ("not_assessed", earlier["grade"][0])
    ]
    assert [row["reviewed"] for row in find_rows_at(earlier.shapes[1])] == [True]
    assert find_rows_at(earlier.shapes[2]) == []
    assert [shapely.from_wkb(row["geom"]).equals(trimmed) for row in find_rows_at(trimmed)] == [True]
    assert [(row["grade"], row["reviewed"]) for row in find_rows_at(SHED)] == [("major", True)]
    assert len(set(result["building_id"])) == len(result.shapes) == len(earlier.shapes)
    assert result["reviewed"].sum() == 3
    assert Counter(result.table("reviews")["action"].to_pylist()) == {
        "graded": 3,
        "deleted": 1,
        "reshaped": 1,
        "drawn": 1,
    }
    assert_summary_is_true(result)


def test_reviews_are_carried_into_another_coordinate_system(scene, detected, out):
    execute_edits(
        shutil.copy(detected.path, out), ("UPDATE buildings SET grade = 'not_assessed' WHERE fid <= 5",)
    )
    post = warp_raster(scene.post, out.with_name("post.tif"), "EPSG:32731")
    result = assess_scene(out, pre=scene.pre, post=post, overwrite=True)
    assert result.summary["not_assessed"]["reviewed"] == 5
    assert len(result.shapes) == len(detected.shapes)
    assert shapely.total_bounds(result.shapes)[1] > 10_000_000


def test_overwriting_reviews_of_another_area_is_rejected(scene, detected, out):
    execute_edits(shutil.copy(detected.path, out), ("UPDATE buildings SET reviewed = 1 WHERE fid = 1",))
    elsewhere = resave_raster(scene.post, out.with_name("post.tif"), crs="EPSG:32632")
    with pytest.raises(InputError, match="reviews of another area"):
        assess_scene(out, post=elsewhere, overwrite=True)
    assert Result(out)["reviewed"].sum() == 1


def test_metadata_names_inputs_without_directories(scene, supplied):
    assert supplied.recorded("format_version") == 3
    assert supplied.recorded("post")["files"] == ["synthetic-post.tif"]
    assert supplied.recorded("model")["licence"] == "CC BY-NC-SA 4.0"
    assert str(scene.post.parent).encode() not in supplied.path.read_bytes()
