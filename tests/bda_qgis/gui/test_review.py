import re
import shutil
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
from osgeo import gdal
from qgis.core import QgsFeature, QgsGeometry
from qgis.PyQt.QtCore import QEvent, Qt
from qgis.PyQt.QtGui import QKeyEvent
from qgis.PyQt.QtWidgets import QApplication

SHED_WKT = "POLYGON((200001 99999, 200005 99999, 200005 99994, 200001 99994, 200001 99999))"
LOG_QUERY = "SELECT building_id, action, grade, reviewer, queue FROM reviews ORDER BY building_id, fid"


def trigger_menu_action(menu, text):
    next(action for action in menu.actions() if action.text().startswith(text)).trigger()


def test_review_shortcuts_set_grades(dock, result, qtbot):
    result.layer.selectByIds([1, 2, 3, 4, 5, 6])
    window = start_review(dock, qtbot, "selection")
    keys = Key.Key_1, Key.Key_1, Key.Key_Backspace, Key.Key_2, Key.Key_3, Key.Key_Delete, Key.Key_Backspace
    assert press_keys(window, qtbot, *keys) == [1, 2, 3, 2, 3, 4, 5]
    assert press_keys(window, qtbot, Key.Key_Right, Key.Key_4) == [3, 5]
    qtbot.waitUntil(lambda: window.pair.ready)
    QApplication.sendEvent(
        window, QKeyEvent(QEvent.Type.KeyPress, Key.Key_Space, Qt.KeyboardModifier.NoModifier, " ", True)
    )
    assert press_keys(window, qtbot, Key.Key_0, Key.Key_1)[0] == 6
    assert window.position_label.text() == "End of the queue."
    assert [read_grades(result.layer).get(fid) for fid in range(1, 7)] == [
        "no_damage",
        "minor",
        "major",
        None,
        "destroyed",
        "not_assessed",
    ]


def test_a_random_sample_is_blind_and_records_its_strata(dock, result, qtbot):
    dock.review.sample_size.setValue(8)
    predicted, sampled_fids = read_grades(result.layer), []
    for remaining_count in (len(predicted) - 1, len(predicted) - 2):
        window = start_review(dock, qtbot, "random")
        assert "hidden" in window.status_label.text()
        assert len(set(press_keys(window, qtbot, Key.Key_Space, Key.Key_Space))) == 1
        sampled_fids += press_keys(window, qtbot, *[Key.Key_1] * 7, Key.Key_Delete)
        qtbot.waitUntil(
            lambda remaining_count=remaining_count: len(result.index.buildings) == remaining_count
        )
    qtbot.waitUntil(lambda: "from a random sample of 16" in dock.counts.headline.text())
    processing.run(
        "bda:export", {"INPUT": result.layer, "OUTPUT": str(report := result.path.with_suffix(".html"))}
    )
    assert result.compute_totals().format_counts() in report.read_text("utf-8")
    result.save()
    assert "from a random sample of 16" in result.compute_totals().headline()
    assert len(set(sampled_fids)) == 16
    log = query_database(
        result.path, "SELECT building_id, model_grade, chance FROM reviews WHERE queue = 'random'"
    )
    assert [entry[:2] for entry in log] == [(fid, predicted[fid]) for fid in sampled_fids]
    assert sum(1 / entry[2] for entry in log[:8]) == pytest.approx(len(predicted))


def test_omission_check_corrects_the_building_count(dock, result, scene, qtbot, tmp_path, monkeypatch):
    from building_damage.bda_qgis.project.review_edits import draw_building
    from building_damage.core.domain.grades import DESTROYED

    monkeypatch.setattr("building_damage.core.sampling.building_count_estimate.CELL_M", 40)
    layer, cells, total = result.layer, dock.review.omission_check, result.layer.featureCount()
    unreviewed_copy = shutil.copy(result.path, tmp_path / "fresh.gpkg")
    start_review(dock, qtbot, "cells")
    for _ in range(5):
        frame = cells.rubber_band.asGeometry()
        inside = sum(frame.contains(item.geometry().centroid()) for item in layer.getFeatures())
        assert cells.search.found == inside
        draw_building(result, frame.pointOnSurface().buffer(0.2, 2), DESTROYED)
        cells.next_button.click()
    assert [item.seen - item.found for item in result.list_cell_searches()] == [1] * 5
    qtbot.waitUntil(lambda: "By 5 random cells" in dock.counts.headline.text())
    assert (
        int(
            re.search(
                r"about (\d+) buildings", message := str(result.compute_totals().building_count_estimate)
            )[1]
        )
        > total + 3
    )
    layer.undoStack().undo()
    qtbot.waitUntil(lambda: "random cells" not in dock.counts.headline.text())
    layer.undoStack().redo()
    result.save()
    assert str(result.compute_totals().building_count_estimate) == message

    dock.review.deactivate()
    parameters = {"PRE": scene.pre, "POST": scene.post, "REVIEWS_FROM": str(result.path)}
    processing.run("bda:assess", {**parameters, "OUTPUT": (second := str(tmp_path / "second.gpkg"))})
    processing.run("bda:merge", {"INPUT": str(unreviewed_copy), "OTHER": str(result.path)})
    for path in (second, str(unreviewed_copy)):
        report = Path(path).with_suffix(".html")
        processing.run("bda:export", {"INPUT": path, "OUTPUT": str(report)})
        assert message in report.read_text("utf-8")


def test_edits_on_the_map_and_in_the_table_are_reviews_too(dock, result, qtbot):
    tools, layer = dock.review.map_tools, result.layer
    predicted = read_grades(layer)
    layer.selectByIds([1, 2])
    trigger_menu_action(tools.grade_button.menu(), "Destroyed")
    layer.selectByIds([3])
    trigger_menu_action(tools.grade_button.menu(), "Not a building")
    layer.changeAttributeValue(4, layer.fields().indexOf("grade"), "not_assessed")
    tools.activate_digitise_tool()
    outline = QgsFeature()
    outline.setGeometry(QgsGeometry.fromWkt(SHED_WKT))
    tools.tool.digitizingCompleted.emit(outline)
    trigger_menu_action(tools.digitised_grade_menu, "Major")
    tools.digitised_grade_menu.close()
    assert_chart_matches_layer(dock, qtbot)
    qtbot.waitUntil(lambda: result.compute_totals().reviewed == 4)
    result.save()
    assert_chart_matches_layer(dock, qtbot)
    assert query_database(result.path, LOG_QUERY) == [
        (1, "graded", "destroyed", "first", "map"),
        (2, "graded", "destroyed", "first", "map"),
        (3, "deleted", predicted[3], "first", "map"),
        (4, "graded", "not_assessed", "first", "map"),
        (25, "drawn", "major", "first", "map"),
    ]
    assert query_database(result.path, "SELECT area_m2, reviewed FROM buildings WHERE building_id = 25") == [
        (20, 1)
    ]


def test_a_review_that_is_undone_or_discarded_is_never_logged(dock, result, qtbot):
    layer, predicted = result.layer, read_grades(result.layer)
    press_keys(start_review(dock, qtbot), qtbot, Key.Key_0, Key.Key_Delete)
    layer.rollBack()
    assert_chart_matches_layer(dock, qtbot)
    assert read_grades(layer) == predicted
    layer.selectByIds([1, 2])
    press_keys(start_review(dock, qtbot, "selection"), qtbot, Key.Key_4, Key.Key_4)
    layer.undoStack().undo()
    layer.changeAttributeValue(
        5, layer.fields().indexOf("grade"), "not_assessed"
    )  # Replaces the undone step.
    assert layer.commitChanges()
    assert query_database(result.path, LOG_QUERY) == [
        (1, "graded", "destroyed", "first", "selection"),
        (5, "graded", "not_assessed", "first", "map"),
    ]


def sample_lightness(image):
    return [
        image.pixelColor(x, y).lightness()
        for x in range(8, image.width() - 8, 3)
        for y in range(8, image.height() - 8, 3)
    ]


def test_chips_and_swipe_apply_the_coregistration_offset(dock, scene, qtbot, tmp_path, qgis_iface):
    shifted_path = tmp_path / "moved" / "synthetic-pre.tif"  # The same image and file name, 6 m east.
    shifted_path.parent.mkdir()
    gdal.Translate(str(shifted_path), scene.pre, outputBounds=[200_006, 100_000, 200_166, 99_840])
    dock.assess.pre_imagery.load_files([scene.pre])
    dock.assess.post_imagery.load_files([str(shifted_path)])
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    wait_until_idle(dock, qtbot)
    result = dock.workspace.result
    qtbot.waitUntil(lambda: result.index.ready)
    result.layer.selectByIds([10])
    window = start_review(dock, qtbot, "selection")
    qtbot.waitUntil(lambda: window.pair.ready)

    canvas = qgis_iface.mapCanvas()
    canvas.setDestinationCrs(result.layer.crs())
    canvas.setExtent(result.layer.extent().scaled(0.3))
    dock.review.map_tools.swipe_slider.setValue(30)
    overlay = dock.review.map_tools.swipe.overlay
    qtbot.waitUntil(lambda: bool(overlay.images))
    for images in ([window.pre_view.chip.image, window.post_view.chip.image], overlay.images[:2]):
        before, after = map(sample_lightness, images)
        assert max(before) - min(before) > 50
        assert sum(abs(first - second) for first, second in zip(before, after)) / len(before) < 2


def test_missing_imagery_is_named(dock, result, qtbot, project):
    project.removeMapLayers([layer.id() for layer in dock.assess.pre_imagery.get_layers()])
    assert "synthetic-pre.tif" in start_review(dock, qtbot).pre_view.chip.message
    dock.review.map_tools.swipe_checkbox.setChecked(True)
    assert "Load the result's imagery" in dock.workspace.runner.message.text()
    assert not dock.review.map_tools.swipe_checkbox.isChecked()


def test_removing_the_layer_closes_the_review(dock, result, qtbot, project):
    start_review(dock, qtbot)
    dock.review.map_tools.swipe_checkbox.setChecked(True)
    project.removeMapLayer(result.layer)
    assert (dock.review.review_window, dock.review.map_tools.swipe, dock.workspace.result) == (
        None,
        None,
        None,
    )
    assert not dock.export.export_button.isEnabled()


def test_monitoring_queues_contradicted_reviews_on_the_newer_imagery(dock, result, scene, qtbot, tmp_path):
    fid = next(fid for fid, grade in read_grades(result.layer).items() if grade == "destroyed")
    result.layer.selectByIds([fid])
    press_keys(start_review(dock, qtbot, "selection"), qtbot, Key.Key_1)
    dock.review.deactivate()
    ids_query = "SELECT fid, building_id FROM buildings"
    building_ids = query_database(result.path, ids_query)
    newer = tmp_path / "newer.tif"
    newer.write_bytes(Path(scene.post).read_bytes() + b"\0")  # Another fingerprint.
    dock.assess.post_imagery.load_files([str(newer)])
    dock.assess.post_date.setText("2026-05-02")
    dock.assess.monitor_button.click()
    assert "2026-05-02" in wait_until_idle(dock, qtbot)
    assert query_database(result.path, ids_query) == building_ids
    assert read_grades(result.layer)[fid] == "no_damage"
    dock.review.map_tools.swipe_checkbox.setChecked(True)
    assert dock.review.map_tools.swipe.layer_ids[1][0] == dock.assess.post_imagery.get_layers()[0].id()
    dock.counts.save_edits()
    qtbot.waitUntil(lambda: "contradicts 1 of the reviews" in dock.review.advice.text())
    window = start_review(dock, qtbot, "contradicted")
    assert (len(window.items), window.captions[1].text()) == (1, "Post-event, 2026-05-02")
    assert "Predicted on this imagery: Destroyed" in window.status_label.text()
    press_keys(window, qtbot, Key.Key_4)
    assert dock.workspace.result.list_contradicted_fids() == []
    dock.workspace.result.save()
    assert dock.workspace.result.list_contradicted_fids() == []


def test_an_edit_adds_its_fields_with_their_types(result):
    from building_damage.core.domain.edits import Edit

    row = {"fid": 1, "storeys": 3, "remark": "surveyed"}
    result.apply_edit(Edit("", [row], fields={"storeys": "INTEGER", "remark": "TEXT(20)"}), "Merge")
    result.save()
    assert query_database(result.path, "SELECT storeys, remark FROM buildings WHERE fid = 1") == [
        (3, "surveyed")
    ]
