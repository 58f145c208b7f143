import shutil
from functools import partial
from pathlib import Path

import processing
import pytest
from dock_actions import (
    Key,
    assert_chart_matches_layer,
    press_keys,
    query_database,
    read_grades,
    start_review,
    wait_until_idle,
)
from locations import FIXTURES
from qgis.core import QgsVectorLayer


def review_minor_as_major(dock, qtbot, count):
    """Review `count` suggested samples, grading minor damage as major. Return their fids."""
    window, layer = start_review(dock, qtbot, "varied"), dock.workspace.result.layer
    keys = {"no_damage": Key.Key_1, "minor": Key.Key_3, "major": Key.Key_3, "destroyed": Key.Key_4}
    fids = [press_keys(window, qtbot, keys[read_grades(layer)[window.feature.id()]])[0] for _ in range(count)]
    qtbot.waitUntil(lambda: dock.workspace.result.index.reviewed_count == count)
    return fids


def test_finetuning_regrades_the_result_and_can_be_undone(dock, result, qtbot):
    assert not dock.finetune.finetune_button.isEnabled()
    reviewed = review_minor_as_major(dock, qtbot, 18)
    before = read_grades(result.layer)
    probabilities = [feature["p_damaged"] for feature in result.layer.getFeatures()]
    dock.finetune.finetune_button.click()
    message = wait_until_idle(dock, qtbot)
    assert "on 18 labels by cross-validation" in message
    if dock.finetune.preview.pending:  # Whether any grade changes depends on the bundled model.
        assert not result.layer.isModified()
        dock.finetune.preview.apply_button.click()
        message = wait_until_idle(dock, qtbot)
    assert "Reviewed grades are unchanged" in message
    assert all(read_grades(result.layer)[fid] == before[fid] for fid in reviewed)
    assert sum(feature["p_damaged"] for feature in result.layer.getFeatures()) > sum(probabilities) + 1
    assert dock.assess.model.currentText() == result.metadata.model["name"] == "résultat 1-tuned"
    assert [score.step for score in dock.finetune.dialog.curve.scores] == [0, 6, 12, 18]
    assert "→" in dock.finetune.dialog.confusion.item(0, 0).text()
    assert_chart_matches_layer(dock, qtbot)

    result.layer.undoStack().undo()
    assert [feature["p_damaged"] for feature in result.layer.getFeatures()] == probabilities
    assert result.metadata.model["name"].startswith("bundled")
    result.layer.undoStack().redo()
    result.save()
    assert query_database(result.path, "SELECT queue, count(*) FROM reviews GROUP BY 1") == [("varied", 18)]
    assert query_database(result.path, "SELECT sum(reviewed) FROM summary") == [(18,)]


def test_a_review_made_while_the_engine_runs_is_kept(dock, result, qtbot):
    dock.finetune.regrade_button.click()
    result.layer.startEditing()
    result.layer.changeAttributeValue(1, result.layer.fields().indexOf("grade"), "destroyed")
    wait_until_idle(dock, qtbot)
    dock.finetune.preview.apply_regrade()
    result.save()
    assert query_database(result.path, "SELECT fid, grade FROM buildings WHERE reviewed") == [
        (1, "destroyed")
    ]


def write_model(options, score_after):
    """Answer a fine-tuning job with a copy of a stored model, whose score was 0.6 before."""
    from building_damage.core.protocol.messages import FinetuneResult

    Path(options.out).parent.mkdir(exist_ok=True)
    shutil.copy(FIXTURES / "model-format-2.safetensors", options.out)
    confusion = [[int(row == column) for column in range(4)] for row in range(4)]
    return FinetuneResult(
        options.out, [1, 1, 1, 1], 0.6, score_after, [confusion, confusion], False, "by cross-validation"
    )


def test_a_model_that_scores_worse_is_saved_but_not_used(dock, result, qtbot, model_directory, mock_engine):
    mock_engine.handlers["FinetuneOptions"] = partial(write_model, score_after=0.4)
    press_keys(start_review(dock, qtbot), qtbot, Key.Key_1)
    qtbot.waitUntil(dock.finetune.finetune_button.isEnabled)
    dock.finetune.finetune_button.click()
    message = wait_until_idle(dock, qtbot)
    assert "too few labels to tell" in message
    assert "The result is unchanged" in message
    assert (dock.assess.model.currentText(), result.layer.isModified()) == ("Bundled", False)
    assert [path.name for path in model_directory.iterdir()] == ["résultat 1-tuned.safetensors"]


def test_the_dialog_requests_full_finetuning_on_a_label_layer(
    dock, result, scene, qtbot, project, mock_engine
):
    mock_engine.handlers["FinetuneOptions"] = partial(write_model, score_after=0.8)
    dialog = dock.finetune.dialog
    dialog.labels.setLayer(project.addMapLayer(QgsVectorLayer(scene.truth, "labels")))
    dialog.field.setField("truth")
    assert sum(int(item.split()[-1]) for item in dialog.counts.text().split(",")) == 24
    dialog.method.setCurrentIndex(1)
    dialog.minutes.setValue(0.05)
    dialog.start_button.click()
    assert "Assess again to apply it" in wait_until_idle(dock, qtbot)
    dialog.method.setCurrentIndex(0)
    (options,) = (request.options for request in mock_engine.requests)
    assert (options.method, options.minutes, options.label_field) == ("strata", 0.05, "truth")
    assert dock.workspace.model == Path(options.out)
    assert dock.tabs.tabText(dock.tabs.currentIndex()) == "1 Assess"
    assert not result.layer.isModified()


def test_models_are_imported_renamed_and_exported(scene, tmp_path, model_directory):
    from building_damage.bda_qgis.project import model_library
    from building_damage.core.errors import InputError
    from building_damage.models.metadata import read_description

    def read_tensor_bytes(path):
        content = path.read_bytes()
        return content[8 + int.from_bytes(content[:8], "little") :]

    original, exported = FIXTURES / "model-format-2.safetensors", tmp_path / "sent.safetensors"
    path = model_library.rename_model_file(model_library.import_model(original, "made"), "../Île <b>")
    assert list(model_directory.iterdir()) == [path] == [model_directory / "_Île _b_.safetensors"]
    assert [description.name for description in model_library.list_models().values()][1:] == ["_Île _b_"]
    model_library.export_model(path, exported)
    assert read_description(exported).name == "_Île _b_"
    assert read_tensor_bytes(exported) == read_tensor_bytes(original)
    with pytest.raises(InputError, match="as a model"):
        model_library.import_model(Path(scene.post), "not one")


def test_finetune_outputs_its_scores_and_keeps_a_temporary_model(
    assessed, scene, model_directory, mock_engine
):
    from building_damage.core.protocol.messages import FinetuneResult

    mock_engine.handlers["FinetuneOptions"] = lambda options: FinetuneResult(
        options.out, [12, 12], 0.75, 0.5, [[[24]], [[24]]], True, "by cross-validation"
    )
    parameters = {"INPUT": assessed, "LABELS": scene.truth, "LABEL_FIELD": "truth"}
    values = processing.run("bda:finetune", {**parameters, "OUTPUT": "TEMPORARY_OUTPUT"})
    assert (values["SCORE_BEFORE"], values["SCORE_AFTER"], values["WORSE"]) == (0.75, 0.5, True)
    assert values["OUTPUT"] == str(model_directory / "damage-tuned.safetensors")
