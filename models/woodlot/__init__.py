"""Tree ensembles and resamplers as scikit-learn estimators."""

from woodlot.archive import load, save
from woodlot.ensembles.auto import AutoClassifier, AutoRegressor
from woodlot.ensembles.extreme_boosting import ExtremeBoostingClassifier, ExtremeBoostingRegressor
from woodlot.ensembles.forest import RandomForestClassifier, RandomForestRegressor
from woodlot.errors import InputError, WoodlotWarning
from woodlot.model import Model
from woodlot.resampling import SMOTE, RandomOverSampler, RandomUnderSampler
from woodlot.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "SMOTE",
    "AutoClassifier",
    "AutoRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtremeBoostingClassifier",
    "ExtremeBoostingRegressor",
    "InputError",
    "Model",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomOverSampler",
    "RandomUnderSampler",
    "WoodlotWarning",
    "load",
    "save",
]
