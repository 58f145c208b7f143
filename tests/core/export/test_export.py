import base64
import csv
import datetime
import json
import re
import sqlite3
from collections import Counter
from contextlib import closing
from io import BytesIO
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pyogrio
import pytest
import rasterio
import shapely
from building_damage.core.domain.grades import GRADES
from building_damage.core.export.zone_summary import DAMAGE_CLASSES
from files import assert_cli_rejects, assert_cli_succeeds, assess_scene, read_rows, read_truth, write_layer
from locations import DATA, needs_shared
from PIL import Image, ImageColor
from skimage.color import deltaE_ciede2000, rgb2lab
from sql_edits import execute_edits, review_building


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "kml", "csv", "xlsx"])
def test_each_format_has_every_building_with_its_reviewed_grade(result_copy, tmp_path, suffix):
    review_building(result_copy.path, 2, "not_assessed")
    out = tmp_path / f"zoé 1.{suffix}"
    assert_cli_succeeds("export", result_copy.path, "--out", out)
    assert [row["grade"] for row in read_rows(out, "buildings" if suffix == "xlsx" else None)] == list(
        result_copy["grade"]
    )
    assert "exists" in assert_cli_rejects("export", result_copy.path, "--out", out)
    assert_cli_succeeds("export", result_copy.path, "--out", out, "--overwrite")
    assert not list(tmp_path.glob(".*"))
    if suffix in ("geojson", "kml"):  # The scene lies at 0.3° east, 0.9° north.
        assert pyogrio.read_info(out, force_total_bounds=True)["total_bounds"] == pytest.approx(
            [0.305, 0.903] * 2, abs=0.003
        )


def test_user_fields_are_exported_as_text(scene, tmp_path, out):
    fields = {
        "=name": ["@cmd", "-1+1", "l'école"],
        "description": ["<b>", "http://a.example", "x" * 300],
        "height": [-1.5, None, 2],
        "built": [datetime.date(1990, 1, 2)] * 3,
    }
    assess_scene(
        out, post=scene.post, footprints=write_layer(tmp_path / "f.gpkg", read_truth(scene)[0][:3], **fields)
    )
    for suffix in ("csv", "xlsx", "kml", "geojson", "gpkg"):
        assert_cli_succeeds("export", out, "--out", tmp_path / f"b.{suffix}")
    with (tmp_path / "b.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["'=name"] for row in rows] == ["'@cmd", "'-1+1", "l'école"]
    assert (rows[0]["height"], rows[0]["built"]) == ("-1.5", "1990-01-02")
    workbook = openpyxl.load_workbook(tmp_path / "b.xlsx")
    assert workbook.sheetnames == ["overview", "buildings", "summary", "about"]
    assert not [
        cell for row in workbook["buildings"] for cell in row if cell.data_type == "f" or cell.hyperlink
    ]
    assert "<description>" not in (tmp_path / "b.kml").read_text("utf-8")
    assert "truncated" in assert_cli_succeeds("export", out, "--out", tmp_path / "b.shp")


@pytest.fixture
def graded_result_path(result_copy):
    """Buildings 1 to 7: each grade; one near the threshold, unreviewed and reviewed; one not assessed."""
    grades = ["no_damage", "minor", "major", "destroyed", "major", "major", "not_assessed"]
    probabilities = [0.0, 0.2, 0.9, 1.0, 0.55, 0.55, None]
    statement = (
        "UPDATE buildings SET grade = ?1, model_grade = ?1, p_damaged = ?2, reviewed = ?3 = 6 WHERE fid = ?3"
    )
    execute_edits(
        result_copy.path,
        ("DELETE FROM buildings WHERE fid > 7",),
        *((statement, *row) for row in zip(grades, probabilities, range(1, 8))),
    )
    return result_copy.path


def test_the_copernicus_schema_maps_grades_to_its_classes(graded_result_path, tmp_path):
    assert "Not assessed, and omitted" in assert_cli_succeeds(
        "export", graded_result_path, "--schema", "copernicus", "--out", tmp_path / "c.shp"
    )
    rows = read_rows(tmp_path / "c.shp")
    expected = ["No visible damage", "Damaged", "Damaged", "Destroyed", "Possibly damaged", "Damaged"]
    assert [row["damage_gra"] for row in rows] == expected
    assert [row["det_method"] for row in rows[-2:]] == ["Automatic extraction", "Photo-interpretation"]


@needs_shared
def test_the_copernicus_fields_are_those_of_a_real_product(graded_result_path, out):
    assert_cli_succeeds("export", graded_result_path, "--schema", "copernicus", "--out", out)
    expected = pyogrio.read_info(
        DATA / "vectors/EMSR648_AOI04_grading.zip", "EMSR648_AOI04_GRA_MONIT01_builtUpP_r1_v1"
    )
    actual = pyogrio.read_info(out, "builtUpP")
    for key in ("fields", "dtypes", "geometry_type", "crs"):
        assert np.array_equal(actual[key], expected[key])


def test_the_unosat_schema_maps_grades_to_its_codes(graded_result_path, out):
    assert_cli_succeeds("export", graded_result_path, "--schema", "UNOSAT", "--out", out)
    assert [row["Main_Damage_Site_Class"] for row in read_rows(out)] == [6, 3, 2, 1, 4, 2]


def test_the_grade_raster_is_a_cog_with_each_buildings_code(result_copy, tmp_path):
    review_building(result_copy.path, 1, "not_assessed")
    assert_cli_succeeds("export", result_copy.path, "--out", tmp_path / "g.tif")
    codes = {"no_damage": 1, "minor": 2, "major": 3, "destroyed": 4, "not_assessed": 5}
    with rasterio.open(tmp_path / "g.tif") as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.res, file.nodata) == ("COG", (0.5, 0.5), 0)
        sampled = file.sample(shapely.get_coordinates(shapely.point_on_surface(result_copy.shapes)))
        assert [value[0] for value in sampled] == [codes[grade] for grade in result_copy["grade"]]
        assert np.count_nonzero(file.read()) / 4 == pytest.approx(result_copy["area_m2"].sum(), rel=0.03)
    # The scene spans 240 m, so 4 billion pixels are 0.004 m each, which rounds up to 0.01 m.
    assert "Give a pixel size of 0.01 m" in assert_cli_rejects(
        "export", result_copy.path, "--pixel-size", 0.001, "--out", tmp_path / "h.tif"
    )


def test_the_report_is_self_contained_and_states_its_validation(result_copy, scene, tmp_path):
    def export_report(*arguments):
        output = assert_cli_succeeds(
            "export", result_copy.path, "--out", tmp_path / "r.html", "--overwrite", *arguments
        )
        return output, (tmp_path / "r.html").read_text("utf-8")

    output, page = export_report()
    assert "imagery was not found" in output
    assert "Preliminary automatic result, not validated" in page
    review_building(result_copy.path, 1, "major")
    _, page = export_report("--pre", scene.pre, "--post", scene.post, "--hexagons", 100)
    assert f"1 of {len(result_copy.shapes)} buildings" in page
    assert "non-commercial" in page
    assert "Major, reviewed; building 1." in page
    assert str(scene.pre.parent) not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 2 + 4 * 2 * 2
    for source in sources:
        image = Image.open(BytesIO(base64.b64decode(source.removeprefix("data:image/jpeg;base64,"))))
        assert np.std(image) > 10


@pytest.fixture
def empty_result_path(result_copy):
    execute_edits(result_copy.path, ("DELETE FROM buildings",))
    return result_copy.path


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "csv"])
def test_an_empty_result_exports_its_fields_and_no_rows(empty_result_path, tmp_path, suffix):
    assert_cli_succeeds("export", empty_result_path, "--out", path := tmp_path / f"empty.{suffix}")
    info = pyogrio.read_info(path, layer=0, force_feature_count=True)
    assert info["features"] == 0
    assert {"grade", "p_damaged", "area_m2", "reviewed"} <= set(info["fields"])


def test_an_empty_result_exports_valid_documents_without_features(empty_result_path, tmp_path):
    for suffix in ("geojson", "kml", "xlsx", "html"):
        assert_cli_succeeds("export", empty_result_path, "--out", tmp_path / f"empty.{suffix}")
    collection = json.loads((tmp_path / "empty.geojson").read_text("utf-8"))
    assert (collection["type"], collection["features"]) == ("FeatureCollection", [])
    assert "No buildings were found" in collection["description"]
    document = ElementTree.parse(tmp_path / "empty.kml")
    assert document.find("{*}Document") is not None
    assert document.find(".//{*}Placemark") is None
    workbook = openpyxl.load_workbook(tmp_path / "empty.xlsx")
    assert [row[:2] for row in workbook["buildings"].values] == [("building_id", "grade")]
    assert [row[1] for row in workbook["summary"].values] == ["count", 0, 0, 0, 0, 0]
    page = (tmp_path / "empty.html").read_text("utf-8")
    assert "No buildings were found" in page
    assert page.count("<img") == 1  # The map of the analysed area.


def test_an_export_never_replaces_reviews(detected, result_copy):
    review_building(result_copy.path, 1, "major")
    assert "result with reviews" in assert_cli_rejects(
        "export", detected.path, "--out", result_copy.path, "--overwrite"
    )
    assert Counter(result_copy["reviewed"])[True] == 1


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
DEFICIENCY_MATRICES = {
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("legend", [GRADES, DAMAGE_CLASSES])
@pytest.mark.parametrize("deficiency", DEFICIENCY_MATRICES)
def test_colour_blind_readers_can_distinguish_the_legend_colours(legend, deficiency):
    linear = (np.array([ImageColor.getrgb(entry.colour) for entry in legend]) / 255) ** 2.2
    perceived = rgb2lab((linear @ np.transpose(DEFICIENCY_MATRICES[deficiency])).clip(0, 1) ** (1 / 2.2))
    assert min(deltaE_ciede2000(*pair) for pair in combinations(perceived, 2)) > 10


@pytest.mark.parametrize("suffix", [".gpkg", ".shp"])
def test_unosat_coded_fields(graded_result_path, tmp_path, suffix):
    with closing(sqlite3.connect(graded_result_path)) as database, database:
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f'DROP TRIGGER "{name}"')
        database.execute("UPDATE buildings SET image_date = '2023-02-07'")
    assert_cli_succeeds(
        "export", graded_result_path, "--schema", "unosat", "--out", path := tmp_path / f"unosat{suffix}"
    )
    rows = [{name[:10]: value for name, value in row.items()} for row in read_rows(path)]
    assert {(row["SiteID"], row["SensorDate"], row["FieldValid"]) for row in rows} == {
        (26, datetime.date(2023, 2, 7), 0)
    }
    assert [row["Confidence"] for row in rows[-2:]] == [4, 2]
    assert len({row["building_i"] for row in rows}) == 6
