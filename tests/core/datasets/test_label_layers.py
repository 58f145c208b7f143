import numpy as np
import pytest
import shapely
from building_damage.core.datasets.label_layers import LabelLayer
from building_damage.core.domain.label_mapping import read_grades
from building_damage.core.errors import InputError
from building_damage.core.results.reader import read_result
from building_damage.core.vector.geometry import compute_anchor_points
from building_damage.core.vector.projection import LONGITUDE_LATITUDE, reproject
from files import write_layer
from locations import DATA, needs_shared


def read_label_layer(path, field="grade", mapping=None):
    return LabelLayer.read(str(path), field, mapping)


def test_agency_terms_are_read_in_any_letter_case():
    terms = {
        "No-Damage": ("no_damage",),
        " NO VISIBLE DAMAGE": ("no_damage",),
        "Moderate Damage": ("minor",),
        "Damaged": ("major",),
        "severe damage": ("major",),
        "intact": ("no_damage", "minor"),
        "Possibly damaged": (),
        "not_assessed": (),
        None: (),
    }
    assert read_grades(list(terms), "class", None) == list(terms.values())


def test_numeric_codes_are_read_only_with_known_scheme():
    unosat = [("destroyed",), ("major",), ()]
    assert read_grades([1.0, "2", 4], "Main_Damage_Site_Class", None) == unosat
    assert read_grades([1, 2, 4], "class", "UNOSAT") == unosat
    assert read_grades([1, 6], "class", None) == [("destroyed",), ("no_damage",)]
    assert read_grades([1, "Détruit", 9], "class", "1=no_damage; detruit = Destroyed, 9=ignore") == [
        ("no_damage",),
        ("destroyed",),
        (),
    ]


def test_unknown_values_are_rejected_with_their_counts():
    with pytest.raises(InputError, match=r"'1' \(2\), 'gone' \(1\)"):
        read_grades([1, 1, "gone", "minor"], "class", None)


def test_label_map_with_unknown_grade_is_rejected():
    with pytest.raises(InputError, match="1=flat"):
        read_grades([1], "class", "1=flat")


def test_points_and_polygons_are_matched_to_buildings(detected, tmp_path):
    result, notes = read_result(str(detected.path)), []
    centroids = shapely.centroid(result.shapes)
    adjacent_point = shapely.Point(result.shapes[1].bounds[0] - 2, centroids[1].y)
    cases = [
        (centroids[0], "destroyed"),
        (adjacent_point, "minor"),
        (shapely.union(*compute_anchor_points(result.shapes[2:4])).buffer(1), "major"),
        (centroids[4], "minor"),
        (centroids[4], "destroyed"),
        (centroids[5], "Possibly damaged"),
        (shapely.Point(0, 0), "major"),
    ]
    layer = read_label_layer(
        write_layer(tmp_path / "labels.gpkg", [case[0] for case in cases], Grade=[case[1] for case in cases])
    )
    labels = layer.on(result, False, notes.append)
    assert dict(zip(labels.rows, labels.grades)) == {0: 3, 1: 1, 2: 2, 3: 2}
    assert [note.text[:20] for note in notes] == ["1 of 6 labels lie on", "1 buildings have con"]

    all_labels = layer.on(result, True, notes.append)
    assert set(range(len(result))) - set(all_labels.rows) == {4, 5}
    assert all_labels.candidate_mask[-1].tolist() == [True, True, False, False]


def test_csv_points_are_matched_to_buildings(detected, tmp_path):
    result = read_result(str(detected.path))
    coordinates = shapely.get_coordinates(reproject(result.anchors[:2], result.crs, LONGITUDE_LATITUDE))
    lines = [
        f"{y:.7f};{x:.7f};{term}".replace(".", ",")
        for (x, y), term in zip(coordinates, ["Destroyed", "minor"])
    ]
    (path := tmp_path / "labels.csv").write_text(
        "\r\n".join(["Lat;Lon;Grade", lines[0], ";;", lines[1]]), "utf-8-sig"
    )
    assert read_label_layer(path).on(result, False, print).grades.tolist() == [3, 1]


def test_csv_with_projected_coordinates_is_rejected(tmp_path):
    (path := tmp_path / "labels.csv").write_text("lat,lon,grade\n1,2,minor\n4103282,366642,minor\n")
    with pytest.raises(InputError, match=r"Row 3 .* decimal degrees"):
        read_label_layer(path)


@needs_shared
def test_real_copernicus_and_unosat_layers():
    assert read_label_layer(DATA / "vectors/EMSR648_AOI04_grading.zip", "damage_gra").candidate_mask.sum(
        0
    ).tolist() == [
        3692,
        0,
        185,
        286,
    ]
    gaza = DATA / "vectors/unosat_gaza_20231126.gpkg"
    assert np.array_equal(
        read_label_layer(gaza, "damage_class", "unosat").candidate_mask,
        read_label_layer(gaza, "damage_class_desc").candidate_mask,
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffLongitude;Latitude;Dégâts\r\n3,5;1,25; DESTROYED \r\n;;\r\n\r\n3,75;1,5;No visible damage\r\n",
        "lat\tlon\tdégâts\n1.25\t3.5\tDéstroyed\n1.5\t3.75\tno-damage",
        '"x","y","DÉGÂTS "\n"3.5","1.25","destroyed"\n3.6,1.3,\n3.75,1.5,No_Damage\n\n',
    ],
)
def test_csv_dialects_give_same_labels(tmp_path, text):
    (path := tmp_path / "labels.csv").write_bytes(text.encode())
    layer = read_label_layer(path, "dégâts")
    is_label = layer.candidate_mask.any(1)
    assert shapely.get_coordinates(layer.geometries[is_label]).tolist() == [[3.5, 1.25], [3.75, 1.5]]
    assert layer.candidate_mask[is_label].argmax(1).tolist() == [3, 0]


def test_label_without_coordinates_is_reported(detected, tmp_path):
    result, notes = read_result(str(detected.path)), []
    point = reproject(result.anchors[0], result.crs, LONGITUDE_LATITUDE)
    (path := tmp_path / "labels.csv").write_text(
        f"lon,lat,grade\n{point.x},{point.y},major\n{point.x},,minor"
    )
    assert read_label_layer(path).on(result, False, notes.append).grades.tolist() == [2]
    assert [note.text[:33] for note in notes] == ["1 of 2 labels have no coordinates"]
