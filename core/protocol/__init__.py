"""The options and messages that QGIS and the command line exchange with the engine."""
