import csv
from collections import Counter

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import shapely
from building_damage.core.export.vector_writer import ExportLayer, write_export_layer
from building_damage.core.export.zones import compute_hexagon_cells, find_zone_indices
from building_damage.core.vector.projection import reproject
from files import CRS, LEFT, TOP, assert_cli_rejects, assert_cli_succeeds, read_rows, write_layer
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS as Crs
from sql_edits import SHED, encode_geometry, execute_edits, review_building

GRADES = ["no_damage", "minor", "major", "destroyed", "not_assessed"]
WEST, MIDDLE = (
    shapely.box(LEFT, TOP - 240, LEFT + 85, TOP),
    shapely.box(LEFT + 85, TOP - 240, LEFT + 170, TOP),
)
FAR = shapely.box(LEFT + 900, TOP - 240, LEFT + 990, TOP)


@pytest.fixture
def zones(tmp_path):
    geometries = reproject([WEST, MIDDLE, FAR], Crs(CRS), Crs("EPSG:4326"))
    fields = {"type": ["a", "a", "b"], "ADM3_EN": ["=SUM(A1)", "<b>Zoé</b>", None], "assessed": [7, 8, 9]}
    return write_layer(tmp_path / "zones.geojson", geometries, "EPSG:4326", **fields)


def test_counts_and_areas_by_zone_add_up_to_the_result(result_copy, zones, tmp_path):
    review_building(result_copy.path, 1, "not_assessed")
    execute_edits(
        result_copy.path,
        ("INSERT INTO buildings (geom, grade) VALUES (?, 'destroyed')", encode_geometry(SHED)),
    )
    assert_cli_succeeds("summarize", result_copy.path, "--zones", zones, "--out", tmp_path / "z.gpkg")
    west, middle, far, outside = rows = read_rows(tmp_path / "z.gpkg")
    assert [row["zone"] for row in rows] == ["=SUM(A1)", "<b>Zoé</b>", "Zone 3", "Outside all zones"]
    assert [row["assessed_source"] for row in rows] == [7, 8, 9, None]
    assert {grade: sum(row[grade] or 0 for row in rows) for grade in GRADES} == Counter(result_copy["grade"])

    inside = shapely.within(shapely.centroid(result_copy.shapes), WEST)
    assert {grade: west[grade] for grade in GRADES if west[grade]} == Counter(result_copy["grade"][inside])
    destroyed_geometries = result_copy.shapes[inside & (result_copy["grade"] == "destroyed")]
    assert west["destroyed_m2"] == pytest.approx(shapely.area(destroyed_geometries).sum(), abs=0.6)
    assert west["assessed"] == inside.sum() - 1
    assert west["pct_damaged"] == pytest.approx(
        100 * (result_copy.damaged & inside).sum() / west["assessed"], abs=0.1
    )
    assert (west["reviewed"], middle["status"]) == (2, "Preliminary automatic result, not validated")
    assert (far["buildings"], far["pct_damaged"], outside["geom"]) == (None, None, None)


def test_zone_names_stay_text_in_spreadsheets_and_the_report(detected, zones, tmp_path):
    for name in ("z.csv", "z.xlsx"):
        assert_cli_succeeds("summarize", detected.path, "--zones", zones, "--out", tmp_path / name)
    with (tmp_path / "z.csv").open(encoding="utf-8-sig") as file:
        assert [row["zone"] for row in csv.DictReader(file)][:2] == ["'=SUM(A1)", "<b>Zoé</b>"]
    cell = openpyxl.load_workbook(tmp_path / "z.xlsx")["zones"]["A2"]
    assert (cell.value, cell.data_type) == ("=SUM(A1)", "s")
    assert_cli_succeeds(
        "export",
        detected.path,
        "--zones",
        zones,
        "--title",
        "<script>{{ 7*7 }}",
        "--out",
        tmp_path / "r.html",
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;b&gt;Zoé" in page
    assert "&lt;script&gt;{{ 7*7 }}" in page
    assert "<b>" not in page


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "kml"])
def test_hexagons_contain_the_buildings_that_they_count(detected, tmp_path, suffix):
    out = tmp_path / f"hexagons.{suffix}"
    assert_cli_succeeds("summarize", detected.path, "--hexagons", 100, "--out", out)
    rows = read_rows(out)
    assert sum(int(row["buildings"]) for row in rows) == len(detected.shapes)
    for row in rows if suffix == "gpkg" else ():
        hexagon = shapely.from_wkb(row["geom"])
        assert hexagon.area == pytest.approx(100**2 * 3**0.5 / 2)
        assert row["buildings"] == hexagon.contains(shapely.point_on_surface(detected.shapes)).sum()


boxes = st.builds(
    lambda x, y, w, h: shapely.box(x, y, x + w, y + h), *[st.integers(0, 6)] * 2, *[st.integers(1, 5)] * 2
)


@given(st.lists(boxes, min_size=1, max_size=6))
def test_every_point_has_one_zone_on_borders_and_overlaps_too(zones):
    points = shapely.points(np.mgrid[:9, :9].reshape(2, -1).T)
    for point, zone_index in zip(points, find_zone_indices(points, np.array(zones))):
        containing = [(zone.area, index) for index, zone in enumerate(zones) if zone.intersects(point)]
        assert zone_index == min(containing, default=(0, len(zones)))[1]


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e7), st.integers(10, 5000))
def test_a_point_lies_in_the_hexagon_with_the_nearest_centre(x, y, width_m):
    ((column, row),) = compute_hexagon_cells(np.array([[x, y]]), width_m)
    assert (column + row) % 2 == 0
    compute_distance = lambda c, r: np.hypot(c * width_m / 2 - x, r * width_m * 3**0.5 / 2 - y)  # noqa: E731
    neighbours = [(2, 0), (-2, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)]
    assert (
        compute_distance(column, row)
        <= min(compute_distance(column + c, row + r) for c, r in neighbours) + 1e-6
    )


def test_without_an_output_the_counts_are_printed(detected, zones):
    output = assert_cli_succeeds("summarize", detected.path, "--zones", zones, "--zone-field", "TYPE")
    assert output.splitlines()[3].split() == ["b", "Not", "analysed"]
    assert f"{detected.damaged.sum()} of {len(detected.shapes)} assessed" in output


def test_assess_counts_by_zone_and_checks_the_zones_first(scene, zones, out):
    arguments = "assess", "--post", scene.post, "--zones", zones, "--out", out
    assert "no field 'x'. The fields are: type" in assert_cli_rejects(*arguments, "--zone-field", "x")
    assert not out.exists()
    assert_cli_succeeds(*arguments)
    assert read_rows(out.with_name("result-zones.gpkg"))[0]["status"].startswith("at least")


def test_zones_that_miss_the_result_are_rejected(detected, tmp_path, out):
    zones = write_layer(tmp_path / "far.gpkg", [FAR])
    assert "No building lies in any" in assert_cli_rejects(
        "summarize", detected.path, "--zones", zones, "--out", out
    )
    assert not out.exists()


def test_a_hexagon_size_below_the_minimum_is_rejected(detected, out):
    assert "at least 10 m; got 0" in assert_cli_rejects(
        "summarize", detected.path, "--hexagons", 0, "--out", out
    )
    assert not out.exists()


def test_an_input_that_is_not_a_result_is_rejected(scene, tmp_path, out):
    for path in (write_layer(tmp_path / "far.gpkg", [FAR]), scene.pre):
        assert "is not a result" in assert_cli_rejects("summarize", path, "--out", out)
    assert not out.exists()


def test_the_result_is_rejected_as_the_output(result_copy):
    assert "also an input" in assert_cli_rejects(
        "summarize", result_copy.path, "--out", result_copy.path, "--overwrite"
    )


def test_estimate_columns_have_distinct_shapefile_names(tmp_path):
    names = [
        f"{grade}_{bound}" for grade in ("damaged", "destroyed") for bound in ("estimate", "low", "high")
    ]
    table = pa.table({name: [index] for index, name in enumerate([*names, "destroyed", "destroyed_m2"])})
    layer = ExportLayer(
        "zones", table, np.array([WEST]), Crs(CRS), [], np.zeros(1, int), ("destroyed", "{0}")
    )
    write_export_layer(layer, tmp_path / "zones.shp", {}, lambda message: None)
    (row,) = read_rows(tmp_path / "zones.shp")
    expected = [
        "dmg_est",
        "dmg_low",
        "dmg_high",
        "destr_est",
        "destr_low",
        "destr_high",
        "destroyed",
        "destroy_m2",
    ]
    assert [row[name] for name in expected] == list(range(8))
