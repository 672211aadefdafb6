"""Tree ensembles and resamplers as scikit-learn estimators."""

from woodlot.archive import load, save
from woodlot.ensembles.auto import AutoClassifier, AutoRegressor
from woodlot.ensembles.bagging import BaggingClassifier, BaggingRegressor
from woodlot.ensembles.extreme_boosting import ExtremeBoostingClassifier, ExtremeBoostingRegressor
from woodlot.ensembles.forest import RandomForestClassifier, RandomForestRegressor
from woodlot.ensembles.linear import LinearClassifier, LinearRegressor
from woodlot.ensembles.stacking import StackingClassifier, StackingRegressor
from woodlot.ensembles.voting import VotingClassifier, VotingRegressor
from woodlot.errors import InputError, WoodlotWarning
from woodlot.model import Model
from woodlot.resampling import SMOTE, RandomOverSampler, RandomUnderSampler
from woodlot.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "SMOTE",
    "AutoClassifier",
    "AutoRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtremeBoostingClassifier",
    "ExtremeBoostingRegressor",
    "InputError",
    "LinearClassifier",
    "LinearRegressor",
    "Model",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomOverSampler",
    "RandomUnderSampler",
    "StackingClassifier",
    "StackingRegressor",
    "VotingClassifier",
    "VotingRegressor",
    "WoodlotWarning",
    "load",
    "save",
]
