"""The summaries, the areas and the zone columns that the products share, and the Copernicus package."""

import base64
import json
import re
import zipfile
from io import BytesIO

import numpy as np
import openpyxl
import pyarrow as pa
import pyogrio
import pytest
import shapely
from building_damage.core.domain.edits import Edit
from building_damage.core.domain.rounding import format_percent, round_percent
from building_damage.core.export.map_data import write_map_data
from building_damage.core.export.zones import get_zone_codes
from building_damage.core.protocol.options import MapDataOptions
from building_damage.core.results.edit_writer import apply_edit
from building_damage.core.results.tables import encode_areas
from files import CRS, LEFT, TOP, assert_cli_rejects, assert_cli_succeeds, read_rows, write_layer
from hypothesis import given
from hypothesis import strategies as st
from locations import DATA, FIXTURES, needs_shared
from PIL import Image
from pyproj import CRS as Crs
from sql_edits import encode_geometry, execute_edits, review_building

# West to east: 120 m analysed, 60 m of cloud, and 60 m outside the imagery. All are 240 m high.
ANALYSED, CLOUD, OUTSIDE = (
    shapely.box(LEFT + west, TOP - 240, LEFT + east, TOP) for west, east in ((0, 120), (120, 180), (180, 240))
)
GRADES = ["no_damage", "no_damage", "minor", "major", "destroyed", "destroyed", "not_assessed"]
PROBABILITIES = [0.0, 0.4, 0.2, 0.9, 1.0, 1.0, None]


@pytest.fixture
def result_path(result_copy):
    """Seven buildings of 100 m², 30 m apart from north to south. The second is near the threshold."""
    statement = (
        "UPDATE buildings SET grade = ?1, model_grade = ?1, p_damaged = ?2, geom = ?3, area_m2 = 100 "
        "WHERE fid = ?4"
    )
    boxes = [shapely.box(LEFT + 20, TOP - 30 * row, LEFT + 30, TOP - 30 * row + 10) for row in range(1, 8)]
    blobs = [encode_geometry(shapely.MultiPolygon([box])) for box in boxes]
    execute_edits(
        result_copy.path,
        ("DELETE FROM buildings WHERE fid > 7",),
        *((statement, *row) for row in zip(GRADES, PROBABILITIES, blobs, range(1, 8))),
        ("UPDATE buildings SET reviewed = 0",),
        ("DELETE FROM reviews",),
    )
    areas, metadata = encode_areas(
        {"analysed": ANALYSED, "cloud": CLOUD, "outside": OUTSIDE}, Crs(CRS), Crs(CRS)
    )
    apply_edit(result_copy.path, Edit("", areas=areas, metadata=metadata))
    return result_copy.path


@pytest.fixture
def zones(tmp_path):
    """The first three buildings, the next two, and an area that was not analysed."""
    north, middle = (
        shapely.box(LEFT, TOP + y - 60 - size, LEFT + 120, TOP + y) for y, size in ((0, 35), (-95, 0))
    )
    fields = {
        "ADM1_PCODE": ["X1"] * 3,
        "ADM2_PCODE": ["X101", "X102", "X103"],
        "name": ["Nörd", "=Mid", "East"],
    }
    return write_layer(tmp_path / "zones.gpkg", [north, middle, OUTSIDE], **fields)


def read_overview(workbook):
    assert workbook.sheetnames[0] == workbook.active.title == "overview"
    return [[value for value in row if value is not None] for row in workbook.active.values]


def test_the_workbook_opens_on_a_summary_with_totals(result_path, zones, tmp_path):
    arguments = "--zones", zones, "--title", "=1+1", "--event-id", "EMSR999", "--producer", "Mapping unit"
    assert_cli_succeeds("export", result_path, *arguments, "--out", tmp_path / "b.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "b.xlsx")
    rows = read_overview(workbook)
    assert (rows[0], workbook.active["A1"].data_type) == (["=1+1"], "s")
    assert re.fullmatch(r"EMSR999 · Issued .* UTC by Mapping unit", rows[1][0])
    for expected in (
        ["Severely damaged or destroyed", 3],
        ["Of which destroyed", 2],
        ["Total", 7, 700, 0],
        ["Analysed area", "28,800 m²"],
        ["Not analysed", "14,400 m² (cloud), 14,400 m² (outside the imagery)"],
    ):
        assert expected in rows
    assert not re.search(r"\.tif|synthetic|convnext|timm", str(rows), re.IGNORECASE)


@pytest.mark.parametrize("suffix", ["csv", "gpkg", "geojson"])
def test_building_rows_carry_their_zone_and_its_code(result_path, zones, tmp_path, suffix):
    assert_cli_succeeds("export", result_path, "--zones", zones, "--out", path := tmp_path / f"b.{suffix}")
    rows = [(row["zone"].removeprefix("'"), row["zone_code"] or None) for row in read_rows(path)]
    assert rows == [("Nörd", "X101")] * 3 + [("=Mid", "X102")] * 2 + [("Outside all zones", None)] * 2


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"id": [1, 2], "ADM2_PCODE": ["A1", "A2"], "ADM3_PCODE": ["A11", "A21"]}, ["A11", "A21"]),
        ({"ADM0_PCODE": ["A", "A"], "district_id": [7, 8]}, ["7", "8"]),
        ({"name": ["a", "b"], "country_code": ["A", "A"]}, [None, None]),
    ],
)
def test_the_zone_code_is_the_lowest_level_code(fields, expected):
    assert get_zone_codes(pa.table(fields), 2) == expected


def test_a_geopackage_has_the_areas_and_the_zones(result_path, zones, out):
    assert_cli_succeeds("export", result_path, "--zones", zones, "--out", out)
    assert shapely.from_wkb(read_rows(out, "analysed_area")[0]["geom"]).equals(ANALYSED)
    areas = {row["reason"]: shapely.from_wkb(row["geom"]) for row in read_rows(out, "not_analysed_area")}
    assert (areas["cloud"].equals(CLOUD), areas["outside"].equals(OUTSIDE)) == (True, True)
    assert [row["damaged_or_destroyed"] for row in read_rows(out, "zones")] == [0, 2, None, 1]


def test_the_report_opens_on_a_summary_whose_map_hatches_what_was_not_analysed(result_path, tmp_path):
    assert_cli_succeeds("export", result_path, "--out", tmp_path / "r.html")
    summary = re.search(
        r'<section class="summary">.*?</section>', (tmp_path / "r.html").read_text("utf-8"), re.DOTALL
    )[0]
    encoded = re.search(r'base64,([^"]*)', summary)[1]
    text = summary.replace(encoded, "")
    assert "3 of 6 assessed buildings" in text
    assert "Not analysed: cloud" in text
    assert not re.search(r"\.tif|synthetic|convnext|timm", text, re.IGNORECASE)
    pixels = np.array(Image.open(BytesIO(base64.b64decode(encoded))).convert("L"))
    analysed, cloud, outside = (pixels[400:600, left : left + 100].std() for left in (350, 620, 900))
    assert analysed < 1 < 20 < min(cloud, outside)


def test_an_agency_schema_explains_its_total(result_path, tmp_path):
    output = assert_cli_succeeds(
        "export", result_path, "--schema", "copernicus", "--out", tmp_path / "c.geojson"
    )
    description = json.loads((tmp_path / "c.geojson").read_text("utf-8"))["description"]
    expected = (
        "count 5 as affected (Destroyed: 2, Damaged: 2, Possibly damaged: 1). That is the 3 mapped as "
        "severely damaged or destroyed, plus 1 with minor damage, plus 1 other possibly damaged."
    )
    assert expected in description
    assert expected in " ".join(output.split())


def test_the_latest_review_decides_possibly_damaged(result_path, out):
    for fid in (1, 4):
        review_building(result_path, fid, "not_assessed")
    execute_edits(result_path, ("UPDATE reviews SET possibly_damaged = 1",))
    review_building(result_path, 4, "destroyed")
    assert_cli_succeeds("export", result_path, "--schema", "unosat", "--event-id", "EQ1", "--out", out)
    rows = read_rows(out)
    assert [row["Main_Damage_Site_Class"] for row in rows] == [4, 4, 3, 1, 1, 1]
    assert {(row["Sensor"], row["EventCode"]) for row in rows} == {("optical", "EQ1")}
    assert_cli_succeeds("export", result_path, "--out", out, "--overwrite")
    assert [row["possibly_damaged"] for row in read_rows(out)] == [True, *[False] * 6]


def test_the_summary_credits_the_imagery(result_path, detected, tmp_path):
    source = {"credit": "<Provider>", "licence": "CC-BY-4.0", "platform": "Sat-1"}
    post = {**detected.recorded("post"), "dates": ["2024-02-07T08:00:00Z"], "sources": [source]}
    apply_edit(result_path, Edit("", metadata={"post": post}))
    workbook = openpyxl.load_workbook(export_package(result_path, tmp_path, "EMSR999")["summaryTable.xlsx"])
    assert ["Post-event imagery", "2024-02-07, Sat-1, 0.5 m, <Provider> (CC-BY-4.0)"] in read_overview(
        workbook
    )
    assert (2, "Sat-1", "07/02/2024", "0.5 m", "Post-event", "<Provider> (CC-BY-4.0)") in workbook[
        "source"
    ].values


def test_products_list_flooded_buildings_and_damaged_facilities(result_path, zones, tmp_path):
    flood = write_layer(tmp_path / "flood.gpkg", [shapely.box(LEFT, TOP - 65, LEFT + 50, TOP)])
    school = shapely.Point(LEFT + 25, TOP - 145)  # In the fifth building.
    facilities = write_layer(tmp_path / "facilities.gpkg", [school], name=["<School>"], amenity=["school"])
    arguments = result_path, "--zones", zones, "--flood-extent", flood, "--facilities", facilities, "--out"
    for name in ("b.gpkg", "r.html"):
        assert_cli_succeeds("export", *arguments, tmp_path / name)
    assert [row["flooded"] for row in read_rows(tmp_path / "b.gpkg")] == [True] * 2 + [False] * 5
    zone_rows = read_rows(tmp_path / "b.gpkg", "zones")
    assert [(row["flooded"], row["facilities_damaged"]) for row in zone_rows[:3]] == [
        (2, 0),
        (0, 1),
        (None, None),
    ]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "2 in the flood extent" in page
    assert re.search("&lt;School&gt;.*school.*Destroyed", page)
    assert "does not apply" in assert_cli_rejects("export", *arguments, tmp_path / "g.tif")


def export_package(result_path, directory, event_id):
    """Return the paths of the package's files, by their layer name and suffix."""
    arguments = "--schema", "copernicus", "--event-id", event_id, "--out", directory / "package.zip"
    assert_cli_succeeds("export", result_path, *arguments)
    with zipfile.ZipFile(directory / "package.zip") as archive:
        archive.extractall(directory / "package")
    return {path.name.split("_")[4] + path.suffix: path for path in (directory / "package").iterdir()}


def test_the_copernicus_package_has_the_buildings_areas_and_sources(result_path, tmp_path):
    files = export_package(result_path, tmp_path, "../EMSR 999")
    assert files["builtUpP.shp"].name == "EMSR-999_AOI01_GRA_PRODUCT_builtUpP_r1_v1.shp"
    buildings = read_rows(files["builtUpP.shp"])
    expected = ["No visible damage", "Possibly damaged", "Damaged", "Damaged", "Destroyed", "Destroyed"]
    assert [row["damage_gra"] for row in buildings] == expected
    phases = {row["src_id"]: row["eventphase"] for row in read_rows(files["source.dbf"])}
    assert {(phases[row["or_src_id"]], phases[row["dmg_src_id"]]) for row in buildings} == {
        ("Pre-event", "Post-event")
    }
    assert [row["reason"] for row in read_rows(files["notAnalysedA.shp"])] == ["cloud", "outside"]
    (aoi,), (analysed,) = (read_rows(files[f"{name}.shp"]) for name in ("areaOfInterestA", "analysedAreaA"))
    assert aoi["emsr_id"] == "../EMSR 999"
    aoi_polygon, analysed_polygon = shapely.from_wkb([aoi["wkb_geometry"], analysed["wkb_geometry"]])
    assert aoi_polygon.area / analysed_polygon.area == pytest.approx(2, abs=0.001)
    assert "count 5 as affected" in str(read_overview(openpyxl.load_workbook(files["summaryTable.xlsx"])))


@needs_shared
@pytest.mark.parametrize("name", ["builtUpP", "areaOfInterestA"])
def test_the_package_has_the_fields_of_a_real_product(result_path, tmp_path, name):
    actual = pyogrio.read_info(export_package(result_path, tmp_path, "EMSR999")[f"{name}.shp"])
    expected = pyogrio.read_info(
        DATA / "vectors/EMSR648_AOI04_grading.zip", f"EMSR648_AOI04_GRA_MONIT01_{name}_r1_v1"
    )
    for key in ("fields", "geometry_type", "crs"):
        assert np.array_equal(actual[key], expected[key])


@pytest.mark.parametrize("format_version", [1, 2])
def test_an_older_result_is_packaged_with_its_coverage(tmp_path, format_version):
    files = export_package(FIXTURES / f"result-format-{format_version}.gpkg", tmp_path, "EMSR999")
    (analysed,), buildings = read_rows(files["analysedAreaA.shp"]), read_rows(files["builtUpP.shp"])
    points = shapely.from_wkb([row["wkb_geometry"] for row in buildings])
    assert shapely.from_wkb(analysed["wkb_geometry"]).contains(points).mean() > 0.8
    assert read_rows(files["notAnalysedA.shp"]) == []


def test_a_package_of_another_schema_is_rejected(detected, tmp_path):
    assert "requires --schema copernicus" in assert_cli_rejects(
        "export", detected.path, "--out", tmp_path / "p.zip"
    )
    assert not list(tmp_path.iterdir())


def test_map_data_has_each_zones_headline(result_path, zones, out):
    options = MapDataOptions(result=str(result_path), zones=str(zones), out=str(out))
    assert write_map_data(options, lambda message: None).damaged == 3
    assert [row["grade"] for row in read_rows(out)] == ["not_assessed", *GRADES[:6]]
    north, middle, east, _ = (row["headline"] for row in read_rows(out, "zones"))
    assert "destroyed: 0 of 3 assessed" in north
    assert "destroyed: 2 of 2 assessed" in middle
    assert "not analysed" in east


@given(st.integers(1, 10**6).flatmap(lambda total: st.tuples(st.integers(0, total), st.just(total))))
def test_only_none_rounds_to_0_percent_and_only_all_to_100(counts):
    part, total = counts
    percent = round_percent(part, total)
    assert (percent == 0, percent == 100) == (part == 0, part == total)
    assert abs(percent - 100 * part / total) <= (0.0501 if 0.1 < percent < 99.9 else 0.1)


def test_percentages_are_formatted_with_at_most_one_decimal():
    assert [format_percent(*pair) for pair in ((2, 3), (2, 5), (0, 0))] == ["66.7%", "40%", "0%"]
