"""People, facilities and flooding. The results are built directly, so the network is not run."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import rasterio
import shapely
from affine import Affine
from building_damage.core.catalog.settings import Settings
from building_damage.core.errors import InputError
from building_damage.core.export import cell_overlay, flood_extent, population
from building_damage.core.export.cell_overlay import compute_cell_overlaps
from building_damage.core.export.exposure import compute_exposure
from building_damage.core.protocol.options import SummarizeOptions
from building_damage.core.results.reader import Result, read_result
from building_damage.core.store.metadata import ResultMetadata
from building_damage.core.vector.projection import reproject
from catalog_server import CatalogServer, create_cog
from files import assert_cli_succeeds, read_rows, write_layer
from hypothesis import given
from hypothesis import strategies as st
from locations import FIXTURES
from pyproj import CRS
from rasterio.windows import Window

UTM = CRS(32631)
WEST, SOUTH = 500_000, 100_000
CELLS = Affine(100, 0, WEST, 0, -100, SOUTH + 100)  # One row of 100 m cells.


def create_box(x, width=10, y=10, depth=10):
    return shapely.box(WEST + x, SOUTH + y, WEST + x + width, SOUTH + y + depth)


def create_result(buildings, analysed=None, crs=UTM):
    """`buildings` are (polygon, grade) pairs. By default three cells are analysed."""
    polygons, grades = zip(*buildings)
    analysed = analysed or create_box(0, 300, 0, 100)
    metadata = ResultMetadata({"settings": {"crs": crs.to_string()}, "coverage": analysed.wkt})
    ids = np.arange(len(grades)) + 1
    reasons = pa.array(["cloud" if grade == "not_assessed" else None for grade in grades], pa.string())
    table = pa.table({"building_id": ids, "grade": grades, "reason": reasons})
    return Result(Path("result.gpkg"), metadata, crs, ids, np.array(polygons, object), table)


def write_raster(path, values, transform=CELLS, crs=UTM, nodata=None):
    values = np.array(values, np.float32, ndmin=3)
    count, height, width = values.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs.to_wkt(), transform, "float32", nodata
    ) as file:
        file.write(values)
    return path


def overlay_inputs(result, **sources):
    options = SummarizeOptions(**{name: str(source) for name, source in sources.items()})
    return compute_exposure(result, options, lambda _: None)


def get_column(exposure, name):
    return exposure.create_building_columns()[name].to_pylist()


@given(st.integers(0, 10_000))
def test_cell_overlaps_equal_polygon_intersections(seed):
    rng = np.random.default_rng(seed)
    hulls = [shapely.multipoints(rng.uniform(0, 9, (5, 2)).round(seed % 3)).convex_hull for _ in range(3)]
    polygons = np.array(
        [
            hulls[0],
            hulls[1] - hulls[2],
            shapely.box(3, 2, 5, 4),
            shapely.Polygon(),
            hulls[2].buffer(2) - hulls[2],
        ]
    )
    rows, columns = np.mgrid[1:6, 2:8].reshape(2, -1)
    expected = shapely.area(
        shapely.intersection(polygons[:, None], shapely.box(columns, rows, columns + 1, rows + 1))
    )
    owners, cells, areas = compute_cell_overlaps(polygons, Window(2, 1, 6, 5))
    actual = np.zeros_like(expected)
    np.add.at(actual, (owners, cells), areas)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_people_are_divided_by_area_and_summed_over_damaged_buildings(tmp_path):
    buildings = [
        (create_box(0, 30), "destroyed"),
        (create_box(40), "minor"),
        (create_box(60), "not_assessed"),
        (create_box(90, 20), "major"),  # Half of it is in the second cell.
    ]
    path = write_raster(tmp_path / "a.tif", [60, 7, 11])
    exposure = overlay_inputs(create_result(buildings), population=path)
    assert get_column(exposure, "people") == [30, 10, 10, 17]
    assert get_column(exposure, "people_affected") == [30, 0, None, 17]
    assert exposure.create_zone_columns(np.array([0, 0, 1, 2]), 4)["people_affected"].to_pylist() == [
        30,
        None,
        17,
        None,
    ]
    assert exposure.create_summary_items() == {
        "People affected (modelled)": "About 47 in the buildings mapped as damaged, of 78 in the analysed "
        "area. 10 are in buildings that were not assessed. 11 are in population cells with no mapped "
        "building."
    }


def test_a_partly_analysed_cell_contributes_only_its_analysed_fraction(tmp_path):
    result = create_result(
        [(create_box(0), "destroyed"), (create_box(60), "not_assessed")], create_box(0, 25, 0, 100)
    )
    exposure = overlay_inputs(result, population=write_raster(tmp_path / "a.tif", [80]))
    assert get_column(exposure, "people") == [20, None]


@pytest.mark.parametrize(("value", "nodata"), [(777, 777), (np.nan, None), (-200, None), (3e38, None)])
def test_people_are_null_on_nodata_and_outside_the_raster(tmp_path, value, nodata):
    result = create_result([(create_box(x), "destroyed") for x in (0, 110, 210)])
    exposure = overlay_inputs(result, population=write_raster(tmp_path / "a.tif", [5, value], nodata=nodata))
    assert get_column(exposure, "people_affected") == [5, None, None]
    assert "no population data: 2" in exposure.create_summary_items()["People affected (modelled)"]


@pytest.mark.parametrize(
    ("crs", "cell_size"), [("EPSG:32631", 7), ("EPSG:4326", 0.0003), ("ESRI:54009", 100), ("EPSG:3857", 30)]
)
def test_people_are_conserved_in_any_crs_and_across_blocks(tmp_path, monkeypatch, crs, cell_size):
    for module in (cell_overlay, population):
        monkeypatch.setattr(module, "BLOCK_CELLS", 8)
    rng, crs = np.random.default_rng(0), CRS(crs)
    result = create_result([(create_box(x, 12, rng.uniform(0, 80)), "major") for x in range(0, 280, 20)])
    analysed = reproject(result.coverage, UTM, crs)
    west, _, _, north = analysed.bounds
    transform = Affine(cell_size, 0, west - 1.3 * cell_size, 0, -cell_size, north + 0.4 * cell_size)
    values = rng.integers(0, 50, (20, 50))
    rows, columns = np.indices(values.shape)
    cells = shapely.box(*transform @ (columns, rows + 1), *transform @ (columns + 1, rows))
    expected = (values * shapely.area(shapely.intersection(cells, analysed))).sum() / cell_size**2
    actual = overlay_inputs(
        result, population=write_raster(tmp_path / "a.tif", values, transform, crs)
    ).population
    assert actual.people.sum() + actual.unallocated == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("raster_west", [-180, 0])
def test_population_across_the_antimeridian(tmp_path, raster_west):
    crs, degrees = CRS(32760), CRS(4326)
    analysed, *houses = reproject(
        shapely.box([179.9, 179.95, 180.05], -16.9, [180.1, 179.951, 180.051], [-16.8, -16.899, -16.899]),
        degrees,
        crs,
    )
    transform = Affine(1, 0, raster_west, 0, -1, -16)
    path = write_raster(tmp_path / "a.tif", np.full(360, 1000), transform, degrees)
    exposure = overlay_inputs(
        create_result([(house, "major") for house in houses], analysed, crs), population=path
    )
    assert get_column(exposure, "people") == pytest.approx([10, 10], rel=0.01)


def test_ghsl_is_downloaded_and_credited(tmp_path, monkeypatch):
    result = create_result([(create_box(x, 50, 0, 100), "destroyed") for x in range(0, 300, 50)])
    name, buffer = "GHS_POP_E2025_GLOBE_R2023A_54009_100", io.BytesIO()
    x, y = np.round(reproject(result.coverage.centroid, UTM, CRS("ESRI:54009")).coords[0], -2)
    with zipfile.ZipFile(buffer, "w") as archive:
        transform = Affine(100, 0, x - 1000, 0, -100, y + 1000)
        archive.writestr(
            "a.tif", create_cog(np.full((1, 20, 20), 40.0), crs="ESRI:54009", transform=transform)
        )
    with CatalogServer() as server:
        server.routes[f"/ghsl/{name}/V1-0/tiles/{name}_V1_0_R9_C19.zip"] = buffer.getvalue()
        monkeypatch.setattr(Settings, "from_environment", lambda: server.create_settings(tmp_path))
        exposure = overlay_inputs(result, population="ghsl")
    assert sum(get_column(exposure, "people_affected")) == pytest.approx(3 * 40, rel=0.02)
    assert "Joint Research Centre" in exposure.create_provenance_items()["Population"]


HOUSES = [
    (create_box(x), grade)
    for x, grade in (
        (0, "no_damage"),
        (40, "major"),
        (110, "destroyed"),
        (150, "minor"),
        (210, "not_assessed"),
    )
]


def test_facilities_get_the_most_severe_grade_of_their_buildings(tmp_path):
    facilities = {
        "undamaged": create_box(0).centroid,
        "entrance": create_box(50).centroid,
        "campus": create_box(30, 135, 0, 30),
        "partly unassessed": create_box(140, 90, 0, 30),
        "far": create_box(5000).centroid,
        "field": create_box(80, y=70).centroid,
        "wing": create_box(40, 2),
        "unlocated": None,
    }
    geometries = reproject(np.array(list(facilities.values())), UTM, CRS(4326))
    types = ["school", "clinic", "school", "school", "school", None, "clinic", "school"]
    path = write_layer(tmp_path / "a.gpkg", geometries, "EPSG:4326", Name=list(facilities), amenity=types)
    exposure = overlay_inputs(create_result(HOUSES), facilities=path)
    assert [tuple(row.values())[:5] for row in exposure.facilities.to_pylist()] == [
        ("campus", "school", "destroyed", None, 3),
        ("entrance", "clinic", "major", None, 2),
        ("wing", "clinic", "major", None, 2),
        ("partly unassessed", "school", "not_assessed", "cloud", 5),
        ("field", "unknown", "not_assessed", "no_building", None),
        ("unlocated", "school", "not_assessed", "no_geometry", None),
        ("far", "school", "not_assessed", "not_analysed", None),
    ]
    assert exposure.create_summary_items() == {
        "Facilities": "3 of 8 mapped as damaged (clinic: 2, school: 1); 4 not assessed."
    }
    columns = exposure.create_zone_columns(np.array([0, 1, 1, 0, 2]), 3)
    assert columns["facilities_damaged"].to_pylist() == [0, 3, None]


def test_the_facility_type_field_can_be_named(tmp_path):
    path = write_layer(tmp_path / "a.gpkg", [create_box(40).centroid], use=[12])
    with pytest.raises(InputError, match=r"--facility-field.*The fields are: fid, use"):
        overlay_inputs(create_result(HOUSES), facilities=path)
    exposure = overlay_inputs(create_result(HOUSES), facilities=path, facility_field="USE")
    assert exposure.facilities["type"].to_pylist() == ["12"]


def test_flood_polygons_mark_the_buildings_that_they_touch(tmp_path):
    water = create_box(20, 135, 0, 100) - create_box(110.5, 9, 10.5, 9)  # A water mask excludes the roof.
    path = write_layer(tmp_path / "a.gpkg", [reproject(water, UTM, CRS(4326))], "EPSG:4326")
    exposure = overlay_inputs(create_result(HOUSES), flood_extent=path)
    assert get_column(exposure, "flooded") == [False, True, True, True, False]
    assert exposure.create_summary_items() == {
        "Flooded buildings": "3 in the flood extent, of which 2 also mapped as damaged."
    }


def test_an_empty_flood_layer_marks_no_building(tmp_path):
    path = write_layer(tmp_path / "a.gpkg", np.array([], object), kind="Polygon")
    assert get_column(overlay_inputs(create_result(HOUSES), flood_extent=path), "flooded") == [False] * 5


def test_a_flood_raster_gives_null_where_it_has_no_data(tmp_path, monkeypatch):
    for module in (cell_overlay, flood_extent):
        monkeypatch.setattr(module, "BLOCK_CELLS", 2)
    transform = Affine(36, 0, WEST, 0, -100, SOUTH + 100)
    path = write_raster(tmp_path / "a.tif", [0, 0.4, 0, 255, 0], transform, nodata=255)
    exposure = overlay_inputs(create_result(HOUSES), flood_extent=path)
    assert get_column(exposure, "flooded") == [False, True, None, False, None]
    assert exposure.create_zone_columns(np.array([0, 0, 1, 2, 2]), 3)["flooded"].to_pylist() == [1, None, 0]
    assert "No flood data for 2" in exposure.create_summary_items()["Flooded buildings"]


@pytest.mark.parametrize(
    ("option", "name", "expected"),
    [
        ("population", "far.tif", "--population .* no data in the analysed area"),
        ("population", "bands.tif", "--population .* 2 bands"),
        ("population", "absent.tif", "does not exist"),
        ("flood_extent", "far.tif", "--flood-extent .* does not overlap"),
        ("flood_extent", "far.gpkg", "--flood-extent .* does not overlap"),
        ("facilities", "far.gpkg", "--facilities .* no feature in the assessed area"),
        ("facility_field", "type", "requires --facilities"),
    ],
)
def test_invalid_input_is_rejected_with_its_flag(tmp_path, option, name, expected):
    write_raster(tmp_path / "far.tif", [1], CELLS @ Affine.translation(50, 0))
    write_raster(tmp_path / "bands.tif", [[[1]], [[1]]])
    write_layer(tmp_path / "far.gpkg", [create_box(5000)], type=["school"])
    with pytest.raises(InputError, match=expected):
        overlay_inputs(create_result(HOUSES), **{option: tmp_path / name})


def test_export_writes_the_people_of_a_stored_result(tmp_path):
    path = shutil.copy(FIXTURES / "result-format-3.gpkg", tmp_path / "result.gpkg")
    result = read_result(str(path))
    west, _, _, north = result.coverage.bounds
    transform = Affine(1000, 0, west - 100, 0, -1000, north + 100)  # One cell, with 0.01 people per m².
    raster = write_raster(tmp_path / "a.tif", [10_000], transform, result.metric_crs)
    assert_cli_succeeds("export", path, "--population", raster, "--out", tmp_path / "out.gpkg")
    rows = read_rows(tmp_path / "out.gpkg", "buildings")
    analysed_m2 = shapely.area(result.analysed_polygons).sum()
    assert sum(row["people"] or 0 for row in rows) == pytest.approx(0.01 * analysed_m2, rel=1e-3)
    expected = sum(row["people"] for row in rows if row["grade"] in ("major", "destroyed"))
    assert sum(row["people_affected"] or 0 for row in rows) == pytest.approx(expected)
    assert f"About {expected:,.0f} in" in assert_cli_succeeds("summarize", path, "--population", raster)
