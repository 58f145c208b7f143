"""The search dialog, against a catalog on loopback."""

import json
from collections import Counter

import pytest
from dock_actions import read_grades, start_review, wait_until_idle
from qgis.core import QgsCoordinateReferenceSystem, QgsRasterLayer, QgsRectangle, QgsVectorLayer
from qgis.PyQt.QtCore import QBuffer, Qt
from qgis.PyQt.QtGui import QColor, QImage

SCENE_EXTENT = QgsRectangle(200_000, 99_840, 200_160, 100_000)


@pytest.fixture
def dialog(dock, server, qgis_iface):
    """The dialog, with the loopback catalog in place of the default ones."""
    qgis_iface.mapCanvas().setDestinationCrs(QgsCoordinateReferenceSystem("EPSG:32631"))
    dock.assess.search_button.click()
    dialog = dock.assess.search_dialog
    dialog.catalogs.setText(f"{server.url}/catalog.json")
    yield dialog
    dialog.close()


def encode_png(colour):
    image, buffer = QImage(200, 100, QImage.Format.Format_RGB32), QBuffer()
    image.fill(QColor(colour))
    image.save(buffer, "PNG")
    return bytes(buffer.data())


def create_acquisition(name, **fields):
    from building_damage.core.protocol.search_results import Acquisition

    defaults = {
        **dict.fromkeys(("event", "phase", "platform", "resolution_m", "cloud_percent", "off_nadir_degrees")),
        "service": "Test",
        "datetime": "2024-02-07T10:00:00Z",
        "is_panchromatic": False,
        "coverage": 1.0,
        "licence": None,
        "credit": "",
        "outline_wkt": "POLYGON((0 0, 1 0, 1 1, 0 0))",
        "thumbnail_url": None,
        "image_urls": (),
    }
    return Acquisition(id=name, **{**defaults, **fields})


def read_column(table, column):
    return [table.topLevelItem(row).text(column) for row in range(table.topLevelItemCount())]


def test_a_search_leads_to_the_counts_of_the_local_files(dock, dialog, catalog, server, assessed, qtbot):
    item = json.loads(server.routes["/post.json"])
    item["assets"]["thumbnail"] = {"href": "/post.png", "roles": ["thumbnail"], "type": "image/png"}
    server.routes |= {"/post.json": json.dumps(item).encode(), "/post.png": encode_png("red")}
    dialog.event_date.setText(catalog["EVENT_DATE"])
    dialog.extent_tool.extentChanged.emit(SCENE_EXTENT)
    assert not server.requests
    dialog.events_button.click()
    assert "1 events" in wait_until_idle(dock, qtbot)
    dialog.event_name.setCurrentIndex(dialog.event_name.findText("Storm-2024"))
    dialog.event_name.setEditText(dialog.event_name.itemText(0))
    dialog.search_button.click()
    assert "2 acquisitions" in wait_until_idle(dock, qtbot)
    table = dialog.table
    assert read_column(table, 0) == ["2024-02-07", "2024-01-05"]
    assert read_column(table, 1) == ["Post-event", "Pre-event"]
    for outline in table.outlines.values():
        assert outline.asGeometry().boundingBox().center().distance(SCENE_EXTENT.center()) < 1
    assert len(table.outlines) == 2
    qtbot.waitUntil(lambda: not table.topLevelItem(0).icon(0).isNull())
    assert table.topLevelItem(0).icon(0).pixmap(64, 64).toImage().pixelColor(5, 5) == QColor("red")

    table.topLevelItem(0).setCheckState(0, Qt.CheckState.Checked)
    dialog.hazard.setCurrentIndex(dialog.hazard.findText("Tornado"))
    dialog.assess_button.click()
    assert wait_until_idle(dock, qtbot).startswith("Saved as damage.gpkg")
    result, local_layer = dock.workspace.result, QgsVectorLayer(f"{assessed}|layername=buildings")
    assert Counter(read_grades(result.layer).values()) == Counter(read_grades(local_layer).values())
    assert (result.metadata.hazard, dialog.isVisible(), table.outlines) == ("tornado", False, {})
    qtbot.waitUntil(lambda: result.index.ready)
    window = start_review(dock, qtbot)
    qtbot.waitUntil(lambda: window.pair.ready)
    assert None not in (window.pre_view.chip.image, window.post_view.chip.image)


def test_numeric_columns_sort_by_value(dialog):
    cloud_percents = [100, None, 9, 20]
    dialog.table.show_acquisitions(
        [create_acquisition(str(value), cloud_percent=value) for value in cloud_percents]
    )
    dialog.table.sortByColumn(3, Qt.SortOrder.AscendingOrder)
    assert read_column(dialog.table, 3) == ["9%", "20%", "100%", ""]
    dialog.table.sortByColumn(0, Qt.SortOrder.DescendingOrder)


def test_local_and_invalid_thumbnails_are_not_shown(dialog, server, qtbot, tmp_path):
    (tmp_path / "local.png").write_bytes(encode_png("blue"))
    server.routes |= {"/valid.png": encode_png("red"), "/invalid.png": b"<svg width='9' height='9'/>"}
    urls = {name: f"{server.url}/{name}.png" for name in ("invalid", "missing", "valid")}
    urls["local"] = (tmp_path / "local.png").as_uri()
    table = dialog.table
    table.show_acquisitions([create_acquisition(name, thumbnail_url=url) for name, url in urls.items()])
    qtbot.waitUntil(lambda: not table.thumbnails.is_downloading)
    assert [name for name, item in table.items_by_id.items() if not item.icon(0).isNull()] == ["valid"]


def test_acquisitions_are_added_as_layers_only_if_they_are_geotiffs(
    dock, dialog, catalog, server, scene, project, qtbot
):
    server.routes["/mosaic.tif"] = (
        '<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        f"<SourceFilename>{scene.post}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    ).encode()
    messages = []
    for name in ("mosaic", "post"):
        acquisition = create_acquisition(name, phase="post", image_urls=(f"{server.url}/{name}.tif",))
        dialog.table.show_acquisitions([acquisition])
        dialog.table.topLevelItem(0).setCheckState(0, Qt.CheckState.Checked)
        dialog.layers_button.click()
        messages.append(wait_until_idle(dock, qtbot))
    assert "mosaic.tif cannot be opened as a GeoTIFF" in messages[0]
    (layer,) = project.mapLayers().values()
    assert (layer.name(), layer.extent()) == ("post 2024-02-07", SCENE_EXTENT)
    assert dock.assess.post_imagery.get_layers() == [layer]


def test_a_web_map_can_be_selected_but_never_automatically(dock, server, project):
    uri = f"type=xyz&url={server.url}/%7Bz%7D/%7Bx%7D/%7By%7D.png"
    layer = project.addMapLayer(QgsRasterLayer(uri, "before", "wms"), False)
    assert dock.assess.pre_imagery.get_layers() == []
    dock.assess.pre_imagery.set_layers([layer])
    assert dock.assess.pre_imagery.get_layers() == [layer]
