"""Every row of an input layer is read, or the file is refused with the cause."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
import shapely
import xlsxwriter
from building_damage.core.domain.label_mapping import read_grades
from building_damage.core.errors import InputError
from building_damage.core.vector import vector_io
from building_damage.core.vector.reader import read_layer
from pyproj import CRS

TEXT = "longitude,latitude,damage,note\n3.5,1.25,destroyed,vérifié\n3.6,1.5,intact,b\n3.7,1.75,minor,c\n"
POINTS = [[3.5, 1.25], [3.6, 1.5], [3.7, 1.75]]
SQUARES = [shapely.box(x, 1, x + 0.25, 1.25) for x in (3, 4, 5)]
GEOJSON_LINES = [
    json.dumps({"type": "Feature", "properties": {"height": 3}, "geometry": square.__geo_interface__})
    for square in SQUARES
]


def read_content(path, content, points=True):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_layer(str(path), "labels", points)


def assert_labels_equal(layer):
    assert shapely.get_coordinates(layer.geometries).tolist() == POINTS
    assert layer.attributes["damage"].to_pylist() == ["destroyed", "intact", "minor"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", TEXT.replace(",", "\t")),
        ("sep.csv", "sep=;\n" + TEXT.replace(",", ";")),
        ("title.csv", "Field survey\n\n" + TEXT),
        ("nul.csv", TEXT.replace(",b", ",b\0")),
        ("inches.csv", TEXT.replace(",b", ',5" crack')),
        ("multiline.csv", TEXT.replace(",b", ',"one,\ntwo"')),
        ("short-row.csv", TEXT.replace(",b", "")),
        ("new!;a.csv", TEXT.replace("\n", "\r")),
    ],
)
def test_delimited_text_keeps_every_row(tmp_path, name, text):
    assert_labels_equal(read_content(tmp_path / name, text))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (TEXT.replace(",b", ',"tall'), "Row 3 .* quote"),
        (TEXT.replace(",b", ',"tall').replace(",c", ',wide"'), "Row 3 .* quote"),
        (TEXT.replace(",b", ",roof, wall"), "Row 3 .* 5 values for 4 columns"),
        (TEXT.encode("cp1252"), r"not UTF-8 text \(line 2\).*CSV UTF-8"),
        (TEXT.encode("utf-16"), "not UTF-8 text.*CSV UTF-8"),
        ("geometry,id\nPOLYGON ((0 0,1\n", "Row 2 .* invalid WKT"),
        ("geometry,id\nPOINT (500000 100000),1\n", "not longitude and latitude"),
        ("\n".join([GEOJSON_LINES[0], GEOJSON_LINES[1][:50], GEOJSON_LINES[2]]), "Line 2 is not"),
    ],
)
def test_unreadable_row_is_refused_with_the_cause(tmp_path, content, expected):
    with pytest.raises(InputError, match=expected):
        read_content(tmp_path / "a.csv", content)


def test_geojson_feature_that_gdal_skips_is_refused(tmp_path):
    features = ",".join(GEOJSON_LINES).replace('"Feature"', '"Featur"', 1)
    with pytest.raises(InputError, match="Only 2 of its 3 features"):
        read_content(tmp_path / "a.geojson", f'{{"type": "FeatureCollection", "features": [{features}]}}')


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_empty_layer_is_read_only_where_allowed(tmp_path, suffix):
    vector_io.write_geometries(path := tmp_path / f"a{suffix}", [], "Polygon", "EPSG:32631")
    assert len(read_layer(str(path), "clouds", allow_empty=True).check_polygons().shapes(CRS(32631))) == 0
    with pytest.raises(InputError, match="holds no polygons"):
        read_layer(str(path), "zones")


def test_row_with_an_empty_coordinate_has_no_geometry(tmp_path):
    layer = read_content(tmp_path / "a.csv", TEXT.replace("1.5", ""))
    assert shapely.is_missing(layer.geometries).tolist() == [False, True, False]


def test_workbook_sheet_with_coordinates_is_read(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx", {"strings_to_numbers": True}) as workbook:
        workbook.add_worksheet("About").write(0, 0, "Field survey")
        sheet = workbook.add_worksheet("Labels")
        for index, line in enumerate(TEXT.splitlines()):
            sheet.write_row(index, 0, line.split(","))
    assert_labels_equal(read_layer(str(path), "labels", points=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("wkt.csv", "latitude,longitude,geometry\n" + "".join(f'1,3,"{square}"\n' for square in SQUARES)),
        ("lines.csv", "\n".join(GEOJSON_LINES)),
        ("lines.csv.gz", gzip.compress("\n".join(GEOJSON_LINES).encode(), mtime=0)),
        ("cr.jsonl", "\r".join(GEOJSON_LINES)),
        ("sorted.jsonl", "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in GEOJSON_LINES)),
        ("geometries.jsonl", "\n".join(shapely.to_geojson(SQUARES))),
        ("lines.geojsons", "".join(f"\x1e{line}\n" for line in GEOJSON_LINES)),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_footprints_as_text(tmp_path, name, content):
    layer = read_content(tmp_path / name, content, points=False)
    assert layer.geometries.tolist() == SQUARES
    assert layer.crs.to_epsg() == 4326


@pytest.mark.parametrize(("column", "epsg"), [({}, 4326), ({"crs": CRS(32631).to_json_dict()}, 32631)])
def test_geoparquet_with_nested_attributes(tmp_path, column, epsg):
    metadata = {"primary_column": "shape", "columns": {"shape": {"encoding": "WKB", **column}}}
    table = pa.table({"shape": shapely.to_wkb(SQUARES), "names": [{"primary": "École"}, None, None]})
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(table.replace_schema_metadata({"geo": json.dumps(metadata)}), path)
    layer = read_layer(str(path), "footprints")
    assert (layer.geometries.tolist(), layer.crs.to_epsg()) == (SQUARES, epsg)
    assert layer.attributes.to_pydict() == {"names": ['{"primary": "École"}', None, None]}


def test_shapefile_encoding_must_be_declared(tmp_path):
    vector_io.write_geometries(path := tmp_path / "a.shp", SQUARES[:1], "Polygon", "EPSG:4326", name=["L?o"])
    table_path = path.with_suffix(".dbf")
    table_path.write_bytes(table_path.read_bytes().replace(b"L?o", "Léo".encode("latin1")))
    path.with_suffix(".cpg").write_text("ISO-8859-1")
    assert read_layer(str(path), "zones").attributes["name"].to_pylist() == ["Léo"]
    path.with_suffix(".cpg").unlink()
    with pytest.raises(InputError, match=r"not UTF-8.*\.cpg"):
        read_layer(str(path), "zones")


def test_feature_without_a_polygon_is_named(tmp_path):
    geometries = [SQUARES[0], SQUARES[1].boundary]
    vector_io.write_geometries(path := tmp_path / "a.gpkg", geometries, "Unknown", "EPSG:4326")
    with pytest.raises(InputError, match=r"Feature 2 .* not a polygon"):
        read_layer(str(path), "clouds").check_polygons()


@pytest.mark.parametrize(
    "values", [(-1, 1), (-1.0, 1.0), ("+", "-"), ("<50%", ">50%"), ("A+", "A-"), ("d", "D"), ("1.5", "1-5")]
)
def test_distinct_label_values_stay_distinct(values):
    mapping = f"{values[0]}=minor,{values[1]}=destroyed"
    assert read_grades(values, "damage", mapping) == [("minor",), ("destroyed",)]


@pytest.mark.parametrize("value", [-1, "1?", "destroyed?"])
def test_unmapped_variant_of_a_label_is_refused(value):
    with pytest.raises(InputError, match="not understood"):
        read_grades([value], "damage", "1=destroyed")


def test_every_unosat_class_is_understood():
    expected = [(), (), ("destroyed",), (), (), (), (), ("minor", "major", "destroyed")]
    assert read_grades([5, *range(7, 14)], "Main_Damage_Site_Class", None) == expected
    words = ["Impact crater (damage to road)", "Destroyed (demolition zone)"]
    assert read_grades(words, "class", None) == [(), ("destroyed",)]
    with pytest.raises(InputError, match="not understood"):  # A scale of 1 to 6 need not be UNOSAT's.
        read_grades([1, 5, 6], "class", None)
