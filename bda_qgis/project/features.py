"""Conversion between QGIS's features and fields, and the plain rows of an `Edit`."""

from __future__ import annotations

from typing import Any

from qgis.core import Qgis, QgsFeature, QgsField, QgsGeometry, QgsVectorLayer
from qgis.PyQt.QtCore import QMetaType, QVariant

from ...core.domain.edits import Row
from ...core.domain.schema import Field

# By GeoPackage column type. Any other column is a string.
FIELD_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "MEDIUMINT"), QMetaType.Type.Int),
    **dict.fromkeys(("INT", "INTEGER"), QMetaType.Type.LongLong),
    **dict.fromkeys(("FLOAT", "DOUBLE", "REAL"), QMetaType.Type.Double),
    "BOOLEAN": QMetaType.Type.Bool,
    "DATE": QMetaType.Type.QDate,
    "DATETIME": QMetaType.Type.QDateTime,
    "BLOB": QMetaType.Type.QByteArray,
}
FIRST_QGIS_VERSION_WITH_METATYPES = 33800


def to_python_value(value: Any) -> Any:
    """Return an attribute value, with None for NULL, which is a QVariant under Qt 5."""
    return None if isinstance(value, QVariant) else value


def create_field(name: str, sql_type: str) -> QgsField:
    """Return a field for a GeoPackage column of type `sql_type`, such as "TEXT(20)"."""
    field_type = FIELD_TYPES.get(sql_type.partition("(")[0].upper(), QMetaType.Type.QString)
    if Qgis.QGIS_VERSION_INT < FIRST_QGIS_VERSION_WITH_METATYPES:
        return QgsField(name, QVariant.Type(int(field_type)))  # The two enumerations have the same values.
    return QgsField(name, field_type)


def create_geometry(layer: QgsVectorLayer, wkb_hex: str | None) -> QgsGeometry:
    """Decode hexadecimal WKB, and convert it to the geometry type of `layer` where that is possible."""
    geometry = QgsGeometry()
    if wkb_hex:
        geometry.fromWkb(bytes.fromhex(wkb_hex))
    converted = geometry.coerceToType(layer.wkbType())
    return converted[0] if len(converted) == 1 else geometry


def create_feature(layer: QgsVectorLayer, row: Row) -> QgsFeature:
    """Return a feature with the fields of `layer`, and the values and geometry of `row`."""
    feature = QgsFeature(layer.fields())
    for name, value in row.items():
        if name == Field.GEOMETRY:
            feature.setGeometry(create_geometry(layer, value))
        else:
            feature[name] = value
    return feature
