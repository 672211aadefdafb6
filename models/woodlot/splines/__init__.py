"""Smooth models, from which `auto` starts some of its boosting. Trees only approximate a slope.

interpolation.py  looks a feature's value up in a table, between two knots
model.py          the predictor: a curve for each feature, and optionally Gaussian kernels
terms.py          chooses the knots, and builds the design matrix
fitting.py        fits the coefficients along a path of ever weaker ridge penalties
"""
