"""A layer of a product: its table, geometries and QGIS style."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from xml.etree.ElementTree import SubElement, fromstring, tostring  # nosec B405

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from ..array_types import Array
from ..domain.grades import Grade
from ..grading.arrow_schema import rename_clashing_fields
from ..results.style import FILL_ALPHA, create_category_style
from ..vector.geometry import compute_anchor_points, make_valid_polygons
from ..vector.projection import LONGITUDE_LATITUDE, reproject

HORIZONTAL_PLACEMENT = "4"  # Qgis.LabelPlacement.Horizontal


@dataclass(frozen=True)
class ExportLayer:
    """A layer and its style. `geometries` and `classes` have shape (row_count,)."""

    name: str
    table: pa.Table
    geometries: Array
    crs: CRS
    legend: Collection[Grade]
    classes: Array  # Each row's index in `legend`.
    styled_by: tuple[str, str]  # A field, and the QGIS expression on it, {0}, that names the class.
    alpha: str = FILL_ALPHA
    label_field: str | None = None

    def reproject_polygons(self, crs: CRS) -> Array:
        """Return the geometries as valid polygons in `crs`."""
        return make_valid_polygons(reproject(self.geometries, self.crs, crs))

    def append_columns(self, columns: Mapping[str, pa.Array]) -> ExportLayer:
        """Return the layer with `columns` added. An existing field of the same name gets a suffix."""
        names = [field.name for field in rename_clashing_fields(self.table.schema, columns)]
        return replace(self, table=pa.table([*self.table.columns, *columns.values()], [*names, *columns]))

    def create_coordinate_table(self) -> pa.Table:
        """Return the table with WGS 84 longitude and latitude columns, for formats without geometry."""
        points = reproject(compute_anchor_points(self.geometries), self.crs, LONGITUDE_LATITUDE)
        table = self.table
        for name, values in zip(("longitude", "latitude"), shapely.bounds(points).round(7).T):
            while name in map(str.lower, table.schema.names):
                name += "_wgs84"
            table = table.append_column(name, pa.array(values, mask=~np.isfinite(values)))
        return table

    def create_style(self, field: str | None = None) -> str:
        """Return the QML style. `field` replaces the name of the styled field."""
        has_points = bool((shapely.get_dimensions(self.geometries) == 0).any())
        expression = self.styled_by[1].format(field or self.styled_by[0])
        style = create_category_style(expression, list(self.legend), has_points, self.alpha)
        return _add_labels(style, self.label_field) if self.label_field else style


def _add_labels(style: str, field: str) -> str:
    root = fromstring(style)  # noqa: S314 # nosec B314 (the style is generated, not user input)
    root.attrib.update(labelsEnabled="1", styleCategories="Symbology|Labeling")
    settings = SubElement(SubElement(root, "labeling", type="simple"), "settings")
    text_style = SubElement(
        settings, "text-style", fieldName=field, fontSize="10", textColor="0,0,0,255", textOpacity="1"
    )
    SubElement(
        text_style,
        "text-buffer",
        bufferDraw="1",
        bufferSize="1",
        bufferColor="255,255,255,255",
        bufferOpacity="1",
    )
    SubElement(settings, "placement", placement=HORIZONTAL_PLACEMENT)
    SubElement(settings, "rendering", drawLabels="1")
    return tostring(root, encoding="unicode")
