"""Explains a model: Shapley values per row, importances per column, and views of single trees."""
