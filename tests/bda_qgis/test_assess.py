"""The algorithm `bda:assess`."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import processing
import pytest
from dock_actions import query_database
from osgeo import gdal
from processing.gui.Postprocessing import handleAlgorithmResults
from processing.tools.dataobjects import createContext
from qgis.core import (
    QgsApplication,
    QgsFeature,
    QgsGeometry,
    QgsProcessingAlgRunnerTask,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
    QgsVectorLayerUtils,
)
from qgis.PyQt.QtCore import QEventLoop


class RecordingFeedback(QgsProcessingFeedback):
    def __init__(self, on_assessing=lambda feedback: None):
        super().__init__()
        self.on_assessing = on_assessing
        self.lines = []

    def setProgressText(self, text):
        self.lines.append(text)
        if text.startswith("Assessing"):
            self.on_assessing(self)

    def pushInfo(self, text):
        self.lines.append(text)


def get_layer(name):
    layers = QgsProject.instance().mapLayers().values()
    (layer,) = [layer for layer in layers if layer.name().startswith(name)]
    return layer


def read_summary():
    layer = get_layer("Damage summary")
    layer.reload()
    return {row["grade"]: (row["count"], row["area_m2"]) for row in layer.getFeatures()}


def test_corrections_survive_an_overwriting_assessment(scene, out, mock_engine):
    feedback = RecordingFeedback()
    parameters = {"PRE": QgsRasterLayer(scene.pre), "POST": QgsRasterLayer(scene.post), "OUTPUT": out}
    results = processing.runAndLoadResults("bda:assess", dict(parameters), feedback=feedback)
    assert feedback.progress() == 100
    assert any("not validated" in line for line in feedback.lines)
    assert "torch" not in sys.modules
    assert len(QgsProject.instance().mapLayers()) == 3

    buildings = get_layer("Building damage")
    colours = {
        category.value(): category.symbol().color().name() for category in buildings.renderer().categories()
    }
    assert list(colours) == ["no_damage", "minor", "major", "destroyed", "not_assessed"]
    assert colours["destroyed"] == "#c1121f"
    grade = buildings.fields().indexOf("grade")
    assert {"Major": "major"} in buildings.editorWidgetSetup(grade).config()["map"]
    counts = Counter(feature["grade"] for feature in buildings.getFeatures())
    assert counts["destroyed"] == read_summary()["destroyed"][0] == results["DESTROYED"] > 0

    first = next(buildings.getFeatures())
    new_geometry = QgsGeometry.fromWkt(
        "MULTIPOLYGON(((200001 99999, 200005 99999, 200005 99994, 200001 99994, 200001 99999)))"
    )
    buildings.startEditing()
    buildings.changeAttributeValue(first.id(), grade, "not_assessed")
    buildings.addFeature(QgsVectorLayerUtils.createFeature(buildings, new_geometry, {grade: "not_assessed"}))
    with pytest.raises(QgsProcessingException, match="is loaded as the layer"):
        processing.run("bda:assess", {**parameters, "OVERWRITE": True})
    assert buildings.commitChanges()
    expected_summary = (2, pytest.approx(first["area_m2"] + 20, abs=0.02))
    assert read_summary()["not_assessed"] == expected_summary

    QgsProject.instance().removeAllMapLayers()
    mock_engine.handlers.clear()
    with pytest.raises(QgsProcessingException, match="exists"):
        processing.run("bda:assess", parameters)
    processing.runAndLoadResults("bda:assess", {**parameters, "OVERWRITE": True})
    assert read_summary()["not_assessed"] == expected_summary


@pytest.mark.parametrize("is_saved", [False, True])
def test_edits_made_during_the_run_reach_the_new_result(result, scene, mock_engine, is_saved):
    layer, copy_result = result.layer, mock_engine.handlers["AssessOptions"]

    def edit_during_run(options):
        layer.startEditing()
        layer.deleteFeature(1)
        layer.changeAttributeValue(3, layer.fields().indexOf("grade"), "not_assessed")
        assert not is_saved or layer.commitChanges()
        return copy_result(options)

    mock_engine.handlers["AssessOptions"] = edit_during_run
    parameters = {"POST": scene.post, "REVIEWS_FROM": str(result.path), "OUTPUT": "TEMPORARY_OUTPUT"}
    outputs = processing.runAndLoadResults("bda:assess", parameters)
    statement = "SELECT building_id, grade FROM buildings WHERE reviewed OR building_id = 1"
    assert outputs["OUTPUT"] != str(result.path)
    assert query_database(outputs["OUTPUT"], statement) == [(3, "not_assessed")]
    assert outputs["NOT_ASSESSED"] == 1


def test_unedited_previous_result_is_not_merged(result, scene, mock_engine):
    mock_engine.handlers["MergeOptions"] = lambda options: pytest.fail("Nothing needs merging.")
    processing.run(
        "bda:assess", {"POST": scene.post, "REVIEWS_FROM": str(result.path), "OUTPUT": "TEMPORARY_OUTPUT"}
    )
    assert len(mock_engine.requests) == 1


def test_background_task_loads_the_result(scene, out, mock_engine):
    algorithm = QgsApplication.processingRegistry().createAlgorithmById("bda:assess")
    context, feedback, event_loop = createContext(), QgsProcessingFeedback(), QEventLoop()
    output = QgsProcessingOutputLayerDefinition("TEMPORARY_OUTPUT", QgsProject.instance())
    task = QgsProcessingAlgRunnerTask(algorithm, {"POST": scene.post, "OUTPUT": output}, context, feedback)
    task.executed.connect(event_loop.quit)
    QgsApplication.taskManager().addTask(task)
    event_loop.exec()
    handleAlgorithmResults(algorithm, context, feedback)
    assert get_layer("Building damage").renderer().type() == "categorizedSymbol"
    assert (
        sum(count for count, _ in read_summary().values()) == get_layer("Building damage").featureCount() > 0
    )
    # The result may be reviewed, so it is not in QGIS's temporary directory.
    assert get_layer("Building damage").source().startswith(str(Path(out).with_name("damage.gpkg")))


def test_selected_unsaved_footprints_are_assessed(scene, out):
    layer = QgsVectorLayer("Polygon?crs=EPSG:32631&field=fid:integer&field=name:string", "a/b: <c>", "memory")
    QgsProject.instance().addMapLayer(layer)
    layer.startEditing()
    geometries = [house.geometry() for house in QgsVectorLayer(scene.truth).getFeatures()][:3]
    geometries[1] = QgsGeometry.fromWkt(
        "POLYGON((200010 99990, 200020 99980, 200020 99990, 200010 99980, 200010 99990))"
    )
    for geometry, name in zip(geometries, ["l'école", "bow tie", "unselected"]):
        feature = QgsFeature(layer.fields())
        feature.setGeometry(geometry)
        feature.setAttributes([1, name])
        layer.addFeature(feature)
    layer.selectByExpression("name != 'unselected'")
    selection = QgsProcessingFeatureSourceDefinition(layer.id(), selectedFeaturesOnly=True)
    results = processing.run(
        "bda:assess", {"POST": scene.post, "FOOTPRINTS": selection, "OUTPUT": "TEMPORARY_OUTPUT"}
    )
    result = (
        results["OUTPUT"]
        if isinstance(results["OUTPUT"], QgsVectorLayer)
        else QgsVectorLayer(results["OUTPUT"])
    )
    assert result.fields().names()[-3:] == ["image_date", "fid_source", "name"]
    assert sorted((row["name"], row["fid_source"]) for row in result.getFeatures()) == [
        ("bow tie", 1),
        ("l'école", 1),
    ]
    assert results["NOT_ASSESSED"] == 0
    layer.rollBack()


def test_cancel_kills_an_unresponsive_engine(scene, out, engines):
    def freeze_and_cancel(feedback):
        engines[0].send_signal(signal.SIGSTOP)
        feedback.cancel()

    with pytest.raises(QgsProcessingException, match="Cancelled"):
        processing.run(
            "bda:assess", {"POST": scene.post, "OUTPUT": out}, feedback=RecordingFeedback(freeze_and_cancel)
        )
    assert engines[0].returncode == -signal.SIGKILL
    assert list(Path(out).parent.iterdir()) == []


def test_engine_error_reaches_the_user(scene, out):
    with pytest.raises(QgsProcessingException, match="three numbers from 1 to 3"):
        processing.run("bda:assess", {"POST": scene.post, "POST_BANDS": "9", "OUTPUT": out})


def test_tile_layer_without_an_http_url_is_rejected(out, tmp_path):
    basemap = QgsRasterLayer(f"type=xyz&url={tmp_path.as_uri()}/{{z}}/{{x}}/{{y}}.png", "Satellite", "wms")
    with pytest.raises(QgsProcessingException, match="'Satellite' is not an XYZ"):
        processing.run("bda:assess", {"POST": basemap, "OUTPUT": out})


@pytest.mark.parametrize(
    ("engine_path", "expected_message"),
    [
        ("", "not set up"),
        ("nowhere", "no Python at"),
        (sys.executable, "No module named 'building_damage'"),
    ],
)
def test_missing_engine_is_reported(scene, out, monkeypatch, engine_path, expected_message):
    monkeypatch.setenv("BDA_PYTHON", engine_path)
    with pytest.raises(QgsProcessingException, match=expected_message):
        processing.run("bda:assess", {"POST": scene.post, "OUTPUT": out})


def test_engine_from_the_setting_must_match_the_plugin_version(scene, out, monkeypatch):
    from processing.core.ProcessingConfig import ProcessingConfig

    ProcessingConfig.setSettingValue("BDA_PYTHON", str(Path(os.environ["BDA_PYTHON"]).parents[1]))
    monkeypatch.delenv("BDA_PYTHON")
    monkeypatch.setattr("building_damage.bda_qgis.engine.jobs.VERSION", "0.0.1")
    try:
        with pytest.raises(QgsProcessingException, match=r"plugin is version 0\.0\.1"):
            processing.run("bda:assess", {"POST": scene.post, "OUTPUT": out})
    finally:
        ProcessingConfig.setSettingValue("BDA_PYTHON", "")


def test_qgis_process_accepts_a_file_and_a_directory_of_tiles(profile, scene, out, tmp_path):
    def run_qgis_process(*arguments):
        variables = {**os.environ, "QGIS_CUSTOM_CONFIG_PATH": str(profile)}
        process = subprocess.run(["qgis_process", *arguments], env=variables, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    run_qgis_process("plugins", "enable", "building_damage")
    pre, post = scene.pre, tmp_path / "post"
    post.mkdir()
    for column in (0, 160):
        gdal.Translate(str(post / f"{column}.tif"), scene.post, srcWin=[column, 0, 160, 320])
    output = run_qgis_process(
        "--json", "run", "bda:assess", "--", f"PRE={pre}", f"POST={post}", f"OUTPUT={out}"
    )
    grades = Counter(row["grade"] for row in QgsVectorLayer(out).getFeatures())
    assert json.loads(output)["results"]["DESTROYED"] == grades["destroyed"] > 0
    assert "not_assessed" not in grades
