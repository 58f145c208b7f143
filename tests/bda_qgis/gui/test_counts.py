from dock_actions import read_grades
from qgis.core import QgsGeometry


def test_footprints_outside_the_imagery_are_left_out_of_the_chart_and_the_zoom(
    dock, result, qtbot, qgis_iface
):
    layer, canvas = result.layer, qgis_iface.mapCanvas()
    canvas.setDestinationCrs(layer.crs())
    imagery_extent, building_count = layer.extent(), layer.featureCount()
    assert "not_assessed" not in read_grades(layer).values()
    result.start_editing()
    for fid, reason in ((1, "outside_imagery"), (2, "outside_imagery"), (3, "cloud")):
        for name, value in (("grade", "not_assessed"), ("model_grade", "not_assessed"), ("reason", reason)):
            layer.changeAttributeValue(fid, layer.fields().indexOf(name), value)
    geometry = QgsGeometry(layer.getFeature(1).geometry())
    geometry.translate(100 * imagery_extent.width(), 0)
    layer.changeGeometry(1, geometry)
    result.save()
    layer.updateExtents()
    qtbot.waitUntil(lambda: "2 footprints outside the imagery" in dock.counts.headline.text())
    assert dock.counts.chart.counts["not_assessed"] == 1
    assert sum(dock.counts.chart.counts.values()) == building_count - 2
    dock.workspace.zoom_to_result()
    assert canvas.extent().contains(imagery_extent.center())
    assert not canvas.extent().intersects(geometry.boundingBox())

    layer.changeAttributeValue(2, layer.fields().indexOf("grade"), "destroyed")
    qtbot.waitUntil(lambda: sum(dock.counts.chart.counts.values()) == building_count - 1)
    assert dock.counts.chart.counts["not_assessed"] == 1
