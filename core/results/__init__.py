"""The GeoPackage that an assessment writes."""
