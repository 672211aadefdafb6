"""Tree ensembles and resamplers as scikit-learn estimators.

Only the names in `__all__` are public. The modules that they come from may change.
"""

from importlib import metadata as _metadata

from woodlot.base.errors import InputError
from woodlot.base.warnings import WoodlotWarning
from woodlot.learners.adaboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    CostSensitiveAdaBoostClassifier,
)
from woodlot.learners.bagging import BaggingClassifier, BaggingRegressor
from woodlot.learners.balanced_adaboost import (
    BalanceCascadeClassifier,
    EasyEnsembleClassifier,
    RUSBoostClassifier,
)
from woodlot.learners.boosting.auto import AutoClassifier, AutoRegressor
from woodlot.learners.boosting.extreme_boosting import (
    ExtremeBoostingClassifier,
    ExtremeBoostingRegressor,
)
from woodlot.learners.boosting.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from woodlot.learners.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from woodlot.learners.forest import (
    BalancedRandomForestClassifier,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from woodlot.learners.linear import LinearClassifier, LinearRegressor
from woodlot.learners.stacking import StackingClassifier, StackingRegressor
from woodlot.learners.voting import VotingClassifier, VotingRegressor
from woodlot.model.library import Model
from woodlot.model.saving import load, save
from woodlot.resampling import (
    ADASYN,
    SMOTE,
    SMOTEENN,
    BorderlineSMOTE,
    ClusterCentroids,
    EditedNearestNeighbours,
    NearMiss,
    RandomOverSampler,
    RandomUnderSampler,
    SMOTETomek,
    TomekLinks,
)

__all__ = [
    "ADASYN",
    "SMOTE",
    "SMOTEENN",
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AutoClassifier",
    "AutoRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BalanceCascadeClassifier",
    "BalancedRandomForestClassifier",
    "BorderlineSMOTE",
    "ClusterCentroids",
    "CostSensitiveAdaBoostClassifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "EasyEnsembleClassifier",
    "EditedNearestNeighbours",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ExtremeBoostingClassifier",
    "ExtremeBoostingRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "InputError",
    "LinearClassifier",
    "LinearRegressor",
    "Model",
    "NearMiss",
    "RUSBoostClassifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomOverSampler",
    "RandomUnderSampler",
    "SMOTETomek",
    "StackingClassifier",
    "StackingRegressor",
    "TomekLinks",
    "VotingClassifier",
    "VotingRegressor",
    "WoodlotWarning",
    "load",
    "save",
]

__version__ = _metadata.version("woodlot")
