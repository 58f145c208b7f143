"""QGIS styles, rendered from the QML templates in `styles`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from jinja2 import Environment, FileSystemLoader
from pyproj import CRS

from ..domain.edits import get_timestamp
from ..domain.grades import NOT_ASSESSED, Grade, Reason
from ..domain.schema import Field, Layer
from ..raster.coverage import OUTSIDE

FILL_ALPHA = "50"  # Hexadecimal. The imagery must remain visible.
ZONE_STROKE_COLOUR = "#333333"  # A stroke in the colour of an opaque fill would be invisible.
STROKE_WIDTH_MM = "0.4"
REVIEWED_STROKE_WIDTH_MM = "1"
ANALYSED_AREA_COLOUR = "#009e73"  # From the grades' palette, but no grade has it.
NOT_ANALYSED_COLOUR = "#666666"
# The label and the hatch pattern of each `reason` in `not_analysed_area`.
NOT_ANALYSED_CLASSES = {
    Reason.CLOUD: ("Not analysed: cloud", "b_diagonal"),
    Reason.NO_DATA: ("Not analysed: no data", "f_diagonal"),
    OUTSIDE: ("Not analysed: outside the imagery", "diagonal_x"),
}
TEMPLATE_DIRECTORY = Path(__file__).with_name("styles")
READ_ONLY_FIELDS = (
    Field.BUILDING_ID,
    Field.MODEL_GRADE,
    Field.P_DAMAGED,
    Field.CONFIDENCE,
    Field.DETECTION_SCORE,
    Field.IMAGE_DATE,
)


class Category(NamedTuple):
    """One class of a categorized renderer."""

    value: str
    label: str
    symbol_type: str  # "fill" or "marker".
    properties: dict[str, str]  # Of its symbol layer.


def create_style_table(layer: str, style: str) -> pa.Table:
    """Return the table `layer_styles`, with the QML text `style` as the default style of `layer`."""
    row = {
        "f_table_catalog": "",
        "f_table_schema": "",
        "f_table_name": layer,
        "f_geometry_column": Field.GEOMETRY,
        "styleName": "grades",
        "styleQML": style,
        "styleSLD": "",
        "useAsDefault": True,
        "description": "Building damage",
        "owner": "",
        "ui": "",
        "update_time": get_timestamp(),
    }
    return pa.Table.from_pylist([row])


def create_category_style(
    expression: str, categories: Sequence[Grade], points: bool = False, alpha: str = FILL_ALPHA
) -> str:
    """Return a QML style that colours features by `expression`, whose values are names of `categories`.

    `points` selects marker symbols. `alpha` is the fill's opacity, as two hexadecimal digits.
    """
    classes = [_create_category(category, points, alpha) for category in categories]
    return _render_template("categories.qml", expression=expression, categories=classes)


def create_buildings_style(layer_crs: CRS, metric_crs: CRS, grades: Sequence[Grade]) -> str:
    """Return the QML style of the layer `buildings`: its colours, its form and its area expression."""
    transformed = f"transform($geometry, {_quote_crs(layer_crs)}, {_quote_crs(metric_crs)})"
    return _render_template(
        "buildings.qml",
        expression=f"coalesce(\"{Field.GRADE}\", '{NOT_ASSESSED.name}')",
        categories=[_create_category(grade, False, FILL_ALPHA) for grade in grades],
        stroke_width_expression=f'if("{Field.REVIEWED}", {REVIEWED_STROKE_WIDTH_MM}, {STROKE_WIDTH_MM})',
        grades=grades,
        read_only_fields=READ_ONLY_FIELDS,
        area_expression=f"round(area({transformed}), 2)",
    )


def create_area_styles() -> dict[str, str]:
    """Return the QML style of each area layer, by layer name. Neither hides the imagery or the buildings."""
    outline = {"style": "no", "outline_color": ANALYSED_AREA_COLOUR, "outline_width": "0.6"}
    hatch = {"color": NOT_ANALYSED_COLOUR, "outline_color": NOT_ANALYSED_COLOUR, "outline_width": "0.2"}
    hatched = [
        Category(reason, label, "fill", {**hatch, "style": pattern})
        for reason, (label, pattern) in NOT_ANALYSED_CLASSES.items()
    ]
    analysed = [Category("analysed", "Analysed area", "fill", outline)]
    return {
        Layer.ANALYSED_AREA: _render_template("categories.qml", expression="'analysed'", categories=analysed),
        Layer.NOT_ANALYSED_AREA: _render_template(
            "categories.qml", expression=Field.REASON, categories=hatched
        ),
    }


def _create_category(grade: Grade, points: bool, alpha: str) -> Category:
    if points:
        return Category(grade.name, grade.label, "marker", {"color": grade.colour})
    properties = {
        "color": f"#{alpha}{grade.colour[1:]}",
        "outline_color": grade.colour if alpha == FILL_ALPHA else ZONE_STROKE_COLOUR,
        "outline_width": STROKE_WIDTH_MM,
    }
    return Category(grade.name, grade.label, "fill", properties)


@cache
def _get_environment() -> Environment:
    return Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )


def _render_template(name: str, **values: object) -> str:
    return _get_environment().get_template(name).render(values).strip()


def _quote_crs(crs: CRS) -> str:
    """Return `crs` as a string literal of a QGIS expression. The name in its WKT is user input."""
    authority = crs.to_authority(min_confidence=100)
    text = ":".join(authority) if authority else f"WKT:{crs.to_wkt()}"
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
