"""How results, their areas and their zone counts are arranged in the project."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import processing
import pytest
from dock_actions import read_grades
from locations import FIXTURES


def write_metadata(path, **values):
    with closing(sqlite3.connect(path)) as database, database:
        for key, value in values.items():
            database.execute("DELETE FROM assessment WHERE key = ?", [key])
            database.execute("INSERT INTO assessment (key, value) VALUES (?, ?)", [key, json.dumps(value)])


def read_post_metadata(path):
    from building_damage.core.store.database import read_metadata

    return read_metadata(Path(path)).values["post"]


def list_tree(project):
    groups = project.layerTreeRoot().findGroups()
    return [(group.name(), [node.name() for node in group.children()]) for group in groups]


@pytest.fixture
def assess(scene, mock_engine, qgis_iface):
    """A function that loads an assessment with the given metadata, and returns its buildings layer."""
    copy_result = mock_engine.handlers["AssessOptions"]

    def assess_with_metadata(date="2024-02-06", **values):
        def write_result(options):
            totals = copy_result(options)
            write_metadata(options.out, post={**read_post_metadata(options.out), "dates": [date]}, **values)
            return totals

        mock_engine.handlers["AssessOptions"] = write_result
        processing.runAndLoadResults("bda:assess", {"POST": scene.post, "OUTPUT": "TEMPORARY_OUTPUT"})
        return qgis_iface.activeLayer()

    return assess_with_metadata


def test_result_is_named_by_event_and_date_and_has_its_analysed_area(assess, project):
    layer = assess(event="Storm <A>")
    assert layer.name() == "Building damage: Storm <A>, 2024-02-06"
    assert list_tree(project) == [
        ("Damage assessment: Storm <A>, 2024-02-06", [layer.name(), "Analysed area", "Damage summary"])
    ]
    (area,) = project.mapLayersByName("Analysed area")
    assert area.readOnly()
    assert sum(feature.geometry().area() for feature in area.getFeatures()) == pytest.approx(160**2, rel=0.05)


def test_only_a_covered_result_is_hidden(assess, project):
    assess(event="Neighbour", coverage="POLYGON((200150 99840, 200400 99840, 200400 100000, 200150 99840))")
    assess(event="Storm")
    assess(event="Storm", date="2024-02-09")
    assert [(group.name(), group.isVisible()) for group in project.layerTreeRoot().findGroups()] == [
        ("Damage assessment: Storm, 2024-02-09", True),
        ("Damage assessment: Storm, 2024-02-06", False),
        ("Damage assessment: Neighbour, 2024-02-06", True),
    ]


@pytest.mark.parametrize("version", [1, 2])
def test_older_formats_load_without_area_layers(version, project, tmp_path):
    from building_damage.bda_qgis.project.result_layers import load_result

    layer = load_result(shutil.copy(FIXTURES / f"result-format-{version}.gpkg", tmp_path / "old.gpkg"))
    assert layer.featureCount() > 0
    assert [names for _, names in list_tree(project)] == [[layer.name(), "Damage summary"]]


def test_analysed_area_without_a_stored_style_is_not_filled(assessed, out, project):
    from building_damage.bda_qgis.project.result_layers import load_result

    with closing(sqlite3.connect(shutil.copy(assessed, out))) as database, database:
        database.execute("DELETE FROM layer_styles WHERE f_table_name != 'buildings'")
    load_result(out)
    (area,) = project.mapLayersByName("Analysed area")
    assert area.renderer().symbol().symbolLayer(0).properties()["style"] == "no"


def test_zone_counts_replace_the_earlier_ones_below_the_buildings(
    assess, project, tmp_path, mock_engine, scene
):
    from osgeo import gdal

    def write_zones(options):
        gdal.VectorTranslate(options.out, scene.truth, format="GPKG")

    layer, mock_engine.handlers["SummarizeOptions"] = assess(), write_zones
    for name in ("first.gpkg", "second.gpkg", "second.gpkg"):
        processing.runAndLoadResults("bda:summarize", {"INPUT": layer, "OUTPUT": str(tmp_path / name)})
        (zones,) = project.mapLayersByName("Damage by zone")
        assert zones.source() == str(tmp_path / name)
        assert list_tree(project)[0][1][:2] == [layer.name(), "Damage by zone"]


def test_edit_can_be_undone_on_the_active_layer_and_renames_it_once_saved(
    assess, project, scene, mock_engine, qgis_iface, tmp_path
):
    from building_damage.core.domain.edits import Edit

    layer = assess(event="Storm")
    grades = read_grades(layer)
    update = {**read_post_metadata(tmp_path / "damage.gpkg"), "dates": ["2024-02-09"]}
    change = {"fid": 1, "grade": "not_assessed", "model_grade": "not_assessed"}
    mock_engine.handlers["UpdateOptions"] = lambda options: Edit("", [change], metadata={"updates": [update]})
    qgis_iface.setActiveLayer(project.mapLayersByName("Damage summary")[0])
    processing.run("bda:update", {"INPUT": layer, "POST": scene.post})
    assert read_grades(layer) == {**grades, 1: "not_assessed"}
    qgis_iface.activeLayer().undoStack().undo()
    assert read_grades(layer) == grades
    layer.undoStack().redo()
    assert layer.commitChanges()
    assert list_tree(project)[0][0] == "Damage assessment: Storm, 2024-02-09"
    assert layer.name() == "Building damage: Storm, 2024-02-09"
