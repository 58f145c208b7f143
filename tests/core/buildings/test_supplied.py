"""Grading a supplied footprint layer."""

import datetime
import json
import shutil

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely
from building_damage.core.demo.synthetic import generate_scene
from files import CRS, LEFT, TOP, assess_scene, match_polygons, read_truth, write_layer
from pyproj import Transformer
from shapely.affinity import translate


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return generate_scene(tmp_path_factory.mktemp("small_scene"), 224)


@pytest.fixture(scope="module")
def supplied(scene, tmp_path_factory):
    path = tmp_path_factory.mktemp("small_supplied") / "result.gpkg"
    return assess_scene(path, pre=scene.pre, post=scene.post, footprints=scene.truth)


def test_irregular_footprints_keep_one_row_each_with_their_attributes(scene, supplied, out):
    houses = read_truth(scene)[0]
    left, bottom, right, top = houses[2].bounds
    geometries = [
        houses[0],
        houses[1],
        shapely.MultiPolygon([houses[3]]),
        shapely.Polygon([(left, bottom), (right, top), (right, bottom), (left, top)]),
        None,
        shapely.Polygon(),
        shapely.box(LEFT + 50.01, TOP - 50.2, LEFT + 50.2, TOP - 50.01),
        shapely.box(LEFT + 900, TOP, LEFT + 910, TOP + 10),
    ]
    fields = {
        "FID": [7] * 8,
        "Grade": ["=1+1", "'; DROP TABLE buildings; --", "é", None, "", "a", "b", "c"],
        "osm": pa.array([2**60 + 1, None, *range(6)]),
        "built": [datetime.date(1999, 12, 31)] * 8,
    }
    footprints = write_layer(out.with_name("f.geojson"), geometries, **fields)
    result = assess_scene(out, pre=scene.pre, post=scene.post, footprints=footprints)

    table = result.table()
    for name, expected in zip(["FID_source", "Grade_source", "osm", "built"], fields.values()):
        assert table[name].to_pylist() == pa.array(expected).to_pylist()
    assert result["reason"].tolist() == [None] * 4 + [
        "no_geometry",
        "no_geometry",
        "too_small",
        "outside_imagery",
    ]
    assert result["grade"][0] == supplied["grade"][0]
    assert set(result["detection_score"]) == {None}
    assert shapely.get_coordinates(result.shapes) == pytest.approx(
        shapely.get_coordinates(geometries), abs=1e-6
    )
    assert result.summary["not_assessed"]["count"] == 4


@pytest.mark.parametrize("input_format", ["degrees with heights", "zipped shapefile", "one of two layers"])
def test_other_footprint_formats_give_the_same_grades(scene, supplied, out, input_format):
    houses, directory = read_truth(scene)[0], out.parent
    if input_format == "degrees with heights":
        to_degrees = Transformer.from_crs(CRS, 4326, always_xy=True).transform
        houses = shapely.force_3d(shapely.transform(houses, to_degrees, interleaved=False), 12)
        source = write_layer(directory / "f.gpkg", houses, "EPSG:4326", "Polygon Z")
    elif input_format == "zipped shapefile":
        (directory / "shp").mkdir()
        write_layer(directory / "shp" / "f.shp", houses, CRS, "Polygon", name=["Çarşamba"] * len(houses))
        source = shutil.make_archive(directory / "f", "zip", directory / "shp")
    else:
        write_layer(directory / "f.gpkg", houses[:1], layer="other")
        source = f"{write_layer(directory / 'f.gpkg', houses, layer='my houses')}|layername=my houses"
    result = assess_scene(out, pre=scene.pre, post=scene.post, footprints=source)
    assert (result["grade"] == supplied["grade"]).all()
    np.testing.assert_allclose(result["area_m2"], supplied["area_m2"], atol=0.02)
    assert shapely.equals(result.shapes, houses).all()
    if input_format == "zipped shapefile":
        assert set(result["name"]) == {"Çarşamba"}
    assert (shapely.has_z(result.shapes) == shapely.has_z(houses)).all()


def test_footprint_across_tiles_is_graded_from_all_its_pixels(scene, supplied, out):
    tiled = assess_scene(out, core_px=112, pre=scene.pre, post=scene.post, footprints=scene.truth)
    np.testing.assert_allclose(tiled["p_damaged"], supplied["p_damaged"], atol=0.15)


def test_repeated_geojson_ids_lose_no_row(scene, supplied, out):
    collection = json.loads(scene.truth.read_text())
    for feature in collection["features"]:
        feature["id"] = 1
    (footprints := out.with_name("f.geojson")).write_text(json.dumps(collection))
    assert (
        assess_scene(out, pre=scene.pre, post=scene.post, footprints=footprints)["grade"] == supplied["grade"]
    ).all()


def test_totals_count_each_building_once_and_source_rows_are_kept(scene, supplied, out):
    houses = read_truth(scene)[0]
    rows = [shapely.MultiPolygon(list(houses[:2])), *houses[2:], translate(houses[2], 1e-8)]
    names = [f"row {index}" for index in range(len(rows))]
    footprints = write_layer(out.with_name("new!f.gpkg"), rows, name=names)
    result = assess_scene(out, pre=scene.pre, post=scene.post, footprints=footprints)
    assert result.summary == supplied.summary
    assert result["name"].tolist() == [*names[:-1], names[0]]
    source_rows = result.table("source_footprints")
    assert source_rows["name"].to_pylist() == [names[0], names[-1]]
    assert source_rows["relation"].to_pylist() == ["several_buildings", "duplicate"]
    assert shapely.equals(shapely.from_wkb(source_rows["geom"].to_pylist()), [rows[0], rows[-1]]).all()


def test_detected_buildings_without_a_footprint_form_a_graded_layer(scene, out):
    detected = assess_scene(out.with_name("detected.gpkg"), pre=scene.pre, post=scene.post)
    omitted = np.argsort(-detected["area_m2"])[:3]
    to_degrees = Transformer.from_crs(CRS, 4326, always_xy=True).transform
    outlines = shapely.transform(detected.shapes, to_degrees, interleaved=False)
    footprints = write_layer(out.with_name("f.gpkg"), np.delete(outlines, omitted), "EPSG:4326")
    result = assess_scene(out, pre=scene.pre, post=scene.post, footprints=footprints)

    layer = result.table("unlisted_buildings")
    actual, expected = match_polygons(shapely.from_wkb(layer["geom"].to_pylist()), outlines[omitted])
    assert len(actual) == len(layer) == result.recorded("unlisted") == 3
    rows = layer.take(actual).to_pydict()
    assert rows["area_m2"] == pytest.approx(detected["area_m2"][omitted][expected], rel=0.1)
    assert rows["p_damaged"] == pytest.approx(detected["p_damaged"][omitted][expected], abs=0.1)
    assert sum(row["count"] for row in result.summary.values()) == len(outlines) - 3

    complete = write_layer(out.with_name("complete.gpkg"), outlines, "EPSG:4326")
    assess_scene(out, pre=scene.pre, post=scene.post, footprints=complete, overwrite=True)
    assert "unlisted_buildings" not in pyogrio.list_layers(out)[:, 0]
