"""Predictions for JSON rows and table files."""
