import csv
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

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
from osgeo import gdal, ogr
from qgis.core import QgsLayoutExporter, QgsLayoutItemLabel, QgsRasterLayer, QgsRectangle, QgsVectorLayer
from qgis.PyQt.QtCore import Qt


def select_hazard(dock, label):
    dock.assess.hazard.setCurrentIndex(dock.assess.hazard.findText(label))


def test_assess_review_and_export_workflow(dock, project, scene, qtbot, tmp_path, monkeypatch, mock_engine):
    project.addMapLayers([QgsRasterLayer(file, Path(file).stem) for file in (scene.pre, scene.post)])
    select_hazard(dock, "Select a hazard")
    dock.assess.run_button.click()
    assert "Select the hazard" in wait_until_idle(dock, qtbot)
    select_hazard(dock, "Tornado")
    dock.show_page("assess")
    qtbot.waitUntil(lambda: dock.assess.estimate.text().startswith("0.03 km²: about"), timeout=60_000)
    assert "on the CPU" in dock.assess.estimate.text()
    dock.assess.run_button.click()
    assert wait_until_idle(dock, qtbot).startswith("Saved as damage.gpkg")
    (options,) = (job.options for job in mock_engine.requests)
    assert (options.pre, options.post, options.hazard, options.sensor) == (
        [scene.pre],
        [scene.post],
        "tornado",
        None,
    )
    assert dock.tabs.currentIndex() == 1
    layer = dock.workspace.result.layer
    assert_chart_matches_layer(dock, qtbot)
    assert "not validated" in dock.counts.headline.text()

    predicted = read_grades(layer)
    window = start_review(dock, qtbot)
    first, second, third, undone = press_keys(window, qtbot, Key.Key_0, Key.Key_Space, Key.Key_4, Key.Key_0)
    qtbot.keyClick(window, Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert window.feature.id() == undone
    assert read_grades(layer) == {**predicted, first: "not_assessed", third: "destroyed"}
    assert_chart_matches_layer(dock, qtbot)
    qtbot.waitUntil(lambda: "3 reviewed" in dock.counts.headline.text())
    window.close()

    # Exports include the unsaved edits.
    expected = Counter(read_grades(layer).values())
    dock.export.count_button.click()
    assert wait_until_idle(dock, qtbot).startswith("Saved as damage-zones.gpkg")
    (zones,) = project.mapLayersByName("Damage by zone")
    assert zones.renderer().type() == "categorizedSymbol"
    assert {grade: sum(zone[grade] for zone in zones.getFeatures()) for grade in expected} == expected
    dock.export.export(tmp_path / "buildings.csv")
    wait_until_idle(dock, qtbot)
    with (tmp_path / "buildings.csv").open(encoding="utf-8-sig") as file:
        assert Counter(row["grade"] for row in csv.DictReader(file)) == expected
    monkeypatch.setattr("qgis.PyQt.QtGui.QDesktopServices.openUrl", lambda url: True)
    dock.export.export(tmp_path / "report.html")
    wait_until_idle(dock, qtbot)
    report_html = (tmp_path / "report.html").read_text("utf-8")
    assert "3 reviewed" in report_html
    assert 'alt="Before"' in report_html

    dock.counts.save_button.click()
    log = query_database(tmp_path / "damage.gpkg", "SELECT building_id, grade, reviewer, queue FROM reviews")
    expected_reviews = [(first, "not_assessed"), (second, predicted[second]), (third, "destroyed")]
    assert log == [(*review, "first", "uncertain") for review in expected_reviews]
    (summary,) = project.mapLayersByName("Damage summary")
    summary.reload()
    assert +Counter({row["grade"]: row["count"] for row in summary.getFeatures()}) == expected
    assert zones.name() == "Damage by zone"
    layer.changeAttributeValue(undone, layer.fields().indexOf("grade"), "not_assessed")
    qtbot.waitUntil(lambda: zones.name() == "Damage by zone (out of date)")


def test_a_killed_engine_is_reported_and_the_next_run_works(dock, scene, qtbot, engines, tmp_path, request):
    qtbot.waitUntil(lambda: not dock.assess.setup.diagnostics_runner.busy, timeout=60_000)
    dock.assess.pre_imagery.load_files([scene.pre])
    dock.assess.post_imagery.load_files([scene.post])
    select_hazard(dock, "Other")
    assert "not trained on" in dock.assess.hazard_note.text()
    dock.assess.run_button.click()
    dock.workspace.runner.feedback.stage_changed.connect(
        lambda text: text.startswith(("Aligning", "Assessing")) and engines[-1].kill(),
        Qt.ConnectionType.DirectConnection,
    )
    assert "The engine stopped before it finished. It was terminated" in wait_until_idle(dock, qtbot)
    assert not list(tmp_path.iterdir())

    mock_engine = request.getfixturevalue("mock_engine")
    copy_result = mock_engine.handlers["AssessOptions"]

    def copy_result_with_hazard(options):
        totals = copy_result(options)
        with closing(sqlite3.connect(options.out)) as database, database:
            database.execute(
                "UPDATE assessment SET value = json_quote(?) WHERE key = 'hazard'", [options.hazard]
            )
        return totals

    mock_engine.handlers["AssessOptions"] = copy_result_with_hazard
    dock.assess.run_button.click()
    wait_until_idle(dock, qtbot)
    assert "go to Fine-tune" in dock.review.advice.text()
    press_keys(start_review(dock, qtbot), qtbot, Key.Key_3)
    qtbot.waitUntil(lambda: "1 reviewed" in dock.counts.headline.text())
    assert "not validated" in dock.counts.headline.text()


def test_reassessing_the_canvas_extent_sends_it_with_the_unsaved_reviews(
    dock, result, qtbot, qgis_iface, mock_engine
):
    copy_result, aoi_extents = mock_engine.handlers["AssessOptions"], []

    def read_aoi_and_copy_result(options):
        aoi = ogr.Open(options.aoi)
        aoi_extents.append(aoi.GetLayer().GetExtent())
        return copy_result(options)

    mock_engine.handlers["AssessOptions"] = read_aoi_and_copy_result
    result.layer.selectByIds([1])
    press_keys(start_review(dock, qtbot, "selection"), qtbot, Key.Key_0)
    canvas = qgis_iface.mapCanvas()
    canvas.setDestinationCrs(result.layer.crs())
    canvas.setExtent(QgsRectangle(199_950, 99_930, 200_060, 100_020))
    extent = canvas.extent()
    dock.assess.aoi.setCurrentIndex(dock.assess.aoi.findText("Map canvas extent"))
    select_hazard(dock, "Tornado")
    dock.assess.run_button.click()
    wait_until_idle(dock, qtbot)
    assert aoi_extents == [
        pytest.approx((extent.xMinimum(), extent.xMaximum(), extent.yMinimum(), extent.yMaximum()), abs=0.01)
    ]
    assert dock.workspace.result.path != result.path
    assert mock_engine.requests[0].options.reviews_from == str(result.path)
    assert query_database(result.path, "SELECT grade FROM buildings WHERE reviewed") == [("not_assessed",)]


def test_updating_unassessed_areas_is_one_undoable_edit(dock, scene, qtbot, tmp_path):
    west_path = str(tmp_path / "west.tif")
    gdal.Translate(west_path, scene.post, srcWin=[0, 0, 160, 320])
    dock.assess.pre_imagery.load_files([scene.pre])
    dock.assess.post_imagery.load_files([west_path])
    select_hazard(dock, "Tornado")
    dock.assess.run_button.click()
    wait_until_idle(dock, qtbot)
    result = dock.workspace.result
    initial_grades = read_grades(result.layer)
    assert "not_assessed" in initial_grades.values()

    dock.assess.post_imagery.load_files([scene.post])
    dock.assess.post_date.setText("2024-02-07")
    dock.assess.update_button.click()
    assert "were detected in newly covered areas" in wait_until_idle(dock, qtbot)
    dock.assess.post_date.clear()
    assert len(read_grades(result.layer)) == 24
    assert "not_assessed" not in read_grades(result.layer).values()
    result.layer.undoStack().undo()
    assert (read_grades(result.layer), len(result.metadata.post_imagery_history)) == (initial_grades, 1)
    result.layer.undoStack().redo()
    result.save()
    assert_chart_matches_layer(dock, qtbot)
    assert query_database(
        result.path, "SELECT count(*) FROM reviews UNION ALL SELECT sum(reviewed) FROM summary"
    ) == [
        (0,),
        (0,),
    ]
    assert query_database(result.path, "SELECT count(*) FROM assessment WHERE key = 'updates'") == [(1,)]

    result.layer.selectByExpression("image_date = '2024-02-07'")
    window = start_review(dock, qtbot, "selection")
    qtbot.waitUntil(lambda: window.pair.ready)
    assert window.captions[1].text() == "Post-event, 2024-02-07"
    assert window.post_view.chip.image is not None


def test_split_parts_are_reviewed_and_merged(dock, result, qtbot, project):
    dock.review.split_result(2)
    assert "The parts are in" in wait_until_idle(dock, qtbot)
    part = result.path.with_name("résultat 1-parts") / "résultat 1-part-1.gpkg"
    dock.counts.open_file(str(part))
    part_result = dock.workspace.result
    qtbot.waitUntil(lambda: part_result.index.ready)
    qtbot.keyClicks(dock.review.reviewer, "'s colleague")
    imported_fid, conflicting_fid, deleted_fid = press_keys(
        start_review(dock, qtbot), qtbot, Key.Key_0, Key.Key_1, Key.Key_Delete
    )
    part_result.save()
    project.removeMapLayer(part_result.layer)

    assert dock.workspace.result is result
    dock.review.reviewer.clear()
    qtbot.keyClicks(dock.review.reviewer, "first")
    result.layer.selectByIds([conflicting_fid])
    press_keys(start_review(dock, qtbot, "selection"), qtbot, Key.Key_4)
    before = read_grades(result.layer)
    dock.review.merge_reviews([str(part)])
    assert "1 reviews taken, 0 buildings added and 1 deleted" in wait_until_idle(dock, qtbot)
    assert read_grades(result.layer) == {
        fid: "not_assessed" if fid == imported_fid else grade
        for fid, grade in before.items()
        if fid != deleted_fid
    }
    (disagreements,) = project.mapLayersByName("Disagreements with résultat 1-part-1")
    assert [row.attributes() for row in disagreements.getFeatures()] == [
        [conflicting_fid, "destroyed", "first", "no_damage", "first's colleague"]
    ]
    assert result.layer.selectedFeatureIds() == [conflicting_fid]
    result.save()
    assert sorted(query_database(result.path, "SELECT building_id, action, reviewer FROM reviews")) == sorted(
        [
            (conflicting_fid, "graded", "first"),
            (imported_fid, "graded", "first's colleague"),
            (deleted_fid, "deleted", "first's colleague"),
        ]
    )


def test_the_print_layout_follows_edits_and_exports_a_pdf(dock, result, qtbot, project, tmp_path):
    dock.export.title.setText("[% 6*7 %] <b>")
    dock.export.layout_button.click()
    dock.export.title.clear()
    (layout,) = project.layoutManager().printLayouts()
    press_keys(start_review(dock, qtbot), qtbot, Key.Key_0)

    def get_label_texts():
        return [item.currentText() for item in layout.items() if isinstance(item, QgsLayoutItemLabel)]

    qtbot.waitUntil(
        lambda: any(
            "of 23 assessed buildings. Preliminary automatic result, not validated; 1 reviewed" in text
            for text in get_label_texts()
        )
    )
    assert "[% 6*7 %] <b>" in get_label_texts()
    assert any("non-commercial" in text for text in get_label_texts())
    QgsLayoutExporter(layout).exportToPdf(str(tmp_path / "map.pdf"), QgsLayoutExporter.PdfExportSettings())
    assert (tmp_path / "map.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("result-*.gpkg")), ids=lambda path: path.stem)
def test_a_result_of_any_format_is_reviewed(dock, scene, qtbot, project, out, fixture):
    dock.assess.pre_imagery.load_files([scene.pre])
    dock.assess.post_imagery.load_files([scene.post])
    project.addMapLayer(QgsVectorLayer(f"{shutil.copy(fixture, out)}|layername=buildings", "old"))
    assert_chart_matches_layer(dock, qtbot)
    window = start_review(dock, qtbot)
    building_id = window.feature["building_id"]
    press_keys(window, qtbot, Key.Key_0)
    qtbot.waitUntil(lambda: window.pair.ready)
    assert window.pre_view.chip.image is not None
    dock.counts.save_edits()
    assert query_database(out, "SELECT building_id, reviewer FROM reviews ORDER BY fid")[5:] == [
        (building_id, "first")
    ]


def test_the_sample_scene_is_ready_to_assess(dock, qtbot):
    dock.assess.sample_button.click()
    assert "synthetic" in wait_until_idle(dock, qtbot)
    assert [
        layer.name()
        for selector in (dock.assess.pre_imagery, dock.assess.post_imagery)
        for layer in selector.get_layers()
    ] == [
        "synthetic-pre",
        "synthetic-post",
    ]
    assert dock.assess.hazard.currentText() == "Tornado"
