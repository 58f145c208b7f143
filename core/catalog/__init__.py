"""Searching remote imagery, footprints and population, and caching an AOI's extracts as local files."""
