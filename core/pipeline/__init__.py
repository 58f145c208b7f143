"""Assessment, update and regrading, from input files to a result."""
