"""`TrainingRange`: the range of a column's numbers, and the warning for a number far outside it."""

import sys
from typing import Self

import numpy as np
from pydantic import BaseModel, FiniteFloat, model_validator

from woodlot.base.arrays import Floats
from woodlot.base.errors import TRAINING_RANGE
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema.cells import counted

_MARGIN = 3
"""In widths of the range. With a smaller one, heavy tails would often pass the limit."""
_MIN_FACTOR = 10


class TrainingRange(BaseModel):
    """Archives store these fields."""

    min: FiniteFloat
    max: FiniteFloat
    low: FiniteFloat
    high: FiniteFloat
    """A number below `low` or above `high` is far outside."""
    smallest: FiniteFloat = 0.0
    """So is a positive number below this, as an amount in too large a unit would be."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not (self.low <= self.min <= self.max <= self.high and self.smallest >= 0):
            raise ValueError("the limits of a range must enclose it")
        return self

    @classmethod
    def of(cls, lowest: float, highest: float, least_positive: float, mean: float) -> Self:
        """`mean` is that of the positive numbers. Without any, it and `least_positive` are 0."""
        margin, largest = _MARGIN * (highest - lowest), sys.float_info.max
        smallest = 0.0
        if lowest >= 0 and least_positive > 0:
            # Numbers that already come close to 0 may come much closer.
            smallest = least_positive / max(_MIN_FACTOR, mean / least_positive)
        low, high = max(lowest - margin, -largest), min(highest + margin, largest)
        return cls(min=lowest, max=highest, low=low, high=high, smallest=smallest)

    def warnings(self, name: str, numbers: Floats) -> list[WarningItem]:
        is_tiny = (numbers > 0) & (numbers < self.smallest)
        far = np.flatnonzero((numbers < self.low) | (numbers > self.high) | is_tiny)
        if not len(far):
            return []
        value = numbers[far[0]]
        where = "far outside the range of training"
        if self.min <= value <= self.max:
            where = "far below any positive value of training"
        others = f" and others like it, in {counted(len(far), 'row')}" if len(far) > 1 else ""
        message = (
            f"column {name!r} holds {value:.10g}{others}, {where}, so check its unit"
            f"{TRAINING_RANGE}{self.min:.10g} to {self.max:.10g}"
        )
        return [warn("out_of_range", message, name)]
