"""Labelled tiles and label layers."""
