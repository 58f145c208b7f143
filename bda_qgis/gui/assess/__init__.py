"""The Assess page."""
