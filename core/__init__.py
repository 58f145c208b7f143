"""The engine. It imports neither QGIS nor Qt."""
