"""What a fit leaves behind."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.errors import InputError


class Predictor(ABC):
    """A fitted function from feature rows to outputs, apart from the learner that made it.

    Each subclass is a frozen dataclass of arrays, plain values and other predictors. Those
    fields are what a model archive stores, under the name that the class gives itself:
    `class Blend(Predictor, kind="blend")`. Names and fields are part of the stored format.
    `load` knows the kinds of the modules that `woodlot` imports, so export the learner there.
    """

    kinds: ClassVar[dict[str, type["Predictor"]]] = {}

    def __init_subclass__(cls, *, kind: str) -> None:
        if Predictor.kinds.setdefault(kind, cls) is not cls:
            raise TypeError(f"two predictors have the kind {kind!r}")

    @abstractmethod
    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        """One row per row of `values`: each class's probability, or the one predicted value."""

    @abstractmethod
    def check(self, category_counts: Integers, n_outputs: int) -> None:
        """Refuse stored fields that do not fit together, or do not fit such features."""

    @abstractmethod
    def importances(self, n_features: int) -> Floats:
        """Each feature's share in the fit. They sum to 1, or to 0 if none was used."""


def require(condition: object, expectation: str) -> None:
    """Refuse a stored model that breaks an expectation."""
    if not condition:
        raise InputError("damaged_model", f"the model archive is damaged: {expectation}")


def normalised(amounts: Array) -> Floats:
    """Scale amounts to sum to 1, unless they are all zero."""
    total = float(amounts.sum())
    return np.asarray(amounts / (total or 1.0), np.float64)
