"""Splits, metrics, curves and reports."""
