"""From the dock's search to a report, with Joplin served as a catalog on loopback."""

from collections import Counter
from types import SimpleNamespace

import processing
import pytest
from dock_actions import read_grades, wait_until_idle
from locations import DATA, needs_shared
from osgeo import gdal
from qgis.core import QgsVectorLayer

BOUNDS = (366_900, 4_103_850, 367_156, 4_104_106)  # The northern edge of the tornado's track, in EPSG:26915.


@pytest.fixture
def served_scene(tmp_path):
    paths = {name: str(tmp_path / f"joplin-{name}.tif") for name in ("pre", "post")}
    for name, path in paths.items():
        tiles = sorted(map(str, (DATA / "joplin" / name).glob("*.tif")))
        gdal.Warp(path, tiles, dstSRS="EPSG:26915", outputBounds=BOUNDS, xRes=0.5, yRes=0.5)
    return SimpleNamespace(**paths)


@needs_shared
def test_report_has_the_counts_of_the_local_files(
    dock, catalog, served_scene, qgis_iface, qtbot, out, tmp_path
):
    processing.run("bda:assess", {"PRE": served_scene.pre, "POST": served_scene.post, "OUTPUT": out})
    expected = Counter(read_grades(QgsVectorLayer(f"{out}|layername=buildings")).values())
    assert expected["destroyed"] > 10

    qgis_iface.mapCanvas().setDestinationCrs(catalog["EXTENT"].crs())
    dock.assess.search_button.click()
    dialog = dock.assess.search_dialog
    dialog.catalogs.setText(catalog["CATALOGS"].strip())
    dialog.event_name.setEditText(catalog["EVENT"])
    dialog.event_date.setText(catalog["EVENT_DATE"])
    dialog.extent_tool.extentChanged.emit(catalog["EXTENT"])
    dialog.search_button.click()
    assert "2 acquisitions" in wait_until_idle(dock, qtbot)
    dialog.hazard.setCurrentIndex(dialog.hazard.findText("Tornado"))
    dialog.assess_button.click()
    assert wait_until_idle(dock, qtbot).startswith("Saved as")
    layer = dock.workspace.result.layer
    assert Counter(read_grades(layer).values()) == expected

    processing.run("bda:export", {"INPUT": layer, "OUTPUT": str(report_path := tmp_path / "report.html")})
    assessed_count = sum(expected.values()) - expected["not_assessed"]
    damaged_count = expected["major"] + expected["destroyed"]
    assert f"{damaged_count} of {assessed_count} assessed buildings" in report_path.read_text("utf-8")
