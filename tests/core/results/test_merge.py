import shutil
from collections import Counter

import numpy as np
import pyogrio
import pytest
import shapely
from building_damage.core.domain.edits import Edit
from building_damage.core.results.edit_writer import apply_edit
from files import (
    LEFT,
    TOP,
    Result,
    assert_cli_rejects,
    assert_cli_succeeds,
    assess_scene,
    write_layer,
)
from replay import select_rows
from sql_edits import SHED, assert_summary_is_true, encode_geometry, execute_edits, review_building


@pytest.fixture
def remote(detected, tmp_path):
    return Result(shutil.copy(detected.path, tmp_path / "theirs.gpkg"))


def test_remote_edits_are_merged_and_conflicts_listed(result_copy, remote):
    for fid, local_grade, remote_grade in [
        (1, None, "destroyed"),
        (2, "major", "major"),
        (3, "minor", "destroyed"),
        (4, "minor", None),
    ]:
        if local_grade:
            review_building(result_copy.path, fid, local_grade, "first")
        if remote_grade:
            review_building(remote.path, fid, remote_grade, "second")
    review_building(result_copy.path, 6, "major", "first")
    review_building(remote.path, 7, "major", "second")
    execute_edits(result_copy.path, ("DELETE FROM buildings WHERE fid = 7",))
    small = shapely.MultiPolygon([remote.shapes[7].centroid.buffer(2)])
    execute_edits(
        remote.path,
        ("DELETE FROM buildings WHERE fid IN (5, 6)",),
        ("UPDATE buildings SET geom = ?, area_m2 = 12 WHERE fid = 8", encode_geometry(small)),
        ("INSERT INTO buildings (geom, grade, area_m2) VALUES (?, 'destroyed', 16)", encode_geometry(SHED)),
    )
    output = assert_cli_succeeds("merge", result_copy.path, remote.path)
    assert "2 reviews taken, 1 buildings added and 1 deleted" in output
    assert sorted(line.split(": ")[1] for line in output.splitlines()[1:]) == [
        "deleted against major (second)",
        "major (first) against deleted",
        "minor (first) against destroyed (second)",
    ]
    grades = dict(zip(result_copy["building_id"], result_copy["grade"]))
    assert [grades.get(index) for index in range(1, 8)] == [
        "destroyed",
        "major",
        "minor",
        "minor",
        None,
        "major",
        None,
    ]
    assert result_copy.shapes[5].equals(small)
    assert (result_copy.shapes[-1], result_copy["grade"][-1], result_copy["reviewed"][-1]) == (
        SHED,
        "destroyed",
        True,
    )
    log = result_copy.table("reviews").to_pylist()
    assert [entry["reviewer"] for entry in log if entry["building_id"] == 1] == ["second"]
    assert Counter(entry["action"] for entry in log) == {"graded": 7, "deleted": 2, "reshaped": 1, "drawn": 1}
    assert_summary_is_true(result_copy)

    before = result_copy.table(), result_copy.table("reviews")
    assert "0 reviews taken, 0 buildings added and 0 deleted" in assert_cli_succeeds(
        "merge", result_copy.path, remote.path
    )
    assert (result_copy.table(), result_copy.table("reviews")) == before


def test_a_review_from_before_the_copy_does_not_undo_a_later_one(result_copy, tmp_path):
    review_building(result_copy.path, 1, "major", "first")
    copy = shutil.copy(result_copy.path, tmp_path / "copy.gpkg")
    review_building(result_copy.path, 1, "destroyed", "first")
    assert "yours stands: 0" in assert_cli_succeeds("merge", result_copy.path, copy)
    assert result_copy["grade"][0] == "destroyed"


def test_parts_are_disjoint_and_merge_without_loss(result_copy, detected, tmp_path):
    assert_cli_succeeds("split", result_copy.path, "--parts", 3)
    parts = [Result(tmp_path / f"mine-part-{index}.gpkg") for index in (1, 2, 3)]
    assert sorted(np.concatenate([part["building_id"] for part in parts])) == list(detected["building_id"])
    assert all(abs(len(part.shapes) - len(detected.shapes) / 3) <= 1 for part in parts)
    for part in parts:
        assert not len(part.table("reviews"))
        assert_summary_is_true(part)
        for table, key in (
            ("observations", "building_id"),
            ("features", "building_id"),
            ("rtree_buildings_geom", "id"),
        ):
            keys = select_rows(part.path, f"SELECT {key} FROM {table} ORDER BY 1")
            assert keys == [(building_id,) for building_id in part["building_id"]]
        info = pyogrio.read_info(part.path, "buildings")
        assert info["features"] == len(part.shapes)
        assert info["total_bounds"] == pytest.approx(shapely.total_bounds(part.shapes), abs=1.5)
        review_building(part.path, int(part["building_id"][0]), "not_assessed")
    assert "exists" in assert_cli_rejects("split", result_copy.path, "--parts", 3)

    assert_cli_succeeds("merge", result_copy.path, *(part.path for part in parts))
    assert_cli_succeeds("merge", *(part.path for part in parts))
    assert result_copy.summary["not_assessed"]["count"] == 3
    assert parts[0].summary == result_copy.summary


def test_separately_assessed_areas_merge_into_the_full_extent(scene, detected, tmp_path):
    cut = detected.shapes[3].centroid.x + 1  # Through a column of houses.
    halves = []
    for name, left, right in (("west", LEFT, cut), ("east", cut, LEFT + 240)):
        aoi = write_layer(tmp_path / f"{name}.geojson", [shapely.box(left, TOP - 240, right, TOP)])
        halves.append(assess_scene(tmp_path / f"{name}.gpkg", pre=scene.pre, post=scene.post, aoi=aoi))
    west, east = halves
    assert len(west.shapes) + len(east.shapes) == len(detected.shapes)
    assert_cli_succeeds("merge", west.path, east.path)
    assert len(set(west["building_id"])) == len(detected.shapes)
    assert abs(west.damaged.sum() - detected.damaged.sum()) <= 1


def test_merging_a_result_into_itself_is_rejected(result_copy):
    assert "the result itself" in assert_cli_rejects("merge", result_copy.path, result_copy.path)


def test_merging_a_distant_result_is_rejected(result_copy, remote):
    coverage = shapely.box(LEFT + 101_000, TOP - 240, LEFT + 101_240, TOP)
    apply_edit(remote.path, Edit("", metadata={"coverage": coverage.wkt}))
    assert "another area" in assert_cli_rejects("merge", result_copy.path, remote.path)
