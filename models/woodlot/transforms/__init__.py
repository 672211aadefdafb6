"""Transformations around a learner: scaling and PCA of its inputs, calibration of its outputs."""
