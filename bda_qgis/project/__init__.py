"""Results, imagery and models in the QGIS project and profile."""
