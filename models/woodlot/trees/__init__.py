"""Decision trees: their stored format, the two growers, and prediction.

`format` defines the arrays that every learner writes. `binning` turns features into the small
integers that the growers work on: `cart` for single trees and forests, and `boosting` for gradient
boosting. `predict` sends rows down finished trees, and `ensemble` is the predictor built on it.
"""
