"""Sources of buildings: detected in the imagery, or supplied as footprints."""
