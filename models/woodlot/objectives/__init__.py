"""Objectives: the losses that boosting minimises, and the links from raw scores to predictions.

`base.py` defines the interface. `regression.py` and `classification.py` hold the built-in losses,
`links.py` the link functions, and `compiled.py` the bridge from an objective to the kernels.
"""

from woodlot.objectives.base import Objective, SecondOrderObjective
from woodlot.objectives.classification import BinaryLogLoss, MulticlassLogLoss
from woodlot.objectives.regression import SquaredError

__all__ = ["Objective", "SecondOrderObjective", "default_objective"]


def default_objective(n_classes: int) -> SecondOrderObjective:
    """Squared error for regression, where `n_classes` is 0, and log loss for classification."""
    if n_classes == 0:
        return SquaredError()
    return BinaryLogLoss() if n_classes == 2 else MulticlassLogLoss(n_classes)
