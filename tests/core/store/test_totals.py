"""Totals: non-response, lapsed samples, lower bounds, warnings and zones that were not analysed."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import shapely
from building_damage.core.domain.edits import Edit
from building_damage.core.export.zone_summary import create_zone_layer
from building_damage.core.protocol.messages import decode_message, encode_message
from building_damage.core.protocol.options import Zoning
from building_damage.core.results.edit_writer import apply_edit
from building_damage.core.results.reader import read_result
from building_damage.core.results.tables import encode_areas
from building_damage.core.sampling.damage_estimate import Design
from building_damage.core.sampling.review_queues import Building, draw_random_sample
from building_damage.core.store.metadata import ResultMetadata
from building_damage.core.store.totals import BuildingState, compute_totals, list_lapsed_samples, read_totals
from building_damage.core.vector.projection import reproject
from files import CRS, LEFT, TOP, assert_cli_succeeds, invoke_cli, read_rows, write_layer
from pyproj import CRS as Crs
from sql_edits import encode_geometry, execute_edits

DAY_1, DAY_2 = "2024-05-01", "2024-05-02"


def create_metadata(date=None, fingerprint="a", **values):
    post = {"files": ["post.tif"], "fingerprints": [fingerprint], "dates": [date] if date else []}
    return ResultMetadata({"pre": None, "post": post, **values})


def create_sample(grades, image_date=None):
    """Return the state counts and the log of a sample from 100 buildings that the model graded as major."""
    design = Design("first", 100, 0, {"all": 100}, 0).text()
    common = {"action": "graded", "model_grade": "major", "stratum": "all", "design": design}
    log = [
        {**common, "building_id": index, "grade": grade, "image_date": image_date}
        for index, grade in enumerate(grades)
    ]
    state_counts = {BuildingState(grade, "major", True): grades.count(grade) for grade in grades}
    return {**state_counts, BuildingState("major", "major", False): 100 - len(grades)}, log


def review_sample(path, size):
    rows = read_result(str(path)).table.to_pylist()
    geometries = shapely.to_wkb(read_result(str(path)).geometries, hex=True)
    buildings = {
        fid: Building(fid, row["grade"], row["grade"], row["p_damaged"], False)
        for fid, row in enumerate(rows, 1)
    }
    items = draw_random_sample(buildings, size, random.Random(0))
    log = [
        {"geom": geometries[fid - 1], "building_id": fid, "action": "graded", "grade": "no_damage"}
        | {"model_grade": rows[fid - 1]["grade"], "stratum": stratum, "design": design}
        for fid, stratum, _, design in items
    ]
    apply_edit(
        path, Edit("", [{"fid": item.fid, "grade": "no_damage", "reviewed": True} for item in items], log=log)
    )
    return [item.fid for item in items]


def test_nonresponse_leaves_the_estimate_and_widens_the_interval():
    responses = ["destroyed"] * 4 + ["major"] * 8 + ["minor"] * 4
    complete = compute_totals(
        create_metadata(), *create_sample([*responses, *responses[::2]])
    ).damaged_estimate
    totals = compute_totals(create_metadata(), *create_sample([*responses, *["not_assessed"] * 8]))
    estimate = totals.damaged_estimate
    assert (complete.value, estimate.value, estimate.nonresponse, totals.destroyed_estimate.value) == (
        75,
        75,
        8,
        25,
    )
    assert estimate.low < complete.low < complete.high < estimate.high
    assert totals.headline().startswith("Severely damaged or destroyed: about 75 (95% interval")
    assert decode_message(encode_message(totals)) == totals


def test_accuracy_is_weighted_by_stratum():
    design = Design("first", 100, 0, {"low": 90, "high": 10}, 0).text()
    reviews = [("low", "no_damage", "no_damage")] * 8 + [("low", "no_damage", "destroyed")]
    reviews += [("high", "destroyed", "destroyed")] * 4 + [("high", "destroyed", "no_damage")]
    log = [
        dict(
            zip(("stratum", "model_grade", "grade"), review),
            building_id=index,
            action="graded",
            design=design,
        )
        for index, review in enumerate(reviews)
    ]
    accuracy = compute_totals(create_metadata(), {BuildingState("minor", "minor", False): 100}, log).accuracy
    assert (accuracy.counts[0], accuracy.counts[3]) == ([8, 0, 0, 1, 0], [1, 0, 0, 4, 0])
    assert accuracy.users == pytest.approx([80 / 90, None, None, 8 / 10])
    assert accuracy.producers == pytest.approx([80 / 82, None, None, 8 / 18])
    assert accuracy.overall == pytest.approx(0.88)


def test_a_sample_lapses_on_other_imagery():
    state_counts, log = create_sample(["major"] * 12, DAY_1)
    assert compute_totals(create_metadata(DAY_1), state_counts, log).damaged_estimate.value == 100
    for metadata in (create_metadata(DAY_2), create_metadata(lapsed_samples=["first"])):
        totals = compute_totals(metadata, state_counts, log)
        assert (totals.damaged_estimate, totals.sample_lapsed, totals.validated) == (None, True, False)
    assert list_lapsed_samples(create_metadata(), create_metadata(fingerprint="b"), log) == ["first"]
    assert list_lapsed_samples(create_metadata(), create_metadata(DAY_1), log) == []
    assert list_lapsed_samples(create_metadata(DAY_1), create_metadata(DAY_1, "b"), log) == []


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"not_analysed_m2": {"cloud": 500}}, True),
        ({"not_analysed_m2": {"cloud": 500}, "footprints": "osm.gpkg"}, False),
        ({"not_analysed_m2": {"no_data": 720}, "shift_m": [2, -1]}, False),
        ({"not_analysed_m2": {"no_data": 9000}, "shift_m": [2, -1]}, True),
        ({"not_analysed_m2": {}}, False),
    ],
)
def test_hidden_area_makes_the_count_a_lower_bound(values, expected):
    totals = compute_totals(
        create_metadata(analysed_m2=240**2, **values), {BuildingState("major", "major", False): 3}
    )
    assert ("at least 3 of 3" in totals.headline()) == expected


def test_every_output_has_the_same_totals_and_the_stored_warning(result_copy, tmp_path):
    review_sample(result_copy.path, 12)
    apply_edit(
        result_copy.path,
        Edit("", metadata={"warnings": [{"code": "no_offset", "text": "No offset <found>."}]}),
    )
    totals = read_totals(result_copy.path)
    assert totals == read_result(str(result_copy.path)).totals()
    assert f"{totals.format_counts()}\nWarning: No offset <found>." in assert_cli_succeeds(
        "summarize", result_copy.path
    )
    for name in ("report.html", "buildings.geojson"):
        assert_cli_succeeds("export", result_copy.path, "--out", tmp_path / name)
    html = (tmp_path / "report.html").read_text("utf-8")
    assert '<p class="caution">No offset &lt;found&gt;.</p>' in html
    assert totals.format_counts() in html
    assert "Producer's accuracy" in html
    assert totals.headline() in json.loads((tmp_path / "buildings.geojson").read_text("utf-8"))["description"]
    cli_result = invoke_cli("summarize", result_copy.path, "--hexagons", 100, "--out", tmp_path / "zones.csv")
    assert cli_result.exit_code == 0
    assert "No offset <found>." in (tmp_path / "zones.csv").read_text("utf-8")


def test_zones_that_were_not_analysed_have_null_counts(result_copy, tmp_path):
    sampled_fids = review_sample(result_copy.path, 12)
    analysed = shapely.box(LEFT, TOP - 240, LEFT + 240, TOP)
    cloud = shapely.box(LEFT + 240, TOP - 240, LEFT + 480, TOP)
    areas, metadata = encode_areas({"analysed": analysed, "cloud": cloud}, Crs(CRS), Crs(CRS))
    apply_edit(
        result_copy.path, Edit("", metadata={**metadata, "coverage": analysed.union(cloud).wkt}, areas=areas)
    )
    unsampled = result_copy.shapes[min(set(range(1, 25)) - set(sampled_fids)) - 1].envelope
    shapes = [shapely.box(LEFT, TOP - 960, LEFT + 240, TOP), cloud, shapely.box(0, 0, 9, 9), unsampled]
    zones = write_layer(tmp_path / "zones.gpkg", shapes)
    assert_cli_succeeds("summarize", result_copy.path, "--zones", zones, "--out", tmp_path / "counts.gpkg")
    partial, hidden, outside, single = rows = read_rows(tmp_path / "counts.gpkg")
    assert [row["pct_analysed"] for row in rows] == [25, 0, 0, 100]
    assert partial["status"].startswith("at least")
    for row in (hidden, outside):
        assert {name for name, value in row.items() if value is not None} == {
            "zone",
            "fid_source",
            "pct_analysed",
            "status",
            "geom",
        }
        assert row["status"] == "Not analysed"
    assert [single[f"damaged_{name}"] for name in ("estimate", "low", "high")] == [None, 0, 1]
    assert_cli_succeeds("export", result_copy.path, "--zones", zones, "--out", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8").count("Not analysed</td>") == 2


@pytest.mark.parametrize("west", [179.99, -180.01])
def test_zones_may_extend_past_the_antimeridian(result_copy, tmp_path, west):

    result, utm = read_result(str(result_copy.path)), Crs("EPSG:32760")
    x, y = reproject(shapely.Point(180, -16.8), Crs("EPSG:4326"), utm).coords[0]
    coverage = shapely.box(x - 120, y - 120, x + 120, y + 120)
    geometries = shapely.transform(
        result.geometries, lambda points: points + np.array([x - 120 - LEFT, y + 120 - TOP])
    )
    metadata = ResultMetadata({"settings": {"crs": "EPSG:32760"}, "coverage": coverage.wkt})
    zones = write_layer(tmp_path / "fiji.gpkg", [shapely.box(west, -16.81, west + 0.02, -16.79)], "EPSG:4326")
    moved = replace(result, crs=utm, geometries=geometries, metadata=metadata)
    (row,) = create_zone_layer(moved, Zoning(str(zones), None, None)).table.to_pylist()
    assert (row["buildings"], row["pct_analysed"]) == (len(result), 1.2)  # 240² m² of 2,132 m by 2,213 m.


def test_the_area_of_a_reshaped_building_is_measured(result_copy):
    square = shapely.MultiPolygon([shapely.box(LEFT + 1, TOP - 6, LEFT + 6, TOP - 1)])
    execute_edits(result_copy.path, ("UPDATE buildings SET geom = ? WHERE fid = 1", encode_geometry(square)))
    execute_edits(result_copy.path, ("UPDATE buildings SET area_m2 = 99 WHERE fid = 1",))
    assert read_result(str(result_copy.path))["area_m2"][0] == 25
