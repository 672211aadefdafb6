"""Tree ensembles and resamplers as scikit-learn estimators."""
