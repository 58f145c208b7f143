"""Published checkpoints and fusion methods, from QGIS."""

import json
import os
import shutil
import subprocess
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
from qgis.core import QgsApplication, QgsAuthMethodConfig, QgsLayoutItemLabel, QgsProcessingException

WRITE_STRATA_CHECKPOINT = """
import sys, torch
from building_damage.models.networks.strata import Strata, StrataArchitecture
tensors = Strata(StrataArchitecture()).state_dict()
tensors["decoder.classifier.bias"][2] = 9
torch.save({"model": tensors}, sys.argv[1])
"""


def test_three_grade_checkpoint_is_imported_assessed_and_reviewed(dock, project, scene, qtbot, tmp_path):
    from building_damage.bda_qgis.gui.model_selector import ModelManager

    subprocess.run(
        [os.environ["BDA_PYTHON"], "-I", "-c", WRITE_STRATA_CHECKPOINT, tmp_path / "best.pth"], check=True
    )
    dock.finetune.findChild(ModelManager).import_model(tmp_path / "best.pth")
    wait_until_idle(dock, qtbot)
    dock.assess.post_imagery.load_files([scene.post])
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    wait_until_idle(dock, qtbot)
    layer = dock.workspace.result.layer
    assert [category.value() for category in layer.renderer().categories()] == [
        "intact",
        "damaged",
        "destroyed",
        "not_assessed",
    ]
    assert_chart_matches_layer(dock, qtbot)
    fids = press_keys(start_review(dock, qtbot), qtbot, Key.Key_1, Key.Key_2, Key.Key_Space, Key.Key_4)
    assert [read_grades(layer)[fid] for fid in fids] == ["intact", "intact", "damaged", "destroyed"]
    assert [action.text() for action in dock.review.map_tools.digitised_grade_menu.actions()][:2] == [
        "Intact",
        "Damaged",
    ]
    dock.counts.save_edits()
    assert_chart_matches_layer(dock, qtbot)
    logged_grades = query_database(dock.workspace.result.path, "SELECT grade FROM reviews ORDER BY fid")
    assert logged_grades == [("intact",), ("intact",), ("damaged",), ("destroyed",)]
    assert list(dock.counts.chart.counts) == ["intact", "damaged", "destroyed", "not_assessed"]
    assert not dock.counts.chart.grab().isNull()
    dock.export.layout_button.click()
    (layout,) = project.layoutManager().printLayouts()
    text = " ".join(item.currentText() for item in layout.items() if isinstance(item, QgsLayoutItemLabel))
    damaged_count = sum(grade != "intact" for grade in read_grades(layer).values())
    assert f"{damaged_count} of {layer.featureCount()} assessed buildings" in text
    assert "major" not in text.lower()


def test_method_parameters_reach_the_engine(scene, out, mock_engine):
    parameters = {"POST": scene.post, "FUSION": 1, "SETTINGS": "damaged_share=0.4\n", "OUTPUT": out}
    processing.run("bda:assess", parameters)
    options = mock_engine.requests[0].options
    assert (options.fusion, options.settings) == ("rules", ["damaged_share=0.4"])


def test_evaluate_writes_the_workbook_and_the_figure(scene, assessed, out, tmp_path):
    shutil.copy(assessed, out)
    outputs = {"OUTPUT": str(tmp_path / "scores.xlsx"), "PICTURE": str(tmp_path / "picture.png")}
    values = processing.run(
        "bda:evaluate", {"INPUT": out, "LABELS": scene.truth, "LABEL_FIELD": "truth", **outputs}
    )
    assert json.loads(values["SCORES"])["résultat 1"]["buildings"] == 24
    assert all(Path(path).exists() for path in outputs.values())


def test_token_reaches_the_engine_only_as_an_environment_variable(scene, out, monkeypatch):
    from building_damage.core.errors import InputError

    def report_token(engine, options, *_):
        raise InputError(f"{engine.variables['HF_TOKEN']}, {'hf_secret' in repr(options)}")

    manager, config = QgsApplication.authManager(), QgsAuthMethodConfig("Basic")
    assert manager.setMasterPassword("for the test", True)
    config.setName("hub")
    config.setConfig("password", "hf_secret")
    assert manager.storeAuthenticationConfig(config)[0]
    monkeypatch.setattr("building_damage.bda_qgis.engine.jobs.Engine.run", report_token)
    with pytest.raises(QgsProcessingException, match="hf_secret, False"):
        processing.run(
            "bda:assess", {"POST": scene.post, "BUILDINGS": 1, "TOKEN": config.id(), "OUTPUT": out}
        )
