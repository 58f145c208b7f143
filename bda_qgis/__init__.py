"""The QGIS plugin. It imports only the parts of `core` that depend on the standard library alone."""
