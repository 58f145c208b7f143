"""Work and inputs that must outlive a run, a project or a QGIS session."""

import json
import sqlite3
from contextlib import closing

import processing
import pytest
from dock_actions import Key, press_keys, query_database, start_review, wait_until_idle
from qgis.core import (
    QgsFeature,
    QgsField,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsRasterLayer,
    QgsVectorFileWriter,
    QgsVectorLayer,
)


@pytest.fixture
def notes_layer(result, project):
    """A layer that the user added to the result's file, with one unsaved feature."""
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.layerName = "notes"
    options.actionOnExistingFile = QgsVectorFileWriter.ActionOnExistingFile.CreateOrOverwriteLayer
    template = QgsVectorLayer("Point?crs=EPSG:4326&field=text:string", "notes", "memory")
    QgsVectorFileWriter.writeAsVectorFormatV3(template, str(result.path), project.transformContext(), options)
    layer = project.addMapLayer(QgsVectorLayer(f"{result.path}|layername=notes", "notes"))
    feature = QgsFeature(layer.fields())
    feature["text"] = "road closed"
    assert layer.startEditing()
    assert layer.addFeature(feature)
    return layer


def get_inputs(dock):
    page = dock.assess
    return {
        "post": [layer.name() for layer in page.post_imagery.get_layers()],
        "date": page.post_date.text(),
        "sensor": page.sensor.currentText(),
        "hazard": page.hazard.currentText(),
        "area": page.aoi.currentText(),
        "footprints": getattr(page.footprints.currentLayer(), "name", str)(),
        "output": page.output_file.filePath(),
        "title": dock.export.title.text(),
    }


def test_a_temporary_result_is_saved_beside_the_project_even_if_not_opened(scene, tmp_path, mock_engine):
    for name in ("damage.gpkg", "damage-2.gpkg"):
        processing.run("bda:assess", {"POST": scene.post, "OUTPUT": "TEMPORARY_OUTPUT"})
        assert mock_engine.requests[-1].options.out == str(tmp_path / name)


def test_temporary_parts_are_saved_beside_the_project(assessed, tmp_path, mock_engine):
    from building_damage.core.protocol.messages import WrittenFiles

    mock_engine.handlers["SplitOptions"] = lambda options: WrittenFiles([])
    results = processing.run("bda:split", {"INPUT": assessed, "OUTPUT": "TEMPORARY_OUTPUT"})
    assert results["OUTPUT"] == mock_engine.requests[0].options.folder == str(tmp_path / "damage-parts")


def test_the_docks_inputs_belong_to_the_project(dock, project, scene, tmp_path):
    defaults, page = get_inputs(dock), dock.assess
    page.post_imagery.set_layers([project.addMapLayer(QgsRasterLayer(scene.post, "scene 7"))])
    page.footprints.setLayer(project.addMapLayer(QgsVectorLayer(scene.truth, "houses")))
    page.post_date.setText("2024-02-06")
    page.output_file.setFilePath("event.gpkg")
    dock.export.title.setText("<First> event")
    for box, text in ((page.sensor, "Radar (SAR)"), (page.hazard, "Flood"), (page.aoi, "Map canvas extent")):
        box.setCurrentIndex(box.findText(text))
    assert project.write(str(tmp_path / "event.qgz"))

    project.clear()
    assert get_inputs(dock) == defaults
    assert (defaults["date"], defaults["hazard"], defaults["output"]) == ("", "Select a hazard", "")
    assert not project.isDirty()

    assert project.read(str(tmp_path / "event.qgz"))
    assert get_inputs(dock) == {
        "post": ["scene 7"],
        "date": "2024-02-06",
        "sensor": "Radar (SAR)",
        "hazard": "Flood",
        "area": "Map canvas extent",
        "footprints": "houses",
        "output": "event.gpkg",
        "title": "<First> event",
    }


def test_stored_warnings_are_shown_with_counts(dock, scene, qtbot, out, tmp_path, mock_engine):
    text, copy_result = "No clear offset was found.", mock_engine.handlers["AssessOptions"]

    def copy_result_with_warning(options):
        totals = copy_result(options)
        with closing(sqlite3.connect(options.out)) as database, database:
            database.execute("DELETE FROM assessment WHERE key = 'warnings'")
            warnings = json.dumps([{"code": "no_offset", "text": text}])
            database.execute("INSERT INTO assessment (key, value) VALUES ('warnings', ?)", [warnings])
        return totals

    mock_engine.handlers |= {"AssessOptions": copy_result_with_warning, "ExportOptions": lambda options: None}
    feedback = QgsProcessingFeedback()
    results = processing.run("bda:assess", {"POST": scene.post, "OUTPUT": out}, feedback=feedback)
    assert results["WARNINGS"] == text
    assert text in feedback.textLog()
    dock.counts.open_file(out)
    dock.export.export(tmp_path / "buildings.csv")
    assert wait_until_idle(dock, qtbot) == f"Saved as buildings.csv. {text}"


def test_processing_refuses_unsaved_edits_in_any_layer_of_the_result(result, notes_layer, scene, mock_engine):
    parameters = {"POST": scene.post, "REVIEWS_FROM": str(result.path), "OUTPUT": "TEMPORARY_OUTPUT"}
    with pytest.raises(QgsProcessingException, match="'notes' has edits that are not saved"):
        processing.run("bda:assess", parameters)


def test_reassessing_keeps_fields_layers_and_edits_made_during_the_run(dock, result, notes_layer, qtbot):
    layer, runner = result.layer, dock.workspace.runner
    layer.selectByIds([1])
    press_keys(start_review(dock, qtbot, "selection"), qtbot, Key.Key_0)
    field = QgsField(layer.fields().field("reason"))
    field.setName("owner")
    assert layer.addAttribute(field)
    assert layer.changeAttributeValue(2, layer.fields().indexOf("owner"), "l'école")
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    assert runner.busy
    assert layer.changeAttributeValue(3, layer.fields().indexOf("grade"), "not_assessed")
    assert "edits made during the run" in wait_until_idle(dock, qtbot)

    path = dock.workspace.result.path
    assert path != result.path
    assert query_database(path, "SELECT building_id, grade FROM buildings WHERE reviewed ORDER BY 1") == [
        (1, "not_assessed"),
        (3, "not_assessed"),
    ]
    assert query_database(path, "SELECT building_id, owner FROM buildings WHERE owner NOT NULL") == [
        (2, "l'école")
    ]
    assert query_database(path, "SELECT text FROM notes") == [("road closed",)]
