"""The release. `metadata.txt` repeats it for QGIS."""

VERSION = "0.4.0"
