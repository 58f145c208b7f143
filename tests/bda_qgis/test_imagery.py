"""Remote, clouded, overlapping and SAR imagery, from QGIS."""

from collections import Counter
from pathlib import Path

import processing
import pytest
from cog_server import serve_file
from dock_actions import Key, press_keys, read_grades, start_review, wait_until_idle
from locations import DATA, needs_shared
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsAuthMethodConfig,
    QgsFeature,
    QgsGeometry,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)


def count_reasons(out):
    return Counter(row["reason"] or "" for row in QgsVectorLayer(out).getFeatures())


def test_cog_with_authcfg_and_a_cloud_mask_is_assessed_without_a_leak(
    scene, out, tmp_path, monkeypatch, engines
):
    manager, config = QgsApplication.authManager(), QgsAuthMethodConfig("Basic")
    assert manager.setMasterPassword("for the test", True)
    config.setName("imagery")
    config.setConfig("username", "user")
    config.setConfig("password", "SECRET")
    assert manager.storeAuthenticationConfig(config)[0]
    feedback = QgsProcessingFeedback()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    gdal.Translate(str(cog := tmp_path / "cog.tif"), scene.post, format="COG")
    clouds, cloud = QgsVectorLayer("Polygon?crs=EPSG:32631", "cloud", "memory"), QgsFeature()
    cloud.setGeometry(QgsGeometry.fromRect(QgsRectangle(199_900, 99_920, 200_300, 100_100)))
    clouds.dataProvider().addFeature(cloud)
    with serve_file(cog, 0, "--basic-auth") as url:
        post = QgsRasterLayer(f"/vsicurl/{url} authcfg='{config.id()}'", "after")
        parameters = {"PRE": scene.pre, "POST": post, "FOOTPRINTS": scene.truth, "CLOUD_MASK": clouds}
        results = processing.run("bda:assess", {**parameters, "OUTPUT": out}, feedback=feedback)
    assert count_reasons(out) == {"cloud": 12, "": 12}
    assert "SECRET" not in f"{engines[-1].args} {results} {feedback.textLog()}"
    assert b"SECRET" not in Path(out).read_bytes()


def test_incomplete_raster_is_rejected(scene, out, tmp_path):
    gdal.Translate(
        str(truncated := tmp_path / "half.tif"),
        scene.post,
        format="COG",
        creationOptions=["BLOCKSIZE=128"],
    )
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size // 2])
    with pytest.raises(QgsProcessingException, match="truncated"):
        processing.run("bda:assess", {"POST": str(truncated), "OUTPUT": out})


def test_review_switches_between_overlapping_scenes(dock, project, scene, qtbot, tmp_path):
    gdal.Translate(str(hazy := tmp_path / "after-a.tif"), scene.post, scaleParams=[[0, 255, 200, 255]])
    layers = {"before": scene.pre, "after a": str(hazy), "after b": scene.post}
    project.addMapLayers([QgsRasterLayer(file, name) for name, file in layers.items()])
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    assert "Saved as" in wait_until_idle(dock, qtbot)
    window, views = start_review(dock, qtbot, "uncertain"), []
    for _ in range(2):
        press_keys(window, qtbot, Key.Key_V)
        qtbot.waitUntil(lambda: window.pair.ready)
        views.append(window.pair.post_chip.image)
    assert views[0] != views[1]


@needs_shared
def test_sar_without_a_model_is_graded_after_finetuning(dock, project, qtbot, tmp_path):
    for date in ("pre", "post"):
        (file,) = DATA.glob(f"bright/{date}-event/*.tif")
        (copy := tmp_path / file.name).write_bytes(file.read_bytes())
        project.addMapLayer(QgsRasterLayer(str(copy), date))
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    assert "is radar" in wait_until_idle(dock, qtbot)
    dock.assess.sensor.setCurrentIndex(dock.assess.sensor.findData("sar"))
    assert "No SAR model is bundled" in dock.assess.hazard_note.text()
    dock.assess.run_button.click()
    assert "Saved as" in wait_until_idle(dock, qtbot)
    result = dock.workspace.result
    qtbot.waitUntil(lambda: "radar imagery yet" in dock.review.advice.text() and result.index.ready)
    assert set(read_grades(result.layer).values()) == {"not_assessed"}
    press_keys(start_review(dock, qtbot, "varied"), qtbot, *[Key.Key_1] * 5, Key.Key_4)
    dock.finetune.start_finetuning({})
    qtbot.waitUntil(lambda: "not_assessed" not in read_grades(result.layer).values(), timeout=60_000)
    assert dock.workspace.description.sensor == "sar"
