"""Co-registration of the two dates and of supplied footprints."""
