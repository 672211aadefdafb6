"""Objectives: the losses that boosting minimises, and the links from raw scores to predictions.

base.py            the interface
choice.py          the names and parameters that users give, and the unit losses for metrics
classification.py  log loss
regression.py      squared error and the Poisson, gamma and Tweedie deviances
robust.py          the quantile, absolute and Huber losses
links.py           the link functions
compiled.py        the bridge from an objective to the kernels
"""

from collections.abc import Callable

from woodlot.objectives.base import Objective, SecondOrderObjective
from woodlot.objectives.classification import BinaryLogLoss, MulticlassLogLoss
from woodlot.objectives.regression import SquaredError, TweedieDeviance
from woodlot.objectives.robust import AbsoluteError, HuberLoss, QuantileLoss

__all__ = ["REGRESSION_OBJECTIVES", "Objective", "SecondOrderObjective", "default_objective"]

REGRESSION_OBJECTIVES: dict[str, Callable[..., SecondOrderObjective]] = {
    "squared": lambda data: SquaredError(),
    "absolute": AbsoluteError,
    "huber": HuberLoss,
    "quantile": QuantileLoss,
    "poisson": lambda data: TweedieDeviance(data, 1.0),
    "gamma": lambda data: TweedieDeviance(data, 2.0),
    "tweedie": TweedieDeviance,
}
"""Each takes the training rows, which give the loss its scale, and the choice's params."""


def default_objective(n_classes: int) -> SecondOrderObjective:
    """Squared error for regression, where `n_classes` is 0, and log loss for classification."""
    if n_classes == 0:
        return SquaredError()
    return BinaryLogLoss() if n_classes == 2 else MulticlassLogLoss(n_classes)
