"""Grades, field names, edits and other definitions. Standard library only."""
