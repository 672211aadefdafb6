"""Monitors: the log of a model's predictions, their outcomes, and the report on both."""
