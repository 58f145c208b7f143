import pytest
from qgis.core import QgsLayoutExporter, QgsLayoutItemLabel, QgsPrintLayout
from qgis.PyQt.QtCore import QRectF

SENTENCE = "Severely damaged or destroyed: about 12,345 (95% interval 10,234 to 14,456). "


@pytest.mark.parametrize(("sentence_count", "is_reduced"), [(1, False), (16, True)])
def test_fitted_text_is_rendered_inside_its_frame(project, sentence_count, is_reduced):
    from building_damage.bda_qgis.project.layout_text import fit_label_text

    layout = QgsPrintLayout(project)
    layout.initializeDefaults()
    label = QgsLayoutItemLabel(layout)
    layout.addLayoutItem(label)
    label.attemptSetSceneRect(QRectF(0, 0, 70, 50))
    label.setText(SENTENCE * sentence_count)
    fit_label_text(label, 9)
    assert (label.textFormat().size() < 9) == is_reduced

    label.attemptSetSceneRect(QRectF(0, 0, 70, 100))  # So that overflowing text is not clipped.
    image = QgsLayoutExporter(layout).renderRegionToImage(QRectF(0, 0, 70, 100), dpi=101.6)  # 4 px per mm.
    rows = [y for y in range(400) if any(image.pixelColor(x, y).lightness() < 200 for x in range(40))]
    assert (40 if is_reduced else 0) < max(rows) / 4 <= 50
