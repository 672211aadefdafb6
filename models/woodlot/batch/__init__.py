"""Whole-table operations other than training: evaluating, predicting and resampling."""
