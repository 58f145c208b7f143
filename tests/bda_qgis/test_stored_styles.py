"""QGIS reads the styles that are stored in a result."""

import pytest
from qgis.core import QgsExpressionContext, QgsSymbolLayer, QgsVectorLayer
from qgis.PyQt.QtCore import Qt


def get_symbol_layers(layer):
    return {
        category.value(): category.symbol().symbolLayer(0).clone()
        for category in layer.renderer().categories()
    }


@pytest.mark.parametrize(("reviewed", "expected_mm"), [(False, 0.4), (None, 0.4), (True, 1)])
def test_reviewed_buildings_have_a_wider_stroke(assessed, reviewed, expected_mm):
    layer = QgsVectorLayer(f"{assessed}|layername=buildings")
    symbol_layer, feature = get_symbol_layers(layer)["destroyed"], next(layer.getFeatures())
    feature["reviewed"] = reviewed
    context = QgsExpressionContext()
    context.setFeature(feature)
    stroke_width = symbol_layer.dataDefinedProperties().property(QgsSymbolLayer.Property.PropertyStrokeWidth)
    assert stroke_width.valueAsDouble(context) == (expected_mm, True)
    assert symbol_layer.color().getRgb() == (0xC1, 0x12, 0x1F, 0x50)


def test_grade_field_offers_only_the_grades(assessed):
    layer = QgsVectorLayer(f"{assessed}|layername=buildings")
    choices = layer.editorWidgetSetup(layer.fields().indexOf("grade")).config()["map"]
    assert [name for choice in choices for name in choice.values()] == [
        "no_damage",
        "minor",
        "major",
        "destroyed",
        "not_assessed",
    ]


def test_area_layers_leave_the_imagery_visible(assessed):
    analysed, not_analysed = (
        QgsVectorLayer(f"{assessed}|layername={name}") for name in ("analysed_area", "not_analysed_area")
    )
    assert get_symbol_layers(analysed)["analysed"].brushStyle() == Qt.BrushStyle.NoBrush
    assert {reason: symbol.brushStyle() for reason, symbol in get_symbol_layers(not_analysed).items()} == {
        "cloud": Qt.BrushStyle.BDiagPattern,
        "no_data": Qt.BrushStyle.FDiagPattern,
        "outside": Qt.BrushStyle.DiagCrossPattern,
    }
