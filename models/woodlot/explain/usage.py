"""Finds the features that a predictor reads."""

from itertools import compress

import numpy as np

from woodlot.base.arrays import Bools
from woodlot.learners.linear import LinearModel
from woodlot.predictor import DerivedFeature, MissingIndicator, Predictor
from woodlot.splines.model import SplineModel
from woodlot.trees.ensemble import TreePredictor


def used_features(predictor: Predictor, n_features: int, n_outputs: int) -> Bools:
    """Whether each feature may change a prediction. In doubt, a feature counts as used."""
    is_used = np.zeros(n_features, bool)
    if isinstance(predictor, TreePredictor):
        is_used[predictor.trees.nodes["feature"][~predictor.trees.is_leaf]] = True
        return is_used
    if isinstance(predictor, SplineModel):
        return np.isin(np.arange(n_features), predictor.features)
    if isinstance(predictor, LinearModel):
        return predictor.used_features()
    children = predictor.children(n_features, range(n_outputs))
    if not children:
        return ~is_used
    for child in children:
        sources = range(n_features) if child.features is None else child.features
        for source in compress(sources, used_features(child.predictor, len(sources), n_outputs)):
            if isinstance(source, DerivedFeature):
                is_used[list(source.sources)] = True
            else:
                is_used[source.feature if isinstance(source, MissingIndicator) else source] = True
    return is_used
