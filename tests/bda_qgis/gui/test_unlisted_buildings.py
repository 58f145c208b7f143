from dock_actions import assert_chart_matches_layer, query_database, wait_until_idle
from qgis.core import QgsFeatureRequest, QgsVectorLayer


def test_buildings_that_the_footprints_lack_are_accepted_once(dock, scene, assessed, project, qtbot):
    from building_damage.bda_qgis.project.review_edits import draw_building
    from building_damage.core.domain.grades import DESTROYED

    detected = QgsVectorLayer(f"{assessed}|layername=buildings")
    request = QgsFeatureRequest().setFilterExpression("fid > 4").setNoAttributes()
    dock.assess.footprints.setLayer(project.addMapLayer(detected.materialize(request)))
    dock.assess.pre_imagery.load_files([scene.pre])
    dock.assess.post_imagery.load_files([scene.post])
    dock.assess.hazard.setCurrentIndex(1)
    dock.assess.run_button.click()
    wait_until_idle(dock, qtbot)
    result, panel = dock.workspace.result, dock.review.unlisted_panel
    footprint_count = result.layer.featureCount()
    assert panel.heading.text() == "Missing from the footprints: 4"
    panel.selected_button.click()
    assert "Press Show" in wait_until_idle(dock, qtbot)

    panel.show_button.click()
    layer = panel.find_layer()
    layer.selectByIds([1])
    panel.selected_button.click()
    assert (result.layer.featureCount(), result.compute_totals().unlisted_count) == (footprint_count + 1, 3)
    result.layer.undoStack().undo()
    assert (result.layer.featureCount(), result.compute_totals().unlisted_count) == (footprint_count, 4)
    result.layer.undoStack().redo()
    draw_building(result, layer.getFeature(2).geometry(), DESTROYED)
    panel.all_button.click()
    assert wait_until_idle(dock, qtbot).startswith("Added 2 buildings")
    result.save()
    assert_chart_matches_layer(dock, qtbot)
    assert panel.isHidden()
    assert "missing from the footprint layer" not in dock.counts.headline.text()
    query = "SELECT count(DISTINCT building_id), sum(reviewed), count(model_grade) FROM buildings"
    assert query_database(result.path, query) == [(footprint_count + 4, 1, footprint_count + 3)]
