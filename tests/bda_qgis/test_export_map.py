import re
from pathlib import Path
from types import SimpleNamespace

import processing
import pytest
from dock_actions import wait_until_idle
from locations import FIXTURES, ROOT
from qgis.core import (
    QgsFeature,
    QgsGeometry,
    QgsLayoutExporter,
    QgsLayoutItemLabel,
    QgsProcessingException,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QImage

LEFT, TOP = 200_000, 100_000  # Of the generated scene, which is 160 m square.
ZONES = {"[% 6*7 %]": (0, 80), "East": (80, 160), "Far": (400, 500)}  # Their ranges of x, from `LEFT`.


@pytest.fixture
def zones():
    layer = QgsVectorLayer("Polygon?crs=EPSG:32631&field=name:string&field=pcode:string", "zones", "memory")
    for index, (name, (west, east)) in enumerate(ZONES.items()):
        feature = QgsFeature(layer.fields())
        feature.setAttributes([name, f"P{index}"])
        feature.setGeometry(QgsGeometry.fromRect(QgsRectangle(LEFT + west, TOP - 160, LEFT + east, TOP)))
        layer.dataProvider().addFeature(feature)
    return layer


@pytest.fixture
def pages(monkeypatch):
    """What each page of a PDF showed as it was drawn."""
    from building_damage.bda_qgis.project import map_atlas

    shown, show_page = [], map_atlas.show_page

    def record_page(layout, *arguments):
        show_page(layout, *arguments)
        labels = [item for item in layout.items() if isinstance(item, QgsLayoutItemLabel)]
        cells = layout.itemById("zone_table").multiFrame().tableContents()
        shown.append(
            SimpleNamespace(
                texts={label.id(): label.currentText() for label in labels},
                table=[[cell.content() for cell in row] for row in cells],
                extent=layout.itemById("map").extent(),
                logo_path=layout.itemById("logo").picturePath(),
                image=QgsLayoutExporter(layout).renderRegionToImage(
                    layout.itemById("map").sceneBoundingRect(), dpi=40
                ),
            )
        )

    monkeypatch.setattr(map_atlas, "show_page", record_page)
    return shown


def read_page_sizes_mm(path):
    content = Path(path).read_bytes()
    boxes = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", content)
    return [tuple(round(float(size_pt) * 25.4 / 72) for size_pt in box) for box in boxes]


def test_an_atlas_has_an_overview_and_a_page_for_each_zone(assessed, zones, pages, tmp_path):
    logo = QImage(8, 8, QImage.Format.Format_RGB32)
    logo.save(logo_path := str(tmp_path / "logo.png"))
    parameters = {
        "TITLE": "[% 1+1 %] <b>",
        "EVENT_ID": "EMSR999",
        "PRODUCER": "Mapping unit",
        "LOGO": logo_path,
    }
    parameters |= {"INPUT": assessed, "ZONES": zones, "FLOOD_EXTENT": zones, "ATLAS": True, "PAPER_SIZE": 1}
    output = processing.run("bda:exportmap", {**parameters, "OUTPUT": str(tmp_path / "é 1.pdf")})["OUTPUT"]
    assert read_page_sizes_mm(output) == [(297, 420)] * 4

    overview, west, _, far = pages
    buildings = list(QgsVectorLayer(f"{assessed}|layername=buildings").getFeatures())
    damaged = [feature for feature in buildings if feature["grade"] in ("major", "destroyed")]
    west_count = sum(feature.geometry().pointOnSurface().asPoint().x() < LEFT + 80 for feature in damaged)
    assert (overview.texts["title"], overview.logo_path) == ("[% 1+1 %] <b>", logo_path)
    assert re.fullmatch(r"EMSR999 · Issued .* by Mapping unit", overview.texts["subtitle"])
    assert f"{len(damaged)} of {len(buildings)} assessed" in overview.texts["headline"]
    assert re.match(r"Scale 1:[\d,]+0 at 297 × 420 mm\n.*EPSG:32631", overview.texts["scale"])
    assert "in the flood extent" in overview.texts["headline"]
    assert "not field validated" in overview.texts["validation"]
    assert "Post-event imagery" in overview.texts["sources"]
    counts = {name: count.removeprefix("≥ ") for name, _, count in overview.table}
    assert (counts["[% 6*7 %]"], counts["All zones"]) == (str(west_count), str(len(damaged)))
    assert overview.table[3][:2] == ["Far", "Not analysed"]
    assert overview.extent.contains(QgsRectangle(LEFT + 2, TOP - 158, LEFT + 158, TOP - 2))

    assert west.texts["title"] == "[% 1+1 %] <b> · [% 6*7 %] (P0)"
    assert f" {west_count} of " in west.texts["headline"]
    assert "not analysed" in far.texts["headline"]
    assert far.extent.center().x() == pytest.approx(LEFT + 450)
    row = far.image.height() // 3
    assert sum(far.image.pixelColor(x, row).lightness() < 250 for x in range(50, 150)) > 20  # It is hatched.


def test_a_custom_template_replaces_the_bundled_one(pages, tmp_path):
    template = (ROOT / "resources" / "map-landscape.qpt").read_text("utf-8")
    (tmp_path / "own.qpt").write_text(
        template.replace("[% @bda_title %]", "Agency: [% @bda_title %]"), "utf-8"
    )
    parameters = {"INPUT": str(FIXTURES / "result-format-1.gpkg"), "TEMPLATE": str(tmp_path / "own.qpt")}
    processing.run("bda:exportmap", {**parameters, "OUTPUT": str(tmp_path / "map.pdf")})
    assert read_page_sizes_mm(tmp_path / "map.pdf") == [(297, 210)]
    assert pages[0].texts["title"] == "Agency: Building damage assessment"


@pytest.mark.parametrize(
    ("name", "message"),
    [("TEMPLATE", "not a QGIS layout template"), ("LOGO", "not a readable"), ("ATLAS", "needs ZONES")],
)
def test_invalid_input_leaves_the_previous_map(assessed, tmp_path, name, message):
    invalid_path = tmp_path / ("invalid.png" if name == "LOGO" else "invalid.qpt")
    invalid_path.write_text("<Layout/>")
    (tmp_path / "map.pdf").write_text("previous")
    value = True if name == "ATLAS" else str(invalid_path)
    with pytest.raises(QgsProcessingException, match=message):
        processing.run("bda:exportmap", {"INPUT": assessed, name: value, "OUTPUT": str(tmp_path / "map.pdf")})
    assert (tmp_path / "map.pdf").read_text() == "previous"


def test_a_long_zone_table_lists_the_most_damaged_zones():
    from building_damage.bda_qgis.project.map_panels import format_zone_table
    from building_damage.core.store.totals import Totals

    rows = [
        {
            "zone": f"Z{count}",
            "assessed": 2000,
            "damaged_or_destroyed": count,
            "pct_analysed": 50.0,
            "status": "at least",
        }
        for count in (3, 1200, 0, 7)
    ]
    assert format_zone_table(rows, Totals({"destroyed": 1210, "not_assessed": 0}, 0), 3)[1:] == [
        ["Z1200", "50%", "≥ 1,200"],
        ["Z7", "50%", "≥ 7"],
        ["2 more zones", "", ""],
        ["All zones", "", "1,210"],
    ]


def test_removing_an_exposure_layer_selects_no_other(dock, project, zones):
    exposure, other = dock.export.exposure, zones.clone()
    project.addMapLayers([zones, other])
    assert exposure.get_parameters() == {}
    exposure.selectors["FLOOD_EXTENT"].setLayer(other)
    assert exposure.get_parameters() == {"FLOOD_EXTENT": other}
    project.removeMapLayer(other)
    assert exposure.get_parameters() == {}


def test_the_dock_writes_the_map(dock, result, pages, qtbot, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("building_damage.bda_qgis.gui.export.page.QDesktopServices.openUrl", opened.append)
    dock.export.event_id.setText("EMSR999")
    dock.export.export(tmp_path / "map.pdf")
    dock.export.event_id.clear()
    assert "Saved as map.pdf" in wait_until_idle(dock, qtbot)
    assert read_page_sizes_mm(opened[0].toLocalFile()) == [(210, 297)]
    assert pages[0].texts["subtitle"].startswith("EMSR999")
