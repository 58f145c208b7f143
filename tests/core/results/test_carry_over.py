"""What a reassessment, a merge and a split preserve."""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import shapely
from building_damage.core.domain.edits import Edit
from building_damage.core.errors import InputError
from building_damage.core.inference.embeddings import HEAD_SHAPE
from building_damage.core.inference.model_loader import read_model
from building_damage.core.pipeline import assess as assess_module
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.results.edit_writer import apply_edit
from building_damage.core.results.model_lookup import restore_model
from building_damage.core.results.reader import read_result
from building_damage.core.sampling.damage_estimate import Design
from building_damage.core.store.database import list_contradicted_reviews, read_metadata
from building_damage.core.vector.aoi import Aoi
from files import LEFT, TOP, Result, assert_cli_rejects, assert_cli_succeeds, assess_scene, write_layer
from locations import FIXTURES
from replay import DAY_1, DAY_2, HOUSES, Replayer, build_house, select_rows
from sql_edits import SHED, assert_summary_is_true, encode_geometry, execute_edits, review_building

OBSERVATIONS = "SELECT image_date, grade, reviewed FROM observations WHERE building_id = ? ORDER BY 1"


def reshape_building(path, building_id, shape):
    execute_edits(
        path, ("UPDATE buildings SET geom = ? WHERE building_id = ?", encode_geometry(shape), building_id)
    )


def set_field(path, name, building_id, value):
    execute_edits(path, (f'UPDATE buildings SET "{name}" = ? WHERE building_id = ?', value, building_id))


def read_field(path, name):
    return dict(select_rows(path, f'SELECT building_id, "{name}" FROM buildings WHERE "{name}" NOT NULL'))


@pytest.mark.parametrize("overwrite", [True, False])
def test_user_fields_and_layers_are_carried_over(replayer, out, overwrite):
    replayer.assess(out)
    execute_edits(out, ('ALTER TABLE buildings ADD COLUMN "Owner\'s name" TEXT(40)',))
    set_field(out, "Owner's name", 2, "Ünal")
    set_field(out, "Owner's name", 7, "not found again")
    write_layer(out, [shapely.Point(3, 4)], "EPSG:4326", "Point", "field visits", team=["north"])
    target = out if overwrite else out.with_name("new.gpkg")
    result = replayer.assess(target, HOUSES[5::-1], reviews_from=None if overwrite else out)
    assert list(result["building_id"]) == [6, 5, 4, 3, 2, 1, 7]
    assert read_field(target, "Owner's name") == {2: "Ünal", 7: "not found again"}
    assert result["grade"][-1] == "not_assessed"
    assert result.table("field visits")["team"].to_pylist() == ["north"]
    assert select_rows(target, 'SELECT minx, miny FROM "rtree_field visits_geom"') == [(3, 4)]
    assert select_rows(target, "SELECT vector FROM features WHERE building_id = 6") == [
        (replayer.embeddings[0],)
    ]


def test_edits_to_supplied_fields_are_kept_and_conflicts_listed(replayer, out):
    replayer.assess(out, HOUSES[:4], fields={"use": ["house"] * 4})
    for building_id, value in ((1, "clinic"), (2, "school"), (4, None)):
        set_field(out, "use", building_id, value)
    for expected in (["Building 2, field 'use': 'school' is kept; the footprints have 'shop'."], []):
        result = replayer.assess(out, HOUSES[:4], fields={"use": ["house", "shop", "barn", "house"]})
        assert list(result["use"]) == ["clinic", "school", "barn", None]
        assert replayer.conflicts == expected


def test_unedited_supplied_values_do_not_keep_a_building_that_is_not_found_again(replayer, out):
    replayer.assess(out, HOUSES[:3], fields={"use": ["house"] * 3})
    assert list(replayer.assess(out, HOUSES[:3])["use"]) == ["house"] * 3
    assert list(replayer.assess(out, HOUSES[:2])["building_id"]) == [1, 2]


def test_an_id_is_never_given_to_another_building(replayer, out):
    replayer.assess(out, HOUSES[1:4])
    execute_edits(out, ("DELETE FROM buildings WHERE building_id = 3",))
    execute_edits(out, ("INSERT INTO buildings (geom, grade) VALUES (?, 'major')", encode_geometry(SHED)))
    result = replayer.assess(out, HOUSES[:4])
    assert list(result["building_id"]) == [5, 1, 2, 4]


@pytest.mark.parametrize("fields", [None, {"use": ["house"] * 7}])
@pytest.mark.parametrize("has_originals", [True, False])
def test_a_moved_or_shrunk_outline_is_counted_once(replayer, out, fields, has_originals):
    replayer.assess(out, fields=fields)
    shapes = [build_house(1, east_m=10), build_house(2, margin_m=-2.5), build_house(3, east_m=-14)]
    for building_id, shape in enumerate(shapes, 1):
        reshape_building(out, building_id, shape)
    if not has_originals:  # As in formats 1 and 2.
        execute_edits(out, ("DELETE FROM original_outlines",))
    for _ in range(2):
        result = replayer.assess(out, fields=fields)
        assert list(result["building_id"]) == [1, 2, 3, 4, 5, 6, 7]
        assert shapely.equals(result.shapes[:3], shapes).all()
        assert list(result["area_m2"][:3]) == [144, 49, 144]


def test_the_area_of_an_outline_that_was_reshaped_by_sql_is_recomputed(replayer, out):
    result = replayer.assess(out)
    reshape_building(out, 1, build_house(1, margin_m=1))
    assert read_result(str(out)).areas_m2[0] == 196
    apply_edit(out, Edit(""))
    assert result.summary["no_damage"]["area_m2"] == 196 + 6 * 144


def test_a_review_is_an_observation_of_its_own_imagery(replayer, out):
    replayer.assess(out)
    review_building(out, 1, "no_damage")
    review_building(out, 2, "minor")
    result = replayer.assess(out, grades=["destroyed"] + ["no_damage"] * 6, date=DAY_2)
    assert list(result["image_date"][:3]) == [DAY_1, DAY_1, DAY_2]
    assert result.table("reviews")["image_date"].to_pylist() == [DAY_1, DAY_1]
    assert select_rows(out, OBSERVATIONS, 1) == [(DAY_1, "no_damage", 1), (DAY_2, "destroyed", 0)]
    assert list_contradicted_reviews(out) == {1: DAY_2}
    review_building(out, 1, "major")
    assert select_rows(out, OBSERVATIONS, 1) == [(DAY_1, "no_damage", 1), (DAY_2, "major", 1)]
    assert (result["image_date"][0], list_contradicted_reviews(out)) == (DAY_2, {})


@pytest.mark.parametrize(("date", "lapsed_count"), [(DAY_1, 0), (DAY_2, 1)])
def test_a_sample_lapses_only_on_other_imagery(replayer, out, date, lapsed_count):
    review_building(replayer.assess(out).path, 1, "minor")
    design = Design("first", 7, 0, {"0.3 to 0.7": 7}).text()
    execute_edits(out, ("UPDATE reviews SET stratum = '0.3 to 0.7', design = ?", design))
    assert len(replayer.assess(out, date=date).recorded("lapsed_samples")) == lapsed_count


def test_a_merged_review_of_earlier_imagery_keeps_its_date(replayer, out):
    review_building(replayer.assess(out.with_name("theirs.gpkg")).path, 1, "minor")
    result = replayer.assess(out, grades=["destroyed"] * 7, date=DAY_2)
    assert_cli_succeeds("merge", out, out.with_name("theirs.gpkg"))
    assert (result["grade"][0], result["image_date"][0]) == ("minor", DAY_1)
    assert select_rows(out, OBSERVATIONS, 1) == [(DAY_1, "minor", 1), (DAY_2, "destroyed", 0)]


def test_result_is_locked_while_it_is_being_replaced(scene, result_copy, monkeypatch):
    def commit_review(*arguments):
        with (
            closing(sqlite3.connect(result_copy.path, timeout=0)) as database,
            pytest.raises(sqlite3.OperationalError, match="locked"),
        ):
            database.execute("BEGIN IMMEDIATE")
        arguments[0].write_bytes(b"")

    monkeypatch.setattr(assess_module, "draw_preview", commit_review)
    preview = result_copy.path.with_suffix(".png")
    assess_scene(result_copy.path, pre=scene.post, post=scene.post, overwrite=True, preview=preview)
    assert preview.exists()
    assert [warning["code"] for warning in result_copy.recorded("warnings")] == ["identical_imagery"]


def test_remote_deletion_of_a_locally_reshaped_building_is_a_conflict(replayer, out):
    result = replayer.assess(out)
    execute_edits(out, ("INSERT INTO buildings (geom, grade) VALUES (?, 'major')", encode_geometry(SHED)))
    remote = shutil.copy(out, out.with_name("theirs.gpkg"))
    reshape_building(out, 1, build_house(1, east_m=13))
    execute_edits(remote, ("DELETE FROM buildings WHERE building_id = 1",))
    reshape_building(remote, 8, enlarged := shapely.MultiPolygon([SHED.buffer(5, join_style="mitre")]))
    assert "reshaped against deleted" in assert_cli_succeeds("merge", out, remote)
    assert list(result["building_id"]) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert result.shapes[-1].equals(enlarged)


def test_fields_and_layers_are_merged(replayer, out):
    result = replayer.assess(out)
    execute_edits(
        out, ("ALTER TABLE buildings ADD COLUMN status TEXT",), ("UPDATE buildings SET status = 'open'",)
    )
    assert_cli_succeeds("split", out, "--parts", 2)
    part = out.with_name("result-part-1.gpkg")
    execute_edits(part, ("ALTER TABLE buildings ADD COLUMN residents INTEGER",))
    for path, building_id, value in (
        (part, 1, "done"),
        (out, 2, "ours"),
        (out, 3, "ours"),
        (part, 3, "theirs"),
    ):
        set_field(path, "status", building_id, value)
    set_field(part, "residents", 2, 5)
    write_layer(part, [SHED], layer="debris")
    output = assert_cli_succeeds("merge", out, part)
    assert "yours stands: 1" in output
    assert "status = 'ours' against status = 'theirs'" in output
    assert list(result["status"][:4]) == ["done", "ours", "ours", "open"]
    assert (read_field(out, "residents"), len(result.table("debris"))) == ({2: 5}, 1)


def test_later_edits_to_the_reassessed_file_are_merged(replayer, out):
    earlier = replayer.assess(out.with_name("earlier.gpkg")).path
    review_building(earlier, 1, "minor")
    result = replayer.assess(out, reviews_from=earlier)
    review_building(earlier, 1, "major")
    assert "yours stands: 0" in assert_cli_succeeds("merge", out, earlier)
    assert result["grade"][0] == "major"


def test_a_part_holds_only_the_log_of_its_own_area(scene, detected, replayer, out):
    replayer.assess(out)
    review_building(out, 1, "major", "western reviewer")
    review_building(out, 7, "major", "eastern reviewer")
    execute_edits(out, ("DELETE FROM buildings WHERE building_id = 6",))
    assert_cli_succeeds("split", out, "--parts", 2)
    clipped = Replayer(scene, detected)
    aoi = Aoi(shapely.box(LEFT, TOP - 240, LEFT + 90, TOP), replayer.area.grid.crs)
    clipped.area = plan_area([], open_rasters(str(scene.post)), 0.5, aoi)
    parts = [Result(out.with_name(f"result-part-{part_number}.gpkg")) for part_number in (1, 2)]
    for west in (parts[0], clipped.assess(out.with_name("west.gpkg"), HOUSES[:3], reviews_from=out)):
        assert west.table("reviews")["building_id"].to_pylist() == [1]
        assert b"eastern reviewer" not in west.path.read_bytes()
    assert parts[1].table("reviews")["building_id"].to_pylist() == [7, 6]
    assert sum(part.recorded("analysed_m2") for part in parts) == pytest.approx(240**2)


@pytest.mark.skipif(os.name == "nt", reason="RLIMIT_FSIZE is POSIX")
def test_split_names_the_output_when_the_disk_is_full(replayer, out):
    import resource

    replayer.assess(out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        output = assert_cli_rejects("split", out, "--parts", 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write" in output
    assert list(out.parent.glob("*.gpkg")) == [out]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_wal_result_in_a_read_only_directory_is_read(tmp_path, version):
    path = shutil.copy(FIXTURES / f"result-format-{version}.gpkg", tmp_path / "old #1.gpkg")
    select_rows(path, "PRAGMA journal_mode = WAL")
    path.chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        assert "3 reviewed" in assert_cli_succeeds("summarize", path)
    finally:
        tmp_path.chmod(0o755)


@pytest.mark.parametrize("version", [1, 2])
def test_a_migration_keeps_every_row(tmp_path, version):
    result = Result(shutil.copy(FIXTURES / f"result-format-{version}.gpkg", tmp_path / "old.gpkg"))
    before = {layer: result.table(layer) for layer in ("buildings", "reviews")}
    apply_edit(result.path, Edit(""))
    assert result.recorded("format_version") == 3
    assert result.table("reviews").select(before["reviews"].schema.names) == before["reviews"]
    assert result["grade"].tolist() == before["buildings"]["grade"].to_pylist()
    assert (len(result.table("observations")), len(result.table("analysed_area"))) == (24, 0)
    review_building(result.path, 9, "minor")
    assert select_rows(result.path, OBSERVATIONS, 9) == [(None, "minor", 1)]
    assert_summary_is_true(result)


def test_update_uses_the_head_that_the_result_was_regraded_with(scene, detected, result_copy, tmp_path):
    bundled, head = read_model(None), np.zeros(HEAD_SHAPE, np.float32)
    head.flat[-1] = 9
    description = replace(bundled.description, name="tuned", tuning="quick")
    (path := tmp_path / "tuned.safetensors").write_bytes(
        replace(bundled, head=head, description=description).serialize()
    )
    assert_cli_succeeds("regrade", result_copy.path, "--model", path)
    path.unlink()
    restored = read_model(restore_model(read_result(str(result_copy.path)), tmp_path))
    assert (restored.description.name, restored.network_id) == ("tuned", bundled.network_id)
    assert (restored.head == head).all()
    index = int(np.flatnonzero(~detected.damaged)[0])
    statement = "UPDATE buildings SET grade = 'not_assessed', model_grade = 'not_assessed' WHERE fid = ?"
    execute_edits(result_copy.path, (statement, index + 1))
    assert_cli_succeeds(
        "update", result_copy.path, "--pre", scene.pre, "--post", scene.post, "--post-date", DAY_2
    )
    assert result_copy["grade"][index] == "destroyed"  # The head's only non-zero weight is that grade's bias.

    apply_edit(
        result_copy.path,
        Edit("", metadata={"model": {**read_metadata(result_copy.path).model, "network_id": "other"}}),
    )
    with pytest.raises(InputError, match=r"'tuned'.*--model"):
        restore_model(read_result(str(result_copy.path)), tmp_path)
