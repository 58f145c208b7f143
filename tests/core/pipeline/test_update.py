"""Later imagery, image dates, areas of interest and hazards."""

import shutil

import numpy as np
import pytest
import shapely
from files import (
    LEFT,
    TOP,
    Result,
    assert_cli_rejects,
    assert_cli_succeeds,
    assess_scene,
    match_polygons,
    resave_raster,
    write_layer,
)
from rasterio import Affine
from sql_edits import assert_summary_is_true, review_building

NORTH = shapely.box(LEFT, TOP - 80, LEFT + 240, TOP)


def blacken_north(bands):
    bands[:, :160] = 0
    return bands


@pytest.fixture(scope="module")
def first_day(scene, tmp_path_factory):
    """A post-event image with no data in the north, which does not cover the east."""
    path = tmp_path_factory.mktemp("first") / "post.tif"
    return resave_raster(
        scene.post,
        path,
        lambda bands: blacken_north(bands)[..., :300],
        {"ACQUISITIONDATETIME": "2024-02-06 08:00:00"},
    )


@pytest.mark.parametrize("with_footprints", [False, True])
def test_update_grades_unassessed_buildings(
    scene, detected, supplied, first_day, tmp_path, out, with_footprints
):
    expected = supplied if with_footprints else detected
    result = assess_scene(
        out, pre=scene.pre, post=first_day, footprints=scene.truth if with_footprints else None
    )
    graded = result["grade"] != "not_assessed"
    # The review contradicts the model on the unassessed building that is most clearly intact.
    # The next image leaves a no-data strip in the west, so the buildings beside it are not candidates.
    unassessed, matches = match_polygons(result.shapes[~graded], expected.shapes)
    is_western = shapely.bounds(expected.shapes[matches])[:, 0] < LEFT + 20
    best = (expected["p_damaged"][matches] + is_western).argmin()
    reviewed_index = int(np.flatnonzero(~graded)[unassessed[best]])
    review_building(out, reviewed_index + 1, "destroyed")
    grades, log = result["grade"], result.table("reviews")
    # The next day's image lies 3 m east.
    later = resave_raster(
        scene.post, tmp_path / "later.tif", transform=Affine(0.5, 0, LEFT + 3, 0, -0.5, TOP)
    )

    arguments = "update", out, "--pre", scene.pre, "--post", later, "--post-date", "2024-02-07"
    assert_cli_succeeds(*arguments)

    existing = slice(len(graded))
    assert (result["grade"][existing] == grades)[graded].all()
    assert result["grade"][reviewed_index] == "destroyed"
    assert "not_assessed" not in result["model_grade"]
    assert result["model_grade"][reviewed_index] in ("no_damage", "minor")
    expected_dates = np.where(graded, "2024-02-06", "2024-02-07")
    expected_dates[reviewed_index] = (
        "2024-02-06"  # A review keeps the date of the imagery that it was made on.
    )
    assert list(result["image_date"][existing]) == list(expected_dates)
    assert (result["reviewed"].sum(), result.table("reviews")) == (1, log)
    assert len(result.shapes) == len(set(result["building_id"])) == len(expected.shapes)
    actual_indices, expected_indices = match_polygons(result.shapes, expected.shapes)
    assert (result.damaged[actual_indices] == expected.damaged[expected_indices]).sum() >= 0.9 * len(
        expected.shapes
    )
    assert result.recorded("updates")[0]["offset_m"] == pytest.approx(
        np.add(result.recorded("footprint_shift_m"), [3, 0]), abs=0.4
    )
    assert_summary_is_true(result)
    assert assert_cli_succeeds(*arguments).startswith("0 buildings that were not assessed now are, and 0")


def test_each_building_has_the_date_of_its_source_raster(scene, first_day, tmp_path, out):
    result = assess_scene(
        out, post=[str(first_day), str(scene.post)], footprints=scene.truth, post_date="2024-02-09"
    )
    early = shapely.box(LEFT, TOP - 240, LEFT + 150, TOP - 80)
    assert set(result["image_date"][shapely.within(result.shapes, early)]) == {"2024-02-06"}
    assert set(result["image_date"][shapely.disjoint(result.shapes, early)]) == {"2024-02-09"}


def test_aoi_keeps_its_footprints_ids_and_reviews(scene, supplied, tmp_path, out):
    earlier = Result(shutil.copy(supplied.path, tmp_path / "earlier.gpkg"))
    inside = shapely.within(supplied.shapes, NORTH)
    for index in (np.flatnonzero(inside)[0], np.flatnonzero(~inside)[0]):
        review_building(earlier.path, int(index) + 1, "not_assessed")
    aoi = write_layer(tmp_path / "aoi.geojson", [NORTH])
    result = assess_scene(
        out, pre=scene.pre, post=scene.post, footprints=scene.truth, aoi=aoi, reviews_from=earlier.path
    )
    assert list(result["building_id"]) == list(supplied["building_id"][inside])
    assert list(result["grade"]) == list(earlier["grade"][inside])
    assert earlier["reviewed"].sum() == 2


def test_totals_stay_unvalidated_for_a_hazard_outside_the_training_data(scene, out):
    post = resave_raster(scene.post, out.with_name("post.tif"), lambda bands: bands[:, :160, :160])
    arguments = "assess", "--post", post, "--out", out, "--overwrite", "--hazard"
    assert "this hazard (volcano)" in assert_cli_succeeds(*arguments, "Eruption")
    review_building(out, 1, "destroyed")
    assert "not validated" in assert_cli_succeeds("summarize", out)
    assert "this hazard" not in assert_cli_succeeds(*arguments, "typhoon")


@pytest.mark.parametrize(
    ("flag", "value", "expected_message"),
    [("--hazard", "meteor", "earthquake, hurricane"), ("--post-date", "6/2/2024", "6/2/2024")],
)
def test_invalid_scene_option_is_rejected(scene, out, flag, value, expected_message):
    assert expected_message in assert_cli_rejects("assess", "--post", scene.post, flag, value, "--out", out)


def test_aoi_outside_the_imagery_is_rejected(scene, tmp_path, out):
    aoi = write_layer(tmp_path / "aoi.geojson", [shapely.box(0, 0, 9, 9)])
    assert "the imagery" in assert_cli_rejects("assess", "--post", scene.post, "--aoi", aoi, "--out", out)


def test_update_requires_an_acquisition_date(scene, result_copy):
    assert "Pass --post-date" in assert_cli_rejects(
        "update", result_copy.path, "--pre", scene.pre, "--post", scene.post
    )


def test_update_requires_the_pre_event_imagery_again(scene, result_copy):
    output = assert_cli_rejects("update", result_copy.path, "--post", scene.post, "--post-date", "2024-02-07")
    assert "Pass it again as --pre: synthetic-pre.tif" in output
